"""What a log holds, for one who has no robot file yet."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ferro_learn_ros.core.errors import InputError, listing
from ferro_learn_ros.logs import reading, ros_messages
from ferro_learn_ros.logs.bags.containers import Record
from ferro_learn_ros.logs.bags.reader import bag_files, whole_records
from ferro_learn_ros.logs.bags.side_topics import base_odometry
from ferro_learn_ros.logs.bags.tf_topics import TfSurvey, is_tf
from ferro_learn_ros.logs.bags.types import UNREADABLE, decode
from ferro_learn_ros.logs.columns import open_tables
from ferro_learn_ros.logs.tables.column_names import TIME_NAMES, guess_columns
from ferro_learn_ros.logs.tables.table import Table
from ferro_learn_ros.logs.topic_exports import exported_records, exported_topics
from ferro_learn_ros.logs.wheel_source import measures

_DECODED = {"JointState": 50_000, "Odometry": 50_000, "Imu": 1, "String": 1}
_DECODED |= dict.fromkeys(("PoseStamped", "PoseWithCovarianceStamped", "TransformStamped"), 1)
"""How many of a topic's first messages are looked into, by type."""


@dataclass
class Contents:
    """A bag's topics, or a table's columns."""

    topics: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """How many messages each topic has, by the short name of its type."""
    joints: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """By topic."""
    moving_joints: set[str] = field(default_factory=set)
    frames: dict[str, str] = field(default_factory=dict)
    """The `frame_id` of each sensor's topic."""
    description: str = ""
    """The URDF, if `robot_description` was recorded."""
    odometry: dict[str, list[tuple[float, ...]]] = field(default_factory=lambda: defaultdict(list))
    """Rows of stamp, vx, vy and x, by topic."""
    tf: TfSurvey = field(default_factory=TfSurvey)
    columns: dict[str, list[str]] = field(default_factory=dict)
    """What `guess_columns` finds. Empty for a bag, or for the export of one."""
    units: dict[str, str] = field(default_factory=dict)
    """Of those columns, where the table states them."""

    @property
    def base_odometry(self) -> str:
        """The topic of the base's own odometry, by its name or else its frame; or ""."""
        framed = (name for name in self.odometry if self.frames[name].endswith("odom"))
        return base_odometry(self.odometry) or base_odometry(framed, named=False)


def look_into(path: Path) -> Contents:
    """Read a log's table of contents."""
    with reading(path) as path:
        if files := bag_files(path):
            return _topics(path, whole_records(files, []), Contents())
        tables = open_tables(path, "time", TIME_NAMES)
        exports = exported_topics(tables)
        kinds = {topic.type for topics in exports.values() for topic in topics}
        if kinds & {"sensor_msgs/msg/JointState", "nav_msgs/msg/Odometry"}:
            return _topics(path, exported_records(exports, "time", []), Contents())
        return _columns(path, tables)


def _topics(path: Path, records: Iterable[Record], found: Contents) -> Contents:
    for topic, _, data in records:
        name, kind = topic.name, topic.type.rpartition("/")[2]
        found.topics[kind][name] += 1
        if is_tf(topic) and found.topics[kind][name] <= _DECODED["Odometry"]:
            with suppress(*UNREADABLE):
                found.tf.add(topic, data)
        if found.topics[kind][name] > _DECODED.get(kind, 0):
            continue
        with suppress(*UNREADABLE):
            message = decode(topic, data)
            if kind == "String":
                if name.endswith("robot_description"):
                    found.description = message.data
                continue
            found.frames[name] = message.header.frame_id
            if kind == "JointState":
                found.joints[name].update(message.name)
                joints, still = (
                    ros_messages.joints(message, 0.0),
                    found.joints[name] - found.moving_joints,
                )
                found.moving_joints.update(each for each in still if measures(joints, (each,)))
            elif kind == "Odometry":
                pose = ros_messages.pose(message, 0.0)
                found.odometry[name].append(
                    (pose.time, message.twist.twist.linear.x, message.twist.twist.linear.y, pose.x)
                )
    if not found.topics:
        raise InputError(
            f"{path}: holds no whole message. It is empty, damaged or not a bag; record it again."
        )
    return found


def _columns(path: Path, tables: list[Table]) -> Contents:
    columns = guess_columns(tables)
    if not columns.keys() & {"wheel_velocity", "wheel_position", "odometry"}:
        raise InputError(
            f"{path}: no columns are named like velL and velR, for the wheels' speeds, or like "
            "odom_vx and odom_wz. Rename them, or set `columns` in a robot file yourself, from "
            f"{listing(column for table in tables for column in table.columns)}."
        )
    names = [name for each in columns.values() for name in each]
    units = {name: table.unit(name) for name in names for table in tables if table.has(name)}
    return Contents(columns=columns, units=units)
