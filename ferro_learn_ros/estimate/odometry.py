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
from ferro_learn_ros.estimate.tuning import tuning

# The errors that are followed: the pose's, and three that last and so add up in it.
_BIAS, _RADIUS, _TURN = 3, 4, 5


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
        self._errors = np.diag([1e-8] * 3 + [1.0] * 3)
        self._time = self._grown = math.inf
        self._moving = 0.0
        self.odometry = Odometry(0.0, 0.0, 0.0, self._errors[:3, :3], np.ones(3))

    def update(self, now: float) -> Odometry:
        """Take a tick's motion."""
        estimator, regimes = self._estimator, self._estimator.regimes
        (x, y, yaw), self._travel = self._travel, estimator.motion.travel.tolist()
        # Wheels that stand may be locked under a body that slides.
        resting = (
            estimator.filter.idle
            and estimator.last
            and estimator.last[1].body.offset < tuning.least_motion / 2
        )
        if not (regimes.regime is Regime.STUCK or regimes.blocked or regimes.carried or resting):
            step = complex(self._travel[0] - x, self._travel[1] - y)
            self._place += step * cmath.rect(1, self._yaw - yaw)
        if not estimator.parked:
            self._yaw += self._travel[2] - yaw
            self._moving += max(now - self._time, 0.0)
        if estimator.last or self._time < math.inf:  # It starts with the wheels' first reading.
            self._time = now
        place = self._place + self._base * cmath.rect(1, self._yaw)
        covariance, twist_std = self.odometry.covariance, self.odometry.twist_std
        if not 0 <= now - self._grown < 0.095:  # The covariance changes slowly.
            self._grown = now
            covariance, twist_std = self._grow(place)
        self.odometry = Odometry(place.real, place.imag, self._yaw, covariance, twist_std)
        return self.odometry

    def _grow(self, place: complex) -> tuple[Array, Array]:
        estimator, dt, pose = self._estimator, self._moving, (place.real, place.imag, self._yaw)
        dx, dy, turn = (now - then for now, then in zip(pose, self._then, strict=True))
        self._then, self._moving = pose, 0.0
        found, sensing, motion = estimator.estimates, estimator.filter.sensing, estimator.motion
        radius, separation, blind = (
            found["wheel_radius"],
            found["wheel_separation"],
            not sensing.gyro,
        )
        scale, turn_share = radius.std / radius.value, tuning.gyro_error
        if blind:
            turn_share = min(separation.std / separation.value, 1.0) + tuning.unseen_slip

        step = np.eye(6)
        step[:2, 2] = -dy, dx
        step[:2, _RADIUS] = scale * dx, scale * dy
        step[2, _BIAS] = 0.0 if blind else dt * found["gyro_bias"].std
        step[2, _TURN] = turn_share * turn
        self._errors = step @ self._errors @ step.T

        vx, _, yaw_rate = motion.mean[3:6].tolist()
        twist = motion.std[3:] ** 2
        twist[:2] += (
            estimator.regimes.carried + (tuning.unseen_slip * vx * (not sensing.accelerometer)) ** 2
        )
        if estimator.last and not sensing.accelerometer:
            twist[:2] += estimator.last[1].body.scrub ** 2
        cos, sin = math.cos(self._yaw), math.sin(self._yaw)
        axes = np.array([[cos, -sin], [sin, cos]])
        # An error of the velocity lasts for about a second.
        self._errors[:2, :2] += 2 * dt * (axes * twist[:2]) @ axes.T
        self._errors[2, 2] += dt * (
            twist[2] if blind else 3 * sensing.gyro_std**2 * sensing.imu_period
        )
        twist[0] += (scale * vx) ** 2
        twist[2] += (turn_share * yaw_rate) ** 2
        return self._errors[:3, :3].copy(), np.sqrt(twist)
