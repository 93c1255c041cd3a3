"""First estimates of the states that no column measures. Training on rollouts then refines them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.ndimage import uniform_filter1d

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.learn.system.tracks import TooLittleDataError, Track, TrackSet
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.model.machine import Machine

_LAGS, _LAG_ANGLE = 10, 0.15
"""The encoder sees at least so many past values, this many radians of the motion apart or more."""
_RIDGE = 1e-8
"""Against signals of unit variance. Smooth ones would else be differentiated to their rounding."""


def with_hidden_states(
    motion: TrackSet,
    machine: Machine,
    values: Array,
    runs: Sequence[Run],
    smoothed: Sequence[Array],
) -> TrackSet:
    """Fill them in: from a model that has `smoothed` each run, where there is one.

    Else a state with an equation follows that, and one without is encoded from the recent past.
    """
    tracks = motion.tracks
    free = [i for i in motion.hidden if i in machine.unknown and not smoothed]
    if free:
        tracks = _filled(tracks, free, _encoded(motion, len(free)), causal=True)
    if bound := [i for i in motion.hidden if i not in free]:
        paths = [
            _interpolated(each.time, runs[each.run].time, smoothed[each.run][:, bound])
            if smoothed
            else _integrated(each, machine, values, bound)
            for each in tracks
        ]
        tracks = _filled(tracks, bound, paths, causal=False)
    motion = replace(motion, tracks=tracks)
    spread, hidden = motion.spread.copy(), list(motion.hidden)
    stds = motion.joined("states").std(axis=0)[hidden]
    spread[hidden] = np.where(stds > 0, stds, 1.0)
    return replace(motion, spread=spread)


def standardised(motion: TrackSet, states: list[int]) -> TrackSet:
    """Give some states a mean of 0 and a variance of 1 again. Nothing else fixes their scale."""
    every = motion.joined("states")
    own = np.isin(np.arange(every.shape[1]), states) & (every.std(axis=0) > 0)
    means, stds = every.mean(axis=0) * own, np.where(own, every.std(axis=0), 1.0)
    tracks = [
        replace(
            each,
            states=(each.states - means) / stds,
            middles=(each.middles - means) / stds,
            rates=each.rates / stds,
        )
        for each in motion.tracks
    ]
    return replace(motion, tracks=tracks)


def _encoded(motion: TrackSet, count: int) -> list[Array]:
    """Return states that are linear in the past outputs and inputs, by subspace identification.

    They are the part of the past that best predicts the future outputs, beyond what the known
    states and the future inputs predict (Van Overschee and De Moor, 1994).
    """
    logged = np.flatnonzero(np.isfinite(motion.joined("measured")).any(axis=0))
    known = [i for i in range(motion.tracks[0].states.shape[1]) if i not in motion.hidden]
    sampled = [np.isfinite(each.measured).any(axis=1) for each in motion.tracks]
    times = [each.time[rows] for each, rows in zip(motion.tracks, sampled, strict=True)]
    interval, longest = np.median(np.concatenate([np.diff(t) for t in times])), max(map(len, times))
    lags = max(min(max(_LAGS, 3 * (count + len(known))), longest // 5), 2)
    skip = int(np.clip(_LAG_ANGLE / motion.frequency / interval, 1, max(longest // 5 // lags, 1)))
    offsets, blocks = skip * np.arange(lags), []
    for track, rows, time in zip(motion.tracks, sampled, times, strict=True):
        outputs = _interpolated(time, track.time, track.measured[:, logged])
        # Each sample goes with the mean input of the interval that it ends.
        areas = np.cumsum(track.inputs * np.diff(track.time)[:, None], axis=0)
        inputs = np.diff(np.vstack([0 * areas[:1], areas])[rows], axis=0) / np.diff(time)[:, None]
        signals = np.hstack([outputs, np.vstack([inputs[:1], inputs])])
        signals = uniform_filter1d(signals, skip, 0, origin=(skip - 1) // 2, mode="nearest")
        now = np.arange(len(time))[:, None]
        past, future = (
            signals[at.clip(0, len(time) - 1)] for at in (now - offsets, now + skip + offsets)
        )
        whole = (now >= offsets[-1]) & (now + skip + offsets[-1] < len(time))
        ends = np.split(future, [len(logged)], axis=2)
        parts = (past, *ends, track.states[rows][:, known], whole)
        blocks.append([each.reshape(len(time), -1) for each in parts])
    *stacked, whole = (np.concatenate(each) for each in zip(*blocks, strict=True))
    past, outputs, inputs, states = map(_unit_columns, stacked)
    if (rows := whole[:, 0]).sum() < 2 * past.shape[1] or outputs.shape[1] < count:
        raise TooLittleDataError("The runs are too short to show so many hidden states.")

    given = np.hstack([states, inputs, np.ones((len(past), 1))])[rows]
    new_past, new_outputs = (a[rows] - given @ _regress(given, a[rows]) for a in (past, outputs))
    weights = _regress(new_past, new_outputs)
    directions = np.linalg.svd(new_past @ weights, full_matrices=False)[2][:count]
    hidden = past @ weights @ directions.T
    # Apart from the known states and from each other, which keeps the later training well scaled.
    basis = np.linalg.qr(np.hstack([np.ones((len(past), 1)), states, hidden]))[0]
    pieces = np.split(_unit_columns(basis[:, -count:]), np.cumsum([len(t) for t in times])[:-1])
    return [
        _interpolated(track.time, time, piece)
        for track, time, piece in zip(motion.tracks, times, pieces, strict=True)
    ]


def _integrated(track: Track, machine: Machine, values: Array, own: list[int]) -> Array:
    """Return the path of some states under their equations, with all others as in the track."""
    step, states = Kernel(machine.system.step), track.states.copy()
    for k, (held, dt) in enumerate(zip(track.inputs, np.diff(track.time), strict=True)):
        after = step(states[k], held, values, 0.0, dt)[0][own]
        states[k + 1, own] = np.where(np.isfinite(after), after, states[k, own])
    return states[:, own]


def _filled(
    tracks: Sequence[Track], states: list[int], paths: Sequence[Array], *, causal: bool
) -> list[Track]:
    """Put in some states' paths.

    A `causal` path is driven by noise. Regressed on the middle of a step, its rate would show no
    damping at all, so it is paired with the step's start.
    """
    filled = []
    for track, path in zip(tracks, paths, strict=True):
        arrays = {name: getattr(track, name).copy() for name in ("states", "middles", "rates")}
        arrays["states"][:, states] = path
        arrays["middles"][:, states] = path[:-1] if causal else (path[1:] + path[:-1]) / 2
        arrays["rates"][:, states] = np.diff(path, axis=0) / np.diff(track.time)[:, None]
        filled.append(replace(track, **arrays))
    return filled


def _interpolated(at: Array, time: Array, columns: Array) -> Array:
    each = [np.interp(at, time[np.isfinite(c)], c[np.isfinite(c)]) for c in columns.T]
    return np.column_stack(each)


def _unit_columns(rows: Array) -> Array:
    return np.asarray((rows - rows.mean(axis=0)) / (rows.std(axis=0) + 1e-100))


def _regress(features: Array, targets: Array) -> Array:
    gram = features.T @ features + _RIDGE * len(features) * np.eye(features.shape[1])
    return np.asarray(np.linalg.solve(gram, features.T @ targets))
