"""Finds where the sensors depart from the robot file: units, signs and the IMU's mounting.

Each rule keeps what the file says unless the data clearly refute it. The rules run in order, and
each sees the corrections of those before it.
"""

from __future__ import annotations

import cmath
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import numpy as np

from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import GRAVITY, angles, rotation
from ferro_learn_ros.core.robot_file import changed, spell
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.workflows.agreement import (
    LEAST_WINDOWS,
    SPIN,
    TURNING,
    correlation,
    felt_gravity,
    felt_motion,
    separation_ratio,
    side_speeds,
    yaw_rates,
)
from ferro_learn_ros.workflows.survey import Survey

_CERTAIN, _CLEAR, _LIKELY = 0.95, 0.8, 0.6
"""Correlations."""
_WILD = 1.5
"""rad/s. No robot is turned this fast for a quarter of its driving, other than by its wheels."""
_SEPARATIONS = (0.5, 3.0)
"""The effective separations that the estimator allows, over the drawn one."""
_STEEPEST_SLOPE, _SQUARE = math.radians(35), math.radians(8)
"""Gravity further from the vertical is no slope; a mounting nearer to an axis is along it."""
_HEADING_DOUBT = math.radians(25)


@dataclass(frozen=True)
class Quirk:
    """What the data show, and the settings that state it. Without any, the user must mend it."""

    code: str
    text: str
    changes: Mapping[str, Any] = field(default_factory=dict)
    proven: bool = True

    @property
    def finding(self) -> Finding:
        """A warning with the line for the robot file, or else an error."""
        if not self.changes:
            return Finding(self.code, "error" if self.proven else "warning", self.text)
        lines = " and ".join(f"{key}: {spell(value)}" for key, value in self.changes.items())
        message = f"{self.text} This was allowed for here. Before driving, set {lines}"
        return Finding(self.code, "warning", message)


def find_quirks(survey: Survey, settings: Settings) -> tuple[Settings, list[Quirk]]:
    """Return the settings that fit the data, and what had to change."""
    quirks = []
    rules = (_velocity_unit, _gravity, _tilt, _same_side, _sides, _turn_scale, _heading, _motors)
    for rule in rules:
        for quirk in rule(survey, settings):
            settings = changed(settings, quirk.changes)
            quirks.append(quirk)
    # Two rules may each mend a part of one setting. The last line is the one to copy.
    last = {tuple(quirk.changes) or quirk.code: quirk for quirk in quirks}
    return settings, [
        replace(each, changes=last[tuple(each.changes) or each.code].changes) for each in quirks
    ]


def _velocity_unit(survey: Survey, settings: Settings) -> Iterator[Quirk]:
    wheels, unit = survey.wheels, survey.wheels.shown_unit()
    if unit and unit != settings.robot.joint_velocity_unit:
        text = f"The wheels' positions show that their velocity is in {unit}."
        yield Quirk("joint_velocity_unit", text, {"robot.joint_velocity_unit": unit})
    elif not unit and (ratio := wheels.velocity_ratio()):
        yield Quirk(
            "joint_velocity_unit",
            f"The wheels' velocity is {ratio:.3g} times the rate of their position. If it is in "
            "m/s, that is robot.wheel_radius; if not, have the driver send rad and rad/s.",
        )


def _gravity(survey: Survey, settings: Settings) -> Iterator[Quirk]:
    up = felt_gravity(survey)
    if up is None:
        return
    size, imu = float(np.linalg.norm(up)), settings.imu
    unit = "g" if 0.75 < size < 1.25 else "m/s^2" if 0.75 < size / GRAVITY < 1.25 else None
    removed = unit is None and size < GRAVITY / 4
    if unit and unit != imu.accel_unit:
        text = f"Gravity reads {size:.2f}, so the acceleration is in {unit}."
        yield Quirk("accel_unit", text, {"imu.accel_unit": unit})
    if not (unit or removed):
        text = f"Gravity reads {size:.3g}. Have the IMU's driver send m/s², which gives 9.81."
        yield Quirk("accel_unit", text)
    elif removed != imu.gravity_removed:
        text = f"The IMU's acceleration {'lacks' if removed else 'includes'} gravity."
        yield Quirk("gravity_removed", text, {"imu.gravity_removed": removed})


def _tilt(survey: Survey, settings: Settings) -> Iterator[Quirk]:
    up = felt_gravity(survey)
    if up is None or settings.imu.gravity_removed or not up.any():
        return
    up = up / np.linalg.norm(up)
    stated = rotation(*settings.imu.rpy)[2]
    # A slope moves gravity, but not the axis about which the robot turns.
    turns = survey.gyro[survey.moving]
    turns = turns[np.abs(turns @ up) > SPIN / 2]
    level = len(turns) >= LEAST_WINDOWS and _angle(turns @ up @ turns, up) < _SQUARE / 2
    off = _angle(up, stated)
    if off < (_SQUARE if level else _STEEPEST_SLOPE):
        return
    nearest = np.where(np.abs(up) == np.abs(up).max(), np.sign(up), 0.0)
    x, y, z = nearest if _angle(up, nearest) < (_SQUARE if level else 2 * _SQUARE) else up
    rpy = angles(rotation(math.atan2(y, z) if y or z else 0.0, math.atan2(-x, math.hypot(y, z)), 0))
    if off > math.pi - _STEEPEST_SLOPE:
        yield Quirk("imu_upside_down", "Gravity shows the IMU upside down.", {"imu.rpy": rpy})
    else:
        text = f"Gravity shows the IMU tipped by {math.degrees(off):.0f}°."
        yield Quirk("imu_rotated", text, {"imu.rpy": rpy})


def _same_side(survey: Survey, settings: Settings) -> Iterator[Quirk]:
    """Make each side agree with its first wheel. `_sides` then finds which way that side runs."""
    if settings.robot.drive == "mecanum":  # whose wheels oppose each other to go sideways
        return
    treads, names = survey.treads(settings), settings.robot.wheel_names
    side = len(names) // 2
    if len(survey.moving) >= LEAST_WINDOWS and (
        against := [
            name
            for i, name in enumerate(names)
            if correlation(treads[:, i], treads[:, i // side * side]) < -_CLEAR
        ]
    ):
        yield _reversal(settings, against, "Wheels on one side count against each other.")


def _sides(survey: Survey, settings: Settings) -> Iterator[Quirk]:
    robot = settings.robot
    if len(survey.moving) < LEAST_WINDOWS:
        return
    sides = {"left": robot.left_wheel_names, "right": robot.right_wheel_names}
    text = "The {} wheels count backwards, as the IMU shows."
    options = {side: _reversal(settings, names, text.format(side)) for side, names in sides.items()}
    trials = {side: changed(settings, quirk.changes) for side, quirk in options.items()}
    wheels, gyro = yaw_rates(survey, settings)
    stated = correlation(wheels, gyro)
    left, right = side_speeds(survey, settings)
    if robot.drive == "ackermann" and left @ right > 0 and stated > -_CLEAR:
        return  # a car's two sides may well be one motor's reading
    fits = {side: correlation(*yaw_rates(survey, trial)) for side, trial in trials.items()}
    best = max(fits, key=lambda side: fits[side])
    # A wrong unit can make the separation look smaller. Larger, the wheels are just spinning.
    ratio = separation_ratio(survey, trials[best]) or math.inf
    if (fits[best] > _LIKELY and ratio < _SEPARATIONS[1]) or (
        fits[best] > _CERTAIN and stated < _LIKELY and ratio < math.inf
    ):
        # On a circle every choice correlates, and only one gives a plausible separation.
        circle = abs(stated) > fits[best] - 0.15
        if not circle or (_plausible(survey, trials[best]) and _rms(wheels) > 4 * _rms(gyro)):
            yield options[best]
            return
    if stated < -_CLEAR and _rms(gyro) > TURNING:
        yield _mirrored(survey, settings)
    elif _rms(wheels) > SPIN + 5 * _rms(gyro) and correlation(left, right) < -_CLEAR:
        felt = felt_motion(survey, trials["right"])
        if felt and abs(felt.real) > abs(felt.imag):
            yield options["right" if felt.real > 0 else "left"]
        elif stated < _CLEAR:
            yield Quirk(
                "wheel_reversed",
                "The wheels show a spin that the gyro does not. Unless the robot was held, one "
                "side counts backwards: record some turns, or name it in robot.reversed_wheels.",
                proven=False,
            )


def _mirrored(survey: Survey, settings: Settings) -> Quirk:
    """Explain why the wheels and the gyro turn opposite ways."""
    backwards = _reversal(settings, settings.robot.wheel_names, "All wheels count backwards.")
    felt = felt_motion(survey, changed(settings, backwards.changes))
    if felt and abs(cmath.phase(felt)) < _HEADING_DOUBT:
        return backwards
    if settings.imu.gravity_removed:
        rpy = angles(rotation(math.pi, 0, 0) @ rotation(*settings.imu.rpy))
        return Quirk("imu_upside_down", "The turns show the IMU upside down.", {"imu.rpy": rpy})
    return Quirk(
        "wheels_swapped",
        "The wheels turn the robot one way, and the gyro the other. Swap the left and the right "
        "wheels in the robot file if they are mixed up; else the gyro's driver has the wrong sign.",
    )


def _turn_scale(survey: Survey, settings: Settings) -> Iterator[Quirk]:
    ratio = separation_ratio(survey, settings)
    fastest = np.abs(survey.gyro[survey.moving]).max(initial=0.0)
    if ratio is None:
        yield from _wild_gyro(survey, settings)
        return
    if _plausible(survey, settings):
        return
    if ratio > 1 and correlation(*yaw_rates(survey, settings)) < _CERTAIN:
        return  # wheels that spin in snow turn the robot less too, but never so evenly
    gyro = {"imu.gyro_unit": "deg/s" if settings.imu.gyro_unit == "rad/s" else "rad/s"}
    unit = "m/s" if settings.robot.joint_velocity_unit == "rad/s" else "rad/s"
    velocity = {"robot.joint_velocity_unit": unit}
    for new_gyro, new_velocity in product(({}, gyro), ({}, velocity)):
        trial = changed(settings, new_gyro | new_velocity)
        # Any turn passes 3°/s, and no robot passes 15 rad/s.
        believable = fastest > 3 if trial.imu.gyro_unit == "deg/s" else fastest < 15
        proven = survey.wheels.shown_unit() and new_velocity
        if believable and not proven and _plausible(survey, trial):
            if new_gyro:
                text = f"The wheels show that the gyro is in {trial.imu.gyro_unit}."
                yield Quirk("gyro_unit", text, gyro)
            if new_velocity:
                text = f"The gyro shows that the wheels' velocity is in {unit}."
                yield Quirk("joint_velocity_unit", text, velocity)
            return
    apart = float(f"{ratio * settings.robot.wheel_separation:.3g}")
    text = f"By robot.wheel_radius, the robot turns as if its wheels were {apart} m apart."
    if 0.02 <= apart <= 10:
        mend = " Check that radius."
        yield Quirk("dimensions_implausible", text + mend, {"robot.wheel_separation": apart})
    else:
        yield Quirk("dimensions_implausible", f"{text} Check that, and the sensors' units.")


def _wild_gyro(survey: Survey, settings: Settings) -> Iterator[Quirk]:
    """Without clean turns, a gyro in deg/s still shows: mere wobbling reads as spinning."""
    if len(survey.moving) >= LEAST_WINDOWS and settings.imu.gyro_unit == "rad/s":
        wheels, gyro = np.percentile(np.abs(yaw_rates(survey, settings)), 75, axis=1)
        if gyro > _WILD + 5 * wheels:
            text = "The gyro reads far more than the wheels could turn, so it is in deg/s."
            yield Quirk("gyro_unit", text, {"imu.gyro_unit": "deg/s"})


def _heading(survey: Survey, settings: Settings) -> Iterator[Quirk]:
    felt, imu = felt_motion(survey, settings), settings.imu
    if felt is None:
        return
    if imu.gravity_removed and imu.accel_unit != "g" and 0.7 < abs(felt) * GRAVITY < 1.4:
        felt *= GRAVITY
        text = "The wheels show that the acceleration is in g."
        yield Quirk("accel_unit", text, {"imu.accel_unit": "g"})
    turn = -cmath.phase(felt)
    # Of another size, it is not the driving that was felt, but the robot rocking with it.
    if abs(turn) > _HEADING_DOUBT and 0.5 < abs(felt) < 2:
        square = math.pi / 2 * round(turn / (math.pi / 2))
        turn = square if abs(turn - square) < _HEADING_DOUBT else turn
        text = f"The driving shows the IMU turned by {abs(math.degrees(turn)):.0f}°."
        rpy = angles(rotation(0, 0, turn) @ rotation(*imu.rpy))
        yield Quirk("imu_rotated", text, {"imu.rpy": rpy})


def _motors(survey: Survey, settings: Settings) -> Iterator[Quirk]:
    for name, speed, effort in zip(
        settings.robot.wheel_names, survey.speeds.T, survey.efforts.T, strict=True
    ):
        gain = survey.rate_of(speed)
        known = np.isfinite(gain + effort)
        # A motor puts in more energy than it takes out, and speeds its wheel up as it pushes.
        drains = known.sum() >= LEAST_WINDOWS and effort[known] @ speed[known] < 0
        if drains and correlation(effort[known], gain[known]) < -_LIKELY:
            yield Quirk(
                "effort_reversed",
                f"The effort of {name} has the opposite sign to its motion. Do not arm: braking "
                "would speed it up. Mend its driver, so that positive effort makes it count up.",
            )


def _reversal(settings: Settings, wheels: Sequence[str], text: str) -> Quirk:
    robot = settings.robot
    now = [n for n in robot.wheel_names if (n in wheels) != (n in robot.reversed_wheels)]
    return Quirk("wheel_reversed", text, {"robot.reversed_wheels": now})


def _plausible(survey: Survey, settings: Settings) -> bool:
    return _SEPARATIONS[0] < (separation_ratio(survey, settings) or 0.0) < _SEPARATIONS[1]


def _rms(values: Array) -> float:
    return math.sqrt(np.mean(values**2))


def _angle(a: Array, b: Array) -> float:
    return math.acos(min(max(correlation(a, b), -1.0), 1.0))
