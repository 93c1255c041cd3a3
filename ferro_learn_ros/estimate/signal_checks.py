"""What one sensor's own readings show of its health: silence, repeats and spikes."""

from __future__ import annotations

import math

FROZEN_TIME = 0.08
"""s for which a reading must look stopped. A driver that misses a cycle repeats itself too."""
NOISE_PEAK = 8.0
"""Standard deviations that noise never reaches."""

_LEAST_SILENCE, _MISSED_SAMPLES = 0.14, 2.5
"""A sensor is silent after this many s, or of its own periods if that is longer."""
_LONGEST_PERIOD = 0.35
"""s. A slower sensor is of no use, and is not waited for."""

_LEAST_CHANCE, _NO_CHANCE = 0.005, 1e-6
"""The least chance granted to one exact repeat, and the chance at which a run is no accident."""
_LEAST_JITTER, _JITTER_SHARE = 1e-4, 0.15
"""Noise turns a reading round, by this much, in at least this share of the samples."""
_FIRST_SAMPLES, _REMEMBERED_SAMPLES = 10, 50

_SPIKE_MEMORY, _MOST_SPIKES = 2.0, 2.2
"""s over which spikes are counted. A lone one is dropped; three in about a second are a fault."""
_CALM_TIME = 1.0
"""s without a spike after which the sensor is taken back."""


class Pulse:
    """Measures a sensor's rate, and so knows when it is overdue."""

    def __init__(self) -> None:
        self.period = 0.0
        self.step = 0.0
        """s between its last two readings."""
        self._stamp: float | None = None
        self._due = math.inf

    def add(self, now: float, stamp: float) -> None:
        """Take a reading's stamp, at the tick that receives it."""
        if self._stamp is not None:
            self.step = min(stamp - self._stamp, _LONGEST_PERIOD)
            # One gap says little about the rate, so it may raise the period only so far.
            known = self.period or self.step
            self.period = known + 0.2 * (min(self.step, 2 * known + 0.02) - known)
        self._stamp = stamp
        self._due = now + max(_LEAST_SILENCE, _MISSED_SAMPLES * (self.period or _LONGEST_PERIOD))

    def silent(self, now: float) -> bool:
        """Say whether a sensor that was heard is now overdue."""
        return now > self._due


class Repeats:
    """Tells a value that has stopped from one that is merely steady.

    A coarse sensor repeats itself often, and a noise-free signal always. So a run of repeats
    counts only from a sensor that was noisy, and only once it is too long to be chance.
    """

    def __init__(self) -> None:
        self.run = 0
        self._value = self._change = math.nan
        self._count, self._chance, self._jitter = 0, 0.0, 0.0

    def add(self, value: float) -> bool:
        """Take a reading, and say whether the sensor has stopped."""
        if value == self._value:
            self.run += 1
            noisy = self._count >= _FIRST_SAMPLES and self._jitter > _JITTER_SHARE
            return noisy and max(self._chance, _LEAST_CHANCE) ** self.run < _NO_CHANCE
        change, self._value = value - self._value, value
        self._count += 1
        share = 1 / min(self._count, _REMEMBERED_SAMPLES)
        self._jitter += share * ((change * self._change < -(_LEAST_JITTER**2)) - self._jitter)
        self._chance = (1 - share) * (1 - (1 - self._chance) * (1 - share) ** min(self.run, 10))
        self._change, self.run = change, 0
        return False


class Spikes:
    """Holds back a reading that leaps. The next one shows whether it was a step or a spike."""

    def __init__(self) -> None:
        self._level, self._leap = math.nan, 0.0
        self._count, self._last = 0.0, -math.inf

    def passes(self, time: float, value: float, limit: float) -> bool:
        """Take a reading, and say whether to believe it. `limit` is the largest likely change."""
        change = value - self._level
        leap = change if abs(change) > limit else 0.0
        if leap * self._leap > 0:
            leap = 0.0
        elif self._leap:
            self._count = 1 + self._count * math.exp((self._last - time) / _SPIKE_MEMORY)
            self._last = time
        self._leap = leap
        if not leap:
            self._level = value
        return not leap

    def frequent(self, time: float) -> bool:
        """Say whether the sensor is spiking."""
        return self._count > _MOST_SPIKES and time - self._last < _CALM_TIME
