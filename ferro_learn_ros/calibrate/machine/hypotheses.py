"""What the filters of a bank assume: how rough the equations are, and how the parameters change.

Times are in samples, so that one table serves a servo and a furnace alike. The figures were tuned
on the tuning logs of `bench/estimation/kalman_filters.py`.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ferro_learn_ros.core.messages import Array

_WHITE = np.array([0.0, 0.006, 0.05, 0.4, 2.5, 15.0, 0.0, 0.03])
_LASTING = np.array([0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.003, 0.05])
"""The equations' error in a sample, as a share of their terms' size: noise, and a random walk."""
_SWITCH, _FALL_OFF = 5e-3, 1.5
"""The chance of another roughness in each sample, over the ratio of the two to this power."""
_CALMING = 0.01
"""The chance, in each sample, that rough equations become exact."""
_MOST_SINGLES = 4
"""With up to so many parameters, each may also change alone."""


@dataclass(frozen=True)
class _Change:
    jump: float
    drift: float
    """In units of a parameter's scale: at its onset, and as a random walk in each sample."""
    interval: float
    duration: float
    """Samples between two onsets, and for which it lasts."""


_CHANGES = (
    _Change(jump=0.3, drift=0.0, interval=1000, duration=40),
    _Change(jump=0.035, drift=0.0, interval=200, duration=150),
    _Change(jump=0.0, drift=0.005, interval=600, duration=2000),
)
"""The intervals are short, for a late answer costs far more than a nervous one."""


class Hypotheses:
    """Every pair of a change and a roughness. Arrays have a row for each."""

    def __init__(self, scale: Array) -> None:
        """`scale` is each parameter's standard deviation, if it lay anywhere within its bounds."""
        count = len(scale)
        groups = np.vstack([np.ones(count), np.eye(count)[: count * (1 < count <= _MOST_SINGLES)]])
        shares = np.append(1, np.full(len(groups) - 1, 1 / max(count, 1)))
        kinds = [
            (change, i) for change in (_CHANGES if scale.any() else ()) for i in range(len(groups))
        ]
        changing = np.zeros((1 + len(kinds),) * 2)  # The first kind is no change at all.
        sizes = np.zeros((len(changing), 2, count))
        for index, (change, group) in enumerate(kinds, start=1):
            changing[:, index] = shares[group] / shares.sum() / change.interval
            changing[index, 0] = 1 / change.duration
            sizes[index] = np.outer((change.jump, change.drift), groups[group] * scale)
        severity = np.maximum(_WHITE + 10 * _LASTING, 1e-3)
        rough = _SWITCH * np.exp(-_FALL_OFF * np.abs(np.log(severity / severity[:, None])))
        rough[:, 0] += _CALMING
        for matrix in (changing, rough):
            np.fill_diagonal(matrix, 0.0)
            np.fill_diagonal(matrix, 1 - matrix.sum(axis=1))
        self._transitions = np.kron(changing, rough)
        kind, level = np.divmod(np.arange(len(self._transitions)), len(rough))
        self.same_change: Array = (kind == kind[:, None]).astype(float)
        self._same_roughness = (level == level[:, None]).astype(float)
        self.first: Array = np.where(kind == 0, 1 / len(rough), 1e-6)
        """Each one's probability before any data."""
        self.jumps, self.drifts = sizes[kind].swapaxes(0, 1) ** 2
        """Each parameter's added variance: at the onset, and in each sample."""
        self.white, self.lasting = _WHITE[level] ** 2, _LASTING[level] ** 2
        self.jumping, self.roughness = self.jumps.any(axis=1), severity[level]
        size = np.array([0, *(change.jump + change.drift for change, _ in kinds)])[kind]
        self._ends = (size[:, None] >= size) & (self.same_change == 0)
        self._calms = self.roughness[:, None] > self.roughness

    def flows(self, weights: Array) -> Array:
        """Return the probability that passes from each row's hypothesis to each column's.

        One that is not believed is dropped, in place of passing into a calmer one. Otherwise the
        variance of all that might have happened would leak into every filter.
        """
        ending = np.where(self._ends, (self.same_change @ weights)[:, None] ** 2, 1.0)
        calming = np.where(self._calms, (self._same_roughness @ weights)[:, None] ** 2, 1.0)
        return np.asarray(self._transitions * weights[:, None] * ending * calming)
