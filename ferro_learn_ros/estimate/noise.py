"""Measures a sensor's noise as it runs, so that nobody has to state it."""

from __future__ import annotations

import math

from ferro_learn_ros.core.messages import Array

# Noise is believed quickly and forgotten slowly: trusting a shaking sensor is the costly mistake.
_RISE, _FALL = 0.1, 0.03


class NoiseMeter:
    """Estimates white noise from second differences, which smooth motion hardly shows in."""

    def __init__(self, floor: float, start: float) -> None:
        self._floor = floor
        self._variance = start**2
        self._last: Array | None = None
        self._change: Array | None = None
        self.std = start

    def add(self, values: Array) -> None:
        """Take one reading of channels that are equally noisy."""
        change = None if self._last is None else values - self._last
        if change is not None and self._change is not None:
            bend = change - self._change
            variance = float(bend @ bend) / (6 * len(values))
            if math.isfinite(variance):
                # One jolt is an event, not vibration: it may only raise the level so far.
                variance = min(variance, 16 * self.std**2)
                share = _RISE if variance > 4 * self._variance else _FALL
                self._variance += share * (variance - self._variance)
                self.std = math.sqrt(self._variance + self._floor**2)
        self._last, self._change = values, change
