"""Decides when the next tick is due."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import Any

RATE_TOLERANCE = 0.1
"""Wheel data within this fraction of the control rate set the pace themselves."""
DATA_TIMEOUT = 1.4
"""Periods to wait for such data before ticking without them."""
LATE = 1.5
"""Periods after the last tick from which a tick counts as late."""
SMOOTHING = 0.02
"""Weight of one interval in the wheel data's mean spacing: jitter averages out over 50."""
LONGEST_WAIT = 0.015
"""s. Heartbeats go out at least this often, however slow the ticks: half the least timeout."""
SIM_TIME_WAIT = 0.001
"""s. A simulated clock moves only between waits."""


def time_on(clock: Any) -> float:
    """Return the seconds on a node's clock. Real time is quicker to read elsewhere."""
    return float(clock.now().nanoseconds) * 1e-9 if clock.ros_time_is_active else time.time()


class Pacer:
    """Ticks as wheel data arrive, if they come at the control rate; else on a steady grid.

    A free-running timer would act on readings that are half a period old, on average.
    """

    def __init__(self, rate: float) -> None:
        self.period = 1.0 / rate
        self.ticks = 0
        self.late_ticks = 0
        self._due = self._ticked = self._last_arrival = -math.inf
        self._spacing = self.period

    def wait(self, clock: Any, for_data: Callable[[float], None]) -> float:
        """Sleep until a tick or a heartbeat may be due, and return the time.

        `for_data` is a sleep that wheel data end. They need not, unless they set the pace.
        """
        longest = SIM_TIME_WAIT if clock.ros_time_is_active else LONGEST_WAIT
        sleep = for_data if self._at_our_rate() else time.sleep
        sleep(min(max(self.remaining(time_on(clock)), 0.0), longest))
        return time_on(clock)

    def note_arrival(self, arrival: float) -> None:
        """Note the arrival of wheel data."""
        interval = min(
            abs(arrival - self._last_arrival), 2 * self.period
        )  # One gap is not a new rate.
        self._spacing += SMOOTHING * (interval - self._spacing)
        self._last_arrival = arrival
        if self._synchronised(arrival) and arrival - self._ticked > self.period / 2:
            self._due = min(self._due, arrival)

    def remaining(self, now: float) -> float:
        """Return the seconds until the next tick; zero or less when it is due."""
        return self._due - now if now >= self._ticked else 0.0  # The clock may jump back.

    def tick(self, now: float) -> None:
        """Note that a tick begins."""
        self.ticks += 1
        if LATE * self.period < now - self._ticked < math.inf:
            self.late_ticks += 1
        if self._synchronised(now):
            self._due = now + DATA_TIMEOUT * self.period
        elif abs(now - self._due) < self.period / 2:
            self._due += self.period
        else:  # Missed ticks are not made up for.
            self._due = now + self.period
        self._ticked = now

    def _synchronised(self, now: float) -> bool:
        return abs(now - self._last_arrival) < self.period and self._at_our_rate()

    def _at_our_rate(self) -> bool:
        return abs(self._spacing / self.period - 1) < RATE_TOLERANCE


class Throttle:
    """A callable that is true at most once a period, on a clock that may jump back."""

    def __init__(self, period: float) -> None:
        self._period, self._last = period, -math.inf

    def __call__(self, now: float) -> bool:
        # A tick that comes a hair early must not put the next one off by a whole tick.
        if 0 <= now - self._last < 0.95 * self._period:
            return False
        self._last = now
        return True
