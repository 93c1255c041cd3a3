"""Decides whether one model is better than another, from their errors on the same cases."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

_FLOOR, _CEILING = 1e-100, 1e100
"""Errors are clipped to these for their ratios, so that zero and infinity have a logarithm."""


@dataclass(frozen=True)
class Comparison:
    """A candidate against a baseline."""

    candidate: float
    baseline: float
    """Each one's RMS error: infinite if it diverged in any case, and NaN without cases."""
    wins: int
    """Cases in which the candidate's error is the smaller."""
    count: int
    margin: float
    log_ratio: float
    """The mean logarithm of the candidate's error over the baseline's."""
    standard_error: float
    """Of `log_ratio`."""

    @property
    def better(self) -> bool:
        """Whether it has less RMS error by the margin, and wins most cases."""
        return self.candidate < (1 - self.margin) * self.baseline and self.wins > self.count / 2

    @property
    def no_worse(self) -> bool:
        """Whether its RMS error is finite, and at most the margin above the baseline's."""
        return math.isfinite(self.candidate) and self.candidate <= (1 + self.margin) * self.baseline

    def surely_better(self, standard_errors: float) -> bool:
        """Say whether its typical error is less by the margin, beyond chance.

        This is for a test that is repeated as cases arrive. As ratios, a case that both models
        miss by far counts no more than any other.
        """
        return self.log_ratio + standard_errors * self.standard_error < -math.log1p(self.margin)

    def surely_worse(self, standard_errors: float) -> bool:
        """Say whether its typical error is greater by the margin, beyond chance."""
        return self.log_ratio - standard_errors * self.standard_error > math.log1p(self.margin)


def compare(paired_errors: tuple[ArrayLike, ArrayLike], margin: float = 0.0) -> Comparison:
    """Compare (the candidate's errors, the baseline's), case by case.

    `margin` is the share of the error that counts as a difference. NaN counts as a divergence.
    """
    errors = np.abs(np.array(paired_errors, dtype=float)).reshape(2, -1)
    errors[np.isnan(errors)] = np.inf
    if not (count := errors.shape[1]):
        return Comparison(math.nan, math.nan, 0, 0, margin, math.nan, math.inf)
    with np.errstate(over="ignore"):
        candidate, baseline = np.sqrt(np.mean(errors**2, axis=1)).tolist()
    ratios = np.subtract(*np.log(errors.clip(_FLOOR, _CEILING)))
    error = float(np.std(ratios, ddof=1)) / math.sqrt(count) if count > 1 else math.inf
    wins = int(np.sum(errors[0] < errors[1]))
    return Comparison(candidate, baseline, wins, count, margin, float(ratios.mean()), error)
