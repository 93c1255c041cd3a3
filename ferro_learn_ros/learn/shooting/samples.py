"""All runs end to end, and what their samples say before any model is fitted."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ferro_learn_ros.core.messages import Array, Indices, Mask
from ferro_learn_ros.learn.inference.residuals import is_white
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.machine import Machine, wrapping
from ferro_learn_ros.solve.losses import robust_std
from ferro_learn_ros.solve.noise import differences

_GAP = 15
"""Usual steps. What the inputs did in a longer gap is not known, so the state starts afresh."""
_LEAST_NOISE = 1e-6
"""Of a signal's spread. Below it, the rounding of a file's digits and of the integrator show."""
_SPIKE = 5.0
"""Standard deviations from the neighbours' median: one Gaussian sample in a million."""
_BURST = 30
"""Samples for which a sensor may read nonsense."""
_ENOUGH_SAMPLES = 100
"""Samples, with fewer of which motion may pass for noise."""


@dataclass(frozen=True)
class Samples:
    """One row a sample. Interval k leads from row k to the next."""

    runs: Sequence[Run]
    time: Array
    inputs: Array
    measured: Array
    steps: Array
    """s. Zero where no interval follows: at the end of a run, and before a gap."""
    wraps: Mask
    """Which measurements are angles."""

    @classmethod
    def of(cls, machine: Machine, runs: Sequence[Run]) -> Samples:
        """Join runs."""
        steps = [np.append(np.diff(run.time), 0.0) for run in runs]
        return cls(
            runs,
            np.concatenate([run.time for run in runs]),
            np.concatenate([run.inputs for run in runs]),
            np.concatenate([run.measured for run in runs]),
            np.concatenate([each * (each <= _GAP * np.quantile(each, 0.9)) for each in steps]),
            np.isin(np.arange(len(machine.measured)), wrapping(machine)),
        )

    @cached_property
    def slices(self) -> list[slice]:
        """Each run's rows."""
        ends = np.cumsum([len(run.time) for run in self.runs]).tolist()
        return [slice(end - len(run.time), end) for run, end in zip(self.runs, ends, strict=True)]

    @cached_property
    def linked(self) -> Mask:
        """The rows from which an interval leads."""
        return self.steps > 0

    @cached_property
    def seen(self) -> Mask:
        """Which measurements exist."""
        return np.isfinite(self.measured)

    @cached_property
    def continuous(self) -> Array:
        """The measurements with angles unwrapped, in a way that is robust to outliers."""
        result = self.measured.copy()
        for rows, column in self.series():
            if self.wraps[column]:
                angle = result[rows, column]
                trend = np.unwrap(np.arctan2(*(median_of(f(angle), 3) for f in (np.sin, np.cos))))
                turns = np.round((angle[0] - trend[0]) / math.tau)
                result[rows, column] = trend + turns * math.tau + wrap(angle - trend)
        return result

    @cached_property
    def noise_bound(self) -> Array:
        """Each measurement's noise at most, from what no low polynomial follows."""
        levels = self.least_noise.copy()
        for column in range(len(levels)):
            series = [rows for rows, each in self.series() if each == column]
            found = []
            for order in (1, 2, 4):
                parts = [
                    differences(self.time[rows], self.continuous[rows, column], order)
                    for rows in series
                    if len(rows) > order
                ]
                if parts:
                    found.append(float(robust_std(np.concatenate(parts))))
            levels[column] = max(levels[column], min(found, default=0.0))
        return levels

    @cached_property
    def least_noise(self) -> Array:
        """A floor for each measurement's noise. An encoder at rest shows none, yet has a step."""
        floors = []
        for column in self.measured.T:
            values = column[np.isfinite(column)]
            levels = np.unique(values)
            if len(levels) < 2:
                floors.append(_LEAST_NOISE * max(np.abs(levels).sum(), 1.0))
                continue
            step = np.diff(levels).min() if 4 < len(levels) < len(values) / 2 else 0.0
            low, high = np.quantile(levels, [0.1, 0.9])
            floors.append(max(step / math.sqrt(12), _LEAST_NOISE * (high - low)))
        return np.array(floors)

    @cached_property
    def despiked(self) -> Array:
        """`continuous`, with NaN for its spikes."""
        return self.without_spikes(self.continuous, self.noise_bound)

    @cached_property
    def spread(self) -> Array:
        """Each measurement's standard deviation."""
        each = [
            np.nanstd(column) if np.isfinite(column).any() else 0.0 for column in self.despiked.T
        ]
        return np.maximum(each, self.noise_bound)

    @cached_property
    def moves(self) -> bool:
        """Whether any measurement or input is more than one level and white noise."""
        each = [column[np.isfinite(column)] for column in (*self.despiked.T, *self.inputs.T)]
        short = len(self.time) < _ENOUGH_SAMPLES
        return short or not all(is_white(c - np.mean(c)) for c in each if len(c) and np.ptp(c))

    def without_spikes(self, values: Array, noise: Array) -> Array:
        """Return a value for each measurement, with NaN for those far from their neighbours."""
        result = values.copy()
        for rows, column in self.series():
            series = values[rows, column]
            slope = median_of(np.abs(np.diff(series, append=series[-1])), 9)
            far = _SPIKE * noise[column] + 3 * slope
            kept = np.flatnonzero(np.abs(series - median_of(series, 7)) <= far)
            kept = kept[~_bursts(series[kept], 2 * far[kept])]
            result[np.delete(rows, kept), column] = np.nan
        return result

    def series(self) -> list[tuple[Indices, int]]:
        """Return the rows and the column of each measurement in each run."""
        every = [
            (run.start + np.flatnonzero(seen), column)
            for run in self.slices
            for column, seen in enumerate(self.seen[run].T)
        ]
        return [(rows, column) for rows, column in every if len(rows)]


def wrap(angle: Array) -> Array:
    """Return the same angle between −π and π."""
    return angle - math.tau * np.round(angle / math.tau)


def median_of(values: Array, width: int) -> Array:
    """Return the running median."""
    windows = sliding_window_view(np.pad(values, width // 2, "reflect"), width)
    return np.sort(windows, axis=1)[:, width // 2]


def _bursts(values: Array, far: Array) -> Mask:
    """Mark the values between a jump and one that soon undoes it."""
    jumps, inside = np.diff(values), np.zeros(len(values), dtype=bool)
    for out, back in pairwise(np.flatnonzero(np.abs(jumps) > far[:-1])):
        if back - out <= _BURST and jumps[out] * jumps[back] < 0 and not inside[out]:
            inside[out + 1 : back + 1] = True
    return inside
