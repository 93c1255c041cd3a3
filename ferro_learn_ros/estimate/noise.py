"""Measures a sensor's noise as it runs, so that nobody has to state it."""

from __future__ import annotations

import math

# Noise is believed quickly and forgotten slowly: trusting a shaking sensor is the costly mistake.
_RISE, _FALL = 0.1, 0.03


class NoiseMeter:
    """Estimates white noise from second differences, which smooth motion hardly shows in."""

    def __init__(self, floor: float, start: float) -> None:
        self._floor = floor
        self._variance = start**2
        self._last: list[float] = []
        self._before: list[float] = []
        self.std = start

    def add(self, values: list[float]) -> None:
        """Take one reading of channels that are equally noisy, NaN where there was none."""
        total, count = 0.0, 0
        for new, last, before in zip(values, self._last, self._before, strict=False):
            if not math.isnan(bend := new - 2 * last + before):
                total, count = total + bend * bend, count + 1
        self._before, self._last = self._last, values
        if count:
            # One jolt is an event, not vibration: it may only raise the level so far.
            variance = min(total / (6 * count), 16 * self.std**2)
            share = _RISE if variance > 4 * self._variance else _FALL
            self._variance += share * (variance - self._variance)
            self.std = math.sqrt(self._variance + self._floor**2)
