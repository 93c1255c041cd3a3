"""Subset selection: finds the estimated effects that are not significant."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.learn.inference.uncertainty import IDENTIFIED, Likelihood
from ferro_learn_ros.learn.inference.unit_box import Box

_TERM = 10.0
"""The fall in χ² that a term must give. An absent one does so once in 600 fits."""
_EXHAUSTIVE = 10
"""Up to so many candidates, every subset is tried."""


def insignificant(effects: Array, covariance: Array, price: float) -> list[int]:
    """Return the effects to set to zero, when each that is kept costs `price` in χ²."""

    def cost(dropped: Sequence[int]) -> float:
        some = list(dropped)
        rise = effects[some] @ np.linalg.solve(covariance[np.ix_(some, some)], effects[some])
        return float(rise - price * len(some))

    count = len(effects)
    if count <= _EXHAUSTIVE:
        subsets = (each for size in range(count + 1) for each in combinations(range(count), size))
        return list(min(subsets, key=cost))
    dropped: set[int] = set()
    while True:
        best = min((dropped ^ {index} for index in range(count)), key=lambda s: cost(sorted(s)))
        if not cost(sorted(best)) < cost(sorted(dropped)):
            return sorted(dropped)
        dropped = best


def inactive_terms(box: Box, values: Array, likelihood: Likelihood) -> tuple[list[int], Array]:
    """Return the parameters that the data show to be zero, and the best values without them.

    One that the data do not show is unknown, not zero, so it stays.
    """
    covariance, scale = likelihood.covariance(), box.scale(values)
    shown = np.diag(covariance) < (4 * IDENTIFIED) ** 2
    candidates = np.flatnonzero((box.lower <= 0) & (box.upper >= 0) & shown)
    move = likelihood.best_move()
    effects = values / scale + move
    among = covariance[np.ix_(candidates, candidates)]
    zero = candidates[insignificant(effects[candidates], among, _TERM)]
    if len(zero):
        alone = 1 / np.diag(np.linalg.inv(covariance[np.ix_(zero, zero)]))
        zero = zero[alone < (IDENTIFIED / 2) ** 2]
    if not len(zero):
        return [], values
    move -= covariance[:, zero] @ np.linalg.solve(covariance[np.ix_(zero, zero)], effects[zero])
    best = box.values(box.place(values) + move)
    best[zero] = 0.0
    return zero.tolist(), best
