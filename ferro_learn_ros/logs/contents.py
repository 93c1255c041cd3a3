"""What a log holds, for one who has no robot file yet."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rosbags.serde import SerdeError

from ferro_learn_ros.core.errors import InputError, listing
from ferro_learn_ros.logs import reading
from ferro_learn_ros.logs.bags import containers
from ferro_learn_ros.logs.bags.reader import bag_files, decode, whole_records
from ferro_learn_ros.logs.columns import open_tables
from ferro_learn_ros.logs.ros_messages import seconds
from ferro_learn_ros.logs.tables.csv_table import NoTimeColumnError
from ferro_learn_ros.logs.tables.table import Table, plain_name

_DECODED = {"JointState": 1000, "Imu": 1, "String": 1, "Odometry": 50_000}
"""How many of a topic's first messages are looked into, by type."""
_TIME_COLUMNS = ("time", "t", "timestamp", "stamp")
_AXIS = r"(?:imu)?(?:{})[\[.]?{}\]?"
_GYRO, _ACCEL = "w|g|gyro?|omega|angularvelocity", "a|acc|accel|(?:linear)?acceleration"
_SIDE = r"(?:wheel)?(?:(?:{0})(?:{1})|(?:{1})(?:wheel)?(?:{0}))"
_SPEED, _EFFORT = "v|w|vel|velocity|speed|omega", "tau|torque|effort"
_VAGUER = {
    "gyro": [_AXIS.format(_GYRO, "z")],
    "wheel_velocity": [f"wheel(?:{side})|(?:{side})wheel" for side in ("l|left", "r|right")],
}
"""Where the names below find nothing."""
_COLUMNS = {
    "gyro": [_AXIS.format(_GYRO, axis) for axis in ("[x0]", "[y1]", "[z2]")],
    "accel": [_AXIS.format(_ACCEL, axis) for axis in ("[x0]", "[y1]", "[z2]")],
    "wheel_velocity": [_SIDE.format(_SPEED, side) for side in ("l|left", "r|right")],
    "wheel_effort": [_SIDE.format(_EFFORT, side) for side in ("l|left", "r|right")],
}


@dataclass
class Contents:
    """A bag's topics, or a table's columns."""

    topics: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """How many messages each topic has, by the short name of its type."""
    joints: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """By topic."""
    imu_frames: dict[str, str] = field(default_factory=dict)
    description: str = ""
    """The URDF, if `robot_description` was recorded."""
    odometry: dict[str, list[tuple[float, float]]] = field(
        default_factory=lambda: defaultdict(list)
    )
    """Stamps and forward speeds, by topic."""
    columns: dict[str, Any] = field(default_factory=dict)
    """The settings under `columns`, as far as the names tell. Empty for a bag."""


def look_into(path: Path) -> Contents:
    """Read a log's table of contents."""
    with reading(path) as path:
        files = bag_files(path)
        return _bag(path, files) if files else Contents(columns=_columns(path))


def _bag(path: Path, files: list[Path]) -> Contents:
    found = Contents()
    for topic, _, data in whole_records(files, []):
        name, kind = topic.name, topic.type.rpartition("/")[2]
        found.topics[kind][name] += 1
        if found.topics[kind][name] > _DECODED.get(kind, 0):
            continue
        with suppress(SerdeError, AssertionError, *containers.DAMAGE):
            message = decode(topic, data)
            if kind == "JointState":
                found.joints[name].update(message.name)
            elif kind == "Imu":
                found.imu_frames[name] = message.header.frame_id
            elif kind == "Odometry":
                found.odometry[name].append(
                    (seconds(message.header.stamp), message.twist.twist.linear.x)
                )
            elif name.endswith("robot_description"):
                found.description = message.data
    if not found.topics:
        raise InputError(
            f"{path}: holds no whole message. It is empty, damaged or not a bag; record it again."
        )
    if not found.joints:
        names = listing(name for each in found.topics.values() for name in each)
        raise InputError(
            f"{path}: has no readable sensor_msgs/JointState; record the wheels' too. "
            f"Its topics are {names}."
        )
    return found


def _columns(path: Path) -> dict[str, Any]:
    time, tables = _tables(path)
    names = [column for table in tables for column in table.columns]
    found: dict[str, Any] = {"time": time}
    for key, patterns in (*_VAGUER.items(), *_COLUMNS.items()):
        matches = [[n for n in names if re.fullmatch(each, plain_name(n))] for each in patterns]
        if all(len(each) == 1 for each in matches):
            found[key] = [each[0] for each in matches]
    if "wheel_velocity" not in found:
        raise InputError(
            f"{path}: no columns are named like velL and velR, for the wheels' speeds. Rename "
            f"them, or set `columns` in a robot file yourself, from {listing(names)}."
        )
    if not {"gyro", "accel"} <= found.keys():  # the one is of no use without the other
        found = {key: value for key, value in found.items() if key not in ("gyro", "accel")}
    return found


def _tables(path: Path) -> tuple[str, list[Table]]:
    for time in _TIME_COLUMNS:
        with suppress(NoTimeColumnError):
            return time, open_tables(path, time)
    return "time", open_tables(path)  # which says what is wrong
