"""What `init` takes from a log's names: its joints, topics, frames or columns."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ferro_learn_ros.core.errors import InputError, listing
from ferro_learn_ros.core.robot_file import FIELDS
from ferro_learn_ros.core.units import conversion
from ferro_learn_ros.logs.contents import Contents
from ferro_learn_ros.logs.ros_messages import COMMAND_TYPES
from ferro_learn_ros.workflows.robot.drafting.draft import (
    LEFT,
    LOG,
    RIGHT,
    TF,
    UNIT,
    UNIT_ASSUMED,
    Draft,
)
from ferro_learn_ros.workflows.robot.drafting.urdf_geometry import (
    NOT_DRIVEN,
)

_COUNTED, _ASSUMED = "By the number of wheels.", "Assumed: the log does not name the wheels."
_AT_THE_BASE = re.compile("platform|controller|ackermann_cmd")
_VELOCITY_COMMAND = re.compile("[/_](cmd_vel(_unstamped|_stamped)?|reference|commands.velocity)$")
_LOCALISER = re.compile(
    r"(?i)amcl_pose$|^/?(\w+/)?pose$|truth|mocap|vicon|vrpn|optitrack|slam|locali[sz]|pf/pose"
)
_LEAST_POSES = 10
_TWO_WHEELS = {"robot.drive": "differential", LEFT: ["left_wheel"], RIGHT: ["right_wheel"]}
_MECANUM = {
    "robot.drive": "mecanum",
    LEFT: ["front_left_wheel", "rear_left_wheel"],
    RIGHT: ["front_right_wheel", "rear_right_wheel"],
}
_DRIVING = 0.05
"""m/s, or m, by which the odometry of a robot that drove has changed."""
_CORNER = re.compile(r"[lr][fmrb]?|[fmrb][lr]")
"""Such as `lf` for left front, and `rl` for rear left."""


def take_names(draft: Draft, log: Path, contents: Contents) -> None:
    """Take a table's columns, or a bag's topics, joints and frames."""
    if contents.columns:
        _take_columns(draft, contents)
        return
    imu = imu_topic(contents)
    _take_wheels(draft, log, contents)
    _take_command(draft, contents)
    _take_pose(draft, contents)
    _take_tf(draft, contents, contents.frames.get(imu, ""))
    draft.take({"topics.imu": imu} if imu else {}, LOG)


def imu_topic(contents: Contents) -> str:
    """Return the busiest, but a camera's only if there is no other."""
    counts: Mapping[str, int] = contents.topics.get("Imu", {})
    return max(counts, key=lambda name: ("camera" not in name, counts[name]), default="")


def _take_columns(draft: Draft, contents: Contents) -> None:
    columns = dict(contents.columns)
    if LEFT not in draft.values:
        draft.take(_TWO_WHEELS, _ASSUMED)
    if "ackermann" in columns and draft.origins["robot.drive"] == _ASSUMED:
        draft.take({"robot.drive": "ackermann"}, LOG)
    steered = draft.values["robot.drive"] == "ackermann"
    commands = {kind: columns.pop(kind, None) for kind in ("twist", "ackermann")}
    interface = "ackermann" if steered else "twist"
    if command := commands[interface]:
        columns["command"] = command
    if steered:
        columns.pop("wheel_command", None)
    wanted = columns.keys() & {"command", "wheel_command"}
    if wanted and not draft.values.get("command.interface", "").startswith(interface):
        draft.take({"command.interface": interface}, LOG)
    draft.take({f"columns.{key}": value for key, value in columns.items()}, LOG)
    for name in columns.get("wheel_velocity", [])[:1]:
        if unit := contents.units[name]:
            draft.take({UNIT: "m/s" if conversion(unit, "m/s") else "rad/s"}, LOG)
        elif UNIT not in draft.values:
            draft.take({UNIT: "rad/s"}, UNIT_ASSUMED)


def _take_wheels(draft: Draft, log: Path, contents: Contents) -> None:
    """Take the wheels' joints or, where none of those turns, the base's own odometry."""
    joints, odometry = set().union(*contents.joints.values()), contents.base_odometry
    wheels = {*draft.values.get(LEFT, ()), *draft.values.get(RIGHT, ())}
    known = wheels and wheels <= joints
    left, right = _wheels_among(joints)
    found = wheels if known else {*left, *right}
    drove = odometry and np.ptp(contents.odometry[odometry], axis=0)[1:].max() > _DRIVING
    if odometry and (not found or (drove and not found & contents.moving_joints)):
        ahead, sideways = np.percentile(np.abs(contents.odometry[odometry])[:, 1:3], 98, axis=0)
        layout = _MECANUM if sideways > _DRIVING + 0.2 * ahead else _TWO_WHEELS
        draft.take({} if wheels else layout, _ASSUMED)
        draft.take({"topics.odometry": odometry}, "From the log, in which no wheel's joint turns.")
        return
    if not joints:
        raise InputError(
            f"{log}: has no readable sensor_msgs/JointState, and no Odometry of the base; record "
            f"one. Its topics are {listing(n for each in contents.topics.values() for n in each)}."
        )
    if not found:
        raise InputError(
            f"{log}: its joints' names do not tell the left wheels from the right. Add --urdf, or "
            f"write {LEFT} and {RIGHT} by hand, from {listing(joints)}."
        )
    if wheels and len(wheels) != len(found):
        return  # the log is another robot's, and opening it will say so
    if not known:
        draft.take({LEFT: left, RIGHT: right, "robot.reversed_wheels": []}, LOG)
    if not wheels:
        draft.take({"robot.drive": "differential" if len(left) == 1 else "skid_steer"}, _COUNTED)
    topics = [topic for topic, names in contents.joints.items() if found <= names]
    draft.take({"topics.joint_states": min(topics, key=len)} if topics else {}, LOG)


def _take_pose(draft: Draft, contents: Contents) -> None:
    """Take the busiest topic that is named as a localiser's or a tracker's."""
    counts = {
        name: count
        for kind in ("Odometry", "PoseStamped", "PoseWithCovarianceStamped", "TransformStamped")
        for name, count in contents.topics.get(kind, {}).items()
        if _LOCALISER.search(name) and count >= _LEAST_POSES and name != contents.base_odometry
    }
    if counts:
        topic = max(counts, key=lambda name: counts[name])
        draft.take({"topics.pose": topic}, LOG)
        if frame := contents.frames.get(topic, "").lstrip("/"):
            draft.take({"frames.world": frame}, "That of the pose in the log.")


def _take_tf(draft: Draft, contents: Contents, imu_frame: str) -> None:
    """Take the frames and the IMU's mounting; and the pose, unless a tracker sends a better one."""
    wheels = draft.values.get("topics.joint_states") or draft.values.get("topics.odometry", "")
    found = contents.tf.settings(wheels, imu_frame)
    # AMCL's and slam_toolbox's topics fall silent between updates, and their TF does not.
    sparse = contents.topics.get("PoseWithCovarianceStamped", ())
    if (topic := draft.values.get("topics.pose")) and topic not in sparse:
        found = {k: v for k, v in found.items() if k not in ("topics.pose", "frames.world")}
    draft.take({key: value for key, value in found.items() if _differs(key, value)}, TF)


def _differs(key: str, value: Any) -> bool:
    return bool(FIELDS[key].default != (tuple(value) if isinstance(value, list) else value))


def _take_command(draft: Draft, contents: Contents) -> None:
    """Take the velocity topic that is nearest to the base, behind any multiplexer."""
    unsure = draft.origins["robot.drive"] in (_COUNTED, _ASSUMED)
    if unsure and "AckermannDriveStamped" in contents.topics:
        draft.take({"robot.drive": "ackermann"}, LOG)
    steered = draft.values["robot.drive"] == "ackermann"
    found = {
        topic: interface
        for interface in (["ackermann"] if steered else ["twist", "twist_stamped"])
        for topic in contents.topics.get(COMMAND_TYPES[interface].rpartition("/")[2], ())
        if steered or _VELOCITY_COMMAND.search(f"/{topic}")
    }
    if found:
        topic = min(found, key=lambda name: (not _AT_THE_BASE.search(name), len(name)))
        draft.take({"command.interface": found[topic], "command.topic": topic}, LOG)
        if not steered:  # whatever drove the base will now drive us
            draft.take({"topics.cmd_vel_stamped": found[topic] == "twist_stamped"}, LOG)


def _wheels_among(joints: Collection[str]) -> tuple[list[str], list[str]]:
    """Return the left and the right wheels, front to rear, as their names tell; or none."""
    driven = [name for name in sorted(joints) if not NOT_DRIVEN.search(name)]
    sides: dict[str, list[tuple[int, str]]] = {"left": [], "right": []}
    for name in [name for name in driven if "wheel" in name.lower()] or driven:
        words = re.findall("[a-z]+", name.lower())
        corner = next((word for word in words if _CORNER.fullmatch(word)), "")
        side = next((each for each in sides if each in name.lower()), None)
        if side or corner:
            front = "front" in name.lower() or "f" in corner
            middle = "mid" in name.lower() or "m" in corner
            place = 0 if front else 1 if middle else 2
            sides[side or ("left" if "l" in corner else "right")].append((place, name))
    left, right = ([name for _, name in sorted(side)] for side in sides.values())
    return (left, right) if len(left) == len(right) else ([], [])
