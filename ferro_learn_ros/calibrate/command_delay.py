"""Finds how late torques act, by correlating their changes with those of the wheels' speeds.

Second differences remove any steady force, and a free gain allows for a wrong mass. Only quick
changes count: in a steady cruise the torques respond to the sensors' noise, and not the other way
round. A loop that swings because of its delay therefore shows that delay within a swing or two.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ferro_learn_ros.core.messages import Array, Estimate
from ferro_learn_ros.templates.vehicle import Vehicle

_GRID = 0.01
_DELAYS = np.arange(-0.03, 0.215, _GRID)
"""The candidates, s. In a swing, a lead would else pass for a delay of nearly a whole period."""
_LEAD, _LEAD_STD = 0.008, 0.006
"""s by which wheels respond before a rigid robot would, as their tyres creep and their gears have
play. It cannot be told from a shorter delay. Creep alone gives 4 ms on hard tyres."""
_SECOND_DIFFERENCE = np.array([1.0, -2.0, 1.0])
_BATCH, _STRIDE = 0.1, 0.05
"""s between updates, and the least s over which differences are taken."""
_LONGEST_GAP = 0.25
"""s between readings."""
_LEAST_CHANGE = 0.3
"""m/s² by which the torques must change within a stride."""
_KEPT = 0.95
"""The share of the evidence that is left after each update that adds to it."""
_PRIOR_STD, _IDENTIFIED_STD = 0.05, 0.012
"""s, about the stated delay."""
_MOST_UNEXPLAINED = 0.4
"""The share of the changes that an identified delay may leave unexplained."""


class DelayEstimator:
    """Works on the wheels' own readings, as a filter would add a lag of its own."""

    def __init__(self, vehicle: Vehicle, stated: float) -> None:
        _, response, wheels = vehicle.rolling_maps()
        metres = np.array([[1.0], [vehicle.size / 2]])
        self._rolled, self._response = metres * np.linalg.pinv(wheels)[:2], metres * response[:2]
        """The wheels' speeds -> the speed and the turn, in m/s; and torques -> their change."""
        self._stated = stated
        self.estimate = self._found = Estimate(stated, _PRIOR_STD, "s", identified=False)
        self._readings: deque[tuple[float, Array]] = deque(maxlen=64)
        self._done = 0.0
        """The time up to which the readings have been used."""
        self._products, self._squares = np.zeros((2, len(_DELAYS), 2))
        self._observed, self._count = np.zeros((2, 2))

    def instead_of(self, stated: float) -> float:
        """Return the delay to drive by: the stated one, unless the driving has ruled it out."""
        found = self._found
        return (
            found.value
            if found.identified and abs(found.value - stated) > 3 * found.std
            else stated
        )

    def margin(self, applied: float) -> float:
        """Return the s by which the delay may still be longer than the `applied` one."""
        found = self._found
        return 0.0 if found.identified else max(found.value + 1.5 * found.std - applied, 0.0)

    def skip(self) -> None:
        """Leave out the time around a bump, or any in which more than the torques acts."""
        self._readings.clear()

    def add(self, time: float, speeds: Array, impulses: Callable[[Array], Array | None]) -> None:
        """Take the wheels' rad/s. `impulses` integrates the torques that were sent, up to times."""
        if self._readings and not 0 < time - self._readings[-1][0] < _LONGEST_GAP:
            self.skip()
        if not self._readings:
            self._done = time
        self._readings.append((time, speeds))
        if time - self._done < _BATCH or len(self._readings) < 3:
            return
        times = np.array([each for each, _ in self._readings])
        period = (time - times[0]) / (len(times) - 1)
        stride = max(_STRIDE, period)
        ends = np.arange(time, max(self._done, times[0] + 2 * stride) + _GRID / 2, -_GRID)
        self._done = time
        # Ends and delays share a grid, so each pair of them is a place on one line of times.
        places = np.arange(len(_DELAYS))[:, None] + np.arange(len(ends))
        line = time - _DELAYS[0] - _GRID * np.arange(len(_DELAYS) + len(ends) - 1)
        strides = stride * np.arange(3)
        # A driver reports the mean speed since its last reading.
        sent_at = line[:, None] - strides - period / 2 + _LEAD
        if not len(ends) or (sent := impulses(sent_at)) is None:
            return
        expected = (_SECOND_DIFFERENCE @ sent @ self._response.T)[places]
        excited = np.abs(expected).max(axis=0) > _LEAST_CHANGE * stride
        if not excited.any():
            return
        motion = np.array([each for _, each in self._readings]) @ self._rolled.T
        triples = ends[:, None] - strides
        seen = (np.array([np.interp(triples, times, e) for e in motion.T]) @ _SECOND_DIFFERENCE).T
        expected, seen = expected * excited, seen * excited
        kept = np.where(excited.any(axis=0), _KEPT, 1.0)
        self._products = kept * self._products + (expected * seen).sum(axis=1)
        self._squares = kept * self._squares + (expected**2).sum(axis=1)
        self._observed = kept * self._observed + (seen**2).sum(axis=0)
        self._count = kept * self._count + excited.sum(axis=0) * 2 * _GRID / stride
        self._update_estimate()

    def _update_estimate(self) -> None:
        explained = np.maximum(self._products, 0.0) ** 2 / (self._squares * self._observed + 1e-18)
        unexplained = np.maximum(1 - explained, 0.02)
        # The gain and the delay take two of the samples to fit.
        scores = -np.log(unexplained) @ np.maximum(self._count - 2, 0) / 2
        scores -= ((_DELAYS - self._stated) / _PRIOR_STD) ** 2 / 2
        weights = np.exp(scores - scores.max())
        weights /= weights.sum()
        mean = float(weights @ _DELAYS)
        std = math.sqrt(weights @ (_DELAYS - mean) ** 2 + (_GRID / 2) ** 2)
        fits = unexplained[scores.argmax()].min() < _MOST_UNEXPLAINED
        identified = bool(fits and std < _IDENTIFIED_STD)
        if identified or not self._found.identified:
            self._found = Estimate(max(mean, 0.0), math.hypot(std, _LEAD_STD), "s", identified)
            # At its bound it is good to drive by, but its interval cannot be trusted.
            self.estimate = replace(self._found, identified=identified and mean > 0)
