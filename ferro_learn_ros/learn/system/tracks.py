"""Runs as a learner sees them: every state, smoothed, at steps that suit the motion."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Array, Mask
from ferro_learn_ros.learn.system.splines import smooth
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.free_run import input_curve, input_knots
from ferro_learn_ros.model.integration import Interpolation
from ferro_learn_ros.model.machine import Machine, direct_columns

MOST_STEPS = 5000
"""That training looks at. More would cost time, and add little for a few hundred weights."""
_FINE, _COARSE = 0.15, 0.4
"""Radians of the fastest motion. Steps are merged up to the first, and split above the second."""
_MOST_PARTS = 8
"""Into which a step is split."""
_GAP = 8
"""A column that is silent for this many of its usual intervals breaks the run."""
_FEWEST = 6
"""Samples of each column in a segment that is worth smoothing."""


class TooLittleDataError(Exception):
    """The logs cannot train or test a model. The message says what they lack."""


@dataclass(frozen=True)
class Track:
    """An unbroken segment. Some arrays have a row for each node, and some for each step between."""

    run: int
    """Which run it is from."""
    time: Array
    measured: Array
    """At the nodes: the states, then `TrackSet.indirect`; NaN if unknown. Angles do not wrap."""
    states: Array
    """At the nodes, smoothed."""
    middles: Array
    """The smoothed state in the middle of each step."""
    rates: Array
    """There. They keep the measurements' noise, for smoothing would bias them."""
    ramps: Array
    """The straight line that best fits the inputs over each step: its start, and then its end."""
    splined: Array
    """The same, if the inputs follow a cubic spline between their samples."""

    def __len__(self) -> int:
        return len(self.middles)

    @property
    def inputs(self) -> Array:
        """Each step's mean."""
        return np.asarray(np.mean(np.hsplit(self.ramps, 2), axis=0))

    def pieces(self, longest: int) -> Iterator[Track]:
        """Cut it evenly, into pieces of at most this many steps, which share its arrays."""
        ends = np.linspace(0, len(self), math.ceil(len(self) / longest) + 1).round().astype(int)
        for first, last in pairwise(ends):
            nodes = (each[first : last + 1] for each in (self.time, self.measured, self.states))
            steps = (self.middles, self.rates, self.ramps, self.splined)
            yield Track(self.run, *nodes, *(each[first:last] for each in steps))

    def follow(self, path: Array, rates: Callable[[Array, Array], Array]) -> None:
        """Overwrite its states and rates with a model's rollout. The measurements stay."""
        self.states[:] = own = path[: len(self) + 1, : self.states.shape[1]]
        self.middles[:] = (own[1:] + own[:-1]) / 2
        self.rates[:] = rates(self.middles, self.inputs)


@dataclass(frozen=True)
class TrackSet:
    """Tracks, and the sizes and time scales that they show."""

    tracks: Sequence[Track]
    spread: Array
    """The standard deviation of each state, and then of each `indirect` column."""
    noise: float
    """The measurements', against their spread."""
    frequency: float
    """rad/s, of the state that changes fastest."""
    period: float
    """s, of the typical state, but ten samples or more."""
    smoothing: float
    """s over which a rate must be averaged to rise out of the noise."""
    hidden: Sequence[int]
    """The states that are neither measured nor the velocity of one that is. They start as zero."""
    indirect: Sequence[int]
    """With hidden states, the columns that measure no single state."""

    @property
    def step(self) -> float:
        """s, typically."""
        return float(np.median(np.concatenate([np.diff(each.time) for each in self.tracks])))

    @property
    def is_whole(self) -> bool:
        """Whether every state is measured."""
        return bool(np.isfinite(self.joined("measured")).any(axis=0).all())

    def joined(self, name: str) -> Array:
        """Return one array of every track, end to end."""
        return np.concatenate([getattr(track, name) for track in self.tracks])


def measured_states(machine: Machine, values: Array, runs: Sequence[Run]) -> list[Array]:
    """Return each run's (samples, states), NaN where not measured. Angles are unwrapped."""
    columns, results = direct_columns(machine, values), []
    for run in runs:
        seen = np.full((len(run.time), len(machine.file.states)), np.nan)
        for column, (state, gain, offset) in columns.items():
            unseen = np.isnan(seen[:, state])
            seen[unseen, state] = (run.measured[unseen, column] - offset) / gain
        for state in machine.angles:
            known = np.isfinite(seen[:, state])
            seen[known, state] = np.unwrap(seen[known, state])
        results.append(seen)
    return results


def tracks_of(
    machine: Machine,
    values: Array,
    runs: Sequence[Run],
    longest_step: float = math.inf,
    *,
    may_hide: bool = False,
) -> TrackSet:
    """Smooth the runs. A velocity that is not measured is its position's derivative."""
    every, size = measured_states(machine, values, runs), len(machine.file.states)
    hidden = hidden_states(machine, values, runs)
    if hidden and not may_hide:
        raise InputError(
            f"states: this learner needs '{machine.file.states[hidden[0]]}' in every log, in a "
            "column of its own, or as the velocity of a state that is, as in 'equations: {x: v}'. "
            "For hidden states, use --learner neural_ode."
        )
    columns = np.flatnonzero(_in_every([run.measured for run in runs])).tolist() if hidden else []
    indirect = [each for each in columns if each not in direct_columns(machine, values)]
    every = [np.hstack([a, run.measured[:, indirect]]) for a, run in zip(every, runs, strict=True)]
    measured = _in_every(every)
    segments = [
        (index, run.time[rows], every[index][rows])
        for index, run in enumerate(runs)
        for rows in _unbroken(run.time, every[index][:, measured])
    ]
    if not (segments and measured.any()):
        raise TooLittleDataError(f"No segment of the logs has {_FEWEST} samples without a gap.")
    signals = {
        int(each): smooth([_finite(time, seen[:, each]) for _, time, seen in segments])
        for each in np.flatnonzero(measured)
    }
    sources = [_source(machine, measured, each) for each in range(len(measured))]

    def curve(index: int, time: Array, order: int = 0) -> Array:
        each = [signals[s[0]].curves[index](time, s[1] + order) if s else 0 * time for s in sources]
        return np.column_stack(each)

    states, slopes = (
        np.concatenate([curve(i, time, order) for i, (_, time, _) in enumerate(segments)])
        for order in (0, 1)
    )
    noises = np.array([signals[s].noise if s in signals else 0.0 for s in range(len(sources))])
    spread = np.hypot(states.std(axis=0), noises)
    moving = states.std(axis=0) > np.maximum(noises / 2, 1e-9 * np.abs(states).max(axis=0))
    if not moving.any():
        raise TooLittleDataError("No state moves by more than its noise.")
    spread[spread <= 1e-9 * np.abs(states).max(axis=0)] = 1.0
    interval = float(np.median(np.concatenate([np.diff(time) for _, time, _ in segments])))
    frequencies = np.sqrt(np.mean(slopes**2, axis=0))[moving] / spread[moving]
    frequencies = np.maximum(frequencies, 1 / (interval * len(states)))
    fastest = float(frequencies.max())
    merged = min(_FINE / fastest, longest_step) / interval
    stride = max(1, min(int(merged), math.ceil(len(states) / MOST_STEPS)))

    kinds: list[Interpolation] = ["hold", "hold"] if machine.file.hold else ["linear", "cubic"]
    inputs = [[input_curve(run.time, run.inputs, kind) for kind in kinds] for run in runs]
    tracks = []
    for index, (run, time, seen) in enumerate(segments):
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
        own = (each[:, :size] for each in (smoothed, curve(index, middles), rates))
        ramps = (np.hstack(input_knots(each, nodes, 2)) for each in inputs[run])
        tracks.append(Track(run, nodes, at_nodes, *own, *ramps))
    return TrackSet(
        tracks,
        spread,
        noise=float(np.sqrt(np.mean((noises / spread)[measured] ** 2))),
        frequency=fastest,
        period=max(2 * math.pi / float(np.median(frequencies)), 10 * interval),
        smoothing=min(2 * max(each.width for each in signals.values()), 1 / fastest),
        hidden=hidden,
        indirect=indirect,
    )


def hidden_states(machine: Machine, values: Array, runs: Sequence[Run]) -> list[int]:
    """Return the states that are neither measured in every run, nor follow from one that is."""
    measured = _in_every(measured_states(machine, values, runs))
    return [state for state in range(len(measured)) if not _source(machine, measured, state)]


def _in_every(tables: Sequence[Array]) -> Mask:
    """Mark the columns that every table has. One that only some have is treated as absent."""
    return np.asarray(np.all([np.isfinite(each).any(axis=0) for each in tables], axis=0))


def _source(machine: Machine, measured: Mask, state: int) -> tuple[int, int] | None:
    """Return the measured state of which this one is a derivative, and its order."""
    positions = {velocity: position for position, velocity in machine.velocities.items()}
    source, order = state, 0
    while not measured[source]:
        if source not in positions or order == 2:
            return None
        source, order = positions[source], order + 1
    return source, order


def _finite(time: Array, values: Array) -> tuple[Array, Array]:
    known = np.isfinite(values)
    return time[known], values[known]


def _unbroken(time: Array, seen: Array) -> Iterator[slice]:
    """Return the segments that every column covers."""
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
