"""Measures how a survey's sensors agree with each other, if some settings are right."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import GRAVITY
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.solve.noise import moving_mean
from ferro_learn_ros.workflows.checks.sensor_statistics import REST_SPEED, WINDOW, Survey

Complex = NDArray[Any]

LEAST_WINDOWS = 8
"""Fewer agree by chance."""
_MAJORITY = 0.6
"""The share of the windows that must agree."""
TURNING = 0.03
"""rad/s. Above the noise of a window's mean."""
SPIN = 0.3
"""rad/s. Wheels that claim this much cannot go unseen by the gyro."""
_MEASURED_UNCERTAINTY = 0.3
"""The share by which the accelerometer's answer may be uncertain, and still be used."""
_LEAST_ACCELERATION = 0.01
"""m/s², RMS."""
_LEAST_SPEED = 0.02
"""m/s. Slower, a pose shows mostly its noise."""
_MOST_LAG = 4
"""Windows."""


def usual_ratio(measured: Array, reference: Array, spread: float = 1 / 3) -> float | None:
    """Return `measured / reference` where the latter is large, if most agree within that share.

    A majority decides, so that a robot's being carried or stuck for a while has no say.
    """
    known = np.isfinite(measured + reference)
    measured, reference = measured[known], reference[known]
    if len(reference) < LEAST_WINDOWS:
        return None
    large = np.abs(reference) > 0.3 * np.percentile(np.abs(reference), 95)
    if large.sum() < LEAST_WINDOWS / 2:
        return None
    ratios = measured[large] / reference[large]
    usual = float(np.median(ratios))
    return usual if np.mean(np.abs(ratios - usual) < spread * abs(usual)) > _MAJORITY else None


def separation_ratio(survey: Survey, settings: Settings) -> float | None:
    """Return the effective separation over the nominal one, roughly, if the turns show it."""
    wheels, turns = yaw_rates(survey, settings)
    share = usual_ratio(turns, wheels)
    turning = share and share * np.percentile(np.abs(wheels), 95) > 1.5 * TURNING
    return 1 / share if share and turning else None


def velocity_ratio(survey: Survey) -> float | None:
    """Return the wheels' velocity over the rate of their position, both as sent."""
    if np.nansum(np.abs(survey.position_rates)) * WINDOW < 3:  # rad, or more of a smaller unit
        return None
    ratio = usual_ratio(survey.velocities.ravel(), survey.position_rates.ravel())
    return abs(ratio) if ratio else None


def ground_ratio(survey: Survey, settings: Settings, speeds: Array, spread: float) -> float | None:
    """Return some witness's speeds over the treads', where the robot does not turn tightly."""
    treads = survey.treads(settings)
    ahead = np.abs(treads.mean(axis=1))
    straight = (np.ptp(treads, axis=1) < 0.7 * ahead) & (np.abs(speeds) > _LEAST_SPEED)
    return usual_ratio(np.abs(speeds[straight]), ahead[straight], spread)


def gyro_scale(survey: Survey, settings: Settings) -> float | None:
    """Return the gyro's yaw rate over the pose's, if the turns show it."""
    # Over a second, or a localiser's noise would pass for turns that the gyro misses.
    gyro, pose = (
        moving_mean(np.nan_to_num(each), 5) + 0 * each
        for each in (survey.imu(settings)[0][:, 2], survey.pose_rates[:, 1])
    )
    turning = np.abs(pose) > 3 * TURNING
    if turning.sum() < LEAST_WINDOWS:
        return None
    return usual_ratio(gyro[turning], pose[turning], spread=0.25)


def imu_delay(survey: Survey, settings: Settings) -> float | None:
    """Return the seconds by which the gyro's changes follow the wheels', if they clearly do."""
    treads = np.split(survey.treads(settings), 2, axis=1)
    rates = (treads[1] - treads[0]).mean(axis=1), survey.imu(settings)[0][:, 2]
    wheels, gyro = (np.nan_to_num(survey.rate_of(each)) for each in rates)
    if (
        np.count_nonzero(np.abs(gyro) > 2 * TURNING * _gyro_factor(survey, settings))
        < LEAST_WINDOWS
    ):
        return None
    lags = range(-_MOST_LAG, _MOST_LAG + 1)
    matches = [correlation(wheels, np.roll(gyro, -lag)) for lag in lags]
    fine = np.linspace(-_MOST_LAG, _MOST_LAG, 801)
    (match,) = ca.interpolant("match", "bspline", [list(lags)], matches)(fine[None]).full()
    best = fine[match.argmax()]
    return float(best * WINDOW) if match.max() > 0.9 and abs(best) < _MOST_LAG - 1 else None


@dataclass(frozen=True)
class ImuMotion:
    """The accelerometer's horizontal reading over what is expected of it, both as x + iy.

    Each is 1 when the file is right, and None when the two have little in common.
    """

    overall: complex | None = None
    speeding_up: complex | None = None
    """Which depends on the wheels alone."""
    cornering: complex | None = None
    """Which depends on the wheels and the gyro."""


def imu_motion(survey: Survey, settings: Settings) -> ImuMotion:
    """Compare the accelerometer with the motion that the wheels and the gyro show."""
    treads, (gyro, accel) = survey.treads(settings), survey.imu(settings)
    if len(survey.moving) < LEAST_WINDOWS or not survey.has_imu:
        return ImuMotion()
    forward, sideways = treads.mean(axis=1), np.zeros(len(treads))
    if settings.robot.drive == "mecanum":
        sideways = treads @ np.array([-1, 1, 1, -1]) / 4
    yaw_rate = gyro[:, 2] / _gyro_factor(survey, settings)
    turning = 1j * yaw_rate * (forward + 1j * sideways)
    measured = accel[:, 0] + 1j * accel[:, 1]
    # A central difference is the mean acceleration over three windows, with these weights.
    measured, turning = (
        np.convolve(each, [0.25, 0.5, 0.25], "same") for each in (measured, turning)
    )
    speeding = survey.rate_of(forward) + 1j * survey.rate_of(sideways)
    used = survey.moving[np.isfinite(measured + speeding + turning)[survey.moving]]
    if len(used) < LEAST_WINDOWS:
        return ImuMotion()
    # An IMU off the centre also feels the turn itself, and any has a bias.
    lever = np.nan_to_num(1j * survey.rate_of(yaw_rate) - yaw_rate**2)[used]
    measured, speeding, turning, bias = (
        measured[used],
        speeding[used],
        turning[used],
        np.ones(len(used)),
    )
    return ImuMotion(
        _gain(measured, speeding + turning, [bias, lever]),
        _gain(measured, speeding, [bias, lever, turning]),
        _gain(measured, turning, [bias, lever, speeding]),
    )


def _gain(measured: Complex, expected: Complex, others: list[Complex]) -> complex | None:
    """Return the least-squares gain, after all that the other terms explain is taken out."""
    nuisance, both = np.column_stack(others), np.column_stack([measured, expected])
    measured, expected = (both - nuisance @ np.linalg.lstsq(nuisance, both, rcond=1e-9)[0]).T
    power = np.vdot(expected, expected).real
    if power < len(measured) * _LEAST_ACCELERATION**2:
        return None
    ratio = complex(np.vdot(expected, measured) / power)
    # Each window's own misfit weighs in, so that one knock cannot pass for evidence.
    uncertainty = 2 * np.linalg.norm(expected * (measured - ratio * expected)) / power
    return ratio if uncertainty < _MEASURED_UNCERTAINTY * abs(ratio) else None


def measured_gravity(survey: Survey) -> Array | None:
    """Return what the accelerometer reads of gravity, as sent."""
    if not survey.has_imu:
        return None
    if len(survey.moving) >= LEAST_WINDOWS:  # better than at rest, when it may be in someone's arms
        driving: Array = np.median(survey.accel[survey.moving], axis=0)
        if np.linalg.norm(driving) > 0.75 * GRAVITY:
            return driving
    at_rest = len(survey.resting) >= LEAST_WINDOWS
    used = survey.resting if at_rest else np.append(survey.resting, survey.moving)
    if not len(used):
        return None
    up: Array = np.median(survey.accel[used], axis=0)
    # Circling pulls at right angles to its axis, which could pass for gravity in g. A gyro's bias
    # has an axis too, so the wheels must confirm the circle.
    axis = np.median(survey.gyro[used], axis=0)
    left, right = (np.abs(side).mean(axis=1) for side in np.split(survey.speeds[used], 2, axis=1))
    steady = np.linalg.norm(axis) > max(
        SPIN, np.median(np.linalg.norm(survey.gyro[used], axis=1)) / 2
    )
    circling = steady and abs(np.median(right - left)) > 0.02 * np.median(right + left) + REST_SPEED
    weak = np.linalg.norm(up) < GRAVITY / 2
    return axis * (up @ axis) / (axis @ axis) if circling and weak else up


def side_speeds(survey: Survey, settings: Settings) -> tuple[Array, Array]:
    """Return the left and the right treads' speed while moving."""
    left, right = np.split(survey.treads(settings)[survey.moving], 2, axis=1)
    return left.mean(axis=1), right.mean(axis=1)


def yaw_rates(survey: Survey, settings: Settings) -> tuple[Array, Array]:
    """Return the yaw rate while moving: by the nominal wheels, and by the gyro or else the pose."""
    left, right = side_speeds(survey, settings)
    turns = survey.pose_rates[:, 1]
    if survey.has_imu:
        turns = survey.imu(settings)[0][:, 2] / _gyro_factor(survey, settings)
    return (right - left) / settings.robot.wheel_separation, turns[survey.moving]


def _gyro_factor(survey: Survey, settings: Settings) -> float:
    """A pose settles the gyro's scale, so that the wheels are not blamed for it."""
    return abs(gyro_scale(survey, settings) or 1.0)


def correlation(a: Array, b: Array) -> float:
    """Return it about zero rather than the means: a steady turn is evidence too."""
    return float(a @ b / (np.linalg.norm(a) * np.linalg.norm(b) + 1e-12))
