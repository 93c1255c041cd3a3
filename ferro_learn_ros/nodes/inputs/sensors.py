"""All that `control` listens to, as the loop's own messages."""

from __future__ import annotations

import math
import struct
from typing import Any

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
from ferro_learn_ros.nodes.common import conversions
from ferro_learn_ros.nodes.common.command_topic import command_type
from ferro_learn_ros.nodes.common.subscriptions import LATCHED, MAX_BYTES, NEWEST, SENSOR, Inbox

MAX_PATH_BYTES = 1_000_000
"""About 12,000 poses. Reading and planning many more would outlast the watchdog timeout."""
PATH_PERIOD = 0.1
"""s between readings of a path, at least. Of those that come meanwhile, the newest counts."""


class Sensors:
    """Joint states, the IMU, the pose, and what others command."""

    def __init__(self, node: Node, settings: Settings) -> None:
        def inbox(kind: Any, topic: str) -> Inbox:
            return Inbox(node, kind, topic, SENSOR, largest=MAX_BYTES)

        topics = settings.topics
        self.joint_states = inbox(JointState, topics.joint_states)
        self.pose_frame: str | None = None
        """That of the localiser's poses, once one has come."""
        self._imu = inbox(Imu, topics.imu) if topics.imu else None
        self._pose = inbox(Odometry, topics.pose) if topics.pose else None
        self._commands = inbox(command_type(settings), settings.command.topic)
        self._joints: list[Reading] = []

    @property
    def dropped(self) -> int:
        """How many messages were refused unread."""
        inboxes = (self.joint_states, self._imu, self._pose, self._commands)
        return sum(inbox.dropped for inbox in inboxes if inbox)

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
        self._settings = settings
        twist = TwistStamped if settings.topics.cmd_vel_stamped else PlainTwist
        self._twists = Inbox(node, twist, "ferro_learn/cmd_vel", NEWEST, largest=MAX_BYTES)
        self._paths = Inbox(
            node, Path, "ferro_learn/trajectory", 1, raw=True, largest=MAX_PATH_BYTES
        )
        self._goals = Inbox(node, PoseStamped, "goal_pose", 1, largest=MAX_BYTES)
        self._path_read = self._other_came = -math.inf

    @property
    def dropped(self) -> int:
        """How many were refused."""
        return self._twists.dropped + self._paths.dropped + self._goals.dropped

    def take(self, now: float, pose_frame: str | None) -> list[Reference]:
        """Return the newest of each kind, in the order of their arrival."""
        found = self._take_twists(now) + self._take_goals(now, pose_frame)
        if abs(now - self._path_read) < PATH_PERIOD:
            self._other_came = max([self._other_came, *(arrival for arrival, _ in found)])
        else:
            found += self._take_paths(now, pose_frame)
            self._other_came = -math.inf
        return [reference for _, reference in sorted(found, key=lambda item: item[0])]

    def _take_twists(self, now: float) -> list[tuple[float, Reference]]:
        found: list[tuple[float, Reference]] = []
        for message, arrival in self._twists.take_timed(now):
            twist, time = message, arrival
            if self._settings.topics.cmd_vel_stamped:
                twist, time = message.twist, ros_messages.seconds(message.header.stamp) or arrival
            found.append((arrival, Twist(time, twist.linear.x, twist.angular.z, twist.linear.y)))
        return found

    def _take_paths(self, now: float, pose_frame: str | None) -> list[tuple[float, Reference]]:
        found: list[tuple[float, Reference]] = []
        for data, arrival in self._paths.take_timed(now):
            if arrival < self._other_came:  # It was replaced while it had to wait.
                continue
            self._path_read = now
            try:
                frame, trajectory = conversions.read_path(data, now)
            except struct.error:
                self._paths.drop("it is malformed.")
                continue
            # Without a pose there is no frame to disagree with: the first path defines it.
            if not self._settings.topics.pose or self._in_frame(self._paths, frame, pose_frame):
                found.append((arrival, trajectory))
        return found

    def _take_goals(self, now: float, pose_frame: str | None) -> list[tuple[float, Reference]]:
        found: list[tuple[float, Reference]] = []
        for message, arrival in self._goals.take_timed(now):
            if self._settings.topics.pose and pose_frame is None:
                self._goals.drop("no pose has come on topics.pose, so the way there is unknown.")
            elif self._in_frame(self._goals, message.header.frame_id, pose_frame):
                point, yaw = message.pose.position, ros_messages.yaw_of(message.pose.orientation)
                found.append((arrival, Goal(arrival, point.x, point.y, yaw)))
        return found

    def _in_frame(self, inbox: Inbox, frame: str, pose_frame: str | None) -> bool:
        world = self._settings.frames.world
        if frame in ("", world, pose_frame):
            return True
        inbox.drop(f"it is in frame {frame[:80]!r}. Send it in {world!r}, or set frames.world.")
        return False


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
