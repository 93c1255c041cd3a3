"""Where a run's windows begin and end."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

import numpy as np
from numpy.polynomial import legendre

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.learn.pinn.network import TimeWindows
from ferro_learn_ros.learn.shooting.samples import Samples
from ferro_learn_ros.logs.runs import Run

_DEGREE = 6
"""A network easily follows what such a polynomial does, and its derivative too."""
_NOISE, _SIGNAL, _INPUT = 1.5, 0.003, 0.1
"""It may miss a measurement by its noise and its spread times these, and an input by the last."""
_JUMP = 0.3
"""An input jumps where one sample has this share of all its bends in a window."""
_PARTS = 8
"""Between two samples, windows end at about this many. A discontinuity would ask for ever more."""


def first_windows(samples: Samples, hold: bool, most: int) -> TimeWindows:
    """Halve each run until its pieces are smooth, or there are `most` of them."""
    signals = np.hstack([samples.despiked, samples.inputs])
    allowed = np.append(
        _NOISE * samples.noise_bound + _SIGNAL * samples.spread, _INPUT * samples.inputs.std(axis=0)
    )
    edges = [[run.time[0], run.time[-1]] for run in samples.runs]
    pending, count = deque((index, *ends) for index, ends in enumerate(edges)), len(edges)
    while pending and count < most:
        index, start, end = pending.popleft()
        run = samples.runs[index]
        rows = slice(*np.searchsorted(run.time, [start, end]))
        local = 2 * (run.time[rows] - start) / (end - start) - 1
        misses = np.array([_miss(local, each) for each in signals[samples.slices[index]][rows].T])
        if end - start > run.duration / 2 or (misses > allowed + 1e-12).any():
            ends = [start, *cuts(run, start, end, hold), end]
            edges[index] += ends[1:-1]
            count += len(ends) - 2
            if len(ends) > 2:
                pending += zip([index] * len(ends), ends, ends[1:], strict=False)
    return windows_between([np.unique(each) for each in edges])


def windows_between(edges: Sequence[Array]) -> TimeWindows:
    """Return the windows between each run's edges."""
    run = np.repeat(np.arange(len(edges)), [len(each) - 1 for each in edges])
    lower = np.concatenate([each[:-1] for each in edges])
    return TimeWindows(run, lower[:, None], np.concatenate([each[1:] for each in edges])[:, None])


def cuts(run: Run, start: float, end: float, hold: bool) -> list[float]:
    """Return where to split a window: where an input jumps, or else at its middle sample."""
    first, last = np.searchsorted(run.time, start, "right"), np.searchsorted(run.time, end)
    if first >= last:
        shortest = (run.time[first] - run.time[first - 1]) / _PARTS
        return [(start + end) / 2] if end - start > 1.5 * shortest else []
    times, steps = run.time[first - 1 : last + 1], np.diff(run.inputs[first - 1 : last + 1], axis=0)
    bends = np.abs(steps[:-1] if hold else np.diff(steps / np.diff(times)[:, None], axis=0))
    inner = times[1:-1]
    jumps = (bends > _JUMP * bends.sum(axis=0)).any(axis=1)
    return list(inner[jumps]) or [inner[np.abs(inner - (start + end) / 2).argmin()]]


def _miss(local: Array, values: Array) -> float:
    """Return the RMS of what a polynomial does not follow."""
    there = np.isfinite(values)
    if (free := there.sum() - _DEGREE - 1) < 1:
        return 0.0
    basis = np.linalg.qr(legendre.legvander(local[there], _DEGREE))[0]
    left = values[there] - values[there].mean()
    return float(np.linalg.norm(left - basis @ (basis.T @ left)) / np.sqrt(free))
