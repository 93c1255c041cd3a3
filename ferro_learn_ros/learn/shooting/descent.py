"""Gauss–Newton steps within the bounds, and the noise levels that the errors then show."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.learn.shooting.problem import Errors, Fit, Problem
from ferro_learn_ros.learn.shooting.samples import MAD_TO_STD
from ferro_learn_ros.learn.shooting.smoother import Smoother

_RIDGE = 1.0
"""In the unit box. It keeps a step out of directions that the data do not show."""
_TRIES = 8
"""Ever shorter steps, before a descent counts as stuck."""
_CORRECTIONS = 4
"""Of the states after a step. They remove the defects that the equations' curvature left."""
_WILD = 4.0
"""Standard deviations, beyond which a miss says nothing about the noise."""


def linearise(problem: Problem, fit: Fit) -> Smoother:
    """Evaluate and differentiate a fit."""
    return Smoother(problem, fit, problem.errors(fit), problem.slopes(fit))


def reweigh(at: Smoother, fit: Fit) -> Smoother:
    """Return the same point under other weights."""
    return Smoother(at.problem, fit, at.errors, at.slopes)


def descend(at: Smoother, steps: int, tolerance: float) -> tuple[Smoother, float]:
    """Step until the cost could fall by less than `tolerance`. Also return by how much it could.

    A cost of one is one standard deviation of the parameters.
    """
    promise = math.inf
    for _ in range(steps):
        moved, promise = step(at, tolerance)
        if moved is at:
            break
        at = moved
    return at, promise


def step(at: Smoother, tolerance: float) -> tuple[Smoother, float]:
    """Make one step, if one lowers the cost. Also return the fall that a full step promised."""
    problem, fit, box = at.problem, at.fit, at.problem.box(at.fit)
    (change, rows), free = at.mended, fit.free
    scale, place = box.scale(fit.values)[free], box.place(fit.values)
    if free.any():
        follow, jacobian = at.by_values
        jacobian = jacobian.reshape(rows.size, -1)
        gram = (jacobian.T @ jacobian)[np.ix_(free, free)] * np.outer(scale, scale)
        gradient = (rows.ravel() @ jacobian)[free] * scale
    else:
        follow, gram, gradient = np.zeros((*change.shape, len(free))), np.zeros((0, 0)), scale
    now = np.sum((at.errors.misses * at.weights) ** 2) + np.sum(
        (at.errors.defects / at.leeway) ** 2
    )
    if not np.isfinite(now + gram.sum() + gradient.sum() + change.sum()):
        return at, math.inf
    move = _bounded_step(gram, gradient, place[free], math.inf)
    promise = float(now - np.sum(rows**2) - 2 * gradient @ move - move @ gram @ move)
    if promise < tolerance:
        return at, promise
    cost, share = problem.cost(fit, at.errors, at.leeway), 1.0
    for _ in range(_TRIES):
        full, linear = np.zeros(len(free)), np.zeros(len(free))
        full[free], linear[free] = move, move * scale
        values = np.where(free, box.values(place + full), fit.values)
        trial = replace(fit, values=values, states=fit.states + share * change + follow @ linear)
        trial, errors, reached = _corrected(at, trial, cost - share * promise / 2)
        if reached < cost:
            problem.losses.append(_loss(problem, trial, errors))
            return Smoother(problem, trial, errors, problem.slopes(trial)), promise
        share /= 3
        move = _bounded_step(gram, gradient, place[free], float(np.linalg.norm(move)) / 3)
    return at, promise


def noise_shown(at: Smoother) -> Array:
    """Return each measurement's noise: its misses' size, over what the states leave of it."""
    fit, samples = at.fit, at.problem.samples
    rows, noise = at.mended[1], fit.noise.copy()
    for column, used in enumerate(fit.used.T):
        expected = at.redundancy[used, column]
        if expected.sum() < 1:
            continue
        misses = rows[used, column] / at.weights[used, column]
        typical = MAD_TO_STD * np.median(np.abs(misses))
        tame = np.abs(misses) <= _WILD * max(typical, noise[column])
        dof = expected[tame].sum() - fit.free.sum() * used.sum() / fit.used.sum()
        noise[column] = math.sqrt(np.sum(misses[tame] ** 2) / max(dof, 1.0))
    return np.fmax(noise, samples.least_noise)


def drift_shown(at: Smoother) -> tuple[Array, Array]:
    """Return each state's defects' variance over the expected one, and their degrees of freedom.

    This is Förstner's estimate of variance components. Defects with slack do not count.
    """
    fit, measurements = at.fit, len(at.fit.noise)
    counted = fit.drift**2 * at.problem.samples.steps[:, None] > at.leeway**2 / 2
    squares = np.sum(at.mended[1][:, measurements:] ** 2 * counted, axis=0)
    dof = np.sum(at.redundancy[:, measurements:] * counted, axis=0)
    return np.where(dof > 1e-6, squares / np.maximum(dof, 1e-6), 1.0), dof


def _corrected(at: Smoother, trial: Fit, enough: float) -> tuple[Fit, Errors, float]:
    """Move a trial's states back towards the equations, until its cost is low enough."""
    problem = at.problem
    errors = problem.errors(trial)
    cost = problem.cost(trial, errors, at.leeway)
    for _ in range(_CORRECTIONS):
        if cost < enough or math.isinf(cost):
            break
        closer = replace(trial, states=trial.states + at.mend(errors)[0])
        left = problem.errors(closer)
        if (lower := problem.cost(closer, left, at.leeway)) >= cost:
            break
        trial, errors, cost = closer, left, lower
    return trial, errors, cost


def _bounded_step(gram: Array, gradient: Array, place: Array, radius: float) -> Array:
    """Minimise the quadratic model inside the unit box, damped to a length of about `radius`."""
    if not len(place):
        return place
    curvature, axes = np.linalg.eigh(gram)
    curvature, along = np.maximum(curvature, 0.0), axes.T @ gradient
    ridge = max(_RIDGE, 1e-15 * curvature[-1])
    while np.linalg.norm(along / (curvature + ridge)) > radius > 0:
        ridge *= 2
    move: Array = -axes @ (along / (curvature + ridge))
    if np.all((place + move >= 0) & (place + move <= 1)):
        return move
    from scipy.optimize import lsq_linear  # Slow to import, and seldom needed.

    root = np.sqrt(curvature + ridge)
    bounds = (-place, 1 - place)
    return np.asarray(lsq_linear(root[:, None] * axes.T, -along / root, bounds, "bvls", 1e-14).x)


def _loss(problem: Problem, fit: Fit, errors: Errors) -> float:
    misses = np.abs(errors.misses / problem.samples.spread)[fit.used].mean()
    return float(misses + np.abs(errors.defects / problem.sizes(fit)).mean())
