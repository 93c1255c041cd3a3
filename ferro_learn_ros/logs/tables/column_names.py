"""Guesses from their names which of a log's columns hold which sensor."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ferro_learn_ros.logs.tables.table import Table, plain_name

TIME_NAMES = (
    *("timestamp", "stamp", "t", "rosbagTimestamp", "utime", "elapsed", "millis", "ms"),
    *("header.stamp.sec", "header.stamp.secs", "stamp_sec", "sec", "secs", "seconds", "s"),
)
"""What a robot's table may have in place of `time`."""


def _axes(quantity: str, axes: Sequence[str] = ("[x0]", "[y1]", "[z2]")) -> list[str]:
    return [rf"(?:imu)?(?:(?:{quantity}){axis}|{axis}(?:{quantity}))" for axis in axes]


def _sides(quantity: str, wheel: str = "(?:wheel|motor)?") -> list[str]:
    return [
        rf"{wheel}(?:(?:{quantity}){wheel}(?:{side})|(?:{side}){wheel}(?:{quantity})){wheel}"
        for side in ("l|left", "r|right")
    ]


def _from(source: str, *parts: str) -> list[str]:
    return [f"(?:{source})(?:{part})" for part in parts]


_GYRO = "w|wrss|g|gyro?|gyroscope|omega|ang(?:ular)?vel(?:ocity)?"
_ACCEL = "a|arss|acc|accel|accelerometer|(?:linear)?acceleration"
_SPEED = "v|w|vel|velocity|speed|omega|rpm"
_FORWARD = "v|vx|(?:lin(?:ear)?)?(?:speed|vel|velocity)x?|lin(?:ear)?x?"
_TURN = "w|wz|omega|yawrate|ang(?:ular)?(?:speed|vel|velocity)?z?"
_STEERING = "delta|steer|steering|steeringangle"
_COMMAND = "cmd(?:vel)?|command|ref|target|desired"
_LOCALISER = "(?:gt|truth|groundtruth|true|mocap|vicon|lidar|slam|amcl|map)?(?:pose?|position|p|t)?"
_QUATERNION = "(?:q|quat|quaternion|orientation)"

_ANYWHERE = {
    "wheel_velocity": [_sides(_SPEED), _sides("wheel", "")],
    "wheel_position": [
        _sides("q|pos|position|angle|(?:enc|encoder)?(?:ticks?|counts?)|enc|encoder")
    ],
    "wheel_effort": [_sides("tau|torque|effort")],
    "wheel_command": [_sides(f"(?:{_COMMAND})(?:{_SPEED})?")],
    "accel": [_axes(_ACCEL)],
    "gyro": [_axes(_GYRO), _axes(_GYRO, ["z"]), ["(?:imu|gyro)?yawrate|gyro"]],
    "pose": [
        _from(_LOCALISER, "x", "y", "yaw|theta|th|psi|heading"),
        _from(_LOCALISER, "x", "y", *(_QUATERNION + axis for axis in "xyzw")),
        _from(_LOCALISER, "x", "y", *(_QUATERNION + axis for axis in "zw")),
    ],
    "odometry": [
        _from("odom|odometry", *parts) for parts in ([_FORWARD, "vy", _TURN], [_FORWARD, _TURN])
    ],
    "twist": [
        _from(_COMMAND, _FORWARD, _TURN),
        [f"(?:{each})(?:{_COMMAND})" for each in (_FORWARD, _TURN)],
    ],
    "ackermann": [_from(_COMMAND, _FORWARD, _STEERING)],
}
"""For each setting, the sets of names that it may have, best first."""
_IN_NAMED_TABLES = {
    "odom": {"odometry": [[_FORWARD, "vy", _TURN], [_FORWARD, _TURN]]},
    "cmd|command": {"twist": [[_FORWARD, _TURN]], "ackermann": [[_FORWARD, _STEERING]]},
}
"""In a table with such a name, the same columns mean something else, and nothing more."""


def guess_columns(tables: Sequence[Table]) -> dict[str, list[str]]:
    """Return names by setting. Commands come under `twist` or `ackermann`."""
    found: dict[str, list[str]] = {}
    plain = list(tables)
    for word, settings in _IN_NAMED_TABLES.items():
        named = [
            table
            for table in tables
            if len(tables) > 1 and re.search(word, table.name, re.IGNORECASE)
        ]
        plain = [table for table in plain if table not in named]
        found |= _find(settings, named, tables)
    wheels = {key: sets for key, sets in _ANYWHERE.items() if key.startswith("wheel")}
    found |= _find(wheels, tables, tables) | _find(_ANYWHERE, plain, tables)
    if found.keys() & {"wheel_velocity", "wheel_position"}:
        found.pop("odometry", None)
    elif "odometry" not in found:  # With nothing else for the wheels, a bare twist is theirs.
        twist = _find(_IN_NAMED_TABLES["odom"], plain, tables)
        if twist and not set(twist["odometry"]) & set(found.get("gyro", ())):
            found |= twist
            # A bare pose beside it is most likely its sum.
            found = {k: v for k, v in found.items() if not (k == "pose" and _word(v[0]) == "x")}
    for key, needless in (("accel", "gyro" not in found), ("wheel_command", "twist" in found)):
        if needless:
            found.pop(key, None)
    return found


def _find(
    settings: dict[str, list[list[str]]], tables: Sequence[Table], every: Sequence[Table]
) -> dict[str, list[str]]:
    """Prefer names that one table has together. A name that several have gets its table's."""
    found = {}
    for key, sets in settings.items():
        for group, patterns in ((g, p) for g in (*([t] for t in tables), tables) for p in sets):
            matches = [
                [(t, name) for t in group for name in t.columns if re.fullmatch(each, _word(name))]
                for each in patterns
            ]
            if all(len(each) == 1 for each in matches):
                found[key] = [
                    f"{table.name}/{name}" if sum(t.has(name) for t in every) > 1 else name
                    for ((table, name),) in matches
                ]
                break
    return found


def _word(name: str) -> str:
    return re.sub(r"\W", "", plain_name(name))
