"""Keeps a failed encoder away from the filter, and takes it back when it is healthy.

A suspect reading is held back at once, as that costs little. A fault is declared when it lasts.
"""

from __future__ import annotations

import math

import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.estimate.motion_filter import MotionFilter
from ferro_learn_ros.estimate.motion_model import AX
from ferro_learn_ros.estimate.signal_checks import FROZEN_TIME, NOISE_PEAK, Pulse, Repeats, Spikes
from ferro_learn_ros.estimate.traction import Traction

_LEAP, _ACCELERATION = 0.3, 10.0
"""m/s, and m/s² beside it, by which a tread's speed may change between readings."""
_MISSED_STEPS = 2.5
"""A reading has stopped when it has missed this many of its own steps."""
_LEAST_MISMATCH = 0.05
"""m/s between a tread and the ground that is more than creep."""
_LEAST_PUSH, _HARD_PUSH = 0.02, 0.6
"""Shares of the greatest torque: one that surely acts, and one that turns any free wheel."""
_GETAWAY, _GETAWAY_TIME = 0.15, 1.0
"""m/s that the body cannot gain, within about this many s, on wheels that stand."""
_LEAST_PULL = 0.03
"""Share of its load with which a tyre that truly slips pulls the way that it slips."""
_DRIFT_TIME, _BLIND_DRIFT_TIME = 0.7, 3.0
"""s for which one wheel alone may seem to slip without that pull; and if no torque is known."""
_FORGIVENESS = 0.5
"""The pace at which that is forgotten. Now and then the wheel pulls the right way by chance."""


class _Encoder:
    """One wheel's symptoms."""

    def __init__(self) -> None:
        self.pulse, self.repeats, self.spikes = Pulse(), Repeats(), Spikes()
        self.fault: str | None = None
        self.suspect_for = self.drift = self.gained = 0.0
        self.resolution = math.inf
        """The least m/s that it has read. Below that, a coarse encoder often reads zero."""
        self.cut_off = False
        """Whether it was rolling with the body until it read zero."""
        self._angle = math.nan
        self._step, self._claimed = math.inf, 0.0

    def stands(self, angle: float, speed: float) -> bool:
        """Say whether the position has stopped, although the velocity says that the wheel turns."""
        if angle == self._angle and self.repeats.run:
            self._claimed += abs(speed) * self.pulse.step
            return self._claimed > _MISSED_STEPS * self._step
        if abs(angle - self._angle) > 0 and not self.fault:
            self._step = abs(math.remainder(angle - self._angle, math.tau))
        self._angle, self._claimed = angle, 0.0
        return False

    def judge(self, time: float, stopped: bool) -> None:
        """Name the fault, if there is one."""
        self.suspect_for = self.suspect_for + self.pulse.step if stopped else 0.0
        if self.suspect_for > FROZEN_TIME and self.repeats.run:
            self.fault = "frozen"
        elif self.spikes.frequent(time):
            self.fault = "spiking"
        elif self.drift >= 1 or (self.drift and self.fault == "drifting"):
            self.fault = "drifting"
        else:
            self.fault = None


class WheelHealth:
    """Screens the wheels' readings."""

    def __init__(self, motion: MotionFilter, count: int) -> None:
        self._motion = motion
        self._encoders = [_Encoder() for _ in range(count)]
        self.whole = True
        """Whether nothing of the last reading was held back, and no wheel was silent."""

    @property
    def period(self) -> float:
        """Seconds between the readings of the slowest wheel."""
        return max([each.pulse.period for each in self._encoders])

    @property
    def suspect(self) -> bool:
        """Whether any encoder has lately seemed to drift."""
        return any(each.drift for each in self._encoders)

    def faults(self, now: float) -> list[str | None]:
        """Return how each encoder has failed, if it has."""
        return ["silent" if each.pulse.silent(now) else each.fault for each in self._encoders]

    def screen(
        self, now: float, time: float, speeds: Array, angles: Array, pushes: Array, *, gyro: bool
    ) -> Array:
        """Return the speeds, with NaN for those that the filter may not have.

        `pushes` are the torques that we command, as shares of the greatest; zeros if none.
        """
        motion, screened, self.whole = self._motion, speeds.copy(), True
        radius, leap = motion.radius, _LEAP + NOISE_PEAK * motion.tread_noise.std
        readings = zip(self._encoders, speeds.tolist(), angles.tolist(), strict=True)
        for wheel, (encoder, speed, angle) in enumerate(readings):
            if math.isnan(speed):
                self.whole &= not encoder.pulse.silent(now)
                continue
            encoder.pulse.add(now, time)
            dt, tread, repeated = encoder.pulse.step, radius * speed, encoder.repeats.add(speed)
            stopped = encoder.stands(angle, speed)
            if tread:
                encoder.resolution, encoder.gained = min(encoder.resolution, abs(tread)), 0.0
            if encoder.fault == "frozen" and encoder.repeats.run:
                stopped = True
            elif not tread:
                stopped = self._dead(wheel, radius * speeds, float(pushes[wheel]), gyro)
            elif repeated and gyro and not stopped:
                stopped = self._left_behind(wheel, radius * speeds, bool(pushes[wheel]))
            limit = leap + _ACCELERATION * dt + 2 * encoder.resolution
            calm = encoder.spikes.passes(time, tread, limit)
            if encoder.fault == "drifting":
                off = abs(tread - motion.rolling_treads()[wheel]) > _LEAST_MISMATCH
                encoder.drift = 1.0 if off else max(encoder.drift - dt / _DRIFT_TIME, 0.0)
            encoder.judge(time, stopped)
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
                change = step if wheel == odd else -step * _FORGIVENESS
                encoder.drift = max(encoder.drift + change, 0.0)

    def _left_behind(self, wheel: int, treads: Array, commanded: bool) -> bool:
        """Say whether the body has gone on without a wheel whose reading has stopped."""
        errors = np.abs(treads - self._motion.rolling_treads())
        if commanded or errors[wheel] < _LEAST_MISMATCH:
            return bool(errors[wheel] > _LEAST_MISMATCH)
        # A base that controls its own speed may hold it exactly, even while it slips.
        run = self._encoders[wheel].repeats.run - 1  # later wheels have yet to count this reading
        alone = sum(2 * each.repeats.run >= run for each in self._encoders) == 1
        return alone and int((errors > errors[wheel] / 2).sum()) == 1

    def _dead(self, wheel: int, treads: Array, push: float, gyro: bool) -> bool:
        """Say whether a wheel that reads exactly zero must be turning."""
        motion, encoder = self._motion, self._encoders[wheel]
        if not encoder.repeats.run:
            last, slip = motion.wheels.treads[wheel], motion.wheels.slip[wheel]
            encoder.cut_off = bool(abs(last) > _LEAST_MISMATCH + 2 * abs(slip))
        pushed = abs(push) > _LEAST_PUSH
        if motion.idle and not pushed:
            return False
        if not gyro and abs(push) > _HARD_PUSH:
            return True  # or blocked: with nothing to tell which, it must not be pushed on
        dt = encoder.pulse.step
        encoder.gained += dt * (gyro * float(motion.mean[AX]) - encoder.gained / _GETAWAY_TIME)
        if pushed and math.copysign(1, push) * encoder.gained > _GETAWAY and not treads.any():
            return True

        expected = motion.rolling_treads()
        missed = abs(expected[wheel])
        resolution = encoder.resolution if encoder.resolution < math.inf else _LEAST_MISMATCH
        if missed < max(_LEAST_MISMATCH, _MISSED_STEPS * resolution / (encoder.repeats.run + 1)):
            return False
        if push and encoder.cut_off:
            return True  # a torque cannot hold a wheel so still against the ground
        # Zero is also what a wheel reads that its base holds, so the others must bear the body out.
        turning = np.abs(treads) > 0
        if turning.sum() < (1 if gyro else max(len(treads) - 1, 2)):
            return False
        return bool(np.abs(treads - expected)[turning].max() < missed / 2)
