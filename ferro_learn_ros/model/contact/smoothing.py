"""Descent on a smoothed cost, which anneals to the exact one.

Where a contact makes or breaks, a cost has a cliff, and where everything sticks it is flat. Its
mean over a Gaussian cloud of width σ has neither, and that mean's gradient is E[cost·ε]/σ, which
needs no derivative and so accounts for the cliffs too. Costs enter by their rank, so their size and
their outliers do not matter. Each σ follows the spread of the better points: it shrinks to nothing
near a minimum, where exact gradients take over, and stays wide along an axis that does not matter
yet.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ferro_learn_ros.core.messages import Array

_FIRST_WIDTH = 0.3
"""Of the bounds: from their middle, the cloud reaches both ends."""
_BETTER = 0.25
"""The share of the cloud that steers it."""
_MEMORY = 0.3
"""The share of σ that one round leaves, so that one lucky draw cannot collapse it."""


def cloud_size(unknowns: int) -> int:
    """Return the points of one round: the centre, and pairs on opposite sides of it."""
    return 1 + 2 * (6 + 2 * unknowns)


def anneal(
    costs: Callable[[Array], Array],
    start: Array,
    bounds: Array,
    rng: np.random.Generator,
    *,
    rounds: int,
    spread: Array | None = None,
) -> Array:
    """Return the best point found between the two rows of `bounds`.

    `costs` takes a point a row, and NaN is the worst. `spread` is the first σ.
    """
    lower, upper = bounds
    pairs = cloud_size(len(start)) // 2
    shares = np.log(2 * pairs * _BETTER + 1) - np.log(np.arange(1, 2 * pairs * _BETTER + 1))
    shares /= shares.sum()
    width = _FIRST_WIDTH * (upper - lower) if spread is None else spread
    centre, best, lowest = start, start, np.inf
    for _ in range(rounds):
        draws = rng.normal(size=(pairs, len(start)))
        cloud = np.clip(centre + width * np.vstack([0 * start, draws, -draws]), lower, upper)
        found = np.nan_to_num(costs(cloud), nan=np.inf)
        order = np.argsort(found, kind="stable")[: len(shares)]
        if found[order[0]] < lowest:
            best, lowest = cloud[order[0]], found[order[0]]
        moves = cloud[order] - centre
        centre = centre + shares @ moves
        width = _MEMORY * width + (1 - _MEMORY) * np.sqrt(shares @ moves**2)
    return best
