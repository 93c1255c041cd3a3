"""A first guess of the states, from the data alone."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ferro_learn_ros.core.messages import Array, Mask
from ferro_learn_ros.learn.shooting.gauss_newton import descend, linearise
from ferro_learn_ros.learn.shooting.problem import Fit, ShootingProblem
from ferro_learn_ros.solve.least_squares import minimise_rows

_INVERSIONS = 12
"""Gauss–Newton steps that turn each sample's measurements into states."""
_KINEMATIC = 0.03
"""How much of its motion an equation like `x: v` may miss at first. The others may miss all."""
_HIDDEN_DRIFT = 1e-3


def first_fit(problem: ShootingProblem, values: Array, fill: Array) -> Fit:
    """Return states that match the measurements. Those that none shows start at `fill`."""
    samples = problem.samples
    states, shown = _inverted(problem, _smoothed(problem), values, fill)
    for _ in range(2):  # A velocity's own rate may be a state too.
        for position, velocity in problem.machine.velocities.items():
            if shown[position] and not shown[velocity]:
                for rows in samples.slices:
                    states[rows, velocity] = np.gradient(states[rows, position], samples.time[rows])
                shown[velocity] = True
    fit = fit_at(problem, values, states)
    if shown.all():
        return fit
    # The hidden states obey their equations, driven by those that are shown.
    fit = replace(fit, free=~fit.free, drift=np.where(shown, 1.0, _HIDDEN_DRIFT) * fit.drift)
    return fit_at(problem, values, descend(linearise(problem, fit), 4, 1.0)[0].fit.states)


def fit_at(problem: ShootingProblem, values: Array, states: Array) -> Fit:
    """Return a fit at this point, which trusts the data far more than the equations."""
    samples, count = problem.samples, len(values)
    fit = Fit(
        values=values,
        free=np.ones(count, dtype=bool),
        layout=np.broadcast_to(np.arange(count), (len(states), count)),
        states=states,
        used=np.isfinite(samples.despiked),
        noise=samples.noise_bound,
        drift=np.ones(states.shape[1]),
        slack=np.zeros_like(states),
    )
    steps = samples.steps[samples.linked]
    moves = np.diff(states, axis=0)[samples.linked[:-1]]
    drift = np.sqrt(np.sum(moves**2, axis=0) / steps.sum())
    # A state that has not moved yet is taken to be as active as the others.
    sizes = problem.sizes(fit)
    activity = max(float(np.max(drift / sizes)), 1 / math.sqrt(steps.sum() * len(steps)))
    drift = np.where(drift > 1e-6 * sizes, drift, sizes * activity)
    drift[list(problem.machine.velocities)] *= _KINEMATIC
    return replace(fit, drift=drift)


def _smoothed(problem: ShootingProblem) -> Array:
    """Return the measurements at every sample, averaged until noise no longer hides their slope."""
    samples = problem.samples
    result = np.full_like(samples.measured, np.nan)
    for run in samples.slices:
        for column, values in enumerate(samples.despiked[run].T):
            time, known = samples.time[run], np.isfinite(values)
            if not known.any():
                continue
            series, lag = values[known], 1
            while lag < len(series) / 40 and (
                np.std(series[lag:] - series[:-lag]) < 4 * samples.noise_bound[column]
            ):
                lag *= 2
            window = np.hanning(2 * lag + 1)
            padded = np.pad(series, lag, "reflect", reflect_type="odd")
            smooth = np.convolve(padded, window / window.sum(), "valid")
            result[run, column] = np.interp(time, time[known], smooth)
    return result


def _inverted(
    problem: ShootingProblem, target: Array, values: Array, fill: Array
) -> tuple[Array, Mask]:
    """Solve the measurements for the states, sample by sample. Also say which states they show."""
    samples, size = problem.samples, len(fill)
    states, rows = np.tile(fill, (len(target), 1)), np.tile(values, (len(target), 1))
    weights = np.isfinite(target) / samples.spread
    target, shown = np.nan_to_num(target), np.zeros(size, dtype=bool)

    def misses(states: Array) -> Array:
        return np.asarray((problem.measure(states, samples.inputs, rows) - target) * weights)

    def slopes(states: Array) -> Array:
        both = problem.measure.with_slopes(states, samples.inputs, rows)[1]
        by_state: Array = both[:, :, :size] * weights[:, :, None]
        shown[by_state.any(axis=(0, 1))] = True
        return by_state

    states = minimise_rows(misses, states, _INVERSIONS, slopes)
    for run in samples.slices:
        for angle in problem.machine.angles:
            states[run, angle] = np.unwrap(states[run, angle])
    return states, shown
