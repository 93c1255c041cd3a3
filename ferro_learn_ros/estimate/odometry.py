"""Odometry as REP 105 wants it: a pose that drifts, but never jumps."""

from __future__ import annotations

import cmath
import math
from dataclasses import dataclass

import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.names import Regime
from ferro_learn_ros.core.settings import RobotSettings
from ferro_learn_ros.estimate.estimator import Estimator
from ferro_learn_ros.estimate.kalman import state as s
from ferro_learn_ros.estimate.tuning import tuning

# The errors that are followed: the pose's, and four that last and so add up in it.
_BIAS, _RADIUS, _TURN, _PIVOT = range(3, 7)


@dataclass(frozen=True)
class Odometry:
    """Where the robot's own sensors put it, counted from where it started."""

    x: float
    y: float
    yaw: float
    covariance: Array
    """3 x 3, of those. It grows without bound."""
    twist_std: Array
    """Of the state's vx, vy and yaw rate, with the errors that the filter takes as given."""


class DeadReckoning:
    """Follows `frames.base`. A localiser calibrates it, but never moves it."""

    def __init__(self, estimator: Estimator, robot: RobotSettings) -> None:
        self._estimator, self._base = estimator, complex(*robot.base_xy)
        self._place, self._yaw = -self._base, 0.0
        self._travel, self._then = [0.0] * 3, (0.0, 0.0, 0.0)
        # Filters that invert the covariance need it positive definite.
        self._errors = np.diag([1e-8] * 3 + [1.0] * 4)
        self._time = self._grown = math.inf
        self._moving = 0.0
        self.odometry = Odometry(0.0, 0.0, 0.0, self._errors[:3, :3], np.ones(3))

    def update(self, now: float) -> Odometry:
        """Take a tick's motion, and carry it on from the time of its readings to `now`."""
        estimator = self._estimator
        regimes, motion = estimator.regimes, estimator.motion
        (x, y, yaw), self._travel = self._travel, motion.travel.tolist()
        # The IMU's delay counts the less, the nearer it is to its standard deviation.
        delay = estimator.estimates["imu_delay"]
        age = 0.0 if motion.time is None else min(max(now - motion.time, 0), tuning.longest_period)
        age -= min(delay.value, delay.std**2 / delay.value) if delay.value > 0 else 0.0
        (vx, vy, yaw_rate), ahead, turned = motion.mean[3:6].tolist(), 0j, 0.0
        # Wheels that stand may be locked under a body that slides.
        resting = (
            estimator.filter.idle
            and estimator.last
            and estimator.last[1].body.offset < tuning.least_motion / 2
        )
        if not (regimes.regime is Regime.STUCK or regimes.blocked or regimes.carried or resting):
            step = complex(self._travel[0] - x, self._travel[1] - y)
            self._place += step * cmath.rect(1, self._yaw - yaw)
            ahead = age * complex(vx, vy)
        if not estimator.parked:
            self._yaw += self._travel[2] - yaw
            turned = age * yaw_rate
            self._moving += max(now - self._time, 0.0)
        if estimator.last or self._time < math.inf:  # It starts with the wheels' first reading.
            self._time = now
        yaw = self._yaw + turned
        place = self._place + (self._base + ahead * cmath.rect(1, -turned / 2)) * cmath.rect(1, yaw)
        covariance, twist_std = self.odometry.covariance, self.odometry.twist_std
        if not 0 <= now - self._grown < 0.095:  # The covariance changes slowly.
            self._grown = now
            covariance, twist_std = self._grow(place, age)
        self.odometry = Odometry(place.real, place.imag, yaw, covariance, twist_std)
        return self.odometry

    def _grow(self, place: complex, age: float) -> tuple[Array, Array]:
        estimator, dt, pose = self._estimator, self._moving, (place.real, place.imag, self._yaw)
        dx, dy, turn = (now - then for now, then in zip(pose, self._then, strict=True))
        self._then, self._moving = pose, 0.0
        found, sensing, motion = estimator.estimates, estimator.filter.sensing, estimator.motion
        radius, separation = found["wheel_radius"], found["wheel_separation"]
        scale, blind = radius.std / radius.value, not sensing.gyro
        turn_share = math.hypot(tuning.gyro_error, found["gyro_scale"].std)
        if blind:
            turn_share = min(separation.std / separation.value, 1.0) + tuning.unseen_slip

        # The robot turns about a point that is not quite the middle of its wheels.
        pivot = estimator.filter.priors.accuracy[s.POSE_X]
        cos, sin = math.cos(self._yaw), math.sin(self._yaw)
        step = np.eye(7)
        step[:2, _PIVOT] = -pivot * turn * sin, pivot * turn * cos
        step[:2, 2] = -dy, dx
        step[:2, _RADIUS] = scale * dx, scale * dy
        step[2, _BIAS] = 0.0 if blind else dt * found["gyro_bias"].std
        step[2, _TURN] = turn_share * turn
        self._errors = step @ self._errors @ step.T

        vx, vy, yaw_rate = motion.mean[3:6].tolist()
        twist = motion.std[3:] ** 2
        twist[:2] += (
            estimator.regimes.carried + (tuning.unseen_slip * vx * (not sensing.accelerometer)) ** 2
        )
        if estimator.last and not sensing.accelerometer:
            twist[:2] += estimator.last[1].body.scrub ** 2
        axes = np.array([[cos, -sin], [sin, cos]])
        # An error of the velocity lasts for about a second.
        self._errors[:2, :2] += 2 * dt * (axes * twist[:2]) @ axes.T
        self._errors[2, 2] += dt * (
            twist[2] if blind else 3 * sensing.gyro_std**2 * sensing.imu_period
        )
        sideways = math.hypot(scale * vy, pivot * yaw_rate)
        twist += np.square([scale * vx, sideways, turn_share * yaw_rate])
        # The twist is as old as its readings, and those as the IMU's unknown delay.
        signals = s.Signals(*estimator.filter.signals.tolist())
        age = abs(age) + found["imu_delay"].std * sensing.gyro
        twist += np.square([signals.ax, signals.ay, signals.yaw_acceleration]) * age**2
        return self._errors[:3, :3].copy(), np.sqrt(twist)
