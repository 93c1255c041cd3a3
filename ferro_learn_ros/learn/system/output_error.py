"""Tunes a few parameters of imperfect equations for their free run through whole logs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ferro_learn_ros.core.messages import Array, Mask
from ferro_learn_ros.learn.inference.box import Box
from ferro_learn_ros.learn.system.free_run_error import FreeRun
from ferro_learn_ros.learn.system.rollout_error import column_spread
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.free_run import FittedMachine
from ferro_learn_ros.solve.comparison import compare
from ferro_learn_ros.solve.least_squares import (
    Damping,
    Linearisation,
    Tolerance,
    dense_problem,
    minimise,
)

MOST_PARAMETERS = 12
"""Each costs a free run in every iteration."""
_WORK = 1e8
"""Operations in a free run."""
_ROUNDS, _ITERATIONS, _NUDGE = 3, 20, 1e-6
_LEAST_GAIN = 0.005
"""The share of the error that is worth other values."""
FOLLOWS = 0.5
"""Of the columns' spread. A free run that errs by more has lost the logs, as in chaos, and its
error says nothing about the values."""


def output_error_fit(model: FittedMachine, runs: Sequence[Run], free: Mask) -> FreeRun:
    """Return the free run of the model with the values that make it err least.

    The starts depend on the values, so the two are fitted in turn.
    """
    first = best = FreeRun.of(model, runs, work=_WORK)
    for _ in range(_ROUNDS if np.isfinite(first.relative_error) else 0):
        if (values := _least_squares(best, free)) is None:
            break
        tried = FreeRun.of(replace(model, values=values), best.runs)
        if not compare((tried.relative_error, best.relative_error), _LEAST_GAIN).better:
            break
        best = tried
    return best if best.relative_error < FOLLOWS else first


def _least_squares(run: FreeRun, free: Mask) -> Array | None:
    """Return better values for the same starts, if there are any."""
    model, spread = run.model, column_spread(run.runs)
    box = Box.of(model.machine.system.parameters)
    start, moved = box.place(model.values), np.eye(len(free))[free]

    def values(place: Array) -> Array:
        return np.where(free, box.values(place @ moved), model.values)

    def misses(place: Array) -> Array:
        errors, at = [], values(place)
        for states, window in zip(run.states, run.windows, strict=True):
            predicted = model.measure(model.simulate(states[0], window, at), window.inputs, at)
            missed = model.errors(predicted, window.measured) / spread
            errors.append(missed[np.isfinite(window.measured)])
        return np.concatenate(errors)

    def linearise(place: Array) -> Linearisation[Array]:
        errors, nudges = misses(place), np.where(place < 0.5, _NUDGE, -_NUDGE)
        slopes = np.array([misses(place + each) - errors for each in np.diag(nudges)])
        slopes = np.nan_to_num(slopes / nudges[:, None], posinf=0, neginf=0)
        hessian, bounds = slopes @ slopes.T, (0 * place, 0 * place + 1)
        hessian += 1e-12 * hessian.trace() * np.eye(len(place))
        return dense_problem(
            place,
            float(errors @ errors),
            hessian,
            slopes @ errors,
            bounds,
            lambda at: np.sum(misses(at) ** 2),
        )

    damping = Damping(first=1e-6, rise=10.0, fall=10.0)
    found = minimise(linearise, start[free], _ITERATIONS, Tolerance(relative=_LEAST_GAIN), damping)
    return values(found.point) if found.costs else None
