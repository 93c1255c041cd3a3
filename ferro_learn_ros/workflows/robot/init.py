"""Drafts a robot file from a log, a URDF and a preset, and says where each value came from."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ferro_learn_ros.core.errors import InputError, listing
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Pose
from ferro_learn_ros.core.presets import preset
from ferro_learn_ros.core.robot_file import FIELDS, changed, flatten, settings_from, spell
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.core.units import conversion
from ferro_learn_ros.logs import Log, open_log
from ferro_learn_ros.logs.contents import Contents, look_into
from ferro_learn_ros.logs.folders import largest_run
from ferro_learn_ros.logs.ros_messages import COMMAND_TYPES
from ferro_learn_ros.workflows.checks.conventions import find_quirks
from ferro_learn_ros.workflows.checks.conventions.quirk import Quirk
from ferro_learn_ros.workflows.checks.conventions.units import (
    PRECISE,
    TYPICAL_SCRUB,
    position_against_velocity,
    rescaled,
    within,
)
from ferro_learn_ros.workflows.checks.sensor_agreement import (
    ground_ratio,
    separation_ratio,
    velocity_ratio,
)
from ferro_learn_ros.workflows.checks.sensor_statistics import Survey, survey
from ferro_learn_ros.workflows.robot.urdf_geometry import NOT_DRIVEN, read_urdf, urdf_settings

_LEFT, _RIGHT = "robot.left_wheel_names", "robot.right_wheel_names"
_RADIUS, _SEPARATION, _WHEELBASE = "robot.wheel_radius", "robot.wheel_separation", "robot.wheelbase"
_UNIT = "robot.joint_velocity_unit"
_LOG, _PRESET, _GUESS = "From the log.", "From the preset.", "A GUESS: measure it."
_TURNS = "From the log's turns, and wheel_radius."
_COUNTED, _ASSUMED = "By the number of wheels.", "Assumed: the log does not name the wheels."
_UNIT_ASSUMED = "Assumed from the size of the numbers: check it."
_SLOWEST_TURNING = 2.0
"""rad/s. A wheel whose speed never passes this number more likely reports m/s."""
_AT_THE_BASE = re.compile("platform|controller|ackermann_cmd")
_VELOCITY_COMMAND = re.compile("[/_](cmd_vel(_unstamped|_stamped)?|reference|commands.velocity)$")
_LOCALISER = re.compile(
    r"(?i)amcl_pose$|^/?(\w+/)?pose$|truth|mocap|vicon|vrpn|optitrack|slam|locali[sz]|pf/pose"
)
_LEAST_POSES = 10
_TWO_WHEELS = {"robot.drive": "differential", _LEFT: ["left_wheel"], _RIGHT: ["right_wheel"]}
_MECANUM = {
    "robot.drive": "mecanum",
    _LEFT: ["front_left_wheel", "rear_left_wheel"],
    _RIGHT: ["front_right_wheel", "rear_right_wheel"],
}
_TF = "From the log's TF."
_TYPICAL_RADIUS = 0.08
_TYPICAL_SEPARATION, _TYPICAL_WHEELBASE = 4.0, 3.2
"""In wheel radii."""
_RADII = (0.01, 0.6)
"""m. A ratio of speeds outside these is no radius."""
_DRIVING = 0.05
"""m/s, or m, by which the odometry of a robot that drove has changed."""
_MOST_LEAPS = 0.02
"""The share of a pose's windows."""
_ALWAYS_SHOWN = ("command.interface", "topics.pose", "safety.max_speed", "safety.max_yaw_rate")
_CORNER = re.compile(r"[lr][fmrb]?|[fmrb][lr]")
"""Such as `lf` for left front, and `rl` for rear left."""


class Draft:
    """Settings by dotted key, each with a word on its origin. A later source wins."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self.origins: dict[str, str] = {}
        self.findings: list[Finding] = []
        self.from_odometry = False
        self.header = "Check it with: ferro-learn check LOG --robot THIS_FILE"

    def take(self, values: Mapping[str, Any], origin: str) -> None:
        """Set values."""
        self.values |= values
        self.origins |= dict.fromkeys(values, origin)

    def guess(self, key: str, value: float, how: str = _GUESS) -> None:
        """Set a dimension, unless a source has given it."""
        if self.origins.get(key, _GUESS) == _GUESS:
            self.take({key: float(f"{value:.3g}")}, how)

    @property
    def settings(self) -> Settings:
        """The draft, validated."""
        return settings_from(self.values, "The new robot file")

    def text(self) -> str:
        """Return the commented file."""
        lines = [f"# {line}" for line in textwrap.wrap(self.header, 98, break_long_words=False)]
        lines += ["/**:", "  ros__parameters:"]
        for key, value in flatten(self.settings).items():
            section, _, name = key.partition(".")
            if value != () and (key in self.values or key in _ALWAYS_SHOWN):
                if f"    {section}:" not in lines:
                    lines += [""] * (section != "robot") + [f"    {section}:"]
                comment = f"{FIELDS[key].description} {self.origins.get(key, '')}"
                lines += [f"      # {line}" for line in textwrap.wrap(comment, 92)]
                lines.append(f"      {name}: {spell(value)}")
        return "\n".join(lines) + "\n"


def draft_robot(
    log: Path | None, preset_name: str | None, urdf: Path | None, radius: float | None
) -> Draft:
    """Combine the sources. The log settles names and quirks, and the others the dimensions."""
    log = largest_run(log) if log else None
    draft, contents = Draft(), look_into(log) if log else Contents()
    imu = _imu_topic(contents)
    frame = contents.frames.get(imu, "")
    if contents.description:
        with suppress(InputError):  # it was not asked for, so it need not be of use
            draft.take(urdf_settings(contents.description, "", frame), "From the log's URDF.")
    if preset_name is not None:
        known = preset(preset_name, "--preset")
        draft.take(known.values, _PRESET)
        draft.header = f"The preset's source: {', '.join(known.sources)}. {draft.header}"
    if urdf:
        values = urdf_settings(read_urdf(urdf), str(urdf), frame)
        if draft.values.get("robot.drive") in ("mecanum", "ackermann"):
            del values["robot.drive"]  # a URDF may not tell these from a skid steer
        draft.take({"robot.reversed_wheels": []} | values, "From the URDF.")
    if radius is not None:
        draft.take({_RADIUS: radius}, "As given.")
    if contents.columns:
        _take_columns(draft, contents)
    elif log:
        _take_wheels(draft, log, contents)
        _take_command(draft, contents)
        _take_pose(draft, contents)
        _take_tf(draft, contents, frame)
        draft.take({"topics.imu": imu} if imu else {}, _LOG)
    _guess_dimensions(draft)
    if log:
        _take_driving(draft, log, contents)
    if draft.origins[_RADIUS] == _GUESS:
        draft.take({f"{_RADIUS}_guessed": True}, "")
    guessed = [key for key, origin in draft.origins.items() if origin == _GUESS]
    if guessed and not draft.from_odometry:
        message = (
            f"Nothing gave {' or '.join(guessed)}, so the file holds a guess, and every length "
            "that is estimated will be as far off as the radius. Measure it, or run init again "
            "with --wheel-radius, --urdf or --preset."
        )
        draft.findings.append(Finding("dimensions_guessed", "warning", message))
    return draft


def _imu_topic(contents: Contents) -> str:
    """Return the busiest, but a camera's only if there is no other."""
    counts: Mapping[str, int] = contents.topics.get("Imu", {})
    return max(counts, key=lambda name: ("camera" not in name, counts[name]), default="")


def _take_columns(draft: Draft, contents: Contents) -> None:
    columns = dict(contents.columns)
    if _LEFT not in draft.values:
        draft.take(_TWO_WHEELS, _ASSUMED)
    if "ackermann" in columns and draft.origins["robot.drive"] == _ASSUMED:
        draft.take({"robot.drive": "ackermann"}, _LOG)
    steered = draft.values["robot.drive"] == "ackermann"
    commands = {kind: columns.pop(kind, None) for kind in ("twist", "ackermann")}
    interface = "ackermann" if steered else "twist"
    if command := commands[interface]:
        columns["command"] = command
    if steered:
        columns.pop("wheel_command", None)
    wanted = columns.keys() & {"command", "wheel_command"}
    if wanted and not draft.values.get("command.interface", "").startswith(interface):
        draft.take({"command.interface": interface}, _LOG)
    draft.take({f"columns.{key}": value for key, value in columns.items()}, _LOG)
    for name in columns.get("wheel_velocity", [])[:1]:
        if unit := contents.units[name]:
            draft.take({_UNIT: "m/s" if conversion(unit, "m/s") else "rad/s"}, _LOG)
        elif _UNIT not in draft.values:
            draft.take({_UNIT: "rad/s"}, _UNIT_ASSUMED)


def _take_wheels(draft: Draft, log: Path, contents: Contents) -> None:
    """Take the wheels' joints or, where none of those turns, the base's own odometry."""
    joints, odometry = set().union(*contents.joints.values()), contents.base_odometry
    wheels = {*draft.values.get(_LEFT, ()), *draft.values.get(_RIGHT, ())}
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
            f"write {_LEFT} and {_RIGHT} by hand, from {listing(joints)}."
        )
    if wheels and len(wheels) != len(found):
        return  # the log is another robot's, and opening it will say so
    if not known:
        draft.take({_LEFT: left, _RIGHT: right, "robot.reversed_wheels": []}, _LOG)
    if not wheels:
        draft.take({"robot.drive": "differential" if len(left) == 1 else "skid_steer"}, _COUNTED)
    topics = [topic for topic, names in contents.joints.items() if found <= names]
    draft.take({"topics.joint_states": min(topics, key=len)} if topics else {}, _LOG)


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
        draft.take({"topics.pose": topic}, _LOG)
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
    draft.take({key: value for key, value in found.items() if _differs(key, value)}, _TF)


def _differs(key: str, value: Any) -> bool:
    return bool(FIELDS[key].default != (tuple(value) if isinstance(value, list) else value))


def _take_command(draft: Draft, contents: Contents) -> None:
    """Take the velocity topic that is nearest to the base, behind any multiplexer."""
    if "AckermannDriveStamped" in contents.topics and draft.origins["robot.drive"] in (
        _COUNTED,
        _ASSUMED,
    ):
        draft.take({"robot.drive": "ackermann"}, _LOG)
    steered = draft.values["robot.drive"] == "ackermann"
    found = {
        topic: interface
        for interface in (["ackermann"] if steered else ["twist", "twist_stamped"])
        for topic in contents.topics.get(COMMAND_TYPES[interface].rpartition("/")[2], ())
        if steered or _VELOCITY_COMMAND.search(f"/{topic}")
    }
    if found:
        topic = min(found, key=lambda name: (not _AT_THE_BASE.search(name), len(name)))
        draft.take({"command.interface": found[topic], "command.topic": topic}, _LOG)
        if not steered:  # whatever drove the base will now drive us
            draft.take({"topics.cmd_vel_stamped": found[topic] == "twist_stamped"}, _LOG)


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


def _guess_dimensions(draft: Draft) -> None:
    draft.guess(_RADIUS, _TYPICAL_RADIUS)
    radius = float(draft.values[_RADIUS])
    draft.guess(_SEPARATION, _TYPICAL_SEPARATION * radius)
    if draft.values["robot.drive"] != "differential":
        draft.guess(_WHEELBASE, _TYPICAL_WHEELBASE * radius)


def _take_driving(draft: Draft, path: Path, contents: Contents) -> None:
    log = open_log(path, draft.settings)
    sent, draft.from_odometry = survey(log, draft.settings), log.from_odometry
    if not _has_usable_pose(log, sent):
        for key in draft.values.keys() & {"columns.pose", "topics.pose", "frames.world"}:
            if log.pose_source and draft.origins[key] != _PRESET:
                del draft.values[key], draft.origins[key]
        sent = replace(sent, pose_rates=np.full_like(sent.pose_rates, np.nan))
    if draft.origins.get(_UNIT) == _UNIT_ASSUMED and not np.isfinite(sent.pose_rates).any():
        fastest = np.abs(sent.speeds).max(initial=0.0)
        draft.take({_UNIT: "m/s" if 0 < fastest < _SLOWEST_TURNING else "rad/s"}, _UNIT_ASSUMED)
    if not log.from_odometry:  # There, any nominal dimensions serve.
        _take_scale(draft, sent, log, contents)
        fixed, _ = find_quirks(sent, draft.settings)
        if ratio := separation_ratio(sent, fixed):
            scrub = TYPICAL_SCRUB if fixed.robot.drive in ("skid_steer", "mecanum") else 1.0
            draft.guess(_SEPARATION, ratio * fixed.robot.wheel_separation / scrub, _TURNS)
    draft.findings += [each for each in log.findings if each.code != "own_odometry"]
    for quirk in find_quirks(sent, draft.settings)[1]:
        if quirk.changes and _SEPARATION not in quirk.changes:
            _take_quirk(draft, quirk)
        else:
            draft.findings.append(quirk.finding)


def _take_quirk(draft: Draft, quirk: Quirk) -> None:
    overrules_tf = draft.origins.get("imu.rpy") == _TF and "imu.rpy" in quirk.changes
    draft.take(quirk.changes, quirk.text)
    if overrules_tf and not any(quirk.changes["imu.rpy"]):  # Zeros would leave it to TF again.
        draft.take({"imu.rpy": [0.0, 0.0, 6.2832]}, f"{quirk.text} A full turn overrules TF.")
    severity: Literal["warning", "info"] = (
        "warning" if f"{_RADIUS}_guessed" in quirk.changes else "info"
    )
    draft.findings.append(Finding(quirk.code, severity, f"{quirk.text} The file says so."))


def _has_usable_pose(log: Log, sent: Survey) -> bool:
    """A pose that keeps leaping is counted afresh for each piece of the log."""
    speeds = sent.pose_rates[np.isfinite(sent.pose_rates[:, 0]), 0]
    leaps = speeds > 3 * np.percentile(speeds, 80) + 0.5 if len(speeds) else speeds
    return bool(log.counts[Pose]) and leaps.sum() <= 2 + _MOST_LEAPS * len(speeds)


def _take_scale(draft: Draft, sent: Survey, log: Log, contents: Contents) -> None:
    """From whatever shows the speed, take the radius if it is lacking, or else the scales."""
    guessed, ratio = draft.origins[_RADIUS] == _GUESS, velocity_ratio(sent)
    if guessed and ratio and not sent.counts_ticks and _RADII[0] < ratio < _RADII[1]:
        draft.guess(_RADIUS, ratio, "From the wheels' velocity in m/s, over their position in rad.")
        _guess_dimensions(draft)
        return
    witnesses = {"the pose": sent.pose_rates[:, 0]}
    if odometry := contents.odometry.get(contents.base_odometry):
        stamps, speeds, *_ = np.transpose(odometry)
        by_base = np.interp(sent.times + log.start, stamps, speeds, left=0.0, right=0.0)
        witnesses = {"the base's own odometry": by_base, **witnesses}
    # The wheels' signs are needed first, and of their scales only what they show themselves.
    fixed, _ = find_quirks(sent, draft.settings)
    fixed = changed(draft.settings, {"robot.reversed_wheels": fixed.robot.reversed_wheels})
    agreeing = next(position_against_velocity(sent, fixed), Quirk("", "")).changes
    fixed = changed(fixed, agreeing)
    for witness, speeds in witnesses.items():
        if factor := ground_ratio(sent, fixed, speeds, spread=0.15):
            radius = factor * fixed.robot.wheel_radius
            if (
                guessed
                and fixed.robot.joint_velocity_unit == "rad/s"
                and _RADII[0] < radius < _RADII[1]
            ):
                draft.guess(_RADIUS, radius, f"From {witness}.")
                _guess_dimensions(draft)
            elif not within(factor, PRECISE):
                quirk = rescaled(sent, fixed, factor, witness)
                _take_quirk(draft, replace(quirk, changes={**agreeing, **quirk.changes}))
            return
