"""Finds how late torques act, by correlating their changes with those of the robot's momentum.

Second differences remove any steady force, and a free gain allows for a wrong mass. Only brisk
changes count: in a steady cruise the torques answer the sensors' noise, and not the other way
round. A loop that swings because of its delay therefore shows that delay within a swing or two.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable

import numpy as np

from ferro_learn_ros.core.messages import Array, Estimate
from ferro_learn_ros.templates.vehicle import VELOCITY, Vehicle

_GRID = 0.01
_DELAYS = np.arange(0.0, 0.205, _GRID)
"""The candidates, s."""
_BATCH, _STRIDE = 0.15, 0.05
"""s between updates, and the least s over which differences are taken."""
_LONGEST_GAP = 0.25
"""s between states."""
_LEAST_CHANGE = 0.3
"""m/s² by which the torques must change within a stride."""
_KEPT = 0.95
"""The share of the evidence that is left after each update that adds to it."""
_PRIOR_STD, _IDENTIFIED_STD = 0.05, 0.012
"""s, about the stated delay."""
_MOST_UNEXPLAINED = 0.4
"""The share of the changes that an identified delay may leave unexplained."""


class DelayEstimator:
    """Works on the speed and the yaw rate at which body and wheels would roll together."""

    def __init__(self, vehicle: Vehicle, stated: float) -> None:
        settled, response = vehicle.rolling_maps()[:2]
        metres = np.array([[1.0], [vehicle.size / 2]])
        self._settled, self._response = metres * settled[:2], metres * response[:2]
        self._stated = stated
        self.estimate = Estimate(stated, _PRIOR_STD, "s", identified=False)
        self._states: deque[tuple[float, Array]] = deque(maxlen=64)
        self._done = 0.0
        """The time up to which the states have been used."""
        self._products, self._squares = np.zeros((2, len(_DELAYS), 2))
        self._observed, self._count = np.zeros((2, 2))

    def instead_of(self, stated: float) -> float:
        """Return the delay to drive by: the stated one, unless the driving has ruled it out."""
        found = self.estimate
        return (
            found.value
            if found.identified and abs(found.value - stated) > 3 * found.std
            else stated
        )

    def skip(self) -> None:
        """Leave out the time around a bump, or any in which more than the torques acts."""
        self._states.clear()

    def add(self, time: float, state: Array, impulses: Callable[[Array], Array | None]) -> None:
        """Take a measured state. `impulses` integrates the torques that were sent, up to times."""
        if self._states and not 0 < time - self._states[-1][0] < _LONGEST_GAP:
            self.skip()
        if not self._states:
            self._done = time
        self._states.append((time, state))
        if time - self._done < _BATCH or len(self._states) < 3:
            return
        times = np.array([each for each, _ in self._states])
        stride = max(_STRIDE, (time - times[0]) / (len(times) - 1))
        ends = np.arange(time, max(self._done, times[0] + 2 * stride) + _GRID / 2, -_GRID)
        self._done = time
        triples = ends[:, None] - stride * np.arange(3)
        if not len(ends) or (sent := impulses(triples - _DELAYS[:, None, None])) is None:
            return
        expected = np.diff(sent @ self._response.T, 2, axis=2)[:, :, 0]
        telling = np.abs(expected).max(axis=0) > _LEAST_CHANGE * stride
        if not telling.any():
            return
        motion = np.array([each for _, each in self._states])[:, VELOCITY] @ self._settled.T
        seen = np.stack([np.diff(np.interp(triples, times, axis), 2)[:, 0] for axis in motion.T], 1)
        expected, seen = expected * telling, seen * telling
        self._products = _KEPT * self._products + (expected * seen).sum(axis=1)
        self._squares = _KEPT * self._squares + (expected**2).sum(axis=1)
        self._observed = _KEPT * self._observed + (seen**2).sum(axis=0)
        self._count = _KEPT * self._count + telling.sum(axis=0) * _GRID / stride
        self._judge()

    def _judge(self) -> None:
        explained = np.maximum(self._products, 0.0) ** 2 / (self._squares * self._observed + 1e-18)
        unexplained = np.maximum(1 - explained, 0.02)
        # The gain and the delay take two of the samples to fit.
        scores = -np.log(unexplained) @ np.maximum(self._count - 2, 0) / 2
        scores -= ((_DELAYS - self._stated) / _PRIOR_STD) ** 2 / 2
        weights = np.exp(scores - scores.max())
        mean = float(np.average(_DELAYS, weights=weights))
        std = float(np.hypot(np.average((_DELAYS - mean) ** 2, weights=weights) ** 0.5, _GRID / 2))
        fits = unexplained[scores.argmax()].min() < _MOST_UNEXPLAINED
        identified = bool(fits and std < _IDENTIFIED_STD)
        if identified or not self.estimate.identified:
            self.estimate = Estimate(mean, std, "s", identified)
