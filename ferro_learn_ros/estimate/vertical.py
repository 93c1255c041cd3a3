"""Follows the vertical axis, which the planar filter ignores: vibration, lifting and falling."""

from __future__ import annotations

import math
from collections import deque

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import GRAVITY, blend
from ferro_learn_ros.estimate.motion import MotionFilter
from ferro_learn_ros.estimate.motion_model import TILT_X, TILT_Y, VX

_FALL_TIME = 0.08
"""s of weightlessness. Hops on a rough floor are shorter."""
_LIFT_SPEED = 0.15
"""m/s along the robot's own vertical, which is zero on any ground."""
_LIFT_SPEED_PER_VIBRATION = 0.04


class Vertical:
    """What the accelerometer's z axis says."""

    def __init__(self, motion: MotionFilter) -> None:
        self._motion = motion
        self.vibration = 0.0
        """The peak jolt of the last second or so, m/s²."""
        self.roughness = 0.0
        """The same over the last ten: the floor stays rough while the robot pauses on it."""
        self._jolts = deque([0.0], maxlen=4)
        self._gravity: float | None = None
        self._climb = self._falling = 0.0

    @property
    def off_ground(self) -> bool:
        """Whether the robot is falling or being lifted."""
        lifted = abs(self._climb) > _LIFT_SPEED + _LIFT_SPEED_PER_VIBRATION * self.vibration
        return lifted or self._falling > _FALL_TIME

    def add(self, gyro: Array, accel: Array, dt: float) -> None:
        """Take an IMU reading, `dt` after the last."""
        mean, up = self._motion.mean.tolist(), float(accel[2])
        if self._gravity is None:
            self._gravity = GRAVITY if up > GRAVITY / 2 else 0.0
        jolt = up + (mean[TILT_X] ** 2 + mean[TILT_Y] ** 2) / (2 * GRAVITY) - self._gravity
        self._gravity += blend(dt, 2.0) * max(-1.0, min(jolt, 1.0))

        # Taken a little late, or a knock would raise the very threshold that should catch it.
        self._jolts.append(abs(jolt))
        self.vibration = max(self._jolts[0], self.vibration * math.exp(-dt))
        rising = self.vibration > self.roughness
        self.roughness += blend(dt, 0.3 if rising else 10.0) * (self.vibration - self.roughness)

        # Pitching onto a ramp turns forward speed upwards, and is no lift.
        self._climb += dt * (jolt + float(gyro[1]) * mean[VX]) - blend(dt, 0.3) * self._climb
        weightless = self._gravity > GRAVITY / 2 and up < 0.3 * GRAVITY
        self._falling = self._falling + dt if weightless else 0.0
