"""Rules for the units and scales of the wheels and the gyro, which show in how well they agree.

Wheels and a gyro that disagree do not say which of them is wrong, or whether the separation is.
It takes a third witness: the pose, or more roughly the accelerometer or the commands.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from ferro_learn_ros.core.robot_file import changed
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.workflows.checks.conventions.quirk import Quirk
from ferro_learn_ros.workflows.checks.sensor_agreement import (
    LEAST_WINDOWS,
    correlation,
    ground_ratio,
    gyro_scale,
    imu_motion,
    separation_ratio,
    velocity_ratio,
    yaw_rates,
)
from ferro_learn_ros.workflows.checks.sensor_statistics import Survey

CERTAIN = 0.95
"""A correlation."""
SEPARATIONS = (0.5, 3.0)
"""The effective separations that the estimator allows, over the nominal one."""
TYPICAL_SCRUB = 1.6
"""A skid steer turns as if it were about this many times as wide."""
PRECISE, _ROUGH = 1.25, 1.5
"""Factors within which a pose or the positions, and the other witnesses, confirm a scale."""
_GYRO_TOLERANCE = 1.08
"""A factor. Gyros are specified to a few per cent, and the estimator learns that."""
_FAR = 4.0
"""A factor that no slip, speed limit or rough witness explains."""
_FASTEST = 30.0
"""m/s."""
_WILD = 1.5
"""rad/s. No robot is turned this fast for a quarter of its driving, other than by its wheels."""
_POSITION_UNITS = (math.pi / 180, math.tau)
_VELOCITY_UNITS = (math.tau / 60, *_POSITION_UNITS)
_POSITION, _VELOCITY = "robot.joint_position_scale", "robot.joint_velocity_scale"
_UNIT = "robot.joint_velocity_unit"


def within(ratio: float | None, factor: float) -> bool:
    """Say whether a ratio is known, and within a factor of 1."""
    return ratio is not None and 1 / factor < ratio < factor


def position_against_velocity(survey: Survey, settings: Settings) -> Iterator[Quirk]:
    """Make the two agree. `wheel_scale` then finds what is wrong with both."""
    robot, sent = settings.robot, velocity_ratio(survey)
    if sent is None or survey.from_odometry:
        return
    ratio = sent * robot.tread_per_velocity / (robot.joint_position_scale * robot.wheel_radius)
    if within(ratio, PRECISE):
        return
    unit, factor = _other_unit(settings)
    position, velocity = robot.joint_position_scale * ratio, robot.joint_velocity_scale / ratio
    text = f"The wheels' velocity is {sent:.4g} times the rate of their position."
    if within(ratio * factor, PRECISE) and not survey.counts_ticks:
        text = f"The wheels' positions show that their velocity is in {unit}."
        yield Quirk("joint_velocity_unit", text, {_UNIT: unit})
    elif survey.counts_ticks or any(within(position / each, 1.02) for each in _POSITION_UNITS):
        yield Quirk("joint_scale", text, {_POSITION: _rounded(position, 1.01)})
    elif 0.01 < sent < 0.6 and not any(within(velocity / each, 1.02) for each in _VELOCITY_UNITS):
        fix = (
            f"If it is in m/s, that is robot.wheel_radius. If not, set {_POSITION} or {_VELOCITY}."
        )
        yield Quirk("joint_velocity_unit", f"{text} {fix}")
    else:
        yield Quirk("joint_scale", text, {_VELOCITY: _rounded(velocity, 1.01)})


def gyro_against_pose(survey: Survey, settings: Settings) -> Iterator[Quirk]:
    scale = abs(gyro_scale(survey, settings) or 1.0)
    in_degrees = settings.imu.gyro_unit == "deg/s"
    if within(math.degrees(scale) if in_degrees else math.radians(scale), PRECISE):
        unit = "rad/s" if in_degrees else "deg/s"
        yield Quirk(
            "gyro_unit", f"The pose shows that the gyro is in {unit}.", {"imu.gyro_unit": unit}
        )
    elif not within(scale, _GYRO_TOLERANCE):
        yield Quirk(
            "gyro_scale",
            f"The gyro reads {scale:.3g} times the turn that the pose shows. Check the range and "
            "the scale in the IMU's driver. Without a pose, it would distort the separation.",
            proven=False,
        )


def wheel_scale(survey: Survey, settings: Settings) -> Iterator[Quirk]:
    ratio = separation_ratio(survey, settings)
    by_pose = ground_ratio(survey, settings, survey.pose_rates[:, 0], spread=0.15)
    if by_pose is None:
        yield from _without_pose(survey, settings, ratio)
    elif survey.from_odometry or within(by_pose, PRECISE):
        yield from _separation(survey, settings, ratio)
    elif ratio and _usual(settings, ratio) and not within(by_pose, _FAR):
        text = (
            f"The pose moves {by_pose:.3g} times as fast as the wheels, which agree with its turns."
        )
        yield Quirk("pose_scale", f"{text} Give it in metres.")
    else:
        yield (fix := rescaled(survey, settings, by_pose, "the pose"))
        yield from _separation(survey, changed(settings, fix.changes), ratio and ratio * by_pose)


def rescaled(
    survey: Survey, settings: Settings, factor: float, witness: str, *, rough: bool = False
) -> Quirk:
    """Return the settings that make the treads this many times as fast."""
    robot, (unit, by_unit) = settings.robot, _other_unit(settings)
    metres = within(factor / by_unit, _ROUGH if rough else PRECISE)
    if metres and survey.has_velocity and not survey.has_position:
        text = f"By {witness}, the wheels' velocity is in {unit}."
        return Quirk("joint_velocity_unit", text, {_UNIT: unit})
    scale = robot.joint_velocity_scale if survey.has_velocity else robot.joint_position_scale
    factor = by_unit if metres else _rounded(scale * factor, 1.04 if rough else 1.01) / scale
    changes: dict[str, Any] = {}
    for key, present, own in (
        (_POSITION, survey.has_position, robot.joint_position_scale),
        (_VELOCITY, survey.has_velocity, robot.joint_velocity_scale),
    ):
        if present:
            changes[key] = min(max(float(f"{own * factor:.6g}"), 1e-9), 1e6)
    text = (
        f"By {witness}, the wheels' joints count {1 / factor:.4g} times as fast as the robot "
        "drives. Their scale is wrong, as with ticks or a gearbox; or else wheel_radius is."
    )
    if rough and not metres:
        text += " That is only a rough figure, so check it against the encoder and the gear ratio."
        changes["robot.wheel_radius_guessed"] = True
    return Quirk("joint_scale", text, changes)


def plausible(survey: Survey, settings: Settings) -> bool:
    return SEPARATIONS[0] < (separation_ratio(survey, settings) or 0.0) < SEPARATIONS[1]


def _without_pose(survey: Survey, settings: Settings, ratio: float | None) -> Iterator[Quirk]:
    if ratio is None:
        yield from _wild_gyro(survey, settings)
        yield from _without_turns(survey, settings)
        return
    too_fast = _too_fast(survey, settings)
    uneven = correlation(*yaw_rates(survey, settings)) < CERTAIN
    # Wheels that spin in snow turn the robot less too, but never evenly.
    if _usual(settings, ratio) or (ratio > 1 and uneven and not too_fast):
        return
    if not plausible(survey, settings) and (units := _other_units(survey, settings)):
        yield from units
        return
    factor, witness = _rough_factor(survey, settings)
    skids = settings.robot.drive in ("skid_steer", "mecanum")
    if factor and not within(factor, _ROUGH) and _usual(settings, ratio * factor):
        yield rescaled(survey, settings, factor if skids else 1 / ratio, witness, rough=True)
    elif too_fast:
        yield rescaled(survey, settings, TYPICAL_SCRUB**skids / ratio, "the gyro", rough=True)
    else:
        yield from _separation(survey, settings, ratio)


def _without_turns(survey: Survey, settings: Settings) -> Iterator[Quirk]:
    factor, witness = _rough_factor(survey, settings)
    too_fast = _too_fast(survey, settings)
    # Wheels that are too fast by less may be spinning.
    if factor and (factor > _FAR or too_fast):
        yield rescaled(survey, settings, factor, witness, rough=True)
    elif too_fast:
        yield Quirk(
            "joint_scale",
            "The wheels' joints seem to count ticks, or a motor's turns, and nothing in this log "
            f"shows how many. Set {_POSITION} and {_VELOCITY}: 6.2832 over the count for one turn.",
        )


def _too_fast(survey: Survey, settings: Settings) -> bool:
    """Say whether the joints cannot be in the file's unit."""
    if survey.from_odometry or not len(survey.times):
        return False
    raw_ticks = survey.counts_ticks and settings.robot.joint_position_scale == 1
    return raw_ticks or bool(np.percentile(np.abs(survey.treads(settings)), 90) > _FASTEST)


def _rough_factor(survey: Survey, settings: Settings) -> tuple[float | None, str]:
    """Return the robot's speed over the treads', and what shows it."""
    if survey.from_odometry:
        return None, ""
    if measured := imu_motion(survey, settings).speeding_up:
        return abs(measured), "the accelerometer"
    return ground_ratio(survey, settings, survey.commanded_speeds, spread=0.25), "the commands"


def _other_units(survey: Survey, settings: Settings) -> list[Quirk]:
    """Try the two units that are so common that they need no third witness."""
    gyro = {"imu.gyro_unit": "deg/s" if settings.imu.gyro_unit == "rad/s" else "rad/s"}
    _, factor = _other_unit(settings)
    fastest = np.abs(survey.gyro[survey.moving]).max(initial=0.0)
    metres = None if survey.from_odometry else rescaled(survey, settings, factor, "the gyro")
    for new_gyro, wheels in product(({}, gyro), (None, metres)):
        trial = changed(settings, new_gyro | dict(wheels.changes if wheels else {}))
        # Any turn passes 3°/s, and no robot passes 15 rad/s.
        believable = fastest > 3 if trial.imu.gyro_unit == "deg/s" else fastest < 15
        # Positions that agree with the velocity are seldom in metres too.
        unproven = (
            wheels and survey.has_position and not within(_rough_factor(survey, trial)[0], _ROUGH)
        )
        if believable and not unproven and plausible(survey, trial):
            text = f"The wheels show that the gyro is in {trial.imu.gyro_unit}."
            return [Quirk("gyro_unit", text, gyro)] * bool(new_gyro) + ([wheels] if wheels else [])
    return []


def _separation(survey: Survey, settings: Settings, ratio: float | None) -> Iterator[Quirk]:
    """Blame the separation only if something confirms both the wheels' speed and the turns."""
    if ratio is None or _usual(settings, ratio) or survey.from_odometry:
        return
    if ratio > 1 and correlation(*yaw_rates(survey, settings)) < CERTAIN:
        return
    apart = float(f"{ratio * settings.robot.wheel_separation:.3g}")
    text = f"By robot.wheel_radius, the robot turns as if its wheels were {apart} m apart."
    measured = imu_motion(survey, settings)
    speeding, cornering = (
        abs(each) if each else None for each in (measured.speeding_up, measured.cornering)
    )
    by_pose = not survey.has_imu or gyro_scale(survey, settings)
    allowed = SEPARATIONS[0] < ratio < SEPARATIONS[1]
    if (by_pose or within(cornering, PRECISE)) and 0.02 <= apart <= 10:
        changes = {} if allowed else {"robot.wheel_separation": apart}
        yield Quirk("dimensions_implausible", text, changes, proven=False)
    elif within(speeding, PRECISE) and within(cornering and cornering / ratio, _ROUGH):
        yield Quirk(
            "gyro_scale",
            f"The gyro reads {1 / ratio:.2g} times the turn that the wheels and the accelerometer "
            "show. Check the range and the scale in the IMU's driver.",
        )
    else:
        fix = (
            f"Check robot.wheel_separation, the wheels' scale ({_VELOCITY}, for a gearbox) and the "
            "gyro's. A log with a pose would show which is wrong."
        )
        yield Quirk("dimensions_implausible", f"{text} {fix}", proven=not allowed)


def _wild_gyro(survey: Survey, settings: Settings) -> Iterator[Quirk]:
    """Without clean turns, a gyro in deg/s still shows: mere wobbling reads as spinning."""
    if len(survey.moving) >= LEAST_WINDOWS and survey.has_imu and settings.imu.gyro_unit == "rad/s":
        wheels, gyro = np.percentile(np.abs(yaw_rates(survey, settings)), 75, axis=1)
        if gyro > _WILD + 5 * wheels:
            text = "The gyro reads far more than the wheels could turn, so it is in deg/s."
            yield Quirk("gyro_unit", text, {"imu.gyro_unit": "deg/s"})


def _usual(settings: Settings, ratio: float) -> bool:
    """Say whether such a drive can have this effective separation. Two wheels hardly scrub."""
    if settings.robot.drive == "differential":
        return within(ratio, 1.7)
    return SEPARATIONS[0] < ratio < SEPARATIONS[1]


def _other_unit(settings: Settings) -> tuple[str, float]:
    """Return the unit of velocity that the file does not state, and how much faster it would be."""
    radius = settings.robot.wheel_radius
    return (
        ("m/s", 1 / radius) if settings.robot.joint_velocity_unit == "rad/s" else ("rad/s", radius)
    )


def _rounded(scale: float, tolerance: float) -> float:
    """Return a common unit's, encoder's or gear's scale if one is that near; else 4 digits."""
    common = (1.0, *_VELOCITY_UNITS, *(math.tau / 2**bits for bits in range(8, 21)))
    near = [
        each
        for each in (*common, *(1 / n for n in range(2, 11)))
        if within(scale / each, tolerance)
    ]
    best = min(near, key=lambda each: abs(each - scale), default=float(f"{scale:.4g}"))
    return min(max(float(f"{best:.6g}"), 1e-9), 1e6)
