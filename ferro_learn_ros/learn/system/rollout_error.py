"""Predicts many segments of a log from their starts, and measures the error at each horizon."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from ferro_learn_ros.core.charts import Chart, Series
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.learn.system.tracks import TooLittleDataError, measured_states
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.free_run import FittedMachine, FreeRunWindow
from ferro_learn_ros.solve.comparison import Comparison, compare

MODEL, PHYSICS, UNCHANGED = "model", "physics alone", "nothing changes"

_MOST_STARTS, _MOST_STEPS = 160, 500
"""These bound the work. A longer horizon takes steps of several samples."""
_LEAD_IN = 40
"""Steps before a start, from which the states that are not measured are estimated."""
_RUNAWAY = 1e3
"""A prediction that errs by this many times the data's spread has diverged."""
MOST_CHARTS = 8
"""Of one kind, each for one column."""


@dataclass(frozen=True)
class HorizonErrors:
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

    def by_start(self, model: str) -> Array:
        """Return each prediction's error over all horizons and columns, or infinity."""
        known = np.isfinite(self.measured[1:])
        with np.errstate(all="ignore"):
            missed = (self.predicted[model] - self.measured)[1:] / self.spread
            squares = np.where(known, missed**2, 0).sum(axis=(0, 2))
            errors = np.sqrt(squares / np.maximum(known.sum(axis=(0, 2)), 1))
        return np.where(self.runaways(model), np.inf, errors)

    def compared(self, model: str, baseline: str) -> Comparison:
        """Compare two of the models, prediction by prediction."""
        return compare((self.by_start(model), self.by_start(baseline)))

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
            for i, column in enumerate(self.columns[:MOST_CHARTS])
        ]

    def example_charts(self) -> list[Chart]:
        """Draw the prediction whose error is the median."""
        start = np.argsort(self.by_start(MODEL))[self.measured.shape[1] // 2]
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
            for i, column in enumerate(self.columns[:MOST_CHARTS])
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


def horizon_errors(
    models: Mapping[str, FittedMachine], runs: Sequence[Run], horizon: float, spread: Array
) -> HorizonErrors:
    """Predict with each of `models`, which has `MODEL`, treating the inputs as its fit did.

    Each prediction starts from one sample. Where that lacks states, they are fitted to the samples
    before it. No prediction sees a measurement from after its start.
    """
    model, dt = models[MODEL], sample_interval(runs)
    dt *= math.ceil(horizon / dt / _MOST_STEPS)
    steps, states = max(1, round(horizon / dt)), measured_states(model.machine, model.values, runs)
    whole = np.any([np.isfinite(each).any(axis=0).all() for each in states])
    lead = 0 if whole else min(_LEAD_IN, max(steps // 2, 2 * states[0].shape[1]))
    windows = _windows(model, runs, states, dt, lead, steps)
    before, windows = [each[: lead + 1] for each in windows], [each[lead:] for each in windows]
    starts = model.starts(before, exact_at_end=True)
    starts = np.array([model.simulate(*pair)[-1] for pair in zip(starts, before, strict=True)])

    measured = np.stack([each.measured for each in windows], axis=1)
    predicted = {}
    for name, each in models.items():
        pairs = zip(starts, windows, strict=True)
        predicted[name] = np.stack(
            [each.measure(each.simulate(x, w), w.inputs) for x, w in pairs], axis=1
        )
    first = np.where(np.isnan(measured[0]), predicted[MODEL][0], measured[0])
    predicted[UNCHANGED] = np.broadcast_to(first, measured.shape)
    present = np.asarray(np.isfinite(measured).any(axis=(0, 1)))
    return HorizonErrors(
        tuple(compress(model.machine.measured, present)),
        dt * np.arange(steps + 1, dtype=np.float64),
        measured[..., present],
        {name: model.nearest(each, measured)[..., present] for name, each in predicted.items()},
        spread[present],
    )


def _windows(
    model: FittedMachine,
    runs: Sequence[Run],
    states: Sequence[Array],
    dt: float,
    lead: int,
    steps: int,
) -> list[FreeRunWindow]:
    """Return evenly spaced windows on a grid of `dt`, from starts at which enough is measured."""
    whole, starts = [], []
    for run, shown in zip(runs, states, strict=True):
        # Of a clock that jumped, only what came before is used.
        count = min(int(run.duration / dt + 1e-3) + 1, 100 * len(run.time))
        if count <= lead + steps:
            continue
        grid = run.time[0] + dt * np.arange(count, dtype=np.float64)
        own, measured = (_resampled(run.time, each, grid, dt) for each in (shown, run.measured))
        whole.append(model.window(run.time, run.inputs, measured, grid))
        ready = np.isfinite(measured).any(axis=1) if lead else np.isfinite(own).all(axis=1)
        starts += [
            (whole[-1], first) for first in np.flatnonzero(np.asarray(ready)[lead : count - steps])
        ]
    if not starts:
        raise TooLittleDataError(f"No run is long enough to predict {steps * dt:.3g} s of it.")
    chosen = np.linspace(0, len(starts) - 1, min(len(starts), _MOST_STARTS)).round().astype(int)
    return [run[first : first + lead + steps + 1] for run, first in (starts[i] for i in chosen)]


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


def _root_mean_square(values: Array, axis: int) -> Array:
    known = ~np.isnan(values)
    with np.errstate(all="ignore"):
        result: Array = np.sqrt(np.where(known, values**2, 0).sum(axis) / known.sum(axis))
    return result
