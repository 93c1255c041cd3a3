"""Tunes a few parameters of imperfect equations for their free run through whole logs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from ferro_learn_ros.core.messages import Array, Mask
from ferro_learn_ros.learn.inference.unit_box import Box
from ferro_learn_ros.learn.result import typical_of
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
_ITERATIONS, _NUDGE = 20, 1e-6
LEAST_GAIN = 0.005
"""The share of the error that is worth other values."""
FOLLOWS = 0.5
"""Of the columns' spread. A free run that errs by more has lost the logs, as in chaos, and its
error says nothing about the values."""


def output_error_fit(model: FittedMachine, runs: Sequence[Run], free: Mask) -> FreeRun:
    """Return the free run of the model with the values that make it err least.

    A run starts where its first samples show under the values, so the two are fitted in turn. A
    hidden state may need to move together with the values, which one of the rounds allows.
    """
    first = best = FreeRun.of(model, runs, work=_WORK)
    for together in (False, True, False) if np.isfinite(first.relative_error) else ():
        values = _least_squares(best, free, together=together)
        if values is not None:
            tried = FreeRun.of(replace(model, values=values), best.runs)
            if compare((tried.relative_error, best.relative_error), LEAST_GAIN).better:
                best = tried
        if together and best is first:
            break
    return best if best.relative_error < FOLLOWS else first


def _least_squares(run: FreeRun, free: Mask, *, together: bool) -> Array | None:
    """Return better values, if there are any. `together` with them, each run's start moves."""
    model, spread, count = run.model, column_spread(run.runs), int(free.sum())
    box, sizes = Box.of(model.machine.system.parameters), typical_of(np.vstack(run.states))[1]
    moved = np.diag(sizes)[: len(sizes) * together]
    start = np.append(box.place(model.values)[free], np.zeros(len(run.runs) * len(moved)))
    bounded = np.arange(len(start)) < count
    bounds = np.where(bounded, 0.0, -np.inf), np.where(bounded, 1.0, np.inf)

    def values(point: Array) -> Array:
        return np.where(free, box.values(point[:count] @ np.eye(len(free))[free]), model.values)

    @cache
    def of_run(index: int, at: tuple[float, ...], move: tuple[float, ...]) -> Array:
        window, own = run.windows[index], np.array(at)
        states = model.simulate(run.states[index][0] + np.array(move) @ moved, window, own)
        missed = model.errors(model.measure(states, window.inputs, own), window.measured) / spread
        return np.asarray(missed[np.isfinite(window.measured)])

    def misses(point: Array) -> Array:
        at, moves = tuple(values(point)), np.split(point[count:], len(run.runs))
        return np.concatenate([of_run(i, at, tuple(move)) for i, move in enumerate(moves)])

    def linearise(point: Array) -> Linearisation[Array]:
        errors, nudges = misses(point), np.where(point < 0.5, _NUDGE, -_NUDGE)
        slopes = np.array([misses(point + each) - errors for each in np.diag(nudges)])
        slopes = np.nan_to_num(slopes / nudges[:, None], posinf=0, neginf=0)
        of_run.cache_clear()
        hessian = slopes @ slopes.T
        hessian += 1e-12 * hessian.trace() * np.eye(len(point))
        cost, gradient = float(errors @ errors), slopes @ errors
        return dense_problem(
            point, cost, hessian, gradient, bounds, lambda at: np.sum(misses(at) ** 2)
        )

    damping = Damping(first=1e-6, rise=10.0, fall=10.0)
    found = minimise(linearise, start, _ITERATIONS, Tolerance(relative=LEAST_GAIN), damping)
    return values(found.point) if found.costs else None
