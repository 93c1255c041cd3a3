"""Continuation from a loose fit, which follows the data, to one that obeys the equations."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.learn.inference.residuals import has_short_memory, is_white
from ferro_learn_ros.learn.shooting.gauss_newton import (
    descend,
    linearise,
    reweigh,
    variance_components,
    with_estimated_noise,
)
from ferro_learn_ros.learn.shooting.problem import LOSS, Fit, ShootingProblem
from ferro_learn_ros.learn.shooting.smoother import Smoother

CLOSE = 0.01
"""A fall in cost that is not worth a step: a tenth of a standard deviation."""
_ROUNDS = 30
_TIGHTER = 8.0
"""By which each stage divides the drift."""
_EXACT = 0.05
"""Degrees of freedom left to the defects, below which the equations hold as if exactly."""
_PERIODS = 3.0
"""Of the motion: the horizon over which a misfit is measured."""
_CLEAR = 5.0
"""Times its noise, that a signal must range over to be more than filtered noise."""
_MOST_MISFIT = 0.1
"""A misfit beyond which a longer horizon only bends the parameters."""


@dataclass(frozen=True)
class Settled:
    """One model of the data, at both ends of its horizon."""

    loose: Smoother
    """With the drift that the data show."""
    tight: Smoother
    """With the least drift that was reached."""
    misfit: Array
    """For each measurement, the error that is not white noise, as a share of its spread."""
    white: bool
    """Whether the equations hold exactly, and leave white noise."""
    exact: bool
    """Whether they hold exactly, and leave noise that is white or has a short memory."""

    @property
    def worst(self) -> float:
        """The largest misfit. A signal that hardly moves does not count."""
        samples = self.loose.problem.samples
        clear = samples.spread > _CLEAR * samples.noise_bound
        return float(np.max(self.misfit[clear] if clear.any() else self.misfit))

    @property
    def best(self) -> Smoother:
        """The end whose model of the errors is right."""
        return self.tight if self.exact else self.loose


def relax(at: Smoother, rounds: int = _ROUNDS) -> Smoother:
    """Fit the values together with the noise and the drift, until none of them moves."""
    samples = at.problem.samples
    for _ in range(rounds):
        at, predicted_fall = descend(at, 1, 10 * CLOSE)
        settled_down = True
        for _ in range(2):
            ratio, dof = variance_components(at)
            noise = np.minimum(with_estimated_noise(at).noise, 1.5 * samples.noise_bound)
            if not np.isfinite(ratio.sum() + noise.sum()):
                return at
            moving = np.abs(np.log(ratio + 1e-12)) > np.sqrt(2 / (dof + 1e-12)) + 0.15
            settled_down &= not moving.any() and np.allclose(noise, at.fit.noise, rtol=0.1, atol=0)
            drift = at.fit.drift * np.sqrt(np.clip(ratio, 0.04, 100.0) ** (dof > 0.5))
            at = reweigh(at, replace(at.fit, noise=noise, drift=drift))
            if settled_down:
                break
        if settled_down and predicted_fall < 4:
            break
    return at


def settle(problem: ShootingProblem, fit: Fit) -> Settled:
    """Take a relaxed fit to the longest horizon over which its equations hold."""
    loose = relax(linearise(problem, problem.refined(fit)), _ROUNDS // 3)
    # What looked like a spike counts again if the fit passes through it.
    near = np.abs(loose.errors.misses) < LOSS.threshold * loose.fit.noise
    if (used := loose.fit.used | (near & problem.samples.seen)).sum() > loose.fit.used.sum():
        loose = reweigh(loose, replace(loose.fit, used=used))
    tight, misfit, predicted_fall = _tighten(loose)
    series = residual_series(tight)
    held = _freedom(tight) < _EXACT and predicted_fall < 4
    white = held and all(map(is_white, series))
    exact = held and all(is_white(each) or has_short_memory(each) for each in series)
    return Settled(loose, tight, misfit * (not white), white, exact)


def residual_series(at: Smoother) -> list[Array]:
    """Return each measurement's weighed misses, in order of time."""
    weighed = at.errors.misses * at.weights
    return [weighed[used, column] for column, used in enumerate(at.fit.used.T)]


def horizon(at: Smoother) -> float:
    """Return for how many seconds a fit's states follow the equations before the data pull them."""
    samples, size = at.problem.samples, at.fit.states.shape[1]
    return float(samples.steps.sum() / (np.sum(~samples.linked) + _freedom(at) / size))


def _tighten(at: Smoother) -> tuple[Smoother, Array, float]:
    """Shrink the drift in stages. Return the last, the misfit, and the predicted fall."""
    problem, noise = at.problem, at.fit.noise
    far, misfit = _PERIODS * period(at), None
    for _ in range(_ROUNDS):
        freedom = _freedom(at)
        # With little freedom left, it falls as the square of the drift.
        factor = _TIGHTER if freedom > 2 else max(2 * math.sqrt(freedom / _EXACT), 1.0)
        at = reweigh(at, replace(at.fit, drift=at.fit.drift / factor))
        at = descend(at, 4, 1.0)[0]
        at = reweigh(at, with_estimated_noise(at))
        if misfit is None and horizon(at) > far:
            misfit = _misfit(at, noise)
        if _freedom(at) < _EXACT or (misfit is not None and misfit.max() > _MOST_MISFIT):
            break
    finer = problem.refined(at.fit)
    if np.any(np.asarray(finer.parts) > np.asarray(at.fit.parts)) or np.any(finer.inexact):
        at = linearise(problem, finer)
    at, predicted_fall = descend(at, 12, 0.3)
    return at, _misfit(at, noise) if misfit is None else misfit, predicted_fall


def _freedom(at: Smoother) -> float:
    return float(variance_components(at)[1].sum())


def period(at: Smoother) -> float:
    """Return the period of a sine that is as fast as the fastest measurement, in seconds."""
    samples, fit = at.problem.samples, at.fit
    seen = at.problem.measure(fit.states, samples.inputs, fit.rows)[:, samples.seen.any(axis=0)]
    moves = np.abs(np.diff(seen, axis=0)[samples.linked[:-1]]).sum(axis=0)
    # A sine travels four amplitudes in a period.
    periods = moves / (4 * math.sqrt(2) * samples.spread[samples.seen.any(axis=0)])
    return float(samples.steps.sum() / max(np.nanmax(periods), 1e-9))


def _misfit(at: Smoother, noise: Array) -> Array:
    """Return the misses' size, less outliers and noise, as a share of each measurement's spread."""
    samples = at.problem.samples
    misses = samples.without_spikes(np.where(samples.seen, at.errors.misses, np.nan), noise)
    shares = np.zeros(len(noise))
    for column, values in enumerate(misses.T):
        series = values[np.isfinite(values)]
        quiet = samples.spread[column] < _CLEAR * samples.noise_bound[column]
        if not (is_white(series) or (quiet and has_short_memory(series))):
            lasting = np.mean(series[1:] * series[:-1])
            excess = max(lasting, np.mean(series**2) - noise[column] ** 2, 0.0)
            shares[column] = math.sqrt(excess) / samples.spread[column]
    return shares
