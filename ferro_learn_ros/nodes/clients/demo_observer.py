"""Watches a simulated run from outside, over the topics that anyone could subscribe to."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from nav_msgs.msg import Odometry, Path
from rclpy.node import Node
from rclpy.qos import QoSProfile
from sensor_msgs.msg import Imu, JointState

from ferro_learn_ros.core.messages import Estimate, Pose, Reading
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.logs import ros_messages
from ferro_learn_ros.nodes.common import cdr, conversions, paths
from ferro_learn_ros.nodes.common.command_topic import command_type
from ferro_learn_ros.nodes.common.interfaces import Parameters, Regime, Status
from ferro_learn_ros.nodes.common.subscriptions import LATCHED, Inbox

_DEEP = QoSProfile(depth=1000)
"""Ten seconds of any topic: a recorder should lose nothing when the computer is busy."""


class Observer:
    """Keeps what `control` and `sim` have published. Each list is in the order of time."""

    def __init__(self, node: Node, settings: Settings) -> None:
        self.start: float | None = None
        """When the course begins."""
        self.poses: list[Pose] = []
        self.true_poses: list[Pose] = []
        self.regimes: list[tuple[float, str]] = []
        self.parameters: list[tuple[float, dict[str, Estimate]]] = []
        self.true_parameters: list[tuple[float, dict[str, Estimate]]] = []
        self.statuses: list[tuple[float, Any]] = []

        def inbox(kind: Any, topic: str) -> Inbox:
            return Inbox(node, kind, topic, _DEEP)

        self._reference = Inbox(node, Path, "ferro_learn/trajectory", LATCHED, raw=True)
        self._readings: list[tuple[Inbox, Callable[[Any, float], Reading]]] = [
            (inbox(JointState, settings.topics.joint_states), ros_messages.joints),
            (inbox(Imu, settings.topics.imu), ros_messages.imu),
            (inbox(Odometry, settings.topics.pose), ros_messages.pose),
            (inbox(command_type(settings), settings.command.topic), ros_messages.command),
        ]
        self._series: list[tuple[Inbox, list[Any], Any]] = [
            (inbox(Odometry, "ferro_learn/state"), self.poses, _pose),
            (inbox(Odometry, "truth/odom"), self.true_poses, _pose),
            (inbox(Regime, "ferro_learn/regime"), self.regimes, lambda m: (_time(m), m.regime)),
            (inbox(Parameters, "ferro_learn/parameters"), self.parameters, _parameters),
            (inbox(Parameters, "truth/parameters"), self.true_parameters, _parameters),
            (inbox(Status, "ferro_learn/status"), self.statuses, lambda m: (_time(m), m)),
        ]

    def poll(self) -> list[tuple[float, Reading]]:
        """Catch up. Return the robot's readings and commands, each after its time of arrival."""
        for data in self._reference.take():
            times = paths.trajectory(cdr.path(cdr.Reader(data))[1], now=0.0).time
            self.start = None if times is None else float(times[0])
        for inbox, series, read in self._series:
            series.extend(map(read, inbox.take()))
        readings = [
            (arrival, read(message, arrival))
            for inbox, read in self._readings
            for message, arrival in inbox.take_timed(time.time())
        ]
        return sorted(readings, key=lambda item: item[0])


def _time(message: Any) -> float:
    return ros_messages.seconds(message.header.stamp)


def _pose(message: Any) -> Pose:
    return ros_messages.pose(message, 0.0)


def _parameters(message: Any) -> tuple[float, dict[str, Estimate]]:
    return _time(message), conversions.read_parameters(message.parameters)
