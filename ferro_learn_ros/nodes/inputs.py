"""All that `control` listens to, as the loop's own messages."""

from __future__ import annotations

from collections import Counter

from geometry_msgs.msg import PoseStamped, TwistStamped
from geometry_msgs.msg import Twist as PlainTwist
from nav_msgs.msg import Odometry, Path
from rclpy.node import Node
from rclpy.qos import QoSProfile
from sensor_msgs.msg import Imu, JointState
from std_msgs.msg import Bool

from ferro_learn_ros.core.messages import Goal, Reading, Reference, Twist
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.logs import ros_messages
from ferro_learn_ros.nodes import convert
from ferro_learn_ros.nodes.commands import command_type
from ferro_learn_ros.nodes.inbox import LATCHED, NEWEST, SENSOR, Inbox

MAX_PATH_BYTES = 1_000_000
"""About 12,000 poses. Reading and planning many more would outlast the watchdog timeout."""


class Sensors:
    """Joint states, the IMU, the pose, and what others command."""

    def __init__(self, node: Node, settings: Settings) -> None:
        topics = settings.topics
        self.joint_states = Inbox(node, JointState, topics.joint_states, SENSOR)
        self.pose_frame: str | None = None
        """That of the localiser's poses, once one has come."""
        """The frame that the localiser last named."""
        self._imu = Inbox(node, Imu, topics.imu, SENSOR) if topics.imu else None
        self._pose = Inbox(node, Odometry, topics.pose, SENSOR) if topics.pose else None
        self._commands = Inbox(node, command_type(settings), settings.command.topic, SENSOR)
        self._joints: list[Reading] = []

    def collect_joints(self, now: float) -> list[float]:
        """Keep the waiting joint states for `take`, and return when each arrived."""
        timed = self.joint_states.take_timed(now)
        self._joints += [ros_messages.joints(*item) for item in timed]
        del self._joints[: -SENSOR.depth]
        return [arrival for _, arrival in timed]

    def take(self, now: float, *, commanding: bool) -> list[Reading]:
        """Return every reading since the last call, oldest first."""
        readings, self._joints = self._joints, []
        if self._imu:
            readings += [ros_messages.imu(*item) for item in self._imu.take_timed(now)]
        if self._pose:
            for message, arrival in self._pose.take_timed(now):
                self.pose_frame = message.header.frame_id
                readings.append(ros_messages.pose(message, arrival))
        commands = self._commands.take_timed(now)
        if not commanding:  # Else they are our own.
            readings += [ros_messages.command(*item) for item in commands]
        return sorted(readings, key=lambda reading: reading.time)


class References:
    """Velocity commands, paths and goals."""

    def __init__(self, node: Node, settings: Settings) -> None:
        self.dropped: Counter[str] = Counter()
        self._node, self._settings = node, settings
        twist = TwistStamped if settings.topics.cmd_vel_stamped else PlainTwist
        self._twists = Inbox(node, twist, "ferro_learn/cmd_vel", NEWEST)
        self._paths = Inbox(node, Path, "ferro_learn/trajectory", 1, raw=True)
        self._goals = Inbox(node, PoseStamped, "goal_pose", 1)

    def take(self, now: float, pose_frame: str | None) -> list[Reference]:
        """Return the newest of each kind, in the order of their arrival."""
        found: list[tuple[float, Reference]] = []
        for message, arrival in self._twists.take_timed(now):
            twist, time = message, arrival
            if self._settings.topics.cmd_vel_stamped:
                twist, time = message.twist, ros_messages.seconds(message.header.stamp) or arrival
            found.append((arrival, Twist(time, twist.linear.x, twist.angular.z, twist.linear.y)))
        for data, arrival in self._paths.take_timed(now):
            if len(data) > MAX_PATH_BYTES:
                self._drop("path", f"it is over {MAX_PATH_BYTES:,} bytes. Send fewer poses.")
                continue
            frame, trajectory = convert.read_path(data, now)
            # Without a pose there is no frame to disagree with: the first path defines it.
            if not self._settings.topics.pose or self._in_frame("path", frame, pose_frame):
                found.append((arrival, trajectory))
        for message, arrival in self._goals.take_timed(now):
            if self._settings.topics.pose and pose_frame is None:
                self._drop("goal", "no pose has come on topics.pose, so the way to it is unknown.")
            elif self._in_frame("goal", message.header.frame_id, pose_frame):
                point, yaw = message.pose.position, ros_messages.yaw_of(message.pose.orientation)
                found.append((arrival, Goal(arrival, point.x, point.y, yaw)))
        return [reference for _, reference in sorted(found, key=lambda item: item[0])]

    def _in_frame(self, kind: str, frame: str, pose_frame: str | None) -> bool:
        world = self._settings.frames.world
        if frame in ("", world, pose_frame):
            return True
        self._drop(kind, f"it is in frame {frame!r}. Send it in {world!r}, or set frames.world.")
        return False

    def _drop(self, kind: str, why: str) -> None:
        self.dropped[kind] += 1
        self._node.get_logger().warning(f"Dropped a {kind}: {why}", throttle_duration_sec=1.0)


class EmergencyStop:
    """Latches the last value sent on `ferro_learn/emergency_stop`."""

    def __init__(self, node: Node) -> None:
        self.engaged = False
        # No one profile hears every publisher, loses nothing, and gets a value sent before we ran.
        profiles = (SENSOR, QoSProfile(depth=10), LATCHED)
        self._inboxes = [Inbox(node, Bool, "ferro_learn/emergency_stop", qos) for qos in profiles]

    def poll(self) -> bool:
        """Say whether it is engaged, or was at any moment since the last call."""
        timed = [item for inbox in self._inboxes for item in inbox.take_timed(0.0)]
        values = [message.data for message, _ in sorted(timed, key=lambda item: item[1])]
        if values:
            self.engaged = values[-1]
        return self.engaged or any(values)
