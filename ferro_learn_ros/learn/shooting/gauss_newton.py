"""Gauss–Newton steps within the bounds, and the noise levels that the errors then show."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from ferro_learn_ros.core.messages import Array, Indices
from ferro_learn_ros.learn.inference.unit_box import step_in_box
from ferro_learn_ros.learn.shooting.problem import Errors, Fit, ShootingProblem
from ferro_learn_ros.learn.shooting.smoother import Smoother
from ferro_learn_ros.solve.least_squares import Damping, Linearisation, Tolerance, minimise
from ferro_learn_ros.solve.losses import robust_std

_Point = Callable[[], Smoother]
"""Only a point that is accepted needs its derivatives."""
_SHORTENING = Damping(first=1.0, least=1.0, rise=3.0, fall=math.inf, attempts=8)
"""The factor by which a step is shortened. Every iteration tries the full step first."""
_CORRECTIONS = 4
"""Of the states after a step. They remove the defects that the equations' curvature left."""
_OUTLIER = 4.0
"""Standard deviations, beyond which a miss says nothing about the noise."""
_QUIETEST = 0.1
"""Of all runs' noise: no run is trusted more, for one at rest can look perfect."""
_FEW = 30
"""Degrees of freedom that a run needs for a noise level of its own."""
_PER_ROW = 0.01
"""Of the cost. What the states alone could still gain counts against this, for it is spread
over all samples."""


def linearise(problem: ShootingProblem, fit: Fit) -> Smoother:
    """Evaluate and differentiate a fit."""
    return Smoother(problem, fit, problem.errors(fit), problem.slopes(fit))


def reweigh(at: Smoother, fit: Fit) -> Smoother:
    """Return the same point under other weights."""
    return Smoother(at.problem, fit, at.errors, at.slopes)


def descend(at: Smoother, steps: int, tolerance: float) -> tuple[Smoother, float]:
    """Step until the cost could fall by less than `tolerance`. Also return by how much it could.

    A cost of one is one standard deviation of the parameters.
    """
    predicted_falls = [math.inf]

    def linearised(point: _Point) -> Linearisation[_Point]:
        here, predicted_fall = _linearised(point())
        predicted_falls.append(predicted_fall)
        return here

    # Only the predicted fall counts: a short step gains little, far from the minimum too.
    found = minimise(
        linearised, lambda: at, steps, Tolerance(tolerance, warm_up=steps), _SHORTENING
    )
    return found.point(), predicted_falls[-1]


def predicted_step(at: Smoother, radius: float = math.inf) -> tuple[Array, float]:
    """Return the values' best move in the unit box, and the fall in cost that it should give."""
    fit, box, rows = at.fit, at.problem.box(at.fit), at.fixed[1]
    move, free = np.zeros(len(fit.free)), fit.free
    if not free.any():
        return move, 0.0
    scale = box.scale(fit.values)[free]
    gram = at.gram[np.ix_(free, free)] * np.outer(scale, scale)
    gradient = np.tensordot(rows, at.by_values[1], 2)[free] * scale
    if not np.isfinite(gram.sum() + gradient.sum()):
        return move, math.nan
    move[free] = own = step_in_box(gram, gradient, box.place(fit.values)[free], radius)
    return move, float(-2 * gradient @ own - own @ gram @ own)


def _linearised(at: Smoother) -> tuple[Linearisation[_Point], float]:
    """Also return the predicted fall of a full step."""
    problem, fit, box = at.problem, at.fit, at.problem.box(at.fit)
    (change, rows), (full, by_values) = at.fixed, predicted_step(at)
    by_states = np.sum((at.errors.misses * at.weights) ** 2) - np.sum(rows**2)
    by_states += np.sum((at.errors.defects / at.defect_std) ** 2)
    predicted_fall = float(by_states / (1 + _PER_ROW * fit.used.sum()) + by_values)
    cost = problem.cost(fit, at.errors, at.defect_std)

    def trial(shorter: float) -> tuple[_Point, float]:
        move = (
            full if shorter == 1 else predicted_step(at, float(np.linalg.norm(full)) / shorter)[0]
        )
        values = np.where(move != 0, box.values(box.place(fit.values) + move), fit.values)
        follow = at.by_values[0] @ (move * box.scale(fit.values)) if move.any() else 0.0
        states, history = fit.states + change / shorter + follow, (*fit.history, predicted_fall)
        tried = replace(fit, values=values, states=states, history=history)
        tried, errors, reached = _corrected(at, tried, cost - (by_states + by_values) / shorter / 2)
        return cache(lambda: Smoother(problem, tried, errors, problem.slopes(tried))), reached

    if not math.isfinite(predicted_fall):
        return Linearisation(cost, trial, -math.inf), math.inf
    return Linearisation(cost, trial, predicted_fall), predicted_fall


def with_estimated_noise(at: Smoother) -> Fit:
    """Return the fit with the noise that its misses show; by run, where runs clearly differ."""
    fit, samples = at.fit, at.problem.samples
    noise, noise_scale = fit.noise.copy(), np.ones(fit.used.shape)
    for column, used in enumerate(fit.used.T):
        level, dof = _level(at, np.flatnonzero(used), column)
        noise[column] = max(level if dof >= 1 else noise[column], samples.least_noise[column])
        for run in samples.slices if len(samples.slices) > 1 else ():
            level, dof = _level(at, run.start + np.flatnonzero(used[run]), column)
            level = max(level, samples.least_noise[column], _QUIETEST * noise[column])
            if dof > _FEW and abs(math.log(level / noise[column])) > _OUTLIER / math.sqrt(2 * dof):
                noise_scale[run, column] = level / noise[column]
    return replace(fit, noise=noise, noise_scale=noise_scale)


def _level(at: Smoother, rows: Indices, column: int) -> tuple[float, float]:
    """Return the misses' size, over what the states leave of it, and their degrees of freedom."""
    if not len(rows):
        return 0.0, 0.0
    fit = at.fit
    misses = at.fixed[1][rows, column] / at.weights[rows, column]
    assumed = np.broadcast_to(fit.noise * fit.noise_scale, fit.used.shape)[rows, column]
    inliers = np.abs(misses) <= _OUTLIER * np.maximum(robust_std(misses), assumed)
    dof = at.redundancy[rows[inliers], column].sum() - fit.free.sum() * len(rows) / fit.used.sum()
    return math.sqrt(np.sum(misses[inliers] ** 2) / max(dof, 1.0)), float(dof)


def variance_components(at: Smoother) -> tuple[Array, Array]:
    """Return each state's defects' variance over the expected one, and their degrees of freedom.

    This is Förstner's estimate of variance components. Defects with slack do not count.
    """
    fit, measurements = at.fit, len(at.fit.noise)
    counted = fit.drift**2 * at.problem.samples.steps[:, None] > at.defect_std**2 / 2
    squares = np.sum(at.fixed[1][:, measurements:] ** 2 * counted, axis=0)
    dof = np.sum(at.redundancy[:, measurements:] * counted, axis=0)
    return np.where(dof > 1e-6, squares / np.maximum(dof, 1e-6), 1.0), dof


def _corrected(at: Smoother, trial: Fit, enough: float) -> tuple[Fit, Errors, float]:
    """Move a trial's states back towards the equations, until its cost is low enough."""
    problem = at.problem
    errors = problem.errors(trial)
    cost = problem.cost(trial, errors, at.defect_std)
    for _ in range(_CORRECTIONS):
        if cost < enough or math.isinf(cost):
            break
        closer = replace(trial, states=trial.states + at.fix(errors)[0])
        left = problem.errors(closer)
        if (lower := problem.cost(closer, left, at.defect_std)) >= cost:
            break
        trial, errors, cost = closer, left, lower
    return trial, errors, cost
