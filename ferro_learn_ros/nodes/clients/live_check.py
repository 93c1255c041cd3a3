"""Subscribes to the live robot as `control` would, records a log, and inspects its topics."""

from __future__ import annotations

import time
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

from rclpy.exceptions import InvalidNamespaceException, InvalidTopicNameException
from rclpy.node import Node
from rclpy.qos import ReliabilityPolicy

from ferro_learn_ros.core.errors import InputError, listing
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Command, Imu, Joints, Pose
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.logs import Log
from ferro_learn_ros.logs.ros_messages import POSE_TYPES
from ferro_learn_ros.logs.spool import Spool
from ferro_learn_ros.logs.tf_tree import TF_TYPE
from ferro_learn_ros.nodes.common.command_topic import subscriber_problem
from ferro_learn_ros.nodes.common.temporary_node import temporary_node
from ferro_learn_ros.nodes.inputs.sensors import SensorInputs
from ferro_learn_ros.runtime.input_validation import EARLIEST

POLL = 0.01
"""s. Short enough for the inboxes to hold all of a 1 kHz sensor."""
DISCOVERY = 5.0
"""s that the first message may take, on top of the time to listen."""


@contextmanager
def listening(settings: Settings, namespace: str) -> Iterator[Listener]:
    """Join the user's ROS graph. Nothing is published."""
    try:
        with temporary_node("ferro_learn_check", namespace) as node:
            yield Listener(node, settings)
    except (InvalidNamespaceException, InvalidTopicNameException) as error:
        raise InputError(f"Check --namespace and the robot file's topics. {error}") from None


class Listener:
    """Call `listen` or `poll`, then take the `log` and the `findings` on the graph."""

    def __init__(self, node: Node, settings: Settings) -> None:
        self.node, self._settings = node, settings
        self._sensors, self._spool = SensorInputs(node, settings), Spool()
        self._ages: dict[type, deque[float]] = defaultdict(lambda: deque(maxlen=1000))
        self._joints: set[str] = set()

    def listen(self, seconds: float) -> None:
        """Wait for the wheels, and then keep what comes for this long."""
        deadline = time.monotonic() + DISCOVERY
        while not self._joints and time.monotonic() < deadline:
            self.poll()
        deadline = time.monotonic() + seconds * bool(self._joints)
        while time.monotonic() < deadline:
            self.poll()

    def poll(self) -> None:
        """Wait a moment, and keep what came."""
        time.sleep(POLL)
        now, relayed = time.time(), bool(self._settings.command.base_topic)
        self._sensors.collect_joints(now)
        for reading in self._sensors.take(now):
            if isinstance(reading, Command) and reading.relayed != relayed:
                continue
            if isinstance(reading, Joints):
                self._joints.update(reading.names)
                if set(reading.names).isdisjoint(self._settings.robot.wheel_names):
                    continue
            self._ages[type(reading)].append(now - reading.time)
            self._spool.add(type(reading).__name__, now, reading)

    def log(self) -> Log | None:
        """Return what was received, unless that lacks a wheel."""
        if not self._joints.issuperset(self._settings.robot.wheel_names):
            return None
        return Log(Path("the live robot"), self._spool, [kind.__name__ for kind in self._ages], [])

    def findings(self) -> Iterator[Finding]:
        """Yield what only the live graph can show."""
        missing = set(self._settings.robot.wheel_names) - self._joints
        if self._joints and missing:
            message = (
                f"There is no joint {listing(missing)}. Set robot.left_wheel_names and "
                f"robot.right_wheel_names from the robot's joints: {listing(self._joints)}."
            )
            yield Finding("joint_missing", "error", message)
        for kind, key, types in self._sources():
            topic = getattr(self._settings.topics, key)
            topic = (
                self._sensors.tf.topic
                if types == (TF_TYPE,)
                else self.node.resolve_topic_name(topic)
            )
            if ages := self._ages.get(kind):
                yield from self._check_topic(topic, median(ages))
            elif types == (TF_TYPE,):
                yield self._no_transform(topic)
            elif not (kind is Joints and self._joints):
                yield self._missing_topic(kind, key, topic, types)
        commands = self._settings.command.interface != "none"
        if commands and (problem := subscriber_problem(self.node, self._settings)):
            yield Finding("command_unheard", "error", f"{problem}.")

    def _sources(self) -> Iterator[tuple[type, str, tuple[str, ...]]]:
        """Yield each sensor's kind of reading, its key in `topics`, and its types."""
        topics = self._settings.topics
        if self._sensors.wheels.from_odometry:
            yield Joints, "odometry", ("nav_msgs/msg/Odometry",)
        else:
            yield Joints, "joint_states", ("sensor_msgs/msg/JointState",)
        if topics.imu:
            yield Imu, "imu", ("sensor_msgs/msg/Imu",)
        if topics.pose:
            yield Pose, "pose", (TF_TYPE,) if topics.pose_from_tf else POSE_TYPES

    def _no_transform(self, topic: str) -> Finding:
        frames, base = self._sensors.frames, self._settings.frames.base
        message = (
            f"The transforms on {topic} do not lead from {frames.world!r} to {base!r}. Start the "
            f"localiser, or set frames.world and frames.base from {listing(frames.tree.frames)}."
        )
        return Finding("topic_silent", "error", message)

    def _check_topic(self, topic: str, age: float) -> Iterator[Finding]:
        if not -EARLIEST < age < self._settings.safety.sensor_timeout:
            side = "behind" if age > 0 else "ahead of"
            text = f"The stamps on {topic} are {abs(age):.2f} s {side} this computer's clock"
            if self.node.count_publishers("/clock"):
                advice = f"{text}, and there is a /clock. Launch with use_sim_time:=true."
                yield Finding("sim_time", "info", advice)
            else:
                advice = f"{text}, so `control` would not use them. Synchronise with chrony."
                yield Finding("clock_offset", "error", advice)
        publishers = self.node.get_publishers_info_by_topic(topic)
        if any(map(_best_effort, publishers)):
            advice = (
                f"{topic} is best effort. The nodes receive it, but Wi-Fi may lose some: run them, "
                "and record, on the robot."
            )
            yield Finding("qos_best_effort", "info", advice)

    def _missing_topic(self, kind: type, key: str, topic: str, wanted: tuple[str, ...]) -> Finding:
        types = {each.topic_type for each in self.node.get_publishers_info_by_topic(topic)}
        if types.intersection(wanted):
            advice = "It has a publisher: see whether its driver is active, and the firewall open."
        else:
            graph = self.node.get_topic_names_and_types()
            others = [
                name
                for name, kinds in graph
                if set(kinds) & set(wanted) and name != topic and "/ferro_learn/" not in name
            ]
            advice = (
                f"Check --namespace, or set topics.{key} to one of {listing(others)}."
                if others
                else "Start its driver, and check ROS_DOMAIN_ID and --namespace."
            )
            advice = f"It carries {listing(types)}. {advice}" if types else advice
        message = f"No {' or '.join(wanted)} came on {topic}. {advice}"
        if kind is Imu:
            return Finding("imu_missing", "warning", message)
        return Finding("topic_silent", "error", message)


def _best_effort(endpoint: Any) -> bool:
    return bool(endpoint.qos_profile.reliability == ReliabilityPolicy.BEST_EFFORT)
