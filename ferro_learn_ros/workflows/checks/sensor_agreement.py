"""Measures how a survey's sensors agree with each other, if some settings are right."""

from __future__ import annotations

import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import GRAVITY
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.workflows.checks.sensor_statistics import Survey

LEAST_WINDOWS = 8
"""Fewer agree by chance."""
_MAJORITY = 0.6
"""The share of the turns that must agree."""
TURNING = 0.03
"""rad/s. Above the noise of a window's mean."""
SPIN = 0.3
"""rad/s. Wheels that claim this much cannot go unseen by the gyro."""
_FELT_DOUBT = 0.3
"""The share by which the accelerometer's answer may be in doubt, and still be used."""
_LEAST_ACCELERATION = 0.01
"""m/s², RMS."""


def separation_ratio(survey: Survey, settings: Settings) -> float | None:
    """Return the effective separation over the drawn one, roughly, if the turns show it."""
    wheels, gyro = yaw_rates(survey, settings)
    if len(wheels) < LEAST_WINDOWS:
        return None
    turning = np.abs(wheels) > 0.3 * np.percentile(np.abs(wheels), 95)
    if turning.sum() < LEAST_WINDOWS / 2 or np.median(np.abs(gyro[turning])) < TURNING:
        return None
    # Most turns must agree, so that a robot's being carried for a while has no say.
    shares = gyro[turning] / wheels[turning]
    usual = float(np.median(shares))
    return 1 / usual if np.mean(np.abs(shares - usual) < usual / 3) > _MAJORITY else None


def felt_motion(survey: Survey, settings: Settings) -> complex | None:
    """Return the accelerometer's horizontal reading over the wheels', both as x + iy.

    It is 1 when the file is right, and None when the two have little in common.
    """
    treads, (gyro, accel) = survey.treads(settings), survey.imu(settings)
    forward, sideways = treads.mean(axis=1), np.zeros(len(treads))
    if settings.robot.drive == "mecanum":
        sideways = treads @ np.array([-1, 1, 1, -1]) / 4
    turning = 1j * gyro[:, 2] * (forward + 1j * sideways)
    felt = accel[:, 0] + 1j * accel[:, 1]
    if len(felt) < LEAST_WINDOWS:
        return None
    # A central difference is the mean acceleration over three windows, with these weights.
    felt, turning = (np.convolve(each, [0.25, 0.5, 0.25], "same") for each in (felt, turning))
    expected = survey.rate_of(forward) + 1j * survey.rate_of(sideways) + turning
    used = survey.moving[np.isfinite(felt + expected)[survey.moving]]
    if len(used) < LEAST_WINDOWS:
        return None
    # An IMU off the centre also feels the turn itself. That, and a bias, are taken out of both.
    yaw_rate = gyro[:, 2]
    lever = np.nan_to_num(1j * survey.rate_of(yaw_rate) - yaw_rate**2)[used]
    nuisance = np.column_stack([np.ones(len(used)), lever])
    both = np.column_stack([felt[used], expected[used]])
    felt, expected = (both - nuisance @ np.linalg.lstsq(nuisance, both, rcond=1e-6)[0]).T
    power = np.vdot(expected, expected).real
    if power < len(used) * _LEAST_ACCELERATION**2:
        return None
    ratio = complex(np.vdot(expected, felt) / power)
    # Each window's own misfit weighs in, so that one knock cannot pass for evidence.
    doubt = 2 * np.linalg.norm(expected * (felt - ratio * expected)) / power
    return ratio if doubt < _FELT_DOUBT * abs(ratio) else None


def felt_gravity(survey: Survey) -> Array | None:
    """Return what the accelerometer reads of gravity, as sent."""
    if len(survey.moving) >= LEAST_WINDOWS:  # better than at rest, when it may be in someone's arms
        driving: Array = np.median(survey.accel[survey.moving], axis=0)
        if np.linalg.norm(driving) > 0.75 * GRAVITY:
            return driving
    at_rest = len(survey.resting) >= LEAST_WINDOWS
    used = survey.resting if at_rest else np.append(survey.resting, survey.moving)
    if not len(used):
        return None
    up: Array = np.median(survey.accel[used], axis=0)
    axis = np.median(survey.gyro[used], axis=0)
    circling = not at_rest and np.linalg.norm(axis) > SPIN and np.linalg.norm(up) < GRAVITY / 2
    # Circling pulls at right angles to its axis, which could pass for gravity in g.
    return axis * (up @ axis) / (axis @ axis) if circling else up


def side_speeds(survey: Survey, settings: Settings) -> tuple[Array, Array]:
    """Return the left and the right treads' speed while moving."""
    left, right = np.split(survey.treads(settings)[survey.moving], 2, axis=1)
    return left.mean(axis=1), right.mean(axis=1)


def yaw_rates(survey: Survey, settings: Settings) -> tuple[Array, Array]:
    """Return the yaw rate while moving, by the nominal wheels and by the gyro."""
    left, right = side_speeds(survey, settings)
    gyro = survey.imu(settings)[0][survey.moving, 2]
    return (right - left) / settings.robot.wheel_separation, gyro


def correlation(a: Array, b: Array) -> float:
    """Return it about zero rather than the means: a steady turn is evidence too."""
    return float(a @ b / (np.linalg.norm(a) * np.linalg.norm(b) + 1e-12))
