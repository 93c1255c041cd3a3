"""Drafts a robot file from a log, a URDF and a preset, and says where each value came from."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ferro_learn_ros.core.errors import InputError, listing
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.presets import preset
from ferro_learn_ros.core.robot_file import FIELDS, flatten, settings_from, spell
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.logs import open_log
from ferro_learn_ros.logs.contents import Contents, look_into
from ferro_learn_ros.logs.ros_messages import COMMAND_TYPES
from ferro_learn_ros.workflows.checks.log_findings import Diagnosis
from ferro_learn_ros.workflows.checks.sensor_agreement import separation_ratio
from ferro_learn_ros.workflows.robot.urdf_geometry import NOT_DRIVEN, read_urdf, urdf_settings

_LEFT, _RIGHT = "robot.left_wheel_names", "robot.right_wheel_names"
_RADIUS, _SEPARATION, _WHEELBASE = "robot.wheel_radius", "robot.wheel_separation", "robot.wheelbase"
_UNIT = "robot.joint_velocity_unit"
_LOG, _GUESS = "From the log.", "A GUESS: measure it."
_TURNS = "From the log's turns, and wheel_radius."
_COUNTED = "By the number of wheels."
_AT_THE_BASE = re.compile("platform|controller|ackermann_cmd")
_TYPICAL_RADIUS = 0.08
_TYPICAL_SEPARATION, _TYPICAL_WHEELBASE = 4.0, 3.2
"""In wheel radii."""
_TYPICAL_SCRUB = 1.6
"""A skid steer of those proportions turns as if it were this many times as wide."""
_DRIVING = 0.05
"""m/s. Slower, a ratio of two speeds is mostly noise."""
_ALWAYS_SHOWN = ("command.interface", "topics.pose", "safety.max_speed", "safety.max_yaw_rate")
_CORNER = re.compile(r"[lr][fmrb]?|[fmrb][lr]")
"""Such as `lf` for left front, and `rl` for rear left."""


class Draft:
    """Settings by dotted key, each with a word on its origin. A later source wins."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self.origins: dict[str, str] = {}
        self.findings: list[Finding] = []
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
    draft, contents = Draft(), look_into(log) if log else Contents()
    imu = _imu_topic(contents)
    frame = contents.imu_frames.get(imu, "")
    if contents.description:
        with suppress(InputError):  # it was not asked for, so it need not be of use
            draft.take(urdf_settings(contents.description, "", frame), "From the log's URDF.")
    if preset_name is not None:
        known = preset(preset_name, "--preset")
        draft.take(known.values, "From the preset.")
        draft.header = f"The preset's source: {', '.join(known.sources)}. {draft.header}"
    if urdf:
        values = urdf_settings(read_urdf(urdf), str(urdf), frame)
        if draft.values.get("robot.drive") in ("mecanum", "ackermann"):
            del values["robot.drive"]  # a URDF may not tell these from a skid steer
        draft.take({"robot.reversed_wheels": []} | values, "From the URDF.")
    if radius is not None:
        draft.take({_RADIUS: radius}, "As given.")
    if log:
        _take_names(draft, log, contents)
        _take_command(draft, contents)
        draft.take({"topics.imu": imu} if imu else {}, _LOG)
    _guess_dimensions(draft)
    if log:
        _take_driving(draft, log, contents)
    if draft.origins[_RADIUS] == _GUESS:
        draft.take({f"{_RADIUS}_guessed": True}, "")
    if guessed := [key for key, origin in draft.origins.items() if origin == _GUESS]:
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


def _take_names(draft: Draft, log: Path, contents: Contents) -> None:
    draft.take({f"columns.{key}": value for key, value in contents.columns.items()}, _LOG)
    wheels = {*draft.values.get(_LEFT, ()), *draft.values.get(_RIGHT, ())}
    if contents.columns and not wheels:
        sides = {_LEFT: ["left_wheel"], _RIGHT: ["right_wheel"], "robot.drive": "differential"}
        draft.take(sides, "Assumed: the log has one column a side.")
    if contents.columns:
        if _UNIT not in draft.values:
            draft.take({_UNIT: "rad/s"}, "Assumed: if the columns hold m/s, write that.")
        return
    if not (wheels and any(wheels <= joints for joints in contents.joints.values())):
        left, right = _wheels_among(set().union(*contents.joints.values()), log)
        if wheels and len(wheels) != len(left + right):
            return  # the log is another robot's, and opening it will say so
        draft.take({_LEFT: left, _RIGHT: right, "robot.reversed_wheels": []}, _LOG)
        if not wheels:
            drive = "differential" if len(left) == 1 else "skid_steer"
            draft.take({"robot.drive": drive}, _COUNTED)
        wheels = {*left, *right}
    topics = [topic for topic, joints in contents.joints.items() if wheels <= joints]
    draft.take({"topics.joint_states": min(topics, key=len)} if topics else {}, _LOG)


def _take_command(draft: Draft, contents: Contents) -> None:
    """Take the velocity topic that is nearest to the base, behind any multiplexer."""
    if "AckermannDriveStamped" in contents.topics and draft.origins["robot.drive"] == _COUNTED:
        draft.take({"robot.drive": "ackermann"}, _LOG)
    steered = draft.values["robot.drive"] == "ackermann"
    found = {
        topic: interface
        for interface in (["ackermann"] if steered else ["twist", "twist_stamped"])
        for topic in contents.topics.get(COMMAND_TYPES[interface].rpartition("/")[2], ())
        if steered or re.search("/(cmd_vel(_unstamped|_stamped)?|reference)$", f"/{topic}")
    }
    if found:
        topic = min(found, key=lambda name: (not _AT_THE_BASE.search(name), len(name)))
        draft.take({"command.interface": found[topic], "command.topic": topic}, _LOG)
        if not steered:  # whatever drove the base will now drive us
            draft.take({"topics.cmd_vel_stamped": found[topic] == "twist_stamped"}, _LOG)


def _wheels_among(joints: Collection[str], log: Path) -> tuple[list[str], list[str]]:
    """Return the left and the right wheels, front to rear, as their names tell."""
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
    if not left or len(left) != len(right):
        raise InputError(
            f"{log}: its joints' names do not tell the left wheels from the right. Add --urdf, or "
            f"write {_LEFT} and {_RIGHT} by hand, from {listing(joints)}."
        )
    return left, right


def _guess_dimensions(draft: Draft) -> None:
    draft.guess(_RADIUS, _TYPICAL_RADIUS)
    radius = float(draft.values[_RADIUS])
    draft.guess(_SEPARATION, _TYPICAL_SEPARATION * radius)
    if draft.values["robot.drive"] != "differential":
        draft.guess(_WHEELBASE, _TYPICAL_WHEELBASE * radius)


def _take_driving(draft: Draft, path: Path, contents: Contents) -> None:
    log = open_log(path, draft.settings)
    diagnosis = Diagnosis(log, draft.settings)
    if draft.origins[_RADIUS] == _GUESS and (found := _radius(diagnosis, contents)):
        draft.guess(_RADIUS, *found)
        _guess_dimensions(draft)
        diagnosis = Diagnosis(log, draft.settings)
    if ratio := separation_ratio(diagnosis.survey, diagnosis.settings):
        robot = diagnosis.settings.robot
        scrub = _TYPICAL_SCRUB if robot.drive in ("skid_steer", "mecanum") else 1.0
        draft.guess(_SEPARATION, ratio * robot.wheel_separation / scrub, _TURNS)
    draft.findings += log.findings
    for quirk in diagnosis.quirks:
        if quirk.changes and _SEPARATION not in quirk.changes:
            draft.take(quirk.changes, quirk.text)
            draft.findings.append(Finding(quirk.code, "info", f"{quirk.text} The file says so."))
        elif not (quirk.changes and draft.origins[_SEPARATION] == _TURNS):
            draft.findings.append(quirk.finding)


def _radius(diagnosis: Diagnosis, contents: Contents) -> tuple[float, str] | None:
    """Return the radius that the base's own driver works with, if the log gives it away."""
    survey, stated = diagnosis.survey, diagnosis.settings.robot.wheel_radius
    ratio = survey.wheels.velocity_ratio()
    if ratio and 0.01 < ratio < 0.6:
        return ratio, "From the wheels' velocity in m/s, over their position in rad."
    if not contents.odometry or diagnosis.settings.robot.joint_velocity_unit == "m/s":
        return None
    stamps, speeds = np.transpose(contents.odometry[min(contents.odometry, key=len)])
    by_base = np.interp(survey.times, stamps, speeds, left=0.0, right=0.0)
    by_wheels = survey.treads(diagnosis.settings).mean(axis=1)
    driving = np.minimum(np.abs(by_base), np.abs(by_wheels)) > _DRIVING
    if driving.sum() < 5:
        return None
    radius = stated * float(np.median(by_base[driving] / by_wheels[driving]))
    return (radius, "From the base's own odometry.") if 0.01 < radius < 1 else None
