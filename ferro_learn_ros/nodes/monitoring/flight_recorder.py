"""The flight recorder's topics. It writes what led up to a fault as a bag."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Any

from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import Odometry
from nav_msgs.msg import Path as PathMessage
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.serialization import deserialize_message
from sensor_msgs.msg import Imu, JointState
from std_msgs.msg import Bool

from ferro_learn_ros.core.names import Mode
from ferro_learn_ros.core.reasons import is_fault
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.logs.flight import Flight
from ferro_learn_ros.nodes.common.command_topic import command_type
from ferro_learn_ros.nodes.common.interfaces import Heartbeat, Status
from ferro_learn_ros.nodes.common.message_types import type_name
from ferro_learn_ros.nodes.common.rate import time_on
from ferro_learn_ros.nodes.common.subscriptions import SENSOR, Inbox, MatchingInbox
from ferro_learn_ros.nodes.inputs.estop_and_pause import EMERGENCY_STOP
from ferro_learn_ros.nodes.inputs.references import CMD_VEL, TRAJECTORY, twist_kinds
from ferro_learn_ros.nodes.inputs.sensors import POSE_KINDS
from ferro_learn_ros.nodes.inputs.tf_listener import tf_inboxes
from ferro_learn_ros.nodes.safety.heartbeat import heartbeat_topic

GRACE_PERIOD = 0.5
"""s for which the robot may be degraded before that counts as a fault."""
DEEP = QoSProfile(depth=1000, reliability=ReliabilityPolicy.BEST_EFFORT)
"""Enough to lose nothing while a bag is written. Best effort never holds up a publisher."""
_FEW = QoSProfile(depth=5, reliability=ReliabilityPolicy.BEST_EFFORT)


class Recorder:
    """Keeps the inputs, the commands and the status as they were sent, without reading them."""

    def __init__(self, node: Node, settings: Settings, folder: Path) -> None:
        self._node = node
        self._flight = Flight(folder, settings)
        topics, command = settings.topics, settings.command
        recorded: list[tuple[str, list[Any], QoSProfile]] = [
            (topics.joint_states, [JointState], DEEP),
            (topics.odometry, [Odometry], DEEP),
            (topics.imu, [Imu], DEEP),
            ("" if topics.pose_from_tf else topics.pose, POSE_KINDS, DEEP),
            (command.topic, [command_type(settings)], DEEP),
            (command.base_topic, [command_type(settings)], DEEP),
            (CMD_VEL, twist_kinds(settings), DEEP),
            (TRAJECTORY, [PathMessage], _FEW),
            (topics.goal, [PoseStamped], _FEW),
            *((lock, [Bool], SENSOR) for lock in (EMERGENCY_STOP, *topics.pause)),
        ]
        self._inboxes: dict[str, Inbox] = {
            topic: MatchingInbox(node, kinds, topic, qos, raw=True)
            if kinds[1:]
            else Inbox(node, kinds[0], topic, qos, raw=True)
            for topic, kinds, qos in recorded
            if topic
        }
        self._tf = tf_inboxes(node, settings, shared=True, raw=True)
        self._statuses = Inbox(node, Status, "ferro_learn/status", DEEP, raw=True)
        self._watchdog = Inbox(node, Heartbeat, heartbeat_topic("watchdog"), SENSOR, fast=True)
        self._reason, self._watchdog_brakes = "", False
        self._last_healthy = time.monotonic()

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
        now, clock = time.monotonic(), time_on(self._node.get_clock())

        def record(topic: str, inbox: Inbox) -> list[tuple[bytes, float]]:
            taken = inbox.take_timed(clock)
            for data, arrival in taken:
                self._flight.add(now, topic, type_name(inbox.kind), arrival, data)
            return taken

        for topic, inbox in self._inboxes.items():
            record(topic, inbox)
        for static, dynamic in self._tf:
            if [*record("tf_static", static), *record("tf", dynamic)] and static is self._tf[0][0]:
                del self._tf[1:]  # As in `control`, the robot's own namespace comes first.
        for data, arrival in record("ferro_learn/status", self._statuses):
            self._watch(deserialize_message(data, Status), now, arrival)
        for heartbeat, arrival in self._watchdog.take_timed(clock):
            if heartbeat.commanding and not self._watchdog_brakes:
                self._flight.fault(now, arrival, "the watchdog brakes: control fell silent")
            self._watchdog_brakes = heartbeat.commanding

    def _watch(self, status: Any, now: float, arrival: float) -> None:
        if status.mode != Mode.DEGRADED:
            self._last_healthy = now
        stopped = status.mode == Mode.STOPPED and is_fault(status.reason)
        reason = (
            f"{status.mode}: {status.reason}"
            if stopped or now - self._last_healthy > GRACE_PERIOD
            else ""
        )
        if reason and reason != self._reason:
            self._flight.fault(now, arrival, reason)
        self._reason = reason
