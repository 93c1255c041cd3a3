"""Rules for the units of the wheels and the gyro, which show in how well they agree."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

import numpy as np

from ferro_learn_ros.core.robot_file import changed
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.workflows.checks.conventions.quirk import Quirk
from ferro_learn_ros.workflows.checks.sensor_agreement import (
    LEAST_WINDOWS,
    correlation,
    separation_ratio,
    yaw_rates,
)
from ferro_learn_ros.workflows.checks.sensor_statistics import Survey

CERTAIN = 0.95
"""A correlation."""
_WILD = 1.5
"""rad/s. No robot is turned this fast for a quarter of its driving, other than by its wheels."""
SEPARATIONS = (0.5, 3.0)
"""The effective separations that the estimator allows, over the drawn one."""


def velocity_unit(survey: Survey, settings: Settings) -> Iterator[Quirk]:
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


def turn_scale(survey: Survey, settings: Settings) -> Iterator[Quirk]:
    ratio = separation_ratio(survey, settings)
    fastest = np.abs(survey.gyro[survey.moving]).max(initial=0.0)
    if ratio is None:
        yield from _wild_gyro(survey, settings)
        return
    if plausible(survey, settings):
        return
    if ratio > 1 and correlation(*yaw_rates(survey, settings)) < CERTAIN:
        return  # wheels that spin in snow turn the robot less too, but never so evenly
    gyro = {"imu.gyro_unit": "deg/s" if settings.imu.gyro_unit == "rad/s" else "rad/s"}
    unit = "m/s" if settings.robot.joint_velocity_unit == "rad/s" else "rad/s"
    velocity = {"robot.joint_velocity_unit": unit}
    for new_gyro, new_velocity in product(({}, gyro), ({}, velocity)):
        trial = changed(settings, new_gyro | new_velocity)
        # Any turn passes 3°/s, and no robot passes 15 rad/s.
        believable = fastest > 3 if trial.imu.gyro_unit == "deg/s" else fastest < 15
        proven = survey.wheels.shown_unit() and new_velocity
        if believable and not proven and plausible(survey, trial):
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
        fix = " Check that radius."
        yield Quirk("dimensions_implausible", text + fix, {"robot.wheel_separation": apart})
    else:
        yield Quirk("dimensions_implausible", f"{text} Check that, and the sensors' units.")


def _wild_gyro(survey: Survey, settings: Settings) -> Iterator[Quirk]:
    """Without clean turns, a gyro in deg/s still shows: mere wobbling reads as spinning."""
    if len(survey.moving) >= LEAST_WINDOWS and settings.imu.gyro_unit == "rad/s":
        wheels, gyro = np.percentile(np.abs(yaw_rates(survey, settings)), 75, axis=1)
        if gyro > _WILD + 5 * wheels:
            text = "The gyro reads far more than the wheels could turn, so it is in deg/s."
            yield Quirk("gyro_unit", text, {"imu.gyro_unit": "deg/s"})


def plausible(survey: Survey, settings: Settings) -> bool:
    return SEPARATIONS[0] < (separation_ratio(survey, settings) or 0.0) < SEPARATIONS[1]
