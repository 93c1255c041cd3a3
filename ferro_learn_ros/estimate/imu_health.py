"""Keeps a failed IMU away from the filter, and takes it back when it is healthy.

A suspect reading is held back at once, as that costs little. A fault is declared when it lasts.
"""

from __future__ import annotations

import math

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.estimate.gyro_drift import GyroDrift
from ferro_learn_ros.estimate.motion_filter import MotionFilter
from ferro_learn_ros.estimate.motion_model import VX
from ferro_learn_ros.estimate.signal_checks import FROZEN_TIME, NOISE_PEAK, Pulse, Repeats, Spikes

_GYRO_LEAP, _YAW_ACCELERATION = 0.8, 20.0
"""rad/s, and rad/s² beside it, by which the yaw rate may change between readings."""
_ACCEL_LEAP = 25.0
"""m/s², besides what it takes to stop the robot dead."""


class ImuHealth:
    """Screens the IMU's readings."""

    def __init__(self, motion: MotionFilter) -> None:
        self._motion = motion
        self.pulse, self.drift = Pulse(), GyroDrift(motion)
        self._gyro_repeats, self._accel_repeats = Repeats(), Repeats()
        self._gyro_spikes, self._accel_spikes = Spikes(), Spikes()
        self._stopped_for = 0.0
        self._fault: str | None = None
        self._sound_time = -math.inf

    def audible(self, time: float) -> bool:
        """Say whether it has just given a reading that was neither stopped nor a spike."""
        return time - self._sound_time < 3 * self.pulse.period + FROZEN_TIME

    def fault(self, now: float) -> str | None:
        """Return how the IMU has failed, if it has."""
        return "silent" if self.pulse.silent(now) else self._fault

    def passes(self, now: float, time: float, gyro: Array, accel: Array) -> bool:
        """Take a reading, and say whether the filter may have it."""
        motion = self._motion
        self.pulse.add(now, time)
        (roll_rate, pitch_rate, yaw_rate), (ax, ay, az) = gyro.tolist(), accel.tolist()
        dt = self.pulse.step
        # Some gyros round a slow turn to zero, and any coarse sensor may settle on a parked robot.
        gyro_stopped = self._gyro_repeats.add(roll_rate + pitch_rate + yaw_rate)
        accel_stopped = self._accel_repeats.add(ax + ay + az)
        either = (gyro_stopped and yaw_rate != 0) or accel_stopped
        stopped = (gyro_stopped and accel_stopped) or (either and not motion.idle)
        self._stopped_for = max(self._gyro_repeats.run, self._accel_repeats.run) * dt * stopped

        limit = _GYRO_LEAP + _YAW_ACCELERATION * dt + NOISE_PEAK * motion.gyro_noise.std
        calm = self._gyro_spikes.passes(time, yaw_rate, limit)
        speed = float(motion.mean[VX])
        limit = _ACCEL_LEAP + NOISE_PEAK * motion.accel_noise.std + motion.jolts.size
        limit += 1.5 * abs(speed) / dt if ax * speed < 0 < dt else 0.0
        calm &= self._accel_spikes.passes(time, math.hypot(ax, ay, az), limit)

        if sound := calm and not stopped:
            self._sound_time = time
            self.drift.gyro, self.drift.sideways = yaw_rate, ay
        if self._stopped_for > FROZEN_TIME:
            self._fault = "frozen"
        elif self._gyro_spikes.frequent(time) or self._accel_spikes.frequent(time):
            self._fault = "spiking"
        else:
            self._fault = "drifting" if self.drift.drifting else None
        return sound and not self._fault
