"""Rules for which way the wheels count, and their motors push."""

from __future__ import annotations

import cmath
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import angles, rotation
from ferro_learn_ros.core.robot_file import changed
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.workflows.checks.conventions.mounting import HEADING_TOLERANCE
from ferro_learn_ros.workflows.checks.conventions.quirk import Quirk
from ferro_learn_ros.workflows.checks.conventions.units import CERTAIN, SEPARATIONS, plausible
from ferro_learn_ros.workflows.checks.sensor_agreement import (
    LEAST_WINDOWS,
    SPIN,
    TURNING,
    correlation,
    gyro_scale,
    imu_motion,
    separation_ratio,
    side_speeds,
    yaw_rates,
)
from ferro_learn_ros.workflows.checks.sensor_statistics import Survey

_CLEAR, _LIKELY = 0.8, 0.6
"""Correlations."""


def same_side(survey: Survey, settings: Settings) -> Iterator[Quirk]:
    """Make each side agree with its first wheel. The next rule finds which way that runs."""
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


def sides_reversed(survey: Survey, settings: Settings) -> Iterator[Quirk]:
    robot = settings.robot
    if len(survey.moving) < LEAST_WINDOWS:
        return
    sides = {"left": robot.left_wheel_names, "right": robot.right_wheel_names}
    text = "The {} wheels count backwards, as the turns show."
    options = {side: _reversal(settings, names, text.format(side)) for side, names in sides.items()}
    trials = {side: changed(settings, quirk.changes) for side, quirk in options.items()}
    wheels, gyro = yaw_rates(survey, settings)
    stated = correlation(wheels, gyro)
    left, right = side_speeds(survey, settings)
    one_motor = robot.drive == "ackermann" and left @ right > 0
    if (one_motor or survey.from_odometry) and stated > -_CLEAR:
        return  # neither side has a sign of its own
    fits = {side: correlation(*yaw_rates(survey, trial)) for side, trial in trials.items()}
    best = max(fits, key=lambda side: fits[side])
    # A wrong unit can make the separation look smaller. Larger, the wheels are just spinning.
    ratio = separation_ratio(survey, trials[best]) or math.inf
    if (fits[best] > _LIKELY and ratio < SEPARATIONS[1]) or (
        fits[best] > CERTAIN and stated < _LIKELY and ratio < math.inf
    ):
        # On a circle every choice correlates, and only one gives a plausible separation.
        circle = abs(stated) > fits[best] - 0.15
        if not circle or (plausible(survey, trials[best]) and _rms(wheels) > 4 * _rms(gyro)):
            yield options[best]
            return
    if stated < -_CLEAR and _rms(gyro) > TURNING:
        yield _mirrored(survey, settings)
    elif _rms(wheels) > SPIN + 5 * _rms(gyro) and correlation(left, right) < -_CLEAR:
        measured = imu_motion(survey, trials["right"]).overall
        if measured and abs(measured.real) > abs(measured.imag):
            yield options["right" if measured.real > 0 else "left"]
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
    measured = imu_motion(survey, changed(settings, backwards.changes)).overall
    by_pose = gyro_scale(survey, settings)
    gyro_is_right = by_pose is None or by_pose > 0
    if measured and abs(cmath.phase(measured)) < HEADING_TOLERANCE and not survey.from_odometry:
        return backwards
    if settings.imu.gravity_removed and not (by_pose and gyro_is_right):
        rpy = angles(rotation(math.pi, 0, 0) @ rotation(*settings.imu.rpy))
        return Quirk("imu_upside_down", "The turns show the IMU upside down.", {"imu.rpy": rpy})
    if not gyro_is_right:
        return Quirk("gyro_scale", "The gyro turns against the wheels and the pose. Fix its sign.")
    return Quirk(
        "wheels_swapped",
        "The wheels turn the robot one way, and the gyro the other. Swap the left and the right "
        "wheels in the robot file if they are mixed up; else the gyro's driver has the wrong sign.",
    )


def motors(survey: Survey, settings: Settings) -> Iterator[Quirk]:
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
                "would speed it up. Fix its driver, so that positive effort makes it count up.",
            )


def _reversal(settings: Settings, wheels: Sequence[str], text: str) -> Quirk:
    robot = settings.robot
    now = [n for n in robot.wheel_names if (n in wheels) != (n in robot.reversed_wheels)]
    return Quirk("wheel_reversed", text, {"robot.reversed_wheels": now})


def _rms(values: Array) -> float:
    return math.sqrt(np.mean(values**2))
