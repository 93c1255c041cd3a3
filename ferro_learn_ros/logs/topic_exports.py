"""Turns the CSV files of `rostopic echo -p`, bagpy and PlotJuggler back into a bag's messages.

Each names a column by its field's path in the message, and they differ only in punctuation:

    rostopic      field.angular_velocity.z      field.velocity0       one file a topic
    bagpy         angular_velocity.z            velocity_0            one file a topic
    PlotJuggler   /imu/angular_velocity/z       /joint_states/left/velocity
"""

from __future__ import annotations

import heapq
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from types import SimpleNamespace
from typing import Any

import numpy as np

from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.logs.bags.containers import Record, Topic
from ferro_learn_ros.logs.bags.types import EXPORTED
from ferro_learn_ros.logs.tables.csv_table import CsvTable
from ferro_learn_ros.logs.tables.table import Table
from ferro_learn_ros.logs.tables.times import check_resolution, seconds_per_unit

_CHECKED_ROWS = 500
_ARRAYS = ("position", "velocity", "effort")
_FIELDS = {
    r"header/stamp(?:/secs?)?": "stamp",
    r"header/stamp/(?:nsecs?|nanosec)": "nanosec",
    r"angular_velocity/([xyz])": "gyro.{}",
    r"linear_acceleration/([xyz])": "accel.{}",
    r"(?:(?:pose/)*position|(?:pose/)+|transform/translation)/?([xyz])": "position.{}",
    r"(?:(?:pose/)*orientation|transform/rotation)/([xyzw])": "orientation.{}",
    r"(?:twist/)*(linear|angular)/([xyz])": "{}.{}",
    r"drive/(speed|steering_angle)": "drive.{}",
    r"(name|position|velocity|effort)(?:[_/\[]?(\d+)\]?)?": "{}:{}",
    r"([^/]+)/(position|velocity|effort)": "{1}:{0}",
}
"""Paths within a message, and our name for each. A joint's ends in its index or its name."""
_TYPES = {
    "sensor_msgs/msg/Imu": {"gyro.z"},
    "nav_msgs/msg/Odometry": {"position.x", "orientation.w", "linear.x", "angular.z"},
    "geometry_msgs/msg/PoseStamped": {"position.x", "orientation.w"},
    "ackermann_msgs/msg/AckermannDriveStamped": {"drive.speed", "drive.steering_angle"},
    "geometry_msgs/msg/TwistStamped": {"linear.x", "angular.z", "stamp"},
    "geometry_msgs/msg/Twist": {"linear.x", "angular.z"},
}
"""The first whose fields a topic has is its type."""
_JOINT_STATE = "sensor_msgs/msg/JointState"

_Topics = dict[Topic, dict[str, str]]
"""Each topic's columns, by our name for their field."""


def exported_topics(tables: Sequence[Table]) -> dict[CsvTable, _Topics]:
    """Return the topics of each table that is such an export."""
    found = {table: _topics(table) for table in tables if isinstance(table, CsvTable)}
    return {table: topics for table, topics in found.items() if topics}


def exported_records(
    exports: Mapping[CsvTable, _Topics], time: str, findings: list[Finding]
) -> Iterator[Record]:
    """Yield the messages in the order of their arrival, and add what was wrong with the files."""
    streams = [_records(table, topics, time) for table, topics in exports.items()]
    yield from heapq.merge(*streams, key=lambda record: record[1])
    found = {each for table in exports for each in table.findings if each.severity != "info"}
    findings += sorted(found, key=str)


def _topics(table: CsvTable) -> _Topics:
    paths = {name: re.sub(r"(?i)^field\.", "", name).replace(".", "/") for name in table.columns}
    # A stamp's column shows where a topic's name ends, even if that is `/pose` or `/twist`.
    stamped = {path.partition("/header/stamp")[0] for path in paths.values() if "/header/" in path}
    own_name = re.sub(r".*-_", "", table.name).replace("-", "/").replace("_slash_", "/").strip("_/")
    fields: dict[str, dict[str, str]] = defaultdict(dict)
    for column, path in paths.items():
        cuts = [cut.start() for cut in re.finditer("(?<=.)/", path)] if path[:1] == "/" else [-1]
        for cut in sorted(cuts, key=lambda cut: path[:cut] not in stamped):
            if field := _field(path[cut + 1 :]):
                fields[path[:cut] if cut > 0 else own_name][field] = column
                break
    topics: _Topics = {}
    for name, own in fields.items():
        kinds = [kind for kind, needed in _TYPES.items() if needed <= own.keys()]
        joints = any(field.startswith(("position:", "velocity:")) for field in own)
        if joints and (name != own_name or "name:" in own or "name:0" in own):
            kinds.append(_JOINT_STATE)
        if kinds:
            topics[Topic(name, kinds[0], EXPORTED)] = own
    return topics


def _field(path: str) -> str | None:
    for pattern, name in _FIELDS.items():
        if match := re.fullmatch(pattern, path, re.IGNORECASE):
            kind, colon, joint = name.format(*match.groups("")).partition(":")
            return kind.lower() + colon + joint
    return None


def _records(table: CsvTable, topics: _Topics, time: str) -> Iterator[Record]:
    by_rostopic = "%time" in map(str.lower, table.columns)
    second = 1e-9 if by_rostopic else seconds_per_unit(table, time, sensor=True)
    head = second * np.ravel(list(islice(table.rows([time]), _CHECKED_ROWS)))
    if len(np.unique(head)) < len(head) / 10:  # as after a spreadsheet has rounded them
        check_resolution(str(table.path), head, np.arange(len(head), dtype=float))
    columns = [time, *(column for own in topics.values() for column in own.values())]
    for texts in table.texts(columns):
        cells = iter(texts)
        arrival = table.number(next(cells), time) * second
        for topic, own in topics.items():
            row = {field: cell for field, cell in zip(own, cells, strict=False) if cell}
            if row and math.isfinite(arrival):
                yield topic, round(arrival * 1e9), _message(topic, table, own, row, second)


def _message(
    topic: Topic, table: CsvTable, columns: Mapping[str, str], row: Mapping[str, str], second: float
) -> Any:
    def value(field: str) -> float:
        """A field that was not exported is zero, and an empty cell is missing."""
        return table.number(row.get(field, ""), columns[field]) if field in columns else 0.0

    def part(name: str, keys: Sequence[str] = "xyz") -> SimpleNamespace:
        return SimpleNamespace(**{key: value(f"{name}.{key}") for key in keys})

    stamp = value("stamp") * (1.0 if "nanosec" in columns else second) + value("nanosec") / 1e9
    stamp = stamp if math.isfinite(stamp) else 0.0
    message = SimpleNamespace(
        header=SimpleNamespace(stamp=SimpleNamespace(sec=stamp, nanosec=0), frame_id="")
    )
    kind = topic.type.rpartition("/")[2]
    if kind == "JointState":
        vars(message).update(_joints(table, columns, row))
    elif kind == "Imu":
        message.angular_velocity, message.linear_acceleration = part("gyro"), part("accel")
    elif kind == "AckermannDriveStamped":
        message.drive = part("drive", ("speed", "steering_angle"))
    if kind in ("Odometry", "PoseStamped"):
        message.child_frame_id = ""
        message.pose = SimpleNamespace(
            position=part("position"), orientation=part("orientation", "xyzw")
        )
    if kind in ("Odometry", "Twist", "TwistStamped"):
        twist = SimpleNamespace(linear=part("linear"), angular=part("angular"))
        message.twist = SimpleNamespace(twist=twist) if kind == "Odometry" else twist
    return message


def _joints(
    table: CsvTable, columns: Mapping[str, str], row: Mapping[str, str]
) -> dict[str, list[Any]]:
    arrays: dict[str, dict[str, str]] = {name: {} for name in ("name", *_ARRAYS)}
    for field, cell in row.items():
        name, colon, joint = field.partition(":")
        if joint:
            arrays[name][joint] = cell
        elif colon:  # the whole list in one cell, as Python prints it
            items = re.findall(r"'([^']*)'|([^\s,'()\[\]]+)", cell[cell.find("[") + 1 :])
            arrays[name] = {str(index): "".join(item) for index, item in enumerate(items)}
    joints = list(dict.fromkeys(joint for name in _ARRAYS for joint in arrays[name]))
    column = next(column for field, column in columns.items() if field.startswith(_ARRAYS))
    return {
        "name": [arrays["name"].get(joint, joint) for joint in joints],
        **{
            name: [table.number(arrays[name].get(j, ""), column) for j in joints if arrays[name]]
            for name in _ARRAYS
        },
    }
