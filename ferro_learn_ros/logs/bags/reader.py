"""Finds the robot's topics in a bag, and decodes those alone."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from ferro_learn_ros.core.errors import InputError, listing
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Command, Joints, Reading
from ferro_learn_ros.core.placeholder_joints import PlaceholderFilter
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.logs import ros_messages
from ferro_learn_ros.logs.bags import containers
from ferro_learn_ros.logs.bags.containers import Record, Topic
from ferro_learn_ros.logs.bags.side_topics import SideTopics, topic_matches
from ferro_learn_ros.logs.bags.tf_topics import BagFrames, is_tf
from ferro_learn_ros.logs.bags.types import EXPORTED, UNREADABLE, decode
from ferro_learn_ros.logs.log import Log
from ferro_learn_ros.logs.ros_messages import RECORDED
from ferro_learn_ros.logs.spool import Spool
from ferro_learn_ros.logs.wheel_source import OdometryWheels, measures

_JOINTS = ("sensor_msgs/msg/JointState",)
_IMU = ("sensor_msgs/msg/Imu",)
_ODOMETRY = ("nav_msgs/msg/Odometry",)
_POSE = (*ros_messages.POSE_TYPES, "geometry_msgs/msg/TransformStamped")
_TWISTS = ("geometry_msgs/msg/Twist", "geometry_msgs/msg/TwistStamped")
_BAG_NAME = re.compile(r"\.(mcap|db3|bag)(\.zstd?|\.active)?$", re.IGNORECASE)
_AS_WHEELS = ", as wheels"

_Convert = Callable[[Any, float], Reading | None]


class JointMissingError(InputError):
    """A wheel that the robot file names is not in the bag."""

    code = "joint_missing"


def bag_files(path: Path) -> list[Path]:
    """Return a bag's files in recording order; none if `path` is not a bag."""
    if path.is_file():
        return [path] if containers.magic_of(path) or _BAG_NAME.search(path.name) else []
    # Not from metadata.yaml: it is written last, and renaming a bag leaves it wrong.
    files = {
        file
        for file in path.iterdir()
        if _BAG_NAME.search(file.name) and file.is_file() and not file.name.startswith(".")
    }
    # A file beside its compressed copy counts once.
    files -= {Path(f"{file}{suffix}") for file in files for suffix in (".zstd", ".zst")}
    if len({re.sub(r"[\d_-]+", "", file.name.partition(".")[0]) for file in files}) > 1:
        names = listing(file.name for file in files)
        raise InputError(f"{path}: holds several recordings. Name one of {names}.")
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(20), file.name))


def read_bag(
    path: Path, records: Callable[[list[Finding]], Iterable[Record]], settings: Settings
) -> Log:
    """Read a bag in one pass. `records` gives its messages, and adds findings on its files."""
    reader = _BagReader(path, settings)
    for topic, nanoseconds, data in records(reader.findings):
        reader.add(topic, nanoseconds / 1e9, data)
    return reader.finish()


class _BagReader:
    """Keeps what the loop can observe from every topic that may turn out to be the robot's."""

    def __init__(self, path: Path, settings: Settings) -> None:
        self._path, self._settings = path, settings
        self.findings: list[Finding] = []
        self._spool, self._span = Spool(), (math.inf, -math.inf)
        self._converters: dict[Topic, dict[str, _Convert]] = {}
        """By the source's name in the spool. Odometry may be both the wheels and the pose."""
        self._joints: dict[str, set[str]] = defaultdict(set)
        self._placeholders: dict[str, PlaceholderFilter] = defaultdict(
            lambda: PlaceholderFilter(settings.robot.wheel_names)
        )
        self._measuring: set[str] = set()
        self._unstamped: set[str] = set()
        self._side_topics, self._frames = SideTopics(settings), BagFrames(settings)
        self._imu_frames: dict[str, str] = {}

    def add(self, topic: Topic, arrival: float, data: Any) -> None:
        self._span = (min(self._span[0], arrival), max(self._span[1], arrival))
        self._side_topics.add(topic, arrival, data)
        if topic not in self._converters:
            self._converters[topic] = _converters(topic, self._settings, self._frames)
        if is_tf(topic):
            self._add_tf(topic, arrival, data)
        for source, convert in self._converters[topic].items():
            try:
                decoded = decode(topic, data)
            except UNREADABLE:
                self._spool.unreadable[source] += 1
                continue
            if (message := convert(decoded, arrival)) is None:
                self._spool.unreadable[source] += 1
                continue
            if topic.type in _IMU:
                self._imu_frames[source] = getattr(decoded.header, "frame_id", "")
            stamped = isinstance(message, Command) or ros_messages.seconds(decoded.header.stamp)
            if arrival and not stamped and topic.encoding != EXPORTED:
                self._unstamped.add(source)
            if topic.type not in _JOINTS or self._has_wheels(source, message):
                self._spool.add(source, arrival, message)

    def finish(self) -> Log:
        if not self._converters:
            raise InputError(
                f"{self._path}: holds no whole message. It is empty, damaged or not a bag; record "
                "it again."
            )
        topics, wheels = self._settings.topics, self._wheels()
        imu = self._choose("topics.imu", topics.imu, self._of_type(_IMU), take_lone=True)
        pose = self._choose("topics.pose", topics.pose, self._of_type(_POSE))
        commands = self._of_type(_command_types(self._settings))
        command = self._choose("command.topic", self._settings.command.at_the_base, commands)
        if (frames := self._frames.of(imu or wheels)).turns(frame := self._imu_frames.get(imu, "")):
            self._spool.corrections[imu] = partial(frames.aligned, frame=frame)
        if topics.pose_from_tf and not (pose := self._frames.pose_topic(wheels)):
            raise InputError(
                f"{self._path}: its TF does not lead from {frames.world!r} to "
                f"{self._settings.frames.base!r}. Record tf and tf_static, or set frames.world and "
                f"frames.base from its frames: {listing(frames.tree.frames)}."
            )
        if topics.pose and not pose:
            raise InputError(
                f'{self._path}: has no pose on {topics.pose}. Set topics.pose to "" or to a '
                f"localiser's topic; its pose topics are {listing(self._of_type(_POSE))}."
            )
        chosen = [name for name in (wheels, imu, pose, command) if name]
        for name in sorted(self._unstamped.intersection(chosen)):
            advice = (
                f"{name} has zero stamps, so arrival times were used. Have its driver stamp it."
            )
            self.findings.append(Finding("clock_offset", "warning", advice))
        if (count := self._placeholders[wheels].interruptions) > 2:
            message = (
                f"A second publisher on {wheels} sends the wheels at position 0, {count} times. "
                "Those messages were left out. It is usually joint_state_publisher: stop it, or "
                "put the driver's topic in its source_list."
            )
            self.findings.append(Finding("second_publisher", "warning", message))
        log = Log(self._path, self._spool, chosen, self.findings, self._span)
        log.from_odometry, log.pose_source = wheels.endswith(_AS_WHEELS), pose
        log.odometry, log.statuses = self._side_topics.odometry, self._side_topics.statuses
        return log

    def _add_tf(self, topic: Topic, arrival: float, data: Any) -> None:
        try:
            if pose := self._frames.add(topic, arrival, data):
                self._spool.add(topic.name, arrival, pose)
        except UNREADABLE:
            self._spool.unreadable[topic.name] += 1

    def _has_wheels(self, source: str, message: Reading) -> bool:
        assert isinstance(message, Joints)
        wheels = self._settings.robot.wheel_names
        self._joints[source].update(message.names)
        if source not in self._measuring and measures(message, wheels):
            self._measuring.add(source)
        # An arm's joints may keep their own clock.
        named = any(name in wheels for name in message.names)
        return named and not self._placeholders[source].rejects(message)

    def _wheels(self) -> str:
        """Return the source of the wheels' readings: joint states, or else the base's odometry."""
        topics, wheels = self._settings.topics, set(self._settings.robot.wheel_names)
        complete = {name for name, joints in self._joints.items() if wheels <= joints}
        odometries = self._of_type(_ODOMETRY)
        if not complete & self._measuring and (
            odometry := self._choose("topics.odometry", topics.odometry, odometries)
        ):
            return odometry + _AS_WHEELS
        if complete:
            return self._choose(
                "topics.joint_states", topics.joint_states, complete, take_lone=True
            )
        instead = f" Or set topics.odometry to one of {listing(odometries)}." * bool(odometries)
        if not self._joints:
            raise InputError(
                f"{self._path}: has no readable sensor_msgs/JointState; record "
                f"{topics.joint_states} too.{instead} Its topics are "
                f"{listing(topic.name for topic in self._converters)}."
            )
        nearest = max(self._joints.values(), key=lambda joints: len(joints & wheels))
        raise JointMissingError(
            f"{self._path}: has no joint {listing(wheels - nearest)}. Set robot.left_wheel_names "
            "and robot.right_wheel_names from its joints: "
            f"{listing(set().union(*self._joints.values()))}.{instead}"
        )

    def _of_type(self, types: tuple[str, ...]) -> set[str]:
        return {topic.name for topic in self._converters if topic.type in types}

    def _choose(self, key: str, setting: str, names: set[str], *, take_lone: bool = False) -> str:
        exact = {name for name in names if name.lstrip("/") == setting.lstrip("/")}
        matching = exact or {name for name in names if topic_matches(setting, name)}
        candidates = matching or (names if take_lone else set())
        if len(candidates) > 1:
            raise InputError(f"{self._path}: set {key} to one of its topics {listing(candidates)}.")
        name = next(iter(candidates), "")
        if name and not matching:
            message = f"Read {name} in place of {setting}. On the robot, set {key}: {name}."
            self.findings.append(Finding("topic_renamed", "info", message))
        return name


def whole_records(files: list[Path], findings: list[Finding]) -> Iterator[Record]:
    """Yield the files' messages, and add a finding for each file that ends in damage."""
    for file in files:
        count = 0
        try:
            for topic, arrival, data in containers.records(file):
                count += 1
                if topic.name.startswith(f"{RECORDED}/"):
                    yield topic._replace(name=topic.name.removeprefix(RECORDED)), arrival, data
                else:
                    yield topic, arrival, data
        except containers.DAMAGE as error:
            if isinstance(error, OSError) and error.errno:  # the disk's fault, not the bag's
                raise
            message = (
                f"{file.name} is cut off or damaged; its first {count} messages are whole and "
                "were read. Stop the recorder before the power goes off."
            )
            findings.append(Finding("log_truncated", "warning", message))


def _converters(topic: Topic, settings: Settings, frames: BagFrames) -> dict[str, _Convert]:
    name, found = topic.name, dict[str, _Convert]()
    if topic.type in _JOINTS:
        found[name] = ros_messages.joints
    elif topic.type in _IMU:
        found[name] = ros_messages.imu
    elif topic.type in _POSE and topic_matches(settings.topics.pose, name):
        found[name] = lambda message, arrival: frames.of(name).pose(message, arrival)
    elif topic.type in _command_types(settings) and topic_matches(
        settings.command.at_the_base, name
    ):
        found[name] = ros_messages.command
    if topic.type in _ODOMETRY and topic_matches(settings.topics.odometry, name):
        found[name + _AS_WHEELS] = OdometryWheels(settings.robot).joints
    return found


def _command_types(settings: Settings) -> tuple[str, ...]:
    """A bag may be from before the robot's twists were stamped."""
    wanted = ros_messages.COMMAND_TYPES[settings.command.interface]
    return _TWISTS if wanted in _TWISTS else (wanted,)
