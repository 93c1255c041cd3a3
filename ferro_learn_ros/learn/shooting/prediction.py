"""Tunes an imperfect model for what it is used for: predicting from an estimated state.

When the errors are neither noise nor random disturbances, no values are true, and maximum
likelihood is not optimal. Short horizons then fit the sensors' filters, and long ones bend every
parameter to keep the phase. This minimises the error over one period of the motion.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.learn.shooting.continuation import period
from ferro_learn_ros.learn.shooting.problem import LOSS
from ferro_learn_ros.learn.shooting.smoother import Smoother
from ferro_learn_ros.learn.shooting.windows import RolloutWindows
from ferro_learn_ros.solve.least_squares import (
    Damping,
    Linearisation,
    Tolerance,
    dense_problem,
    minimise,
)

_STAGGER = 3
"""Predictions that cover each sample, so that they do not all start at one phase of a swing."""
_LONGEST, _SHORTEST = 400, 8
"""Samples in a prediction."""
_MOST_ERROR = 0.3
"""Of a signal's spread: an error at which the horizon is too long, as for an unstable plant."""
_STEPS, _DAMPING = 12, Damping(first=1e-6, rise=30.0, fall=30.0, attempts=6)
_ALIKE = 2.0
"""The ratio within which the defects' variance, at every time scale, is that of random pushes."""


@dataclass(frozen=True)
class Prediction:
    """Values, and the weighed errors of their predictions."""

    values: Array
    jacobian: Array
    residuals: Array
    seconds: float


def is_disturbed(at: Smoother) -> bool:
    """Say whether the defects look like the random pushes that a loose fit assumes."""
    count = len(at.fit.noise)
    found, chance = at.fixed[1][:, count:], at.simulate(4)[1][:, count:]
    material = at.redundancy[:, count:].sum(axis=0) > 3
    while len(found) >= 16:
        ratio = np.mean(found**2, axis=0) / np.mean(chance**2, axis=(0, 2))
        allowed = np.log(_ALIKE) + 3 * np.sqrt(2 / len(found))
        if np.any(np.abs(np.log(ratio[material])) > allowed):
            return False
        found, chance = (each[:-1:2] + each[1::2] for each in (found, chance))
    return True


def predict_best(at: Smoother) -> Prediction | None:
    """Return the values that predict best from a loose fit's states, unless none predict."""
    samples, box, values = at.problem.samples, at.problem.box(at.fit), at.fit.values
    usual = float(np.median(samples.steps[samples.linked]))
    length = int(min(period(at) / usual, _LONGEST, len(samples.time) / 4))
    while length >= _SHORTEST:
        errors, jacobian = _predict(at, values, length, slopes=True)
        size = np.sqrt(np.sum(np.nan_to_num(errors) ** 2, axis=0) / np.isfinite(errors).sum(axis=0))
        size = np.fmax(size.reshape(_STAGGER, -1).mean(axis=0), samples.least_noise)
        if np.all(size < _MOST_ERROR * samples.spread + 2 * samples.noise_bound):
            break
        length //= 2
    else:
        return None
    noise = np.tile(size, _STAGGER)

    @cache
    def weighted(*place: float) -> tuple[Prediction, Array]:
        found = box.values(np.array(place))
        misses, slopes = (
            (errors, jacobian) if place == start else _predict(at, found, length, slopes=True)
        )
        robust = np.sqrt(LOSS.weight(np.nan_to_num(misses / noise) ** 2) / _STAGGER)
        weights = np.isfinite(misses) * robust / noise
        return Prediction(found, slopes * weights[..., None], misses * weights, seconds), weights

    def linearise(place: Array) -> Linearisation[Array]:
        here, weights = weighted(*place)
        flat = (here.jacobian * box.scale(here.values)).reshape(errors.size, -1)
        return dense_problem(
            place,
            float(np.nansum(here.residuals**2)),
            flat.T @ flat + np.eye(len(place)),
            np.nan_to_num(here.residuals).ravel() @ flat,
            (np.zeros(len(place)), np.ones(len(place))),
            lambda tried: np.nansum((_predict(at, box.values(tried), length)[0] * weights) ** 2),
        )

    start, seconds = tuple(box.place(values)), length * usual
    found = minimise(linearise, np.array(start), _STEPS, Tolerance(relative=1e-4), _DAMPING)
    return weighted(*found.point)[0]


def _predict(at: Smoother, values: Array, length: int, slopes: bool = False) -> tuple[Array, Array]:
    """Return the predictions' errors, (samples, staggers × measurements), and their Jacobian."""
    fit, samples, count = at.fit, at.problem.samples, len(at.fit.states)
    assert fit.parts is not None
    fresh = ~np.roll(samples.linked, 1)
    age = np.arange(count) - np.maximum.accumulate(np.arange(count) * fresh)
    # The windows of each stagger cover all samples, and the staggers lie end to end.
    firsts = np.flatnonzero(
        [fresh | (age % length == length * i // _STAGGER) for i in range(_STAGGER)]
    )
    counts = np.diff(firsts, append=_STAGGER * count)
    windows = RolloutWindows(
        at.problem, firsts % count, counts, fit.parts, np.isfinite(samples.despiked)
    )
    starts, logged = fit.states[windows.first], np.arange(counts.max()) < counts[:, None]

    def by_sample(each: Array) -> Array:
        return np.hstack(np.split(each[logged], _STAGGER))

    if not slopes:
        return by_sample(windows.errors(starts, values)), np.zeros(0)
    errors, jacobian = windows.linearised(starts, values, free=False)
    return by_sample(errors), by_sample(jacobian)
