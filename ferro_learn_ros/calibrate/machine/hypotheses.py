"""What the filters of a bank assume: how rough the equations are, and how the parameters change.

Times are in samples, so that one table serves a servo and a furnace alike. The figures were tuned
on the tuning logs of `bench/estimation/kalman_filters.py`.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ferro_learn_ros.core.messages import Array

_WHITE = np.array([0.0, 0.01, 0.06, 0.4, 2.5, 15.0, 0.0, 0.03])
_LASTING = np.array([0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.001, 0.035])
"""The equations' error in a sample, as a share of their terms' size: noise, and a random walk."""
_SWITCH, _FALL_OFF = 5e-3, 1.5
"""The chance of another roughness in each sample, over the ratio of the two to this power."""
_CALMING = 0.002
"""The chance, in each sample, that rough equations become exact."""
_FEW, _TOGETHER = 4, 0.15
"""Up to so many parameters each have a trend, and change alone but for this share of the time."""
_WANDERING = 30.0
"""Samples. More parameters drift by a random walk, which goes as far as a trend does in these."""
_CHANGE_POWER, _ROUGHNESS_POWER = 4, 2
"""The powers of its probability, with which a hypothesis passes into a calmer one."""


@dataclass(frozen=True)
class _Change:
    jump: float
    trend: float
    """Standard deviations, in units of a parameter's scale: at its onset, and for each sample."""
    interval: float
    duration: float
    """Samples between two onsets, and for which it lasts."""


_CHANGES = (
    _Change(jump=0.3, trend=0.0, interval=3000, duration=60),
    _Change(jump=0.045, trend=0.0, interval=500, duration=400),
    _Change(jump=0.0, trend=9e-4, interval=2000, duration=1000),
)


class Hypotheses:
    """Every pair of a change and a roughness. Arrays have a row for each, change by change."""

    def __init__(self, scale: Array) -> None:
        """`scale` is each parameter's standard deviation, if it lay anywhere within its bounds."""
        count = len(scale)
        groups = [(np.ones(count), 1.0)]
        if 1 < count <= _FEW:
            alone = ((each, (1 - _TOGETHER) / count) for each in np.eye(count))
            groups = [(np.ones(count), _TOGETHER), *alone]
        kinds = [(change, *group) for change in _CHANGES if scale.any() for group in groups]
        self._changing = np.zeros((1 + len(kinds),) * 2)  # The first kind is no change at all.
        sizes = np.zeros((len(self._changing), 2, count))
        for index, (change, group, share) in enumerate(kinds, start=1):
            self._changing[:, index] = share / change.interval
            self._changing[index, 0] = 1 / change.duration
            sizes[index] = np.outer((change.jump, change.trend), group * scale)
        severity = np.maximum(_WHITE + 10 * _LASTING, 1e-3)
        self._rough = _SWITCH * np.exp(-_FALL_OFF * np.abs(np.log(severity / severity[:, None])))
        self._rough[:, 0] += _CALMING
        for matrix in (self._changing, self._rough):
            np.fill_diagonal(matrix, 0.0)
            np.fill_diagonal(matrix, 1 - matrix.sum(axis=1))
        size = np.array([0, *(change.jump + change.trend for change, *_ in kinds)])
        self._ends = (size[:, None] >= size) & ~np.eye(len(size), dtype=bool)
        self._calms = severity[:, None] > severity

        self.shape = len(size), len(severity)
        kind, level = np.divmod(np.arange(len(size) * len(severity)), len(severity))
        self.first: Array = np.where(kind == 0, 1 / len(severity), 1e-6)
        """Each one's probability before any data."""
        self.white, self.lasting = _WHITE[level] ** 2, _LASTING[level] ** 2
        jumps, trends = sizes[kind].swapaxes(0, 1) ** 2
        self.trends = count if kinds and count <= _FEW else 0
        """How many parameters have one: all, or none."""
        self.onsets = np.hstack([jumps, trends[:, : self.trends]])
        """The variance that an onset adds to each parameter, and to each trend."""
        self.drifts = _WANDERING * trends * (not self.trends)
        """That which each sample adds to each parameter."""
        self.jumping, self.roughness = jumps.any(axis=1), severity[level]

    def transitions(self, weights: Array) -> tuple[Array, Array]:
        """Return the chances of passing from each change to each, and likewise for roughness.

        One that is not believed is dropped, in place of passing into a calmer one. Otherwise the
        variance of all that might have happened would leak into every filter.
        """
        ending = np.where(self._ends, weights.sum(axis=1)[:, None] ** _CHANGE_POWER, 1.0)
        calming = np.where(self._calms, weights.sum(axis=0)[:, None] ** _ROUGHNESS_POWER, 1.0)
        return self._changing * ending, self._rough * calming
