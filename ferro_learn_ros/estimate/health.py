"""Keeps a failed encoder or IMU away from the filter, and takes it back when it is healthy.

A suspect reading is held back at once, as that costs little. A fault is declared when it lasts.
"""

from __future__ import annotations

import math

import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.estimate.drift import GyroDrift
from ferro_learn_ros.estimate.motion import MotionFilter
from ferro_learn_ros.estimate.motion_model import VX
from ferro_learn_ros.estimate.symptoms import Pulse, Repeats, Spikes
from ferro_learn_ros.estimate.traction import Traction

_FROZEN_TIME = 0.08
"""s for which a reading must look stopped. A driver that misses a cycle repeats itself too."""
_NOISE_PEAK = 8.0
"""Standard deviations that noise never reaches."""
_GYRO_LEAP, _YAW_ACCELERATION = 0.8, 20.0
"""rad/s, and rad/s² beside it, by which the yaw rate may change between readings."""
_ACCEL_LEAP = 25.0
"""m/s², besides what it takes to stop the robot dead."""
_TREAD_LEAP, _TREAD_ACCELERATION = 0.3, 10.0
"""m/s and m/s², likewise for a tread."""
_MISSED_STEPS = 2.5
"""A position has stopped when the velocity claims this many of its last steps."""
_LEAST_MISMATCH = 0.05
"""m/s between a tread and the ground that is more than creep."""
_LEAST_PULL = 0.03
"""Share of its load with which a tyre that truly slips pulls the way that it slips."""
_DRIFT_TIME, _BLIND_DRIFT_TIME = 0.7, 3.0
"""s for which one wheel alone may seem to slip without that pull; and if no torque is known."""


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
        return time - self._sound_time < 3 * self.pulse.period + _FROZEN_TIME

    def fault(self, now: float) -> str | None:
        """Return how the IMU has failed, if it has."""
        return "silent" if self.pulse.silent(now) else self._fault

    def passes(self, now: float, time: float, gyro: Array, accel: Array) -> bool:
        """Take a reading, and say whether the filter may have it."""
        motion = self._motion
        self.pulse.add(now, time)
        dt, (roll_rate, pitch_rate, yaw_rate), (ax, ay, az) = self.pulse.step, *_lists(gyro, accel)
        # Some gyros round a slow turn to zero, and any coarse sensor may settle on a parked robot.
        gyro_stopped = self._gyro_repeats.add(roll_rate + pitch_rate + yaw_rate)
        accel_stopped = self._accel_repeats.add(ax + ay + az)
        either = (gyro_stopped and yaw_rate != 0) or accel_stopped
        stopped = (gyro_stopped and accel_stopped) or (either and not motion.idle)
        self._stopped_for = max(self._gyro_repeats.run, self._accel_repeats.run) * dt * stopped

        limit = _GYRO_LEAP + _YAW_ACCELERATION * dt + _NOISE_PEAK * motion.gyro_noise.std
        calm = self._gyro_spikes.passes(time, yaw_rate, limit)
        speed = float(motion.mean[VX])
        limit = _ACCEL_LEAP + _NOISE_PEAK * motion.accel_noise.std
        limit += 1.5 * abs(speed) / dt if ax * speed < 0 < dt else 0.0
        calm &= self._accel_spikes.passes(time, math.hypot(ax, ay, az), limit)

        if sound := calm and not stopped:
            self._sound_time = time
            self.drift.gyro, self.drift.sideways = yaw_rate, ay
        if self._stopped_for > _FROZEN_TIME:
            self._fault = "frozen"
        elif self._gyro_spikes.frequent(time) or self._accel_spikes.frequent(time):
            self._fault = "spiking"
        else:
            self._fault = "drifting" if self.drift.drifting else None
        return sound and not self._fault


def _lists(*arrays: Array) -> list[list[float]]:
    return [array.tolist() for array in arrays]


class _Encoder:
    """One wheel's symptoms."""

    def __init__(self) -> None:
        self.pulse, self.repeats, self.spikes = Pulse(), Repeats(), Spikes()
        self.fault: str | None = None
        self.suspect_for = self.drift = 0.0
        self._angle = math.nan
        self._step, self._claimed = math.inf, 0.0

    def stands(self, angle: float, speed: float) -> bool:
        """Say whether the position has stopped, although the velocity says that the wheel turns."""
        if angle == self._angle and self.repeats.run:
            self._claimed += abs(speed) * self.pulse.step
            return self._claimed > _MISSED_STEPS * self._step
        if abs(angle - self._angle) > 0:
            self._step = abs(math.remainder(angle - self._angle, math.tau))
        self._angle, self._claimed = angle, 0.0
        return False


class WheelHealth:
    """Screens the wheels' readings."""

    def __init__(self, motion: MotionFilter, count: int) -> None:
        self._motion = motion
        self._encoders = [_Encoder() for _ in range(count)]
        self.whole = True
        """Whether nothing of the last reading was held back, and no wheel was silent."""

    @property
    def period(self) -> float:
        """S between the readings of the slowest wheel."""
        return max(each.pulse.period for each in self._encoders)

    def faults(self, now: float) -> list[str | None]:
        """Return how each encoder has failed, if it has."""
        return ["silent" if each.pulse.silent(now) else each.fault for each in self._encoders]

    def screen(self, now: float, time: float, speeds: Array, angles: Array, gyro: bool) -> Array:
        """Return the wheels' speeds, with NaN for those that the filter may not have."""
        radius, self.whole = self._motion.radius, True
        leap = _TREAD_LEAP + _NOISE_PEAK * self._motion.tread_noise.std
        screened = speeds.copy()
        for wheel, (encoder, speed, angle) in enumerate(
            zip(self._encoders, *_lists(speeds, angles), strict=True)
        ):
            if math.isnan(speed):
                self.whole &= not encoder.pulse.silent(now)
                continue
            encoder.pulse.add(now, time)
            dt, repeated = encoder.pulse.step, encoder.repeats.add(speed)
            stopped = encoder.stands(angle, speed)
            if encoder.fault == "frozen" and encoder.repeats.run:
                stopped = True
            elif not stopped and (repeated or speed == 0) and not self._motion.idle:
                stopped = self._left_behind(wheel, radius * speeds, gyro)
            encoder.suspect_for = encoder.suspect_for + dt if stopped else 0.0
            calm = encoder.spikes.passes(time, radius * speed, leap + _TREAD_ACCELERATION * dt)

            if encoder.fault == "drifting":
                off = abs(radius * speed - self._motion.rolling_treads()[wheel]) > _LEAST_MISMATCH
                encoder.drift = 1.0 if off else max(encoder.drift - dt / _DRIFT_TIME, 0.0)
            encoder.fault = self._verdict(encoder, time)
            if stopped or encoder.fault or not calm:
                screened[wheel], self.whole = math.nan, False
        return screened

    def check_slip(self, dt: float, slipping: tuple[bool, ...], traction: Traction | None) -> None:
        """Blame the encoder of a wheel that alone keeps slipping, with no force to show for it."""
        odd = slipping.index(True) if slipping.count(True) == 1 and self.whole else None
        if odd is not None and traction is not None:
            pull = traction.force[odd] * np.sign(self._motion.wheels.slip[odd])
            odd = odd if pull < _LEAST_PULL else None
        step = dt / (_BLIND_DRIFT_TIME if traction is None else _DRIFT_TIME)
        for wheel, encoder in enumerate(self._encoders):
            if wheel == odd or (encoder.drift and not encoder.fault):
                encoder.drift = max(encoder.drift + (step if wheel == odd else -step), 0.0)

    @staticmethod
    def _verdict(encoder: _Encoder, time: float) -> str | None:
        # One odd reading from a slow sensor is not yet a fault, however long it stands for.
        if encoder.suspect_for > _FROZEN_TIME and encoder.repeats.run:
            return "frozen"
        if encoder.spikes.frequent(time):
            return "spiking"
        if encoder.drift >= 1 or (encoder.drift and encoder.fault == "drifting"):
            return "drifting"
        return None

    def _left_behind(self, wheel: int, treads: Array, gyro: bool) -> bool:
        """Say whether the body has gone on without a wheel whose reading has stopped."""
        errors = np.abs(treads - self._motion.rolling_treads())
        if errors[wheel] < _LEAST_MISMATCH or not (gyro or len(treads) > 2):
            return False
        if treads[wheel]:
            return True
        # Zero is also what a locked wheel reads, so those that turn must bear the body out.
        turning = np.abs(treads) > 0
        if not gyro and turning.sum() < len(treads) - 1:
            return False
        return bool(turning.any() and errors[turning].max() < errors[wheel] / 2)
