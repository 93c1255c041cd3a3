"""The `recorder` node: writes what led up to a fault as a bag.

It is a process of its own, so that it delays no tick and outlives a `control` that crashes.
"""

from __future__ import annotations

import os
import time

from geometry_msgs.msg import PoseStamped, Twist, TwistStamped
from nav_msgs.msg import Odometry, Path
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import Imu, JointState
from std_msgs.msg import Bool

from ferro_learn_ros.core.files import node_folder
from ferro_learn_ros.core.names import Mode
from ferro_learn_ros.core.reasons import is_fault
from ferro_learn_ros.logs.flight import Flight
from ferro_learn_ros.nodes.commands import command_type
from ferro_learn_ros.nodes.inbox import SENSOR, Inbox
from ferro_learn_ros.nodes.interfaces import Heartbeat, Status
from ferro_learn_ros.nodes.link import heartbeat_topic
from ferro_learn_ros.nodes.parameters import Configuration
from ferro_learn_ros.nodes.process import serve

PERIOD = 0.1
"""s between looks at the topics."""
LAST_LOOKS = 3
"""Made as it ends, which may be because `control` has just died."""
HICCUP = 0.5
"""s for which the robot may be degraded, and that be no fault."""
NICENESS = 10
_DEEP = QoSProfile(depth=1000, reliability=ReliabilityPolicy.BEST_EFFORT)
"""Enough to lose nothing while a bag is written. Best effort never holds up a publisher."""
_FEW = QoSProfile(depth=5, reliability=ReliabilityPolicy.BEST_EFFORT)


class Recorder:
    """Keeps the inputs and the commands as they were sent, without reading them."""

    def __init__(self) -> None:
        self.node = node = Node("recorder")
        settings = Configuration(node).settings
        folder = node_folder() / "faults" / node.get_namespace().lstrip("/")
        self._flight = Flight(folder, settings)
        topics = settings.topics
        recorded = [
            (topics.joint_states, JointState, _DEEP),
            (topics.imu, Imu, _DEEP),
            (topics.pose, Odometry, _DEEP),
            (settings.command.topic, command_type(settings), _DEEP),
            ("ferro_learn/cmd_vel", TwistStamped if topics.cmd_vel_stamped else Twist, _DEEP),
            ("ferro_learn/trajectory", Path, _FEW),
            ("goal_pose", PoseStamped, _FEW),
            ("ferro_learn/emergency_stop", Bool, SENSOR),
        ]
        self._inboxes = [
            (topic, _type_name(kind), Inbox(node, kind, topic, qos, raw=True))
            for topic, kind, qos in recorded
            if topic
        ]
        self._statuses = Inbox(node, Status, "ferro_learn/status", _DEEP)
        self._watchdog = Inbox(node, Heartbeat, heartbeat_topic("watchdog"), SENSOR)
        self._reason, self._watchdog_brakes = "", False
        self._sound = time.monotonic()

    def step(self) -> None:
        self._collect()
        if self._flight.due(time.monotonic()):
            self._write()
        time.sleep(PERIOD)

    def finish(self) -> None:
        for _ in range(LAST_LOOKS):
            time.sleep(PERIOD)
            self._collect()
        if self._flight.due():
            self._write()

    def _collect(self) -> None:
        now, clock = time.monotonic(), self.node.get_clock().now().nanoseconds * 1e-9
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

    def _write(self) -> None:
        try:
            bag = self._flight.write(time.monotonic())
        except OSError as error:
            self.node.get_logger().error(f"The fault could not be recorded: {error}")
        else:
            command = f"ferro-learn replay {bag} --robot {bag / 'robot.yaml'}"
            self.node.get_logger().warning(f"Recorded the fault. See it again with: {command}")


def _type_name(kind: type) -> str:
    return f"{kind.__module__.partition('.')[0]}/msg/{kind.__name__}"


def main() -> None:
    os.nice(NICENESS)
    serve(Recorder)


if __name__ == "__main__":
    main()
