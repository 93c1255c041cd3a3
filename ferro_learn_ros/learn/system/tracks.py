"""Runs as a learner sees them: every state, smoothed, at steps that suit the motion."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import casadi as ca
import numpy as np

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.learn.system.splines import smooth
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.machine import Machine

MOST_STEPS = 5000
"""That training looks at. More would cost time, and teach a few hundred weights little."""
_FINE, _COARSE = 0.15, 0.4
"""Radians of the fastest motion. Steps are merged up to the first, and split above the second."""
_MOST_PARTS = 8
"""Into which a step is split."""
_GAP = 8
"""A column that is silent for this many of its usual intervals breaks the run."""
_FEWEST = 6
"""Samples of each column in a stretch that is worth smoothing."""


class TooLittleDataError(Exception):
    """The logs cannot teach or test a model. The message says what they lack."""


@dataclass(frozen=True)
class Track:
    """An unbroken stretch. Some arrays have a row for each node, and some for each step between."""

    time: Array
    seen: Array
    """At the nodes: the measured states, NaN where there is none. Angles do not wrap."""
    states: Array
    """At the nodes, smoothed."""
    middles: Array
    """The smoothed state in the middle of each step."""
    rates: Array
    """There. They keep the measurements' noise, for smoothing would bias them."""
    inputs: Array
    """Each step's mean."""
    changes: Array
    """How much the inputs rise over each step."""

    def __len__(self) -> int:
        return len(self.middles)

    def pieces(self, longest: int) -> Iterator[Track]:
        """Cut it evenly, into pieces of at most this many steps."""
        ends = np.linspace(0, len(self), math.ceil(len(self) / longest) + 1).round().astype(int)
        for first, last in pairwise(ends):
            nodes = (each[first : last + 1] for each in (self.time, self.seen, self.states))
            steps = (self.middles, self.rates, self.inputs, self.changes)
            yield Track(*nodes, *(each[first:last] for each in steps))


@dataclass(frozen=True)
class Motion:
    """Tracks, and the sizes and time scales that they show."""

    tracks: Sequence[Track]
    spread: Array
    """Each state's standard deviation."""
    noise: float
    """The measurements', against their spread."""
    frequency: float
    """rad/s, of the state that changes fastest."""
    period: float
    """s, of the typical state, but ten samples or more."""
    smoothing: float
    """s over which a rate must be averaged to rise out of the noise."""

    @property
    def step(self) -> float:
        """s, typically."""
        return float(np.median(np.concatenate([np.diff(each.time) for each in self.tracks])))

    def joined(self, name: str) -> Array:
        """Return one array of every track, end to end."""
        return np.concatenate([getattr(track, name) for track in self.tracks])


def direct_columns(machine: Machine, values: Array) -> dict[int, tuple[int, float, float]]:
    """Return, for each column that is gain·state + offset, that state, the gain and the offset."""
    x, u, _ = machine.symbols()
    measured, found = machine.measure(x, u, values), {}
    for column in range(measured.numel()):
        slope = ca.jacobian(measured[column], ca.vertcat(x, u))
        if slope.nnz() == 1 and slope.is_constant():
            (state,), gain = slope.sparsity().get_col(), float(ca.evalf(ca.sum2(slope)))
            if state < x.numel() and gain:
                found[column] = state, gain, float(machine.measure(0, 0, values)[column])
    return found


def seen_states(machine: Machine, values: Array, runs: Sequence[Run]) -> list[Array]:
    """Return each run's (samples, states), NaN where not measured. Angles are unwrapped."""
    columns, results = direct_columns(machine, values), []
    for run in runs:
        seen = np.full((len(run.time), len(machine.file.states)), np.nan)
        for column, (state, gain, offset) in columns.items():
            lacking = np.isnan(seen[:, state])
            seen[lacking, state] = (run.measured[lacking, column] - offset) / gain
        for state in machine.angles:
            known = np.isfinite(seen[:, state])
            seen[known, state] = np.unwrap(seen[known, state])
        results.append(seen)
    return results


def motion_of(
    machine: Machine, values: Array, runs: Sequence[Run], longest_step: float = math.inf
) -> Motion:
    """Smooth the runs. A velocity that is not measured is its position's derivative."""
    every = seen_states(machine, values, runs)
    # A column that only some runs have is left to its position, if it has one.
    measured = np.all([np.isfinite(seen).any(axis=0) for seen in every], axis=0)
    sources = [_source(machine, measured, state) for state in range(len(measured))]
    stretches = [
        (run, run.time[rows], seen[rows])
        for run, seen in zip(runs, every, strict=True)
        for rows in _unbroken(run.time, seen[:, measured])
    ]
    if not stretches:
        raise TooLittleDataError(f"No stretch of the logs has {_FEWEST} samples without a gap.")
    signals = {
        int(state): smooth([_finite(time, seen[:, state]) for _, time, seen in stretches])
        for state in np.flatnonzero(measured)
    }

    def curve(index: int, time: Array, order: int = 0) -> Array:
        return np.column_stack([signals[s].curves[index](time, n + order) for s, n in sources])

    states, slopes = (
        np.concatenate([curve(i, time, order) for i, (_, time, _) in enumerate(stretches)])
        for order in (0, 1)
    )
    noises = np.array([signals[s].noise if s in signals else 0.0 for s in range(len(sources))])
    spread = np.hypot(states.std(axis=0), noises)
    moving = states.std(axis=0) > np.maximum(noises / 2, 1e-9 * np.abs(states).max(axis=0))
    if not moving.any():
        raise TooLittleDataError("No state moves by more than its noise.")
    spread[spread <= 1e-9 * np.abs(states).max(axis=0)] = 1.0
    interval = float(np.median(np.concatenate([np.diff(time) for _, time, _ in stretches])))
    frequencies = np.sqrt(np.mean(slopes**2, axis=0))[moving] / spread[moving]
    frequencies = np.maximum(frequencies, 1 / (interval * len(states)))
    fastest = float(frequencies.max())
    merged = min(_FINE / fastest, longest_step) / interval
    stride = max(1, min(int(merged), math.ceil(len(states) / MOST_STEPS)))

    tracks = []
    for index, (run, time, seen) in enumerate(stretches):
        nodes = _nodes(time, stride, min(_COARSE / fastest, longest_step))
        middles, steps = (nodes[1:] + nodes[:-1]) / 2, np.diff(nodes)[:, None]
        smoothed = curve(index, nodes)
        at_nodes = np.where(measured, smoothed, np.nan)  # Merged steps thus average their noise.
        if stride == 1:
            at_nodes[:] = np.nan
            at_nodes[np.searchsorted(nodes, time)] = seen
        rates = np.diff(np.where(np.isnan(at_nodes), smoothed, at_nodes), axis=0) / steps
        if not (machine.file.hold and machine.file.inputs):  # Then the rates have no jumps.
            rates += curve(index, middles, 1) - np.diff(smoothed, axis=0) / steps
        pushes = step_inputs(run, nodes, hold=machine.file.hold)
        tracks.append(Track(nodes, at_nodes, smoothed, curve(index, middles), rates, *pushes))
    return Motion(
        tracks,
        spread,
        noise=float(np.sqrt(np.mean((noises / spread)[measured] ** 2))),
        frequency=fastest,
        period=max(2 * math.pi / float(np.median(frequencies)), 10 * interval),
        smoothing=min(2 * max(each.width for each in signals.values()), 1 / fastest),
    )


def step_inputs(run: Run, nodes: Array, *, hold: bool) -> tuple[Array, Array]:
    """Return the inputs' mean over each step between nodes, and their rise."""
    time, inputs = run.time, run.inputs
    intervals = np.diff(time)[:, None]
    slopes = np.diff(inputs, axis=0) / intervals * (not hold)
    areas = (inputs[:-1] + slopes * intervals / 2) * intervals
    before = np.cumsum(areas, axis=0) - areas

    def integral(until: Array) -> Array:
        last = np.clip(np.searchsorted(time, until, side="right") - 1, 0, len(time) - 2)
        since = (until - time[last])[:, None]
        total: Array = before[last] + (inputs[last] + slopes[last] * since / 2) * since
        return total

    ends, middles = integral(nodes), integral((nodes[1:] + nodes[:-1]) / 2)
    steps = np.diff(nodes)[:, None]
    return np.diff(ends, axis=0) / steps, 4 * (ends[1:] + ends[:-1] - 2 * middles) / steps


def _source(machine: Machine, measured: Array, state: int) -> tuple[int, int]:
    """Return the measured state of which this one is a derivative, and its order."""
    positions = {velocity: position for position, velocity in machine.velocities.items()}
    source, order = state, 0
    while not measured[source]:
        if source not in positions or order == 2:
            raise InputError(
                f"states: a learner needs '{machine.file.states[state]}' in every log, in a column "
                "of its own, or as the velocity of a state that is, as in 'equations: {x: v}'."
            )
        source, order = positions[source], order + 1
    return source, order


def _finite(time: Array, values: Array) -> tuple[Array, Array]:
    known = np.isfinite(values)
    return time[known], values[known]


def _unbroken(time: Array, seen: Array) -> Iterator[slice]:
    """Return the stretches that every column covers."""
    covered = np.ones(len(time) - 1, bool)
    for column in seen.T:
        own, _ = _finite(time, column)
        if len(own) < _FEWEST:
            return
        short = np.diff(own) <= _GAP * np.median(np.diff(own))
        covered &= np.pad(short, 1)[np.searchsorted(own, time[:-1], side="right")]
    edges = np.flatnonzero(np.diff(np.pad(covered, 1)))
    for first, last in edges.reshape(-1, 2):
        if np.isfinite(seen[first : last + 1]).sum(axis=0).min() >= _FEWEST:
            yield slice(first, last + 1)


def _nodes(time: Array, stride: int, longest: float) -> Array:
    kept = time[np.unique(np.r_[0 : len(time) : stride, len(time) - 1])]
    parts = np.clip(np.ceil(np.diff(kept) / longest), 1, _MOST_PARTS).astype(int)
    places = np.r_[0, np.cumsum(parts)]
    nodes: Array = np.interp(np.arange(places[-1] + 1), places, kept)
    return nodes
