"""Odometry as REP 105 wants it: a pose that drifts, but never jumps."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.estimate.motion_filter import MotionFilter
from ferro_learn_ros.estimate.motion_model import GYRO_BIAS, SCALE
from ferro_learn_ros.templates.vehicle import TWIST, Vehicle

_PERIOD = 0.1
"""s between updates of the covariance, which changes slowly."""
_ERROR_TIME = 1.0
"""s for which an error in the filter's velocity lasts."""
_GYRO_SCALE = 0.003
"""The share by which a gyro misjudges a turn, the body's lean included."""
_GYRO_PERIOD = 0.03
"""s for which its noise is taken to last."""
_SLIP_SHARE = 0.05
"""The share by which wheels misjudge the motion when no IMU tells their slip."""
_CARRYING_SPEED = 1.0
"""m/s at which a robot that is off the ground may be going anywhere."""
_SLIDING = 0.03
"""m/s from which a body is moving, although its wheels stand."""
_LEAST_VARIANCE = 1e-8
"""Keeps the covariance positive definite, as filters that invert it need."""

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
    """Adds up the filter's twist. A localiser fixes that twist, but never moves this pose."""

    def __init__(self, motion: MotionFilter, vehicle: Vehicle) -> None:
        radius = vehicle.system.parameters[vehicle.system.index("wheel_radius")]
        self._motion, self._radius_share = motion, radius.std / radius.value
        self._x = self._y = self._yaw = 0.0
        self._then = (0.0, 0.0, 0.0)
        self._last = motion.travel.tolist()
        self._errors = np.diag([_LEAST_VARIANCE] * 3 + [1.0] * 3)
        self._travel_time = self._moving = self._elapsed = 0.0
        self.odometry = Odometry(0.0, 0.0, 0.0, self._errors[:3, :3], np.ones(3))

    def update(self, *, stuck: bool, carried: bool, separation_share: float | None) -> None:
        """Take a tick's motion. Without a gyro, give the relative doubt in the separation."""
        motion, (x, y, yaw) = self._motion, self._last
        self._last = motion.travel.tolist()
        dt, self._travel_time = motion.travel_time - self._travel_time, motion.travel_time
        if not (stuck or carried or (motion.idle and self._at_rest())):
            cos, sin = math.cos(self._yaw - yaw), math.sin(self._yaw - yaw)
            dx, dy = self._last[0] - x, self._last[1] - y
            self._x, self._y = self._x + cos * dx - sin * dy, self._y + sin * dx + cos * dy
        if not motion.parked:
            self._yaw += self._last[2] - yaw
            self._moving += dt
        self._elapsed += dt
        covariance, twist_std = self.odometry.covariance, self.odometry.twist_std
        if self._elapsed > 0.95 * _PERIOD:
            covariance, twist_std = self._grow(carried, separation_share)
        self.odometry = Odometry(self._x, self._y, self._yaw, covariance, twist_std)

    def _at_rest(self) -> bool:
        """Tell a parked robot from one that slides on locked wheels."""
        return math.hypot(*self._motion.wheels.error[:2].tolist()) < _SLIDING

    def _grow(self, carried: bool, separation_share: float | None) -> tuple[Array, Array]:
        motion, dt, pose = self._motion, self._moving, (self._x, self._y, self._yaw)
        dx, dy, turn = (now - then for now, then in zip(pose, self._then, strict=True))
        self._then, self._moving, self._elapsed = pose, 0.0, 0.0
        variances = motion.covariance.diagonal()
        scale = math.sqrt(variances[SCALE]) or self._radius_share
        blind = separation_share is not None
        turn_share = _GYRO_SCALE if separation_share is None else separation_share + _SLIP_SHARE

        step = np.eye(6)
        step[:2, 2] = -dy, dx
        step[:2, _RADIUS] = scale * dx, scale * dy
        step[2, _BIAS] = 0.0 if blind else dt * math.sqrt(variances[GYRO_BIAS])
        step[2, _TURN] = turn_share * turn
        self._errors = step @ self._errors @ step.T

        vx, _, yaw_rate = motion.mean[TWIST].tolist()
        twist = variances[TWIST].copy()
        twist[:2] += (_CARRYING_SPEED * carried) ** 2 + (_SLIP_SHARE * vx * blind) ** 2
        twist[:2] += (motion.wheels.scrub * blind) ** 2
        cos, sin = math.cos(self._yaw), math.sin(self._yaw)
        axes = np.array([[cos, -sin], [sin, cos]])
        self._errors[:2, :2] += 2 * _ERROR_TIME * dt * (axes * twist[:2]) @ axes.T
        noise = twist[2] * _ERROR_TIME if blind else motion.gyro_noise.std**2 * _GYRO_PERIOD
        self._errors[2, 2] += dt * noise
        twist[0] += (scale * vx) ** 2
        twist[2] += (turn_share * yaw_rate) ** 2
        return self._errors[:3, :3].copy(), np.sqrt(twist)
