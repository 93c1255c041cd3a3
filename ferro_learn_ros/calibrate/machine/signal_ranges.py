"""How large a machine's signals are, and how noisy: all that the online estimator is told."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import casadi as ca
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.model.machine import Machine

_ORDER = 4
"""Of the differences that show noise. Smooth motion hardly shows in them."""
_LEAST_NOISE = 1e-5
"""Share of a signal's spread. With less, a filter's covariance would lose its digits."""
_LOOKS = 100
"""Samples at which the state is worked out, for its range."""


@dataclass(frozen=True)
class Range:
    """Where some signals usually are."""

    centre: Array
    spread: Array
    """A standard deviation, above zero."""

    @classmethod
    def of(cls, rows: Array) -> Range:
        """Measure it, whatever the gaps and outliers."""
        centre, spread = np.zeros(rows.shape[1]), np.ones(rows.shape[1])
        for index, column in enumerate(rows.T):
            if len(known := column[np.isfinite(column)]):
                low, high = np.quantile(known, [0.025, 0.975])
                centre[index] = (low + high) / 2
                spread[index] = (high - low) / 3.5 or np.ptp(known) or abs(low) or 1.0
        return cls(centre, spread)


@dataclass(frozen=True)
class Envelope:
    """The conditions under which a machine runs."""

    period: float
    """s between samples."""
    states: Range
    inputs: Range
    measured: Range
    noise: Array
    """Of each measurement; NaN for one that is never made."""

    @property
    def window(self) -> int:
        """Samples in the rolling window: enough to place a jump, and few enough for one tick."""
        return int(np.clip(0.6 / self.period, 128, 256))


def wrapping(machine: Machine) -> list[int]:
    """Return the measurements that read an angle, and so may jump by a turn."""
    x, u, p = machine.symbols()
    slopes = ca.jacobian(machine.measure(x, u, p), x)
    return [
        row
        for row in range(len(machine.measured))
        if any(slopes[row, i].is_one() or slopes[row, i].is_minus_one() for i in machine.angles)
    ]


class Inverter:
    """Finds a state that explains one sample."""

    def __init__(self, machine: Machine) -> None:
        x, u, p = machine.symbols()
        seen = machine.measure(x, u, p)
        both = ca.densify(ca.horzcat(seen, ca.jacobian(seen, x)).T)
        self._linearise = Kernel(ca.Function("seen", [x, u, p], [both]))

    def __call__(self, near: Array, inputs: Array, measured: Array, values: Array) -> Array:
        """What the sample does not show stays as in `near`."""
        state, known = near, np.isfinite(measured)
        for _ in range(10):
            rows = self._linearise(state, inputs, values)[0].reshape(len(measured), -1)[known]
            if not known.any() or not np.isfinite(rows).all():
                return near
            step = np.linalg.lstsq(rows[:, 1:], measured[known] - rows[:, 0], rcond=None)[0]
            state = state + step
            if np.abs(step).max() <= 1e-9 * np.abs(state).max():
                break
        return state


def envelope_of(machine: Machine, runs: Sequence[Run]) -> Envelope:
    """Measure it on logs."""
    period = float(np.median(np.concatenate([np.diff(run.time) for run in runs])))
    angles, readings = wrapping(machine), [run.measured.copy() for run in runs]
    for column in (each[:, index] for each in readings for index in angles):
        column[np.isfinite(column)] = np.unwrap(column[np.isfinite(column)])
    time, measured = np.concatenate([run.time for run in runs]), np.concatenate(readings)
    inputs, seen = np.concatenate([run.inputs for run in runs]), Range.of(measured)
    noise = np.array([_noise(time, column) for column in measured.T])
    noise = np.maximum(noise, _LEAST_NOISE * seen.spread)
    states = _states(machine, time, inputs, measured, seen)
    return Envelope(period, states, Range.of(inputs), seen, noise)


def _noise(time: Array, readings: Array) -> float:
    known = np.isfinite(readings)
    if known.sum() <= _ORDER:
        return float(np.std(readings[known])) if known.any() else np.nan
    times, values = (sliding_window_view(each[known], _ORDER + 1) for each in (time, readings))
    within = (np.diff(times) > 0).all(axis=1)  # one run
    if not within.any():
        return float(np.std(readings[known]))
    times, values = times[within], values[within]
    gaps = (times[:, :, None] - times[:, None, :]) / np.ptp(times, axis=1)[:, None, None]
    weights = 1 / np.prod(gaps + np.eye(_ORDER + 1), axis=2)
    sizes = np.abs(np.sum(weights * values, axis=1)) / np.linalg.norm(weights, axis=1)
    # A sensor that rests, or repeats its last reading, shows none of its noise.
    sizes = sizes[np.ptp(values, axis=1) > 0]
    return float(np.median(sizes) / 0.6745) if len(sizes) else 0.0


def _states(machine: Machine, time: Array, inputs: Array, measured: Array, seen: Range) -> Range:
    """Work the states out at some samples, and a little after each for the velocities."""
    index, count = np.arange(len(time)), len(machine.file.states)
    filled = np.full_like(measured, np.nan)
    for column, each in zip(filled.T, measured.T, strict=True):
        if (known := np.isfinite(each)).any():
            column[:] = np.interp(index, index[known], each[known])
    first = index[:: 1 + len(index) // _LOOKS]
    later = np.minimum(first + 5, index[-1])
    invert, values = Inverter(machine), machine.system.values()
    near = np.full(count, 1e-3)  # At zero, many equations have no slope or no value.
    states, after = (
        np.array([invert(near, inputs[i], filled[i], values) for i in rows])
        for rows in (first, later)
    )
    hidden = (states == near).all(axis=0)
    spans = np.where(time[later] > time[first], time[later] - time[first], np.nan)
    for position, velocity in machine.velocities.items():
        if hidden[velocity] and not hidden[position]:
            states[:, velocity] = (after - states)[:, position] / spans
            hidden[velocity] = False
    found = Range.of(states)
    unknown_size = max(1.0, float(np.max(np.abs(seen.centre) + seen.spread)))
    return Range(found.centre, np.where(hidden, unknown_size, found.spread))
