"""Runs a fitted machine on a log's inputs, from a state that the log's first samples show."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.model.batch import Batch
from ferro_learn_ros.model.contact.machine import LONGEST_STEP, ContactMachine
from ferro_learn_ros.model.integration import KNOTS, Interpolation, between, runge_kutta
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.model.machine import Machine, direct_columns, wrapping
from ferro_learn_ros.solve.least_squares import minimise_rows
from ferro_learn_ros.solve.losses import Huber, robust_std

WARMUP = 50
"""Samples from which a free run's start is estimated, unless the user says otherwise."""
_CHUNK = 32
"""Steps a call."""
_MOST_STEPS = 10_000_000
_ITERATIONS, _GROWTH = 6, 4
"""A start is fitted to ever more samples, by this factor, which avoids false minima."""
_PRIOR = 2.0
"""The prior on an unmeasured state, in its standard deviations over the logs of the fit."""
_OUTLIERS = Huber(3.0)


@dataclass(frozen=True)
class FreeRunWindow:
    """Consecutive samples of a log, and the integrator's steps between them."""

    steps: Array
    """A row for each: the inputs at every knot, and then its length."""
    places: NDArray[np.intp]
    """How many steps come before each sample."""
    inputs: Array
    measured: Array
    """NaN where a sample is missing."""

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, samples: slice) -> FreeRunWindow:
        places = self.places[samples]
        steps = self.steps[places[0] : places[-1]]
        return FreeRunWindow(
            steps, places - places[0], self.inputs[samples], self.measured[samples]
        )


@dataclass(frozen=True)
class FittedMachine:
    """A machine, and all of its fit that a simulation must repeat."""

    machine: Machine
    values: Array
    longest_step: float = math.inf
    interpolation: Interpolation | None = None
    """Without one, inputs are held or linear, as the system file says."""
    typical: Array | None = None
    """Two rows: each state's mean and standard deviation, over the logs of the fit."""

    @property
    def knots(self) -> int:
        """How many values describe each input over a step."""
        return KNOTS[self._interpolation]

    def window(
        self, time: Array, inputs: Array, measured: Array, grid: Array | None = None
    ) -> FreeRunWindow:
        """Return a run as a window. With a `grid`, that holds the times of `measured`."""
        grid = time if grid is None else grid
        curve, intervals = input_curve(time, inputs, self._interpolation), np.diff(grid)
        parts = np.maximum(np.ceil(intervals / self._longest - 1e-6), 1)
        if parts.sum() > _MOST_STEPS:
            raise InputError(
                f"The log spans {grid[-1] - grid[0]:.3g} s, which is too many of this model's "
                f"steps of {self._longest:.3g} s. Cut it shorter, or into runs where it has gaps."
            )
        places = np.append(0, parts.cumsum()).astype(np.intp)
        owner = np.repeat(np.arange(len(parts)), np.diff(places))
        done, parts = (np.arange(places[-1]) - places[owner])[:, None], parts[owner, None]
        knots = [each[owner] for each in input_knots(curve, grid, self.knots)]
        steps = np.hstack([*_part_of(knots, done, parts), intervals[owner, None] / parts])
        return FreeRunWindow(steps, places, curve(grid), measured)

    def simulate(self, start: Array, window: FreeRunWindow, values: Array | None = None) -> Array:
        """Return the state at each sample. It is NaN from where the model diverges."""
        values, count = self.values if values is None else values, len(window.steps)
        states = np.full((count + _CHUNK + 1, len(start)), np.nan)
        steps = np.pad(window.steps, ((0, -count % _CHUNK), (0, 0)), "edge")
        states[0] = start
        for first in range(0, count, _CHUNK):
            if not math.isfinite(states[first].sum()):
                break
            chunk = slice(first + 1, first + 1 + _CHUNK)
            (states[chunk],) = self._chunk(states[first], steps[first : first + _CHUNK], values)
        return states[window.places]

    def measure(self, states: Array, inputs: Array, values: Array | None = None) -> Array:
        """Return what each measured column would read."""
        return self._measure(states, inputs, self.values if values is None else values)[0]

    def errors(self, predicted: Array, measured: Array) -> Array:
        """Return `predicted` less `measured`, where whole turns of an angle do not count."""
        return self.nearest(predicted, measured) - measured

    def nearest(self, predicted: Array, measured: Array) -> Array:
        """Return `predicted`, with its angles moved by whole turns to lie nearest `measured`."""
        with np.errstate(all="ignore"):
            turns = np.round((predicted - measured) / np.where(self.turns, self.turns, np.inf))
            return np.asarray(predicted - np.nan_to_num(turns) * self.turns)

    def free_run(self, window: FreeRunWindow, warmup: int = WARMUP) -> Array:
        """Return the states from a start that is fitted to the first `warmup` samples alone."""
        rows = np.flatnonzero(np.isfinite(window.measured).any(axis=1))
        # Where inputs are logged more often, so few samples may hold too few measurements.
        fewest = rows[: min(warmup, len(self.machine.file.states))]
        return self.simulate(self.starts([window[: fewest.max(initial=warmup - 1) + 1]])[0], window)

    def starts(self, windows: Sequence[FreeRunWindow], *, exact_at_end: bool = False) -> Array:
        """Return the first state of each of some equally long windows, by least squares.

        What the model misses beyond noise counts as a random walk, so the samples nearest to the
        start count most; or those nearest to the end, for the state there.
        """
        starts, lengths = np.array(list(map(self.guess, windows))), [len(windows[0])] * 2
        if len(windows[0]) == 1 and all(self._measures_all(each.measured[0]) for each in windows):
            return starts
        while lengths[0] // _GROWTH >= 2 * starts.shape[1]:
            lengths.insert(0, lengths[0] // _GROWTH)
        for length in lengths:
            order = slice(None, None, -1 if exact_at_end else 1)
            starts = self._fitted_starts(starts, [each[:length] for each in windows], order)
        return starts

    def guess(self, window: FreeRunWindow) -> Array:
        """Return the first state as measured, or from a position's first change, or as usual."""
        state, known = np.zeros(len(self.machine.file.states)), {}
        state[:] = 0 if self.typical is None else self.typical[0]
        time = np.append(0, window.steps[:, -1].cumsum())[window.places]
        for column, (index, gain, offset) in self._direct.items():
            if len(rows := np.flatnonzero(np.isfinite(window.measured[:, column]))[:3]):
                known[index] = (window.measured[rows[0], column] - offset) / gain
                if len(rows) > 1 and index in self.machine.velocities:
                    change = self.errors(*window.measured[rows[[-1, 0]]])[column] / gain
                    state[self.machine.velocities[index]] = change / np.ptp(time[rows])
        state[list(known)] = list(known.values())
        return state

    def flat_stepper(self, dt: float) -> ca.Function:
        """Return (state, the inputs at every knot) -> the state after `dt`, for an export."""
        machine, parts = self.machine, max(math.ceil(dt / self._longest - 1e-6), 1)
        machine.flat_stepper(self.values, dt, self.longest_step)  # Refuses what is too large.
        held = machine.flat_stepper(self.values, dt / parts)
        start = state = machine.symbols()[0]
        knots = [machine.symbols()[1] for _ in range(self.knots)]
        for done in range(parts):
            own = _part_of(knots, done, parts)
            if machine.own_step:
                state = held(state, between(own, 0.5))
            else:
                state = self._step(state, ca.vertcat(*own, dt / parts), self.values)
        names = ["state", "input"], ["next_state"]
        return ca.Function("step", [start, ca.vertcat(*knots)], [ca.densify(state)], *names)

    @cached_property
    def turns(self) -> Array:
        """For each column, a whole turn if it is an angle, and else zero."""
        turns = np.zeros(len(self.machine.measured))
        turns[wrapping(self.machine)] = math.tau
        for column, (state, gain, _) in self._direct.items():
            turns[column] = math.tau * abs(gain) * (state in self.machine.angles)
        return turns

    @property
    def operations(self) -> int:
        """Roughly those of one step."""
        return 4 * int(self.machine.system.dynamics.n_instructions())

    def _measures_all(self, sample: Array) -> bool:
        observed = {
            state for column, (state, *_) in self._direct.items() if np.isfinite(sample[column])
        }
        return len(observed) == len(self.machine.file.states)

    def _fitted_starts(
        self, starts: Array, windows: Sequence[FreeRunWindow], order: slice
    ) -> Array:
        measured = np.array([each.measured for each in windows])
        known = np.isfinite(measured)

        def errors_of(rows: Array) -> Array:
            pairs = zip(rows, windows, strict=True)
            predicted = [self.measure(self.simulate(row, each), each.inputs) for row, each in pairs]
            return np.where(known, self.errors(np.array(predicted), measured), 0.0)[:, order]

        floor = 1e-9 * np.abs(np.where(known, measured, 0.0)).max(axis=(0, 1)) + 1e-100
        with np.errstate(all="ignore"):
            whiten = _whitening(errors_of(starts), known[:, order], floor)
        means, prior = np.zeros((2, starts.shape[1]))
        if self.typical is not None:
            means, prior = self.typical[0], 1 / (_PRIOR * self.typical[1])
            prior[[state for c, (state, *_) in self._direct.items() if known[..., c].any()]] = 0

        def residuals(rows: Array) -> Array:
            errors = whiten(errors_of(rows)).reshape(len(rows), -1)
            return np.hstack([errors, (rows - means) * prior])

        return minimise_rows(residuals, starts, _ITERATIONS)

    @property
    def _interpolation(self) -> Interpolation:
        return self.interpolation or ("hold" if self.machine.file.hold else "linear")

    @property
    def _longest(self) -> float:
        contact = isinstance(self.machine, ContactMachine)
        return min(self.longest_step, LONGEST_STEP if contact else math.inf)

    @cached_property
    def _direct(self) -> dict[int, tuple[int, float, float]]:
        return direct_columns(self.machine, self.values)

    @cached_property
    def _step(self) -> ca.Function:
        """(state, a row of `FreeRunWindow.steps`, parameters) -> the next state."""
        system, width = self.machine.system, len(self.machine.file.inputs)
        symbol = ca.SX.sym if system.step.is_a("SXFunction") else ca.MX.sym
        x, p = symbol("x", len(system.states)), symbol("p", len(self.values))
        given = symbol("given", self.knots * width + 1)
        at = partial(between, [given[k * width : (k + 1) * width, 0] for k in range(self.knots)])
        if self.machine.own_step:
            after = system.step(x, at(0.5), p, 0, given[-1])
        else:
            after = runge_kutta(lambda z, share: system.dynamics(z, at(share), p, 0), x, given[-1])
        return ca.Function("step", [x, given, p], [ca.densify(after)])

    @cached_property
    def _chunk(self) -> Kernel:
        return Kernel(self._step.mapaccum(_CHUNK))

    @cached_property
    def _measure(self) -> Batch:
        return Batch(self.machine.measure)


def input_curve(time: Array, inputs: Array, interpolation: Interpolation) -> Any:
    """Return the inputs as a piecewise polynomial of time."""
    from scipy.interpolate import CubicSpline, PPoly  # Slow to import, and not for the nodes.

    if interpolation == "cubic" and inputs.size:
        return CubicSpline(time, inputs)
    slopes = np.diff(inputs, axis=0) / np.diff(time)[:, None] * (interpolation != "hold")
    # One more piece holds the last sample.
    coefficients = np.array([np.vstack([slopes, 0 * inputs[-1:]]), inputs])
    return PPoly(coefficients, np.append(time, 2 * time[-1] - time[0]))


def input_knots(curve: Any, nodes: Array, count: int) -> list[Array]:
    """Return the inputs at `count` knots of each step between nodes.

    They keep each step's mean, so a step may span many samples.
    """
    steps, integral = np.diff(nodes)[:, None], curve.antiderivative()
    ends = integral(nodes)
    means = np.diff(ends, axis=0) / steps
    if count == 3:  # Simpson's rule, solved for the middle.
        first, last = curve(nodes[:-1]), curve(nodes[1:])
        return [first, (6 * means - first - last) / 4, last]
    half_rises = 2 * (ends[1:] + ends[:-1] - 2 * integral(nodes[:-1] + steps[:, 0] / 2)) / steps
    return [means] if count == 1 else [means - half_rises, means + half_rises]


def _whitening(errors: Array, known: NDArray[np.bool_], floor: Array) -> Callable[[Array], Array]:
    """Return what makes errors like these, (windows, samples, columns), white and of size 1.

    It gives the innovations of a Kalman filter on noise plus a random walk from zero. Both are
    measured on `errors`, so a prior gives way as a fit improves.
    """
    errors = np.nan_to_num(errors, posinf=0, neginf=0)
    each = [errors[..., column][known[..., column]] for column in range(len(floor))]
    total = np.array([robust_std(e) ** 2 if len(e) else 0.0 for e in each])
    rough = np.array([robust_std(np.diff(e, 2)) ** 2 / 6 if len(e) > 2 else np.inf for e in each])
    noise = np.maximum(np.minimum(rough, total), floor**2)
    step = 2 * np.maximum(total - 2 * noise, 0) / errors.shape[1]
    gains, variances, walk = np.zeros(errors.shape), np.zeros(errors.shape), 0 * errors[:, 0]
    for k in range(errors.shape[1]):
        variances[:, k] = walk + noise
        gains[:, k] = known[:, k] * walk / variances[:, k]
        walk = walk * (1 - gains[:, k]) + step

    def innovations(values: Array) -> Array:
        result, level = values.copy(), 0 * values[:, 0]
        for k in range(values.shape[1] if step.any() else 0):
            result[:, k] -= level
            level += gains[:, k] * result[:, k]
        return np.asarray(result * known / np.sqrt(variances))

    robust = np.sqrt(_OUTLIERS.weight(innovations(errors) ** 2))
    return lambda values: innovations(values) * robust


def _part_of(knots: Sequence[Any], done: Any, parts: Any) -> list[Any]:
    """Return the knots of one of a step's equal parts, of which `done` come before it."""
    return [between(knots, (done + share) / parts) for share in np.linspace(0, 1, len(knots))]
