"""The filter's prediction step, and its observation model of a delayed pose."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

import casadi as ca

from ferro_learn_ros.core.settings import RobotSettings
from ferro_learn_ros.estimate.kalman import state as s
from ferro_learn_ros.estimate.kalman.state import Sensing, Signals
from ferro_learn_ros.estimate.kalman.symbolic import (
    dx,
    excitation,
    gained,
    jacobian,
    left_of,
    symbols,
    tread_map,
    turn_error,
    value,
    x,
)
from ferro_learn_ros.estimate.tuning import tuning
from ferro_learn_ros.model.symbolic import dense_function, rotated
from ferro_learn_ros.templates.drives import drive_of


class PredictionInputs(NamedTuple):
    """The inputs of one prediction, besides `Sensing`."""

    dt: float
    inertial_noise: float
    position_walk: float
    heading_walk: float
    calibrating: bool
    surge: float
    left: float
    right: float
    """The wheels' acceleration, and each side's m/s on the nominal radius, for a missing IMU."""
    roll_rate: float = 0.0
    pitch_rate: float = 0.0
    yaw_rate: float = 0.0
    ax: float = 0.0
    ay: float = 0.0
    """As the IMU reads them."""
    gravity: float = 0.0
    """The gravity that it measures: none, if its driver takes that out."""


@lru_cache(16)
def prediction(robot: RobotSettings) -> ca.Function:
    """Return (state, signals, Sensing, Step) -> state, signals, transition and process noise.

    The noise is a variance for each state, and then the s, m and rad that calibrations age by.
    """
    (signals, was), (sensing, has), (step, u) = (
        symbols(Signals),
        symbols(Sensing),
        symbols(PredictionInputs),
    )
    y, dt, arm = x + dx, u.dt, -tread_map(drive_of(robot), x[s.SEPARATION])[0, 2]
    speed = excitation(x[s.VX], tuning.least_motion + has.tread_std)
    turn_std = ca.if_else(has.gyro, has.gyro_std, has.tread_std / arm)
    turning = excitation(was.smooth_yaw_rate, tuning.least_motion + 2 * turn_std)

    by_gyro = (u.yaw_rate - y[s.GYRO_BIAS] - dx[s.GYRO_SCALE] * turning) / x[s.GYRO_SCALE]
    spread = x[s.RADIUS] * (u.right - u.left + x[s.ASYMMETRY] * (u.right + u.left))
    by_wheels = (spread + 2 * speed * dx[s.ASYMMETRY] - turning * dx[s.SEPARATION]) / (2 * arm)
    rate = ca.if_else(has.gyro, by_gyro, by_wheels + turning * dx[s.RADIUS] / x[s.RADIUS])
    yaw_rate = value(rate)
    turn = dt * (rate - (yaw_rate - was.yaw_rate) / 2)

    def swing(place: slice, rate: Any, excited: Any) -> ca.SX:
        """Return the velocity that turning gives a sensor."""
        return left_of(rate * x[place] + excited * dx[place])

    # The accelerometer is integrated where it sits, which needs no angular acceleration.
    velocity, smooth = y[s.VELOCITY], ca.vertcat(was.ax, was.ay)
    force = (1 + x[s.GAIN]) * (ca.vertcat(u.ax, u.ay) - y[s.BIAS] - y[s.TILT])
    called = ca.vertcat(u.surge, turning * speed)
    force += dx[s.GAIN] * excitation(called, 2 * tuning.least_acceleration + 50 * has.tread_std)
    at_imu = rotated(velocity + swing(s.IMU_PLACE, was.yaw_rate, was.turning), -turn)
    inertial = at_imu + dt * rotated(force, -turn / 2) - swing(s.IMU_PLACE, yaw_rate, turning)
    surged = dt * ca.vertcat(u.surge, 0)
    reached = ca.if_else(has.accelerometer, inertial, velocity + surged)
    mean = (velocity + reached) / 2
    acceleration = value(reached - velocity + turn * left_of(mean)) / ca.fmax(dt, 1e-3)

    after = ca.SX(y)
    moved = dt * (mean + swing(s.POSE_PLACE, (yaw_rate + was.yaw_rate) / 2, turning))
    after[s.POSITION] += rotated(moved, y[s.YAW] - y[s.POSE_YAW] + turn / 2)
    after[s.YAW] += turn
    after[s.VELOCITY] = reached
    # A slope stays put while the robot turns on it.
    tipping = ca.vertcat(-u.pitch_rate, u.roll_rate)
    tipped = dt * u.gravity * (tipping - y[s.TIPPING])
    after[s.TILT] = rotated(y[s.TILT], -turn) + rotated(tipped, -turn / 2)
    # An accelerometer that shakes too much to integrate still shows the slope, over a second.
    shown = value(force) - dx[s.TILT] - acceleration
    after[s.TILT] += (1 - has.accelerometer) * (u.gravity > 0) * dt * shown

    share = 1 - ca.exp(-dt / tuning.smoothing)
    turn_rate = share * (yaw_rate - was.smooth_yaw_rate)
    rolled = ca.vertcat(was.rolled_x, was.rolled_y)
    reliance = ca.vertcat(was.reliance_x, was.reliance_y)
    offset = ca.vertcat(was.offset_x, was.offset_y)
    reported = mean + reliance * (rolled + surged / 2 - mean)
    now = ca.vertcat(
        ca.vertcat(was.x, was.y) + dt * rotated(reported, was.yaw + turn / 2),
        was.yaw + turn,
        ca.vertcat(was.gained_x, was.gained_y) + reached - velocity + dt * offset,
        yaw_rate,
        was.smooth_yaw_rate + turn_rate,
        turning,
        was.yaw_acceleration + share * (turn_rate / ca.fmax(dt, 1e-6) - was.yaw_acceleration),
        smooth + share * (acceleration - smooth),
        acceleration,
        offset,
        was.elapsed + dt,
        rolled + surged,
        reliance,
    )

    rates = ca.SX(s.SIZE, 1)
    misjudged = (
        turn_error(drive_of(robot), was.smooth_yaw_rate, x[s.VX], arm) ** 2 * tuning.error_time
    )
    rates[s.POSITION] = u.position_walk**2
    rates[s.YAW] = u.heading_walk**2 + (1 - has.gyro) * misjudged + dt * turn_std**2
    drift = u.inertial_noise**2 + tuning.inertial_error**2 * ca.sumsqr(acceleration)
    drift += dt * (has.accel_std**2 + (has.gyro_std * x[s.VX]) ** 2)
    rates[s.VELOCITY] = ca.if_else(has.accelerometer, drift, tuning.inertial_noise[1] ** 2)
    rates[s.TILT] = (u.inertial_noise / 2) ** 2 + dt * (u.gravity * has.gyro_std) ** 2
    rates[s.TILT] += tuning.tilt_error**2 * (ca.sumsqr(3 * tipping) + yaw_rate**2 + ca.fabs(speed))
    rates[s.TILT] *= ca.fmax(has.accelerometer, u.gravity > 0)
    ages = ca.vertcat(1, u.calibrating * ca.fabs(speed), u.calibrating * ca.fabs(turning))
    results = [value(after), value(now), jacobian(after).T, dt * ca.vertcat(rates, ages)]
    return dense_function("predict", [x, signals, sensing, step], results)


@lru_cache(1)
def pose_observation() -> ca.Function:
    """Return (state, signals now and then, Sensing, times) -> the pose then, and its Jacobian.

    The times are the s by which the pose is older than the filter, and newer.
    """
    (newest, now), (dated, then), (sensing, has) = (
        symbols(Signals),
        symbols(Signals),
        symbols(Sensing),
    )
    times, y = ca.SX.sym("times", 2), x + dx
    turn, offset = then.yaw - now.yaw, x[s.POSE_PLACE]
    back = rotated(ca.vertcat(then.x - now.x, then.y - now.y), -now.yaw) - times[0] * dx[s.VELOCITY]
    back += rotated(offset, turn) - offset
    velocity = x[s.VELOCITY] - gained(then, now) + then.turning * left_of(offset)
    later = times[1] + has.gyro * dx[s.IMU_DELAY] - dx[s.POSE_DELAY]
    back += later * rotated(excitation(velocity, tuning.least_motion + has.tread_std), turn)
    position = y[s.POSITION] + rotated(back, y[s.YAW] - y[s.POSE_YAW])
    pose = ca.vertcat(position, y[s.YAW] + turn + later * then.turning)
    arguments = [x, newest, dated, sensing, times]
    return dense_function("pose", arguments, [value(pose), jacobian(pose).T])
