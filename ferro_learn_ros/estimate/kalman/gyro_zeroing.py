"""Finds the gyro's bias while the wheels stand."""

from __future__ import annotations

import math

from ferro_learn_ros.estimate.kalman.motion_filter import MotionFilter
from ferro_learn_ros.estimate.kalman.state import GYRO_BIAS

_WINDOW = 0.095
"""s over which the gyro is averaged."""


class GyroZeroing:
    """A yaw rate on standing wheels is a push, unless it stays steady: then the bias has moved."""

    def __init__(self, motion: MotionFilter) -> None:
        self._motion = motion
        self._start: tuple[float, float] | None = None
        self._time = self._rolled = self._steady = 0.0
        self._rate = math.inf
        self._zeroed = False
        self.parked = False
        """Whether the gyro agrees that the robot stands."""

    def interrupt(self) -> None:
        """Discard the current window, as the robot may be moving."""
        self._start, self._rolled, self._steady, self.parked = None, 0.0, 0.0, False
        self._rate = math.inf

    def add(self, time: float, yaw_rate: float) -> None:
        """Take the time of a reading of standing wheels, and the rad/s at which they creep."""
        motion, sensing = self._motion, self._motion.sensing
        yaw = float(motion.signals_at(time)[2])
        self._rolled += yaw_rate * (time - self._time) if self._start else 0.0
        self._start, self._time = self._start or (time, yaw), time
        if (span := time - self._start[0]) < _WINDOW:
            return
        rate, crept = (yaw - self._start[1] - self._rolled) / span, self._rolled / span
        variance = sensing.gyro_std**2 * min(sensing.imu_period / span, 1) + crept**2
        self._start, self._rolled = (time, yaw), 0.0
        # Wheels may stop before the body does, so a rate counts once it has repeated.
        steady = abs(rate - self._rate) < 4 * math.sqrt(variance) + abs(rate) / 10
        self.parked = (steady or self.parked) and motion.add_rest(
            rate, variance + (rate - self._rate) ** 2 / 8
        )
        self._zeroed |= self.parked
        if self.parked or not steady:
            self._rate, self._steady = rate, 0.0
            return
        self._steady += span
        # A bias that was once measured moves by little, so a large change must last longer.
        if self._steady > 2 * max(1.0, self._zeroed * abs(rate) / 0.03):
            motion.reopen(GYRO_BIAS, 2 * abs(rate))
