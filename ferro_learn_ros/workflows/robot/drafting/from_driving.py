"""What `init` takes from a log's readings."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Pose
from ferro_learn_ros.core.robot_file import changed
from ferro_learn_ros.logs import Log, open_log
from ferro_learn_ros.logs.contents import Contents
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
from ferro_learn_ros.workflows.robot.drafting.draft import (
    GUESS,
    PRESET,
    RADIUS,
    SEPARATION,
    TF,
    UNIT,
    UNIT_ASSUMED,
    Draft,
    guess_dimensions,
)

_TURNS = "From the log's turns, and wheel_radius."
_SLOWEST_TURNING = 2.0
"""rad/s. A wheel whose speed never passes this number more likely reports m/s."""
_RADII = (0.01, 0.6)
"""m. A ratio of speeds outside these is no radius."""
_MOST_LEAPS = 0.02
"""The share of a pose's windows."""


def take_driving(draft: Draft, path: Path, contents: Contents) -> None:
    """Take the units, signs, scales and dimensions that the readings show."""
    log = open_log(path, draft.settings)
    sent, draft.from_odometry = survey(log, draft.settings), log.from_odometry
    if not _has_usable_pose(log, sent):
        for key in draft.values.keys() & {"columns.pose", "topics.pose", "frames.world"}:
            if log.pose_source and draft.origins[key] != PRESET:
                del draft.values[key], draft.origins[key]
        sent = replace(sent, pose_rates=np.full_like(sent.pose_rates, np.nan))
    if draft.origins.get(UNIT) == UNIT_ASSUMED and not np.isfinite(sent.pose_rates).any():
        fastest = np.abs(sent.speeds).max(initial=0.0)
        draft.take({UNIT: "m/s" if 0 < fastest < _SLOWEST_TURNING else "rad/s"}, UNIT_ASSUMED)
    if not log.from_odometry:  # There, any nominal dimensions serve.
        _take_scale(draft, sent, log, contents)
        fixed, _ = find_quirks(sent, draft.settings)
        if ratio := separation_ratio(sent, fixed):
            scrub = TYPICAL_SCRUB if fixed.robot.drive in ("skid_steer", "mecanum") else 1.0
            draft.guess(SEPARATION, ratio * fixed.robot.wheel_separation / scrub, _TURNS)
    draft.findings += [each for each in log.findings if each.code != "own_odometry"]
    for quirk in find_quirks(sent, draft.settings)[1]:
        if quirk.changes and SEPARATION not in quirk.changes:
            _take_quirk(draft, quirk)
        else:
            draft.findings.append(quirk.finding)


def _take_quirk(draft: Draft, quirk: Quirk) -> None:
    overrules_tf = draft.origins.get("imu.rpy") == TF and "imu.rpy" in quirk.changes
    draft.take(quirk.changes, quirk.text)
    if overrules_tf and not any(quirk.changes["imu.rpy"]):  # Zeros would leave it to TF again.
        draft.take({"imu.rpy": [0.0, 0.0, 6.2832]}, f"{quirk.text} A full turn overrules TF.")
    severity: Literal["warning", "info"] = (
        "warning" if f"{RADIUS}_guessed" in quirk.changes else "info"
    )
    draft.findings.append(Finding(quirk.code, severity, f"{quirk.text} The file says so."))


def _has_usable_pose(log: Log, sent: Survey) -> bool:
    """A pose that keeps leaping is counted afresh for each piece of the log."""
    speeds = sent.pose_rates[np.isfinite(sent.pose_rates[:, 0]), 0]
    leaps = speeds > 3 * np.percentile(speeds, 80) + 0.5 if len(speeds) else speeds
    return bool(log.counts[Pose]) and leaps.sum() <= 2 + _MOST_LEAPS * len(speeds)


def _take_scale(draft: Draft, sent: Survey, log: Log, contents: Contents) -> None:
    """From whatever shows the speed, take the radius if it is missing, or else the scales."""
    guessed, ratio = draft.origins[RADIUS] == GUESS, velocity_ratio(sent)
    if guessed and ratio and not sent.counts_ticks and _RADII[0] < ratio < _RADII[1]:
        draft.guess(RADIUS, ratio, "From the wheels' velocity in m/s, over their position in rad.")
        guess_dimensions(draft)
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
            in_radians = fixed.robot.joint_velocity_unit == "rad/s"
            if guessed and in_radians and _RADII[0] < radius < _RADII[1]:
                draft.guess(RADIUS, radius, f"From {witness}.")
                guess_dimensions(draft)
            elif not within(factor, PRECISE):
                quirk = rescaled(sent, fixed, factor, witness)
                _take_quirk(draft, replace(quirk, changes={**agreeing, **quirk.changes}))
            return
