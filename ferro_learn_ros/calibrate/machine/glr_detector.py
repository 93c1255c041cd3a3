"""Whether, and when, the parameters jumped under a filter.

The calibrator's own test takes a jump to show in full at once. Under a filter it builds up, and is
partly absorbed. So the trace that a jump would leave is followed from each of some recent ticks,
and matched with the filter's errors (Willsky and Jones's generalised likelihood ratio).
"""

from __future__ import annotations

import math

import numpy as np

from ferro_learn_ros.calibrate.machine.state_filter import Reports
from ferro_learn_ros.core.messages import Array

_ODDS = 0.6
"""Of a jump within a window, before the data. They are high, for a late answer costs far more
than a nervous one."""
_SIZES = np.array([0.6, 0.15, 0.04, 0.01])
"""Typical jumps, all equally likely, in units of each parameter's first doubt."""
_KEPT = 8
"""The last ticks that are all tried. Half as many are tried in each doubling of the time before."""


class Onsets:
    """Jumps are in units of the parameters' first `doubts`."""

    def __init__(self, doubts: Array, states: int, window: int) -> None:
        self._doubts, self._n, self._window = doubts, states, window
        k = len(doubts)
        self._ticks, self._ages, self._lives = 0, np.zeros(0), np.zeros(0)
        self._traces = np.zeros((0, states + k, k))
        """The error that a unit jump has left in the filter's state, and in the parameters."""
        self._matches = np.zeros((0, k, k + 1))
        """The normal equations of the jump's size."""
        self.evidence = -np.inf
        """The logarithm of the factor by which the data favour one."""
        self.age, self.blur, self.size = 0, 0.0, 0.0
        """If there was: the samples since, the doubt in that, and its RMS size."""
        self.correction = np.zeros(states + k)
        """The errors of the state and the parameters, averaged over every onset and none."""

    def observe(self, reports: Reports, sensitivity: Array, covariance: Array) -> None:
        """Take a tick's steps, with the state's sensitivity and the parameters' doubt before it."""
        n, k = self._n, len(self._doubts)
        self._add_onset(sensitivity, len(reports.errors))
        state, values, shown = self._traces[:, :n], self._traces[:, n:], []
        for exposure, transition in zip(reports.exposures, reports.transitions, strict=True):
            shown.append(exposure @ state)
            state[:] = transition @ state
        slopes = reports.jacobians.reshape(-1, k)
        signature = np.concatenate(shown, axis=1) - slopes @ values
        shared = covariance @ slopes.T
        weighted = np.linalg.inv(np.eye(len(slopes)) + slopes @ shared) @ signature
        values += shared @ weighted
        self._matches[:, :, :k] += weighted.transpose(0, 2, 1) @ signature
        self._matches[:, :, k] += reports.errors.ravel() @ weighted

        self._weigh()

    def _weigh(self) -> None:
        """Arrays are (onsets, sizes, the axes along which the normal equations are diagonal)."""
        information, axes = np.linalg.eigh(self._matches[:, :, :-1])
        gradients = self._matches[:, None, :, -1] @ axes
        gains = 1 + np.maximum(information[:, None], 0) * _SIZES[:, None] ** 2
        jumps = gradients * _SIZES[:, None] ** 2 / gains
        odds = np.sum(jumps * gradients - np.log(gains), axis=2) / 2
        spans = self._ages - np.append(self._ages[1:], 0)
        odds += np.log(spans / (self._window * len(_SIZES)))[:, None]
        shares = np.exp(odds - (best := odds.max()))
        self.evidence = float(best + np.log(total := shares.sum()))
        shares /= total
        mean = self._traces @ axes @ np.sum(shares[:, :, None] * jumps, axis=1)[:, :, None]
        chance = (1 + math.tanh((self.evidence + math.log(_ODDS)) / 2)) / 2
        self.correction = chance * mean.sum(axis=0)[:, 0]
        times = shares.sum(axis=1)
        self.age = int(self._ages[(times / spans).argmax()])
        self.blur = math.sqrt(times @ ((self._ages - self.age) ** 2 + spans**2 / 4))
        self.size = math.sqrt(shares.sum(axis=0) @ _SIZES**2)

    def _add_onset(self, sensitivity: Array, samples: int) -> None:
        self._ticks += 1
        k, kept = len(self._doubts), (self._lives > 1) & (self._ages + samples <= self._window)
        trace = np.concatenate([-sensitivity, np.eye(k)]) * self._doubts
        self._traces = np.concatenate([self._traces[kept], trace[None]])
        self._matches = np.concatenate([self._matches[kept], np.zeros((1, k, k + 1))])
        self._ages = np.append(self._ages[kept], 0) + samples
        # A tick whose number is a multiple of 2ⁿ is kept 2ⁿ times as long.
        self._lives = np.append(self._lives[kept] - 1, _KEPT * (self._ticks & -self._ticks))
