"""Predicts many stretches of a log from their starts, and measures the error at each horizon."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import casadi as ca
import numpy as np

from ferro_learn_ros.core.charts import Chart, Series
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.learn.system.tracks import (
    TooLittleDataError,
    direct_columns,
    seen_states,
    step_inputs,
)
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.batch import Batch
from ferro_learn_ros.model.machine import Machine

MODEL, PHYSICS, UNCHANGED = "model", "physics alone", "nothing changes"

_MOST_STARTS, _MOST_STEPS = 160, 500
"""These bound the work. A longer horizon takes steps of several samples."""
_LEAD_IN = 40
"""Steps before a start, from which the states that are not measured are estimated."""
_ITERATIONS = 8
"""Of that estimate."""
_RUNAWAY = 1e3
"""A prediction that errs by this many times the data's spread has diverged."""
_MOST_CHARTS = 8
"""Of one kind, each for one column."""


@dataclass(frozen=True)
class Forecast:
    """Predictions of the measured columns. Arrays are (horizons, starts, columns)."""

    columns: tuple[str, ...]
    horizons: Array
    """s, from zero."""
    measured: Array
    """NaN where a sample is missing."""
    predicted: Mapping[str, Array]
    """By model."""
    spread: Array
    """Each column's standard deviation."""

    def diverged(self, model: str) -> int:
        """Return how many of the predictions ran away."""
        return int(self.runaways(model).sum())

    def runaways(self, model: str) -> Array:
        """Return for each start whether its prediction did."""
        with np.errstate(all="ignore"):
            moved = np.abs(self.predicted[model] - self.predicted[UNCHANGED]) / self.spread
        return np.asarray(~(moved < _RUNAWAY).all(axis=(0, 2)))

    def errors(self, model: str) -> Array:
        """Return the root mean square error, (horizons, columns). A runaway makes it infinite."""
        known = np.isfinite(self.measured)
        with np.errstate(all="ignore"):
            squares = np.where(known, (self.predicted[model] - self.measured) ** 2, 0)
            squares[np.isnan(squares)] = np.inf
            errors: Array = np.sqrt(squares.sum(axis=1) / known.sum(axis=1))
        return errors

    def relative(self, model: str) -> Array:
        """Return the error at each horizon, over all columns, each against its spread."""
        return _root_mean_square(self.errors(model) / self.spread, axis=1)

    def overall(self, model: str) -> float:
        """Return that error over all horizons."""
        return float(_root_mean_square(self.relative(model)[1:], axis=0))

    def error_charts(self) -> list[Chart]:
        """Draw each column's error against the horizon."""
        errors = {name: self.errors(name)[1:] for name in self.predicted}
        return [
            Chart(
                f"RMS error of {column}",
                "horizon, s",
                [Series(name, self.horizons[1:], each[:, i]) for name, each in errors.items()],
                log_y=bool((errors[MODEL][:, i] > 0).any()),
            )
            for i, column in enumerate(self.columns[:_MOST_CHARTS])
        ]

    def example_charts(self) -> list[Chart]:
        """Draw the prediction whose error is the median."""
        with np.errstate(all="ignore"):
            errors = np.nansum(((self.predicted[MODEL] - self.measured) / self.spread) ** 2, (0, 2))
        start = np.argsort(errors)[len(errors) // 2]
        shown = {name: each for name, each in self.predicted.items() if name != UNCHANGED}
        return [
            Chart(
                column,
                "horizon, s",
                [
                    *(
                        Series(name, self.horizons, each[:, start, i])
                        for name, each in shown.items()
                    ),
                    Series("measured", self.horizons, self.measured[:, start, i], "dots"),
                ],
            )
            for i, column in enumerate(self.columns[:_MOST_CHARTS])
        ]


def sample_interval(runs: Sequence[Run]) -> float:
    """Return the usual time between two samples of the column that has the most."""
    column = np.argmax(sum(np.isfinite(run.measured).sum(axis=0) for run in runs))
    intervals = [np.diff(run.time[np.isfinite(run.measured[:, column])]) for run in runs]
    return float(np.median(np.concatenate(intervals)))


def column_spread(runs: Sequence[Run]) -> Array:
    """Return each column's standard deviation, or 1 for one that is constant or absent."""
    columns = [each[np.isfinite(each)] for each in np.concatenate([r.measured for r in runs]).T]
    moves = [len(each) and np.ptp(each) > 1e-9 * np.abs(each).max() for each in columns]
    return np.array(
        [each.std() if moved else 1.0 for each, moved in zip(columns, moves, strict=True)]
    )


def forecast(
    models: Mapping[str, Machine],
    values: Array,
    longest_step: float,
    runs: Sequence[Run],
    horizon: float,
    spread: Array,
) -> Forecast:
    """Predict with each of `models`, which has `MODEL`, just as `rollout` would.

    Each prediction starts from one sample. Where that lacks states, they are fitted to the steps
    before it. No prediction sees a measurement from after its start.
    """
    machine, dt = models[MODEL], sample_interval(runs)
    dt *= math.ceil(horizon / dt / _MOST_STEPS)
    steps = max(1, round(horizon / dt))
    steppers = {
        name: Batch(each.stepper(values, dt, longest_step)) for name, each in models.items()
    }
    x, u, _ = machine.symbols()
    measure = Batch(ca.Function("measure", [x, u], [machine.measure(x, u, values)]))

    seen = seen_states(machine, values, runs)
    whole = np.any([np.isfinite(each).any(axis=0).all() for each in seen])
    lead = 0 if whole else min(_LEAD_IN, max(steps // 2, 2 * x.numel()))
    states, measured, means, inputs = _windows(machine, runs, seen, dt, lead, steps)
    present = np.asarray(np.isfinite(measured).any(axis=(0, 1)))
    turns = np.zeros(len(present))
    for column, (state, gain, _) in direct_columns(machine, values).items():
        turns[column] = 2 * np.pi * abs(gain) * (state in machine.angles)

    def nearest(predicted: Array, to: Array) -> Array:
        """Move angles by whole turns."""
        with np.errstate(all="ignore"):
            laps = np.nan_to_num(np.round((predicted - to) / np.where(turns, turns, np.inf)))
            moved: Array = predicted - laps * turns
        return moved

    def predict(name: str, start: Array, span: slice) -> tuple[Array, Array]:
        path = [start]
        for held in means[span][:-1]:
            path += steppers[name](path[-1], held)
        columns = [measure(*pair)[0] for pair in zip(path, inputs[span], strict=True)]
        return path[-1], nearest(np.array(columns), measured[span])

    start = states[0]
    if lead:
        before = slice(lead + 1)

        def misses(first: Array) -> Array:
            errors = (predict(MODEL, first, before)[1] - measured[before]) / spread
            return np.hstack(list(np.where(np.isnan(measured[before]), 0, errors)))

        start, _ = predict(MODEL, _least_squares(misses, _guess(machine, states, dt)), before)
    after = slice(lead, None)
    predicted = {name: predict(name, start, after)[1] for name in models}
    first = np.where(np.isnan(measured[lead]), predicted[MODEL][0], measured[lead])
    predicted[UNCHANGED] = nearest(first, measured[after])
    return Forecast(
        tuple(name for name, kept in zip(machine.measured, present, strict=True) if kept),
        dt * np.arange(steps + 1, dtype=np.float64),
        measured[after][..., present],
        {name: each[..., present] for name, each in predicted.items()},
        spread[present],
    )


def _windows(
    machine: Machine, runs: Sequence[Run], seen: Sequence[Array], dt: float, lead: int, steps: int
) -> list[Array]:
    """Return the states, columns, steps' inputs and nodes' inputs, as (nodes, starts, each)."""
    grids, starts = [], []
    for run, states in zip(runs, seen, strict=True):
        count = int(run.duration / dt + 1e-3) + 1
        if count > 100 * len(run.time):  # A clock that leapt. Only what came before it is used.
            count = 100 * len(run.time)
        time = run.time[0] + dt * np.arange(count + 1)
        means, rises = step_inputs(run, time, hold=machine.file.hold)
        both = [_resampled(run.time, each, time[:-1], dt) for each in (states, run.measured)]
        grids.append([*both, means, means - rises / 2])
        firsts = np.arange(max(count - lead - steps, 0))
        ready = np.asarray(
            np.isfinite(both[1]).any(axis=1) if lead else np.isfinite(both[0]).all(axis=1)
        )
        starts += [(len(grids) - 1, first) for first in firsts[ready[firsts + lead]]]
    if not starts:
        raise TooLittleDataError(f"No run is long enough to predict {steps * dt:.3g} s of it.")
    chosen = np.linspace(0, len(starts) - 1, min(len(starts), _MOST_STARTS)).round().astype(int)
    each = [[a[starts[i][1] :][: lead + steps + 1] for a in grids[starts[i][0]]] for i in chosen]
    return [np.stack(arrays, axis=1) for arrays in zip(*each, strict=True)]


def _resampled(time: Array, columns: Array, grid: Array, dt: float) -> Array:
    """Interpolate each column, but not across a gap. A jump, such as an angle's, is not blurred."""
    result = np.full((len(grid), columns.shape[1]), np.nan)
    for index, column in enumerate(columns.T):
        own, values = time[np.isfinite(column)], column[np.isfinite(column)]
        if len(own) > 1:
            place = np.interp(grid, own, np.arange(len(own)))
            near, left = place.round().astype(int), np.minimum(place.astype(int), len(own) - 2)
            jumps = np.abs(np.diff(values)) > np.ptp(values) / 2
            between = np.where(jumps[left], values[near], np.interp(grid, own, values))
            result[:, index] = np.where(np.abs(own[near] - grid) < 0.75 * dt, between, np.nan)
    return result


def _guess(machine: Machine, states: Array, dt: float) -> Array:
    """Return the first state: as measured, or from its position's first change, or else zero."""
    earliest = np.take_along_axis(states, np.isfinite(states).argmax(axis=0)[None], axis=0)[0]
    for position, velocity in machine.velocities.items():
        slope = (states[2, :, position] - states[0, :, position]) / (2 * dt)
        earliest[:, velocity] = np.where(
            np.isnan(earliest[:, velocity]), slope, earliest[:, velocity]
        )
    guess: Array = np.nan_to_num(earliest)
    return guess


def _least_squares(errors: Callable[[Array], Array], rows: Array) -> Array:
    """Solve one small problem for each row, all at once, by damped Gauss-Newton steps."""
    damping, eye = np.full((len(rows), 1, 1), 1e-6), np.eye(rows.shape[1])
    with np.errstate(all="ignore"):
        now = errors(rows)
        for _ in range(_ITERATIONS):
            nudges = 1e-6 * np.maximum(np.abs(rows).max(axis=0), 1e-2)
            slopes = [(errors(rows + nudge) - now) / nudge.sum() for nudge in np.diag(nudges)]
            across = np.nan_to_num(np.stack(slopes, axis=1), posinf=0, neginf=0).clip(-1e50, 1e50)
            hessian = across @ across.swapaxes(1, 2)
            hessian = hessian + eye * (damping * hessian + 1e-12)
            tried = rows - np.linalg.solve(hessian, across @ now[..., None])[..., 0]
            then = errors(tried)
            better = (np.sum(then**2, axis=1) < np.sum(now**2, axis=1))[:, None]
            gain = np.nansum(np.where(better, now**2 - then**2, 0)) / np.nansum(now**2)
            rows, now = np.where(better, tried, rows), np.where(better, then, now)
            damping = np.where(better[..., None], damping / 10, damping * 300)
            if better.mean() > 0.5 and gain < 1e-3:
                break
    return rows


def _root_mean_square(values: Array, axis: int) -> Array:
    known = ~np.isnan(values)
    with np.errstate(all="ignore"):
        result: Array = np.sqrt(np.where(known, values**2, 0).sum(axis) / known.sum(axis))
    return result
