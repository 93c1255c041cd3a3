"""The Levenberg-Marquardt loop that every fit uses.

A problem linearises itself and proposes steps, with any solver from `linear`. The loop chooses the
damping, accepts or rejects each step, and decides when to stop. A point is whatever the problem
likes: a vector, or weights and parameters, or a whole trajectory.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.solve.bounded import bounded_step

Point = TypeVar("Point")


@dataclass(frozen=True)
class Linearisation(Generic[Point]):
    """A problem near one point."""

    cost: float
    trial: Callable[[float], tuple[Point, float]]
    """Maps a damping to the point that its step leads to, and the cost there.

    A LinAlgError or a NaN counts as a rejected step. Plain Gauss-Newton, which accepts every step
    without evaluating it, returns the cost that the linear model predicts.
    """
    predicted_fall: float = math.inf
    """What an undamped step should gain. If that is within the tolerance, no step is tried."""


@dataclass(frozen=True)
class Damping:
    """How the damping starts and changes. Its unit is the problem's own."""

    first: float = 1e-3
    least: float = 1e-14
    rise: float = 4.0
    fall: float = 5.0
    attempts: int = 10
    """Rejected steps in a row, after which the point counts as a minimum."""


@dataclass(frozen=True)
class Tolerance:
    """The loop stops when the last `patience` steps together gain less than this."""

    absolute: float = 0.0
    relative: float = 0.0
    patience: int = 1
    warm_up: int = 0
    """Steps that are taken in any case."""
    trusted_damping: float = math.inf
    """A step that more damping than this kept short is no sign of a minimum."""


@dataclass(frozen=True)
class Solution(Generic[Point]):
    """Where the loop ended."""

    point: Point
    costs: list[float]
    """After each accepted step."""
    converged: bool
    """False if the iterations ran out first."""
    damping: float
    """With which to go on."""


def minimise(
    linearise: Callable[[Point], Linearisation[Point]],
    start: Point,
    iterations: int,
    tolerance: Tolerance,
    damping: Damping | None = None,
) -> Solution[Point]:
    """Descend from `start`. The weights of the cost may change from one linearisation to the next.

    `linearise` is called once for each iteration, and not again at a point where the loop stops
    after a step.
    """
    damping = damping or Damping()
    point, level = start, damping.first
    costs: list[float] = []
    gains: list[float] = []
    for _ in range(iterations):
        here = linearise(point)
        enough = tolerance.absolute + tolerance.relative * abs(here.cost)
        if here.predicted_fall < enough:
            return Solution(point, costs, True, level)
        tried_first = level
        for _ in range(damping.attempts):
            tried, cost = _attempt(here, point, level)
            if cost < here.cost:
                break
            level *= damping.rise
        else:
            return Solution(point, costs, True, tried_first)
        held_back = level == tried_first > tolerance.trusted_damping
        # After a rejection the damping falls by less, or it would bounce between two levels.
        fall = damping.fall if level == tried_first else math.sqrt(damping.fall)
        point, level = tried, max(level / fall, damping.least)
        costs.append(cost)
        gains.append(here.cost - cost)
        ready = len(gains) >= tolerance.warm_up + tolerance.patience and not held_back
        if ready and sum(gains[-tolerance.patience :]) < enough:
            return Solution(point, costs, True, level)
    return Solution(point, costs, False, level)


def _attempt(here: Linearisation[Point], point: Point, level: float) -> tuple[Point, float]:
    try:
        with np.errstate(all="ignore"):
            return here.trial(level)
    except np.linalg.LinAlgError:
        return point, math.inf


def dense_problem(
    point: Array,
    cost: float,
    hessian: Array,
    gradient: Array,
    bounds: tuple[Array, Array],
    cost_at: Callable[[Array], float],
) -> Linearisation[Array]:
    """Linearise a problem in a bounded vector. Its damping is a share of the Hessian's diagonal."""

    def step(damping: float) -> Array:
        damped = hessian + np.diag((damping + 1e-14) * hessian.diagonal())
        return bounded_step(damped, gradient, bounds[0] - point, bounds[1] - point)

    def trial(damping: float) -> tuple[Array, float]:
        tried = point + step(damping)
        return tried, cost_at(tried)

    try:
        full = step(0.0)
    except np.linalg.LinAlgError:
        return Linearisation(cost, trial)
    return Linearisation(cost, trial, float(-full @ (2 * gradient + hessian @ full)))


def minimise_rows(
    residuals: Callable[[Array], Array],
    starts: Array,
    iterations: int,
    jacobians: Callable[[Array], Array] | None = None,
) -> Array:
    """Solve one small problem for each row of `starts`, all at once, each with its own damping.

    `residuals` maps (rows, unknowns) to (rows, errors). `jacobians` gives (rows, errors, unknowns),
    and defaults to forward differences. An unknown that no error depends on stays as it is.
    """

    def differences(rows: Array, errors: Array) -> Array:
        nudges = np.diag(1e-6 * np.maximum(np.abs(rows).max(axis=0), 1e-2))
        return np.stack([(residuals(rows + each) - errors) / each.sum() for each in nudges], axis=2)

    def linearise(point: tuple[Array, Array]) -> Linearisation[tuple[Array, Array]]:
        rows, errors = point
        slopes = jacobians(rows) if jacobians else differences(rows, errors)
        slopes = np.nan_to_num(slopes, posinf=0, neginf=0).clip(-1e50, 1e50)
        hessians, costs = slopes.swapaxes(1, 2) @ slopes, np.sum(errors**2, axis=1)
        gradients = slopes.swapaxes(1, 2) @ np.nan_to_num(errors)[..., None]
        finite = np.isfinite(costs)

        def trial(_level: float) -> tuple[tuple[Array, Array], float]:
            added = np.eye(rows.shape[1]) * (levels[:, None, None] * hessians + 1e-12)
            tried = rows - np.linalg.solve(hessians + added, gradients)[..., 0]
            then = residuals(tried)
            gained = np.sum(then**2, axis=1) < costs
            levels[:] = np.maximum(np.where(gained, levels / 10, levels * 300), 1e-12)
            best = np.where(gained[:, None], then, errors)
            return (np.where(gained[:, None], tried, rows), best), float(np.sum(best[finite] ** 2))

        return Linearisation(float(costs[finite].sum()), trial)

    levels = np.full(len(starts), 1e-6)
    with np.errstate(all="ignore"):
        tolerance, damping = Tolerance(1e-12, 1e-3, patience=2), Damping(attempts=4)
        found = minimise(linearise, (starts, residuals(starts)), iterations, tolerance, damping)
    return found.point[0]
