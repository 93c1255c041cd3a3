"""Detects slow drift in a series of estimates with standard deviations.

Three models of the series compete, by weighted least squares: a constant, one or two steps, and
a ramp that may start and end anywhere. Wear is a ramp. A new load, floor or tyre is a step.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import combinations
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.solve.changes import normal_equations, scan, steps

_LEAST_CHANGE = 3.0
"""Standard deviations. The estimates share much of their error, which does not average away."""
_SIGNIFICANCE = 5.0
"""Standard errors of a change. Many shapes are tried, on many series, again and again."""
_RAMP_LEAD = 2.0
"""Standard errors by which a ramp must explain the series better than one step does."""
_LEAST_RAMP = 3
"""Gaps between estimates that a ramp spans. A step in the midst of one estimate spans two."""
_TWO_STEPS = 12
"""Estimates. Fewer would be explained by two steps, whatever they are."""
_STATED_WEIGHT = 2.0
"""The stated standard deviations count as this many estimates when the scatter is measured."""
_MOST_CORRELATION = 0.9
_KNOTS = 24
"""Places at which a ramp may start or end, at most."""


@dataclass(frozen=True)
class Trend:
    """What a series has done."""

    kind: Literal["steady", "step", "drift"]
    change: float = 0.0
    """From before to after, in the unit of the values. Of two steps, as if there were one."""
    start: float = math.nan
    """The last time before the change."""


def trend(
    times: ArrayLike,
    values: ArrayLike,
    stds: ArrayLike,
    *,
    beside: ArrayLike | None = None,
    least: int = _LEAST_RAMP,
) -> Trend:
    """Classify estimates that are in order of time. Any that is not finite is left out.

    `beside` has a row of conditions for each, such as the load; what those explain is no change.
    A drift spans at least `least` gaps between estimates, so it takes four estimates or more.
    """
    conditions = np.zeros((np.size(times), 0)) if beside is None else beside
    table = np.column_stack([times, values, stds, conditions]).astype(float)
    table = table[np.isfinite(table).all(axis=1) & (table[:, 2] > 0)]
    (when, value, std), count = table[:, :3].T, len(table)
    if count < 2:
        return Trend("steady")
    fits = _Fits(value, std, table[:, 3:])
    onsets = steps(count)[1:]
    step = fits.best(onsets)
    two = fits.best(onsets, after=onsets[step.index]) if count >= _TWO_STEPS else step

    knots = np.unique(np.linspace(0, count - 1, _KNOTS).round().astype(int))
    long_enough = ((a, b) for a, b in combinations(knots, 2) if b - a >= _LEAST_RAMP)
    if spans := [(a, b) for a, b in long_enough if when[b] > when[a]]:
        ramp = fits.best(np.array([np.interp(when, when[[a, b]], (0, 1)) for a, b in spans]))
        first, last = spans[ramp.index]
        gradual = ramp.misfit < min(step.misfit - _RAMP_LEAD**2 * ramp.variance, two.misfit)
        if ramp.clear and gradual and last - first >= least:
            return Trend("drift", ramp.change, float(when[first]))
    if step.clear or (two.clear and abs(two.index - step.index) > 1):  # Else it is an outlier.
        return Trend("step", step.change, float(when[step.index]))
    return Trend("steady")


@dataclass(frozen=True)
class _Fit:
    index: int
    """Of the shape that fits best."""
    change: float
    misfit: float
    variance: float
    """Of one independent estimate, in units of its stated standard deviation."""
    clear: bool


class _Fits:
    """Fits shapes that go from 0 to 1, to what a constant and the conditions leave unexplained."""

    def __init__(self, values: Array, stds: Array, conditions: Array) -> None:
        self._values, self._stds = values - values[0], stds
        self._known = np.column_stack([np.ones(len(values)), conditions])

    def best(self, shapes: Array, after: Array | None = None) -> _Fit:
        """Fit each row of `shapes` by itself, or together with the shape `after`."""
        known = self._known if after is None else np.column_stack([self._known, after])
        known, values = known / self._stds[:, None], self._values / self._stds
        normal = normal_equations(-values[:, None], known[:, None])
        found = scan(*normal, shapes, changing=[0], prior=0.0)
        index = found.best
        columns = np.column_stack([known, shapes[index] / self._stds])
        weights, _, rank, _ = np.linalg.lstsq(columns, values, rcond=None)
        errors, change = values - columns @ weights, float(found.sizes[index, 0])
        misfit, freedom = float(errors @ errors), len(values) - int(rank)
        # Errors that persist from one estimate to the next count as fewer.
        correlation = min(max(errors[1:] @ errors[:-1] / (misfit + 1e-9), 0.0), _MOST_CORRELATION)
        scatter = (misfit + _STATED_WEIGHT) / (freedom + _STATED_WEIGHT)
        variance = float(scatter * (1 + correlation) / (1 - correlation))
        clear = found.gains[index] > _SIGNIFICANCE**2 * variance
        clear &= abs(change) > _LEAST_CHANGE * np.median(self._stds)
        return _Fit(index, change, misfit, variance, bool(clear))
