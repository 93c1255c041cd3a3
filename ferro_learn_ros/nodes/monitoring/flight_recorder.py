"""The flight recorder's topics. It writes what led up to a fault as a bag."""

from __future__ import annotations

import time
from pathlib import Path

from geometry_msgs.msg import PoseStamped, Twist, TwistStamped
from nav_msgs.msg import Odometry
from nav_msgs.msg import Path as PathMessage
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import Imu, JointState
from std_msgs.msg import Bool

from ferro_learn_ros.core.names import Mode
from ferro_learn_ros.core.reasons import is_fault
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.logs.flight import Flight
from ferro_learn_ros.nodes.common.command_topic import command_type
from ferro_learn_ros.nodes.common.interfaces import Heartbeat, Status
from ferro_learn_ros.nodes.common.subscriptions import SENSOR, Inbox
from ferro_learn_ros.nodes.safety.heartbeat import heartbeat_topic

HICCUP = 0.5
"""s for which the robot may be degraded, and that be no fault."""
DEEP = QoSProfile(depth=1000, reliability=ReliabilityPolicy.BEST_EFFORT)
"""Enough to lose nothing while a bag is written. Best effort never holds up a publisher."""
_FEW = QoSProfile(depth=5, reliability=ReliabilityPolicy.BEST_EFFORT)


class Recorder:
    """Keeps the inputs and the commands as they were sent, without reading them."""

    def __init__(self, node: Node, settings: Settings, folder: Path) -> None:
        self._node = node
        self._flight = Flight(folder, settings)
        topics = settings.topics
        recorded = [
            (topics.joint_states, JointState, DEEP),
            (topics.imu, Imu, DEEP),
            (topics.pose, Odometry, DEEP),
            (settings.command.topic, command_type(settings), DEEP),
            ("ferro_learn/cmd_vel", TwistStamped if topics.cmd_vel_stamped else Twist, DEEP),
            ("ferro_learn/trajectory", PathMessage, _FEW),
            ("goal_pose", PoseStamped, _FEW),
            ("ferro_learn/emergency_stop", Bool, SENSOR),
        ]
        self._inboxes = [
            (topic, _type_name(kind), Inbox(node, kind, topic, qos, raw=True))
            for topic, kind, qos in recorded
            if topic
        ]
        self._statuses = Inbox(node, Status, "ferro_learn/status", DEEP)
        self._watchdog = Inbox(node, Heartbeat, heartbeat_topic("watchdog"), SENSOR)
        self._reason, self._watchdog_brakes = "", False
        self._sound = time.monotonic()

    def keep(self, path: Path) -> None:
        """Write the last half minute. It may raise OSError."""
        self._flight.keep(path, time.monotonic())

    def write_fault(self, *, ending: bool = False) -> None:
        """Write a fault's bag when that is due, or at once if the node is `ending`."""
        now, log = time.monotonic(), self._node.get_logger()
        if not (self._flight.due() if ending else self._flight.due(now)):
            return
        try:
            bag = self._flight.write(now)
        except OSError as error:
            log.error(f"The fault could not be recorded: {error}")
        else:
            command = f"ferro-learn replay {bag} --robot {bag / 'robot.yaml'}"
            log.warning(f"Recorded the fault. See it again with: {command}")

    def collect(self) -> None:
        """Take all that has arrived."""
        now, clock = time.monotonic(), self._node.get_clock().now().nanoseconds * 1e-9
        for topic, kind, inbox in self._inboxes:
            for data, arrival in inbox.take_timed(clock):
                self._flight.add(now, topic, kind, arrival, data)
        for status, arrival in self._statuses.take_timed(clock):
            if status.mode != Mode.DEGRADED:
                self._sound = now
            stopped = status.mode == Mode.STOPPED and is_fault(status.reason)
            reason = (
                f"{status.mode}: {status.reason}" if stopped or now - self._sound > HICCUP else ""
            )
            if reason and reason != self._reason:
                self._flight.fault(now, arrival, reason)
            self._reason = reason
        for heartbeat, arrival in self._watchdog.take_timed(clock):
            if heartbeat.commanding and not self._watchdog_brakes:
                self._flight.fault(now, arrival, "the watchdog brakes: control fell silent")
            self._watchdog_brakes = heartbeat.commanding


def _type_name(kind: type) -> str:
    return f"{kind.__module__.partition('.')[0]}/msg/{kind.__name__}"
