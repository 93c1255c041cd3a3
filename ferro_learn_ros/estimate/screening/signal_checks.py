"""What one channel's own readings show of its health: time-outs, repeats and spikes."""

from __future__ import annotations

import math

from ferro_learn_ros.estimate.tuning import tuning


class SensorTiming:
    """Measures a sensor's rate, and so knows when it is overdue."""

    def __init__(self) -> None:
        self.period = 0.0
        self.step = 0.0
        """s between its last two readings."""
        self.time = -math.inf
        """When the last one was measured: its stamp, unless they come in bursts."""
        self.due = math.inf
        """When it will be silent, on the ticks' clock."""
        self._stamp = -math.inf
        self._count, self._bunched = 0, 0.0

    def add(self, now: float, stamp: float) -> None:
        """Take a reading's stamp, at the tick that receives it."""
        gap, self._stamp, time = stamp - self._stamp, stamp, stamp
        if gap < math.inf:
            self._count += 1
            share, gap = max(1 / self._count, 0.02), min(gap, tuning.longest_period)
            self.period += share * (gap - self.period)
            self._bunched += share * ((gap < 0.2 * self.period) - self._bunched)
            if self._bunched > 0.25:  # A driver stamps them on arrival, so they are spread out.
                time = min(stamp, max(self.time + 1.1 * self.period, stamp - tuning.least_timeout))
            self.step = min(time - self.time, tuning.longest_period)
        self.time = time
        self.due = now + max(tuning.least_timeout, 2.5 * (self.period or tuning.longest_period))


class RepeatDetector:
    """Distinguishes a frozen value from one that is merely steady.

    A coarse sensor repeats itself often, and a noise-free signal always. So a run of repeats
    counts only from a sensor that was noisy, and only once it is too long to be chance.
    """

    def __init__(self) -> None:
        self.run = 0
        self._value = self._change = math.nan
        self._count, self._chance, self._reversals = 0, 0.0, 0.0

    @property
    def noisy(self) -> bool:
        """Whether the reading keeps changing its direction, as no smooth signal does."""
        return self._count >= 10 and self._reversals > 0.15

    @property
    def resent(self) -> bool:
        """Whether the last reading must be an earlier one again, as its noise is the same."""
        return self._reversals > 0.15 and self.run > 0 and (self.run < 20 or self.noisy)

    def add(self, value: float) -> bool:
        """Take a reading, and say whether the sensor has stopped."""
        if value == self._value:
            self.run += 1
            return self.noisy and max(self._chance, 0.005) ** self.run < 1e-6
        change, self._value = value - self._value, value
        self._count += 1
        share = max(1 / self._count, 0.02)
        self._reversals += share * ((change * self._change < -1e-8) - self._reversals)
        self._chance = (1 - share) * (1 - (1 - self._chance) * (1 - share) ** min(self.run, 10))
        self._change, self.run = change, 0
        return False


class SpikeDetector:
    """Holds back a reading that jumps. The next one shows whether it was a step or a spike."""

    def __init__(self) -> None:
        self._level, self._jump = math.nan, 0.0
        self._count, self._last = 0.0, -math.inf

    def passes(self, time: float, value: float, limit: float) -> bool:
        """Take a reading, and say whether to accept it. `limit` is the largest likely change."""
        change = value - self._level
        jump = change if abs(change) > limit else 0.0
        if jump * self._jump > 0:
            jump = 0.0
        elif self._jump:
            self._count = 1 + self._count * math.exp((self._last - time) / 2)
            self._last = time
        self._jump = jump
        if not jump:
            self._level = value
        return not jump

    def frequent(self, time: float) -> bool:
        """Say whether there were three spikes in about a second, the last within a second."""
        return self._count > 2.2 and time - self._last < 1
