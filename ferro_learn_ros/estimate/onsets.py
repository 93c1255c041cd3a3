"""Whether, and when, the parameters jumped under a filter.

The calibrator's own test takes a jump to show in full at once. Under a filter it builds up, and is
partly absorbed. So the trace that a jump would leave is followed from each of some recent ticks,
and matched with the filter's errors (Willsky and Jones's generalised likelihood ratio).
"""

from __future__ import annotations

import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.estimate.state_filter import Reports

_HAZARD = 1e-3
"""The chance of a jump at any one sample."""
_KEPT = 8
"""The last ticks that are all tried. Half as many are tried in each doubling of the time before."""


class Onsets:
    """Jumps are in units of `sizes`, with a standard normal prior."""

    def __init__(self, sizes: Array, states: int, window: int) -> None:
        self._sizes, self._n, self._window = sizes, states, window
        k = len(sizes)
        self._ticks, self._ages, self._lives = 0, np.zeros(0), np.zeros(0)
        self._traces = np.zeros((0, states + k, k))
        """The error that a unit jump has left in the filter's state, and in the parameters."""
        self._matches = np.zeros((0, k, k + 1))
        """The normal equations of the jump's size."""
        self.evidence = -np.inf
        """The logarithm of the odds that there was one."""
        self.age = 0
        """Samples since the likeliest."""
        self.correction = np.zeros(states + k)
        """The errors of the state and the parameters, averaged over every onset and none."""

    def observe(self, reports: Reports, sensitivity: Array, covariance: Array) -> None:
        """Take a tick's steps, with the state's sensitivity and the parameters' doubt before it."""
        n, k = self._n, len(self._sizes)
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

        hessians, gradients = self._matches[:, :, :k], self._matches[:, :, k:]
        jumps = np.linalg.solve(hessians, gradients)
        odds = (np.sum(jumps * gradients, axis=(1, 2)) - np.linalg.slogdet(hessians)[1]) / 2
        odds += np.log(_HAZARD * (self._ages - np.append(self._ages[1:], 0)))
        self.evidence, self.age = float(np.logaddexp.reduce(odds)), int(self._ages[odds.argmax()])
        shares = np.exp(odds - np.logaddexp(0, self.evidence))
        self.correction = shares @ (self._traces @ jumps)[:, :, 0]

    def _add_onset(self, sensitivity: Array, samples: int) -> None:
        self._ticks += 1
        k, kept = len(self._sizes), (self._lives > 1) & (self._ages + samples <= self._window)
        trace = np.concatenate([-sensitivity, np.eye(k)]) * self._sizes
        self._traces = np.concatenate([self._traces[kept], trace[None]])
        self._matches = np.concatenate([self._matches[kept], np.eye(k, k + 1)[None]])
        self._ages = np.append(self._ages[kept], 0) + samples
        # A tick whose number is a multiple of 2ⁿ is kept 2ⁿ times as long.
        self._lives = np.append(self._lives[kept] - 1, _KEPT * (self._ticks & -self._ticks))
