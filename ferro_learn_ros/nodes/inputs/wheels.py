"""The wheels' readings, which pace `control` and are all that the watchdog brakes by."""

from __future__ import annotations

import time
from collections import deque

from nav_msgs.msg import Odometry
from rclpy.node import Node
from sensor_msgs.msg import JointState

from ferro_learn_ros.core.messages import Joints
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.logs.wheel_source import WheelSource
from ferro_learn_ros.nodes.common.rclpy_internals import waiter
from ferro_learn_ros.nodes.common.subscriptions import MAX_BYTES, SENSOR, Inbox


class WheelInput:
    """Joint states, or the base's odometry where `topics.odometry` stands in for them."""

    def __init__(self, node: Node, settings: Settings) -> None:
        topics = settings.topics
        self.inboxes = [
            Inbox(node, kind, topic, SENSOR, fast=True, largest=MAX_BYTES)
            for kind, topic in ((JointState, topics.joint_states), (Odometry, topics.odometry))
            if topic
        ]
        self._source = WheelSource(settings)
        self.wait = waiter(node, [inbox.subscription for inbox in self.inboxes])
        """Sleeps until a message waits, but no longer than its seconds."""
        self.recent: deque[tuple[Joints, float]] = deque(maxlen=SENSOR.depth)
        """The last ones taken, with their arrivals by `time.monotonic`. A stop needs them."""

    @property
    def from_odometry(self) -> bool:
        """Whether the odometry stands in for the joint states."""
        return self._source.from_odometry

    def take(self, now: float) -> list[tuple[Joints, float]]:
        """Return the waiting readings, each with its time of arrival."""
        taken = [
            (joints, arrival)
            for inbox in self.inboxes
            for message, arrival in inbox.take_timed(now)
            if (joints := self._source.read(message, arrival))
        ]
        shift = time.monotonic() - now
        self.recent.extend((joints, arrival + shift) for joints, arrival in taken)
        return taken
