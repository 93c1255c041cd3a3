"""Trains weights by Levenberg-Marquardt, with weight decay that the data choose.

Models that fit inside an MPC have hundreds of weights. At that size a Gauss-Newton step costs
little more than a gradient, and needs no learning rate. The decay maximises the evidence
(MacKay, 1992), so noisy or scarce data give a smooth model, and clean data a precise one.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
from scipy.linalg import lapack

from ferro_learn_ros.core.messages import Array, Mask
from ferro_learn_ros.learn.result import DivergedError
from ferro_learn_ros.solve import least_squares
from ferro_learn_ros.solve.least_squares import Linearisation, Tolerance
from ferro_learn_ros.solve.linear import Dense
from ferro_learn_ros.solve.losses import Huber

_SETTLED, _PATIENCE = 2e-3, 5
"""Training ends when this many iterations together gain less than this share of the cost."""
_WARM_UP = 8
"""Iterations at the first decay. Until the model fits, the evidence takes all for noise."""
_FAST_GAIN = 0.02
"""Nor does the decay rise while an iteration gains more than this share."""
_FIRST_DECAY = 1e-2
"""Against squared errors of about 1 each: weights of 10 are still cheap."""
_OUTLIER = 2.5
"""Errors beyond this many standard deviations count only linearly (Huber)."""


@dataclass(frozen=True)
class Linearised:
    """A sum of squared errors near one point, each error in units of its own noise.

    The unknowns are the weights, and then any that the problem eliminates by itself.
    """

    hessian: Array
    """JᵀJ, over the weights."""
    gradient: Array
    """Jᵀ·errors."""
    cost: float
    count: float
    """How many independent errors these are worth."""
    misfit: float
    """The errors' size against the data's own, for people to read."""
    cost_at: Callable[[Array], float]
    """The exact cost at other unknowns."""
    others: Callable[[Array, float], Array] = lambda _step, _share: np.zeros(0)
    """The other unknowns' step, given the weights' and the share of their own to take."""


Problem = Callable[[Array], Linearised]


@dataclass(frozen=True)
class Trained:
    """Where the loop ended."""

    unknowns: Array
    misfits: Array
    """Before each iteration."""
    last: Linearised
    """At `unknowns`."""
    decay: float

    @property
    def weights(self) -> Array:
        """The head of `unknowns`."""
        return self.unknowns[: len(self.last.gradient)]


def minimise(
    problem: Problem,
    start: Array,
    iterations: int,
    *,
    free: Mask | None = None,
    decay: float = _FIRST_DECAY,
    adapt_decay: bool = True,
    progress: Callable[[float], None] = lambda _share: None,
) -> Trained:
    """Minimise cost + decay·|weights|² over the free weights. A decay of zero stays zero."""
    unknowns, here = start, _checked(problem, start)
    size, misfits, gain = len(here.gradient), [here.misfit], 1.0
    moved = np.flatnonzero(np.ones(size, bool) if free is None else free)

    def move_to(point: Array) -> None:
        nonlocal unknowns, here
        if point is not unknowns:
            unknowns, here = point, _checked(problem, point)
            misfits.append(here.misfit)

    def linearise(point: Array) -> Linearisation[Array]:
        nonlocal decay
        move_to(point)
        progress((len(misfits) - 1) / iterations)
        hessian, weights = here.hessian[np.ix_(moved, moved)], point[moved]
        unit = max(np.trace(hessian) / max(len(moved), 1), 1e-12)
        if adapt_decay and decay and len(moved) and len(misfits) > _WARM_UP:
            decay = max(decay, 1e-12 * unit)
            most = decay * (2 if gain < _FAST_GAIN else 1)
            decay = min(_likeliest_decay(here, hessian, weights, decay), most)
        cost, attempts = here.cost + decay * float(weights @ weights), count()

        def trial(damping: float) -> tuple[Array, float]:
            nonlocal gain
            step, share = np.zeros(size), 0.5 ** next(attempts)
            damped = Dense(hessian + (decay + damping * unit) * np.eye(len(moved)))
            step[moved] = damped.step(here.gradient[moved] + decay * weights)
            tried = point + np.concatenate([step, here.others(step, share)])
            after = here.cost_at(tried) + decay * tried[moved] @ tried[moved]
            gain = 1 - after / cost if cost else 0.0
            return tried, after

        return Linearisation(cost, trial)

    tolerance = Tolerance(relative=_SETTLED, patience=_PATIENCE, warm_up=_WARM_UP * (decay > 0))
    move_to(least_squares.minimise(linearise, start, iterations, tolerance).point)
    return Trained(unknowns, np.array(misfits), here, decay)


def error_weights(errors: Array, floor: Array | float) -> Array:
    """Return what each error is multiplied by: one over its column's noise, less for an outlier.

    Columns lie along the last axis. A missing error is NaN, and gets zero.
    """
    seen = np.isfinite(errors)
    sizes = np.where(seen, np.abs(errors), 0.0)
    axes: Any = tuple(range(errors.ndim - 1))
    noise, count = np.full(errors.shape[-1], np.inf), np.maximum(seen.sum(axis=axes), 1)
    for _ in range(4):
        clipped = np.minimum(sizes, _OUTLIER * noise)
        noise = np.maximum(np.sqrt(np.sum(clipped**2, axis=axes) / count), floor)
    weights: Array = seen / noise * np.sqrt(Huber(_OUTLIER).weight((sizes / noise) ** 2))
    return weights


def independent_share(errors: Array) -> float:
    """Return what each error is worth, given how it resembles the next along the first axis."""
    correlation = np.sum(errors[1:] * errors[:-1]) / max(np.sum(errors**2), 1e-300)
    return float(np.clip((1 - correlation) / (1 + correlation), 0.02, 1))


def _checked(problem: Problem, unknowns: Array) -> Linearised:
    with np.errstate(all="ignore"):
        here = problem(unknowns)
    if not (np.isfinite(here.cost) and np.isfinite(here.hessian).all()):
        raise DivergedError
    return here


def _likeliest_decay(here: Linearised, hessian: Array, weights: Array, decay: float) -> float:
    factor, failed = lapack.dpotrf(hessian + decay * np.eye(len(hessian)))
    if failed:
        return 2 * decay
    determined = len(weights) - decay * np.sum(lapack.dtrtri(factor)[0] ** 2)
    noise = here.cost / max(here.count - determined, 0.25 * here.count)
    best = determined * noise / max(weights @ weights, 1e-12)
    return float(np.clip(best, decay / 2, decay * 2))
