"""Watches the pace of the ticks, of the wheel readings, and of others' commands."""

from __future__ import annotations

import math
from collections import deque
from statistics import median_low

from ferro_learn_ros.control.safety.stopping import is_overdue
from ferro_learn_ros.core.physics import blend
from ferro_learn_ros.runtime.input_validation import LARGEST_TIME

LATE_TICKS = "ticks are late"

_JUMP_BACK, _JUMP_AHEAD = 0.02, 0.5
"""s. A clock that steps further has been set."""
_LONGEST_STEP = 0.1
"""s that one tick may stand for."""
_MEMORY = 0.5
"""s over which the ticks' period is averaged."""
_LATE, _TOO_LATE, _LEAST_TOO_LATE = 2.5, 5.0, 0.15
"""Periods at which the robot slows in proportion, and at which it stops, if that is these s."""
_SILENCE, _LASTING = 0.5, 1.0
"""s after another publisher's command for which the base is theirs, and after which that lasts."""
_FIRST_WAIT = 0.01
"""s before the first tick."""
_ADVICE = "Give control a real-time priority, or lower control.rate"


class TickClock:
    """Takes each tick's time."""

    def __init__(self) -> None:
        self.now: float | None = None
        self.dt = self.period = 0.0
        """s since the last tick, and their recent mean."""
        self.invalid = self.jumped_back = self.jumped_ahead = False
        self._nominal = 0.0

    def advance(self, now: float, rate: float) -> float:
        """Take the time, and return one that is valid."""
        last, self._nominal = self.now, 1 / rate
        self.invalid = not abs(now) < LARGEST_TIME
        self.jumped_back = last is not None and now < last - _JUMP_BACK and not self.invalid
        self.jumped_ahead = last is not None and now > last + _JUMP_AHEAD
        if self.invalid:
            self.dt = self._nominal
            return last or 0.0
        if last is None or self.jumped_back or self.jumped_ahead:
            self.now, self.dt, self.period = float(now), self._nominal, self._nominal
            return self.now
        self.now = max(float(now), last)
        self.period += blend(self.now - last, _MEMORY) * (self.now - last - self.period)
        self.dt = min(self.now - last, _LONGEST_STEP)
        return self.now

    @property
    def speed_share(self) -> float:
        """The share of its speed at which the robot still goes no further in a tick than usual."""
        return min(_LATE * self._nominal / (self.period + 1e-9), 1.0)

    @property
    def warning(self) -> str | None:
        """Why the robot is slowed, if it is."""
        return f"{LATE_TICKS}, so the robot slows down. {_ADVICE}" if self.speed_share < 1 else None

    @property
    def fault(self) -> str | None:
        """Why the robot cannot be driven, if so."""
        too_late = self.period > max(_TOO_LATE * self._nominal, _LEAST_TOO_LATE)
        return f"{LATE_TICKS}, too late to drive. {_ADVICE}" if too_late else None


class ReadingPeriod:
    """The usual time between a sensor's readings, and their latency, as the ticks see them."""

    def __init__(self) -> None:
        self.period = self.latency = 0.0
        """s."""
        self._time: float | None = None
        self._arrived = -math.inf
        self._gaps: deque[float] = deque(maxlen=7)
        self._ages: deque[float] = deque(maxlen=7)

    def add(self, time: float, now: float) -> bool:
        """Take the newest reading's stamp, and say whether it is a new one.

        The wait for the first reading counts as a gap, so that a slow sensor is known at once.
        """
        if self._time is None or now < self._time:
            self._time = now - _FIRST_WAIT
        if time <= self._time:
            return False
        self._gaps.append(time - self._time)
        self._ages.append(now - time)
        self._time, self._arrived = time, now
        self.period, self.latency = median_low(self._gaps), median_low(self._ages)
        return True

    def overdue(self, now: float) -> bool:
        """Say whether the next reading should have come by now."""
        return is_overdue(now - self._arrived, self.period)


class OtherPublisher:
    """Whether something else commands the base."""

    def __init__(self) -> None:
        self.heard = False
        """Set it when one of its commands comes."""
        self._first = self._last = -math.inf

    @property
    def lasting(self) -> bool:
        """Whether it has taken over, and did not just send a stray command."""
        return self._last - self._first > _LASTING

    def update(self, now: float) -> bool:
        """Say whether the base is theirs."""
        recent = 0 <= now - self._last < _SILENCE
        if self.heard:
            self._first, self._last, self.heard = self._first if recent else now, now, False
            return True
        return recent
