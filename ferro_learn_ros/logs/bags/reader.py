"""Finds the robot's topics in a bag, and decodes those alone."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

from rosbags.serde import SerdeError
from rosbags.typesys import Stores

from ferro_learn_ros.core.errors import InputError, listing
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Command, Joints, Reading
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.logs import ros_messages
from ferro_learn_ros.logs.bags import containers
from ferro_learn_ros.logs.bags.containers import Record, Topic
from ferro_learn_ros.logs.bags.types import typestore
from ferro_learn_ros.logs.log import Log
from ferro_learn_ros.logs.spool import Spool

_JOINTS = ("sensor_msgs/msg/JointState",)
_IMU = ("sensor_msgs/msg/Imu",)
_POSE = (
    "nav_msgs/msg/Odometry",
    "geometry_msgs/msg/PoseWithCovarianceStamped",
    "geometry_msgs/msg/PoseStamped",
)
_TWISTS = ("geometry_msgs/msg/Twist", "geometry_msgs/msg/TwistStamped")
_BAG_NAME = re.compile(r"\.(mcap|db3|bag)(\.zstd?|\.active)?$", re.IGNORECASE)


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


def read_bag(path: Path, files: list[Path], settings: Settings) -> Log:
    """Read a bag in one pass, keeping only what the loop can observe."""
    spool = Spool()
    findings: list[Finding] = []
    converters: dict[Topic, Callable[[Any, float], Reading] | None] = {}
    joint_names: dict[str, set[str]] = {}
    unstamped: set[str] = set()
    wheels = set(settings.robot.wheel_names)
    first, last = math.inf, -math.inf
    for topic, nanoseconds, data in whole_records(files, findings):
        arrival = nanoseconds / 1e9
        first, last = min(first, arrival), max(last, arrival)
        if topic not in converters:
            converters[topic] = _converter(topic, settings)
        if not (convert := converters[topic]):
            continue
        try:
            decoded = decode(topic, data)
        except (SerdeError, AssertionError, *containers.DAMAGE):
            spool.unreadable[topic.name] += 1
            continue
        message = convert(decoded, arrival)
        if (
            arrival
            and not isinstance(message, Command)
            and hasattr(decoded, "header")
            and not ros_messages.seconds(decoded.header.stamp)
        ):
            unstamped.add(topic.name)
        if isinstance(message, Joints):
            joint_names.setdefault(topic.name, set()).update(message.names)
            if wheels.isdisjoint(message.names):  # an arm's, which may keep its own clock
                continue
        spool.add(topic.name, arrival, message)
    if not converters:
        raise InputError(
            f"{path}: holds no whole message. It is empty, damaged or not a bag; record it again."
        )
    chosen = _choose_topics(path, converters, joint_names, settings, findings)
    for name in sorted(unstamped.intersection(chosen)):
        advice = f"{name} has zero stamps, so arrival times were used. Have its driver stamp it."
        findings.append(Finding("clock_offset", "warning", advice))
    return Log(path, spool, chosen, findings, span=(first, last))


def whole_records(files: list[Path], findings: list[Finding]) -> Iterator[Record]:
    """Yield the files' messages, and add a finding for each file that ends in damage."""
    for file in files:
        count = 0
        try:
            for record in containers.records(file):
                count += 1
                yield record
        except containers.DAMAGE as error:
            if isinstance(error, OSError) and error.errno:  # the disk's fault, not the bag's
                raise
            message = (
                f"{file.name} is cut off or damaged; its first {count} messages are whole and "
                "were read. Stop the recorder before the power goes off."
            )
            findings.append(Finding("log_truncated", "warning", message))


def _converter(topic: Topic, settings: Settings) -> Callable[[Any, float], Reading] | None:
    if topic.type in _JOINTS:
        return ros_messages.joints
    if topic.type in _IMU:
        return ros_messages.imu
    if topic.type in _POSE and _matches(settings.topics.pose, topic.name):
        return ros_messages.pose
    if topic.type in _command_types(settings) and _matches(settings.command.topic, topic.name):
        return ros_messages.command
    return None


def _command_types(settings: Settings) -> tuple[str, ...]:
    """A bag may be from before the robot's twists were stamped."""
    wanted = ros_messages.COMMAND_TYPES[settings.command.interface]
    return _TWISTS if wanted in _TWISTS else (wanted,)


def decode(topic: Topic, data: bytes) -> Any:
    """Decode. These types are alike in every distribution, so no definitions are needed."""
    if topic.encoding == "ros1":
        return typestore(Stores.ROS1_NOETIC).deserialize_ros1(data, topic.type)
    return typestore(Stores.ROS2_JAZZY).deserialize_cdr(
        containers.inflate_message(data), topic.type
    )


def _matches(setting: str, topic: str) -> bool:
    """A relative name matches in any namespace."""
    topic = "/" + topic.lstrip("/")
    return topic == setting or (bool(setting) and topic.endswith("/" + setting))


def _choose_topics(
    path: Path,
    seen: Collection[Topic],
    joint_names: dict[str, set[str]],
    settings: Settings,
    findings: list[Finding],
) -> list[str]:
    def of_type(types: tuple[str, ...]) -> set[str]:
        return {topic.name for topic in seen if topic.type in types}

    def choose(key: str, setting: str, names: set[str], *, take_lone: bool) -> str | None:
        exact = {name for name in names if name.lstrip("/") == setting.lstrip("/")}
        matching = exact or {name for name in names if _matches(setting, name)}
        candidates = matching or (names if take_lone else set())
        if len(candidates) > 1:
            raise InputError(f"{path}: set {key} to one of its topics {listing(candidates)}.")
        return next(iter(candidates), None)

    topics, wheels = settings.topics, set(settings.robot.wheel_names)
    if not joint_names:
        raise InputError(
            f"{path}: has no readable sensor_msgs/JointState; record {topics.joint_states} too. "
            f"Its topics are {listing(topic.name for topic in seen)}."
        )
    with_wheels = {name for name, joints in joint_names.items() if wheels <= joints}
    if not with_wheels:
        nearest = max(joint_names.values(), key=lambda joints: len(joints & wheels))
        raise JointMissingError(
            f"{path}: has no joint {listing(wheels - nearest)}. Set "
            "robot.left_wheel_names and robot.right_wheel_names from its joints: "
            f"{listing(set().union(*joint_names.values()))}."
        )
    joints = choose("topics.joint_states", topics.joint_states, with_wheels, take_lone=True)
    imu = choose("topics.imu", topics.imu, of_type(_IMU), take_lone=True)
    pose = choose("topics.pose", topics.pose, of_type(_POSE), take_lone=False)
    commands = of_type(_command_types(settings))
    command = choose("command.topic", settings.command.topic, commands, take_lone=False)
    if topics.pose and not pose:
        raise InputError(
            f'{path}: has no pose on {topics.pose}. Set topics.pose to "" or to a localiser\'s '
            f"topic; its pose topics are {listing(of_type(_POSE))}."
        )
    for key, setting, name in (
        ("topics.joint_states", topics.joint_states, joints),
        ("topics.imu", topics.imu, imu),
    ):
        if name and not _matches(setting, name):
            message = f"Read {name} in place of {setting}. On the robot, set {key}: {name}."
            findings.append(Finding("topic_renamed", "info", message))
    return [name for name in (joints, imu, pose, command) if name]
