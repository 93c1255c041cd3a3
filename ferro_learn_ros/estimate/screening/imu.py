"""Keeps a failed IMU away from the filter, and takes it back when it is healthy.

A suspect reading is held back at once, as that costs little. A fault is declared when it lasts.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ferro_learn_ros.estimate.screening.noise import NoiseMeter
from ferro_learn_ros.estimate.screening.signal_checks import (
    RepeatDetector,
    SensorTiming,
    SpikeDetector,
)
from ferro_learn_ros.estimate.tuning import tuning


class ImuScreen:
    """Also measures the IMU's noise, and notices that it has no accelerometer."""

    def __init__(self) -> None:
        self.timing = SensorTiming()
        self.gyro_noise = NoiseMeter(floor=0.001, start=0.01)
        self.accel_noise = NoiseMeter(floor=0.03, start=0.2)
        self.has_accelerometer = False
        self.accel_change = 0.0
        """m/s² by which the level acceleration changed with the last reading."""
        self.impact, self._ringing = False, 0
        """Whether that was an impact, which is no noise."""
        self._gyro_repeats, self._accel_repeats = RepeatDetector(), RepeatDetector()
        self._gyro_spikes, self._accel_spikes = SpikeDetector(), SpikeDetector()
        self._level: complex | None = None
        self._fault: str | None = None

    def fault(self, now: float) -> str | None:
        """Return how the IMU has failed, if it has."""
        return "silent" if now > self.timing.due else self._fault

    def passes(
        self, now: float, stamp: float, gyro: Sequence[float], accel: Sequence[float], speed: float
    ) -> bool:
        """Take a reading, and say whether it is new and valid. `speed` is the fastest tread's."""
        self.timing.add(now, stamp)
        dt, yaw_rate, level = self.timing.step, gyro[2], complex(accel[0], accel[1])
        gyros, accels = self._gyro_repeats, self._accel_repeats
        gyro_stopped, accel_stopped = gyros.add(sum(gyro)), accels.add(sum(accel))
        # Some gyros round a slow turn to zero, and any coarse sensor may settle on a parked robot.
        either = (gyro_stopped and yaw_rate != 0) or accel_stopped
        stopped = (gyro_stopped and accel_stopped) or (either and speed > tuning.idle[0])
        frozen = stopped and max(gyros.run, accels.run) * dt > tuning.frozen_time
        spiking = self._gyro_spikes.frequent(stamp) or self._accel_spikes.frequent(stamp)
        self._fault = "frozen" if frozen else "spiking" if spiking else None
        if stopped or (gyros.run and accels.resent):  # A repeat counts once.
            return False

        jump, rate = tuning.gyro_jump
        limit = jump + rate * dt + tuning.noise_peak * self.gyro_noise.std
        no_spike = self._gyro_spikes.passes(stamp, yaw_rate, limit)
        limit = tuning.accel_jump + tuning.noise_peak * self.accel_noise.std
        limit += max(1.5 * speed / (dt or math.inf), self.accel_change)
        if not (self._accel_spikes.passes(stamp, math.hypot(*accel), limit) and no_spike):
            return False
        self.accel_change, self._level = (
            abs(level - (level if self._level is None else self._level)),
            level,
        )
        self.has_accelerometer = self.has_accelerometer or self.accel_change > 0
        self.gyro_noise.add((yaw_rate,))
        limit = tuning.impact + tuning.noise_peak * self.accel_noise.std
        self.impact = self.accel_change > limit and self.accel_noise.count > 3
        self._ringing = 3 if self.impact else max(self._ringing - 1, 0)
        if not self._ringing:
            self.accel_noise.add(accel[:2])
        return not self._fault
