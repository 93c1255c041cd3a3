"""The motion filter's state, and its Kalman steps as CasADi functions."""

from __future__ import annotations

import casadi as ca
import numpy as np

from ferro_learn_ros.templates.vehicle import advance

SIZE = 16
X, Y, YAW, VX, VY, YAW_RATE = range(6)
AX, AY = 6, 7
"""The acceleration, in the robot's frame."""
GYRO_BIAS, BIAS_X, BIAS_Y = 8, 9, 10
TILT_X, TILT_Y = 11, 12
"""The gravity that a slope adds to the accelerometer."""
GAIN_X, GAIN_Y = 13, 14
"""The share by which it reads high, mostly because the body leans as it accelerates."""
SCALE = 15
"""The true wheel radius over the stated one."""

# For each group of states: its doubt at the start, and how fast it may wander, per √s.
# The yaw rate and the acceleration are left almost free, as their sensors are good.
_DOUBTS = (
    ((X, Y), 0.0, 1e-3),
    ((YAW,), 0.0, 5e-4),
    ((VX,), 2.0, 5e-3),
    ((VY,), 0.1, 5e-3),
    ((YAW_RATE,), 2.0, 2.0),
    ((AX, AY), 1.0, 10.0),
    ((GYRO_BIAS,), 0.02, 1e-4),
    ((BIAS_X, BIAS_Y), 0.3, 3e-3),
    ((TILT_X, TILT_Y), 0.1, 3e-3),
    ((GAIN_X, GAIN_Y), 0.04, 1e-3),
    ((SCALE,), 0.0, 1e-4),
)
START_STD, _WANDER = np.array([doubts for states, *doubts in _DOUBTS for _ in states]).T
_ACCELERATION_ERROR = 0.01
"""m/s per √s that the velocity loses for each m/s², as the sensors' timing is not exact."""
_LEAST_ROLLING = 0.03
"""m/s or rad/s. Slower, the speed is mostly noise, which would inflate a parked robot's wheels."""


def prediction() -> ca.Function:
    """Return (mean, covariance, odometry, dt) -> the first three after dt.

    The odometry is a pose that follows the same twist, and is never corrected.
    """
    mean, covariance = _gaussian()
    odometry, dt = ca.SX.sym("odometry", 3), ca.SX.sym("dt")
    twist, acceleration = mean[VX:AX], mean[AX:GYRO_BIAS]
    turning = ca.blockcat([[0, mean[YAW_RATE]], [-mean[YAW_RATE], 0]])
    change = ca.vertcat(dt * (acceleration + turning @ twist[:2]), 0)
    # A slope stays put while the robot turns on it.
    turn, tilt = mean[YAW_RATE] * dt, mean[TILT_X : TILT_Y + 1]
    after = ca.SX(mean)
    after[:AX] = ca.vertcat(advance(mean[:VX], twist + change / 2, dt), twist + change)
    after[TILT_X : TILT_Y + 1] = ca.cos(turn) * tilt + ca.sin(turn) * ca.vertcat(tilt[1], -tilt[0])

    jacobian = ca.jacobian(after, mean)
    wander = ca.SX(_WANDER)
    wander[VX:YAW_RATE] += _ACCELERATION_ERROR * ca.sqrt(ca.sumsqr(acceleration))
    wander[SCALE] *= covariance[SCALE, SCALE] > 0  # without a pose, the radius is taken as given
    for gain in (GAIN_X, GAIN_Y):  # However long it is parked, no less is known than at the start.
        wander[gain] *= covariance[gain, gain] < START_STD[gain] ** 2
    # Noise that enters mid-step makes the next reading complete a trapezoid.
    spread = (jacobian + ca.SX.eye(SIZE)) @ ca.diag(wander / 2)
    grown = _symmetric(jacobian @ _symmetric(covariance) @ jacobian.T + dt * spread @ spread.T)
    results = [after, ca.densify(grown), advance(odometry, twist + change / 2, dt)]
    return ca.Function("predict", [mean, covariance, odometry, dt], results)


def imu_correction() -> ca.Function:
    """Return (mean, covariance, (yaw rate, ax, ay), their stds, recent acceleration) -> both."""
    mean, covariance = _gaussian()
    reading, std, trend = ca.SX.sym("reading", 3), ca.SX.sym("std", 3), ca.SX.sym("trend", 2)
    gains = mean[GAIN_X : GAIN_Y + 1]
    accel = (1 + gains) * mean[AX:GYRO_BIAS] + mean[BIAS_X:TILT_X] + mean[TILT_X : TILT_Y + 1]
    expected = ca.vertcat(mean[YAW_RATE] + mean[GYRO_BIAS], accel)
    # The gain is judged by the trend, as the last reading's own noise would bias it.
    rows = ca.substitute(ca.jacobian(expected, mean), mean[AX:GYRO_BIAS], trend)
    results = _corrected(mean, covariance, rows, reading - expected, std**2)
    return ca.Function("imu", [mean, covariance, reading, std, trend], results)


def twist_correction() -> ca.Function:
    """Return (mean, covariance, error in the twist by the wheels, its variances) -> both."""
    mean, covariance = _gaussian()
    error, variances = ca.SX.sym("error", 3), ca.SX.sym("variances", 3)
    rows = ca.SX.eye(SIZE)[VX:AX, :]
    rolling = ca.vertcat(mean[VX], 0, mean[YAW_RATE])
    rows[:, SCALE] = -rolling * (ca.fabs(rolling) > _LEAST_ROLLING)
    # Speeds would show the gyro's bias through the centripetal force, but a floor that tilts by
    # a degree passes for more bias than any gyro has. So only the yaw rate may teach it.
    moved, narrowed = _corrected(mean, covariance, rows[:2, :], error[:2], variances[:2])
    moved[GYRO_BIAS] = mean[GYRO_BIAS]
    narrowed[GYRO_BIAS, GYRO_BIAS] = covariance[GYRO_BIAS, GYRO_BIAS]
    left = error[2] - rows[2, :] @ (moved - mean)
    results = _corrected(moved, narrowed, rows[2, :], left, variances[2])
    return ca.Function("twist", [mean, covariance, error, variances], results)


def pose_correction() -> ca.Function:
    """Return (mean, covariance, error in a pose, its variances, its age) -> both."""
    mean, covariance = _gaussian()
    error, variances, age = ca.SX.sym("error", 3), ca.SX.sym("variances", 3), ca.SX.sym("age")
    then = advance(mean[:VX], ca.vertcat(mean[VX:YAW_RATE], 0), -age)
    results = _corrected(mean, covariance, ca.jacobian(then, mean), error, variances)
    return ca.Function("pose", [mean, covariance, error, variances, age], results)


def _gaussian() -> tuple[ca.SX, ca.SX]:
    return ca.SX.sym("mean", SIZE), ca.SX.sym("covariance", SIZE, SIZE)


def _corrected(
    mean: ca.SX, covariance: ca.SX, rows: ca.SX, error: ca.SX, variances: ca.SX
) -> list[ca.SX]:
    """Take independent measurements one at a time, which needs no inverse."""
    shift, covariance = ca.SX.zeros(SIZE), _symmetric(covariance)
    for i, row in enumerate(ca.vertsplit(rows)):
        shared = covariance @ row.T
        gain = shared / (row @ shared + variances[i])
        shift += gain * (error[i] - row @ shift)
        covariance = _symmetric(covariance - gain @ shared.T)
    return [mean + shift, covariance]


def _symmetric(matrix: ca.SX) -> ca.SX:
    return ca.triu2symm(ca.triu(matrix))
