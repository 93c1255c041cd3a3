"""Measures noise as the robot runs, so that nobody has to state it."""

from __future__ import annotations

import math
from collections.abc import Sequence


class NoiseMeter:
    """Estimates white noise from second differences, which smooth motion hardly shows in."""

    def __init__(self, floor: float, start: float) -> None:
        self._floor, self._variance, self.count = floor, start**2, 0
        self._last: Sequence[float] = ()
        self._before: Sequence[float] = ()
        self.std = start

    def add(self, values: Sequence[float]) -> None:
        """Take one reading of channels that are equally noisy, NaN where there was none."""
        total, count = 0.0, 0
        for new, last, before in zip(values, self._last, self._before, strict=False):
            if (square := (new - 2 * last + before) ** 2) >= 0:
                total, count = total + square, count + 1
        self._before, self._last = self._last, values
        if count:
            self.count += 1
            # One impact is an event, not vibration: it may only raise the level so far. Noise is
            # forgotten slowly, as trusting a shaking sensor is the costly mistake.
            variance = min(total / (6 * count), 16 * self.std**2 if self.count > 3 else math.inf)
            share = max(0.1 if variance > 4 * self._variance else 0.03, 1 / (self.count + 4))
            self._variance += share * (variance - self._variance)
            self.std = math.sqrt(self._variance + self._floor**2)


class ProcessNoise:
    """Adapts a filter's process noise until its residuals are no larger than it expects."""

    def __init__(self, least: float, most: float) -> None:
        self._least, self._most = least, most
        self.density = least
        """Per √s."""

    def add(self, square: float, share: float) -> None:
        """Take a squared normalised residual, which counts for `share` of the memory."""
        change = math.exp(share * (min(square, 9.0) - 1.3) / 2)
        self.density = min(max(self.density * change, self._least), self._most)
