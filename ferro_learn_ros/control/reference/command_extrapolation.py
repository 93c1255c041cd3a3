"""Extrapolates a velocity command a little, as a base responds only after its delay.

The command is extrapolated only while it changes smoothly, as a planner's mostly does. Steps and
noisy commands are used as they are.
"""

from __future__ import annotations

import math
from collections import deque
from typing import NamedTuple

from ferro_learn_ros.core.messages import Twist

_BASELINE = 0.1
"""s over which a slope is taken: a whole number of periods of most planners."""
_SPACING = 0.015
"""s. Commands that come faster add nothing to it."""
_AHEAD = 3 * _BASELINE
"""s after which a forecast is scored, about as long as a base takes to respond."""
_LONGEST_GAP = 0.3
"""s between commands, beyond which they start anew."""
_MEMORY = 10.0
"""s over which forecasts are scored."""
_PRIOR = 1e-5
"""The score to start with: as if 1 cm/s had been rightly forecast for a tenth of a second."""


class _Point(NamedTuple):
    time: float
    value: float
    slope: float


class CommandExtrapolator:
    """The slopes of vx, vy and the yaw rate, scaled by how well they have lately forecast."""

    def __init__(self) -> None:
        self._axes = (_Axis(), _Axis(), _Axis())
        self._time = -math.inf
        self.slopes = (0.0, 0.0, 0.0)

    def add(self, twist: Twist) -> None:
        """Take the next command."""
        dt = twist.time - self._time
        if 0 <= dt < _SPACING:
            return
        if not 0 < dt <= _LONGEST_GAP:
            self._axes = (_Axis(), _Axis(), _Axis())
        self._time = time = twist.time
        x, y, turn = self._axes
        self.slopes = (
            x.add(time, twist.linear),
            y.add(time, twist.lateral),
            turn.add(time, twist.angular),
        )


class _Axis:
    def __init__(self) -> None:
        self._points: deque[_Point] = deque(maxlen=math.ceil(_AHEAD / _SPACING) + 2)
        self._forecast_square = self._forecast_product = 0.0

    def add(self, time: float, value: float) -> float:
        """Take a value, and return the slope to expect."""
        points = self._points
        dt = time - points[-1].time if points else 0.0
        points.append(_Point(time, value, 0.0))
        middle = self._before(time - _BASELINE)
        first = self._before(middle.time - _BASELINE)
        # The gentler of two slopes, or none if they differ in sign: a step is in only one of them.
        slope = sorted((0.0, _slope(middle, points[-1]), _slope(first, middle)))[1]
        points[-1] = _Point(time, value, slope)

        then, kept = self._before(time - _AHEAD), math.exp(-dt / _MEMORY)
        forecast = then.slope * (time - then.time)
        self._forecast_square = kept * self._forecast_square + dt * forecast * forecast
        self._forecast_product = kept * self._forecast_product + dt * forecast * (
            value - then.value
        )
        gain = (self._forecast_product + _PRIOR) / (self._forecast_square + _PRIOR)
        return slope * min(gain, 1.0) if gain > 0 else 0.0  # NaN, after an absurd command, too

    def _before(self, time: float) -> _Point:
        """Return the last point up to about `time`. Interpolating would smear a step."""
        earlier = (each for each in reversed(self._points) if each.time < time + _SPACING / 2)
        return next(earlier, self._points[0])


def _slope(start: _Point, end: _Point) -> float:
    return (end.value - start.value) / (end.time - start.time) if end.time > start.time else 0.0
