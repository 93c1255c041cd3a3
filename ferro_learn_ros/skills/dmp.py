"""A dynamic movement primitive that arrives on time, whatever its weights.

Each axis is a smooth move from the start to the goal, plus a deviation e. That is a critically
damped spring, driven by a learned forcing f of the phase x:

    (d/dσ + k)² e = x·f(x),    dx/dσ = −x.

As σ grows, the forcing fades and e goes to zero. The usual primitive takes σ for time, and so only
approaches its goal. Here σ = −ln(1 − t/duration), which is infinite when the duration ends.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Array

_STIFFNESS = 25.0
_BASES = 100
"""Enough for a dozen turns in one motion."""
WEIGHTS = 1 + _BASES
_KERNEL_REACH = 7.5
"""Widths beyond which a kernel is cut off. Subnormal numbers would slow every product."""
_REFITS = 6
"""Local regression rounds off peaks, so it is repeated on what it left."""
_SHARES = np.linspace(0.0, 1.0, 1001)
"""Of the duration. The spring is stepped over these whatever dt is, so timing leaves the shape."""
_PHASE = 1 - _SHARES[1:]
_LAG = _PHASE / _SHARES[1]
"""d/dσ is this times a backward difference. It ends at zero, which puts e at zero too."""
_LEAST_SAMPLES, _MOST_SAMPLES = 5, 10_000_000
_RETURNING = 0.1
"""An axis that ends within this share of its range from its start has no distance to scale by."""


@dataclass
class Dmp:
    """One taught motion, along any number of axes."""

    weights: Array
    """(1 + bases, axes): the deviation's first slope, and then the forcing's weights."""
    start: Array
    goal: Array
    duration: float
    """s. These three are the demonstration's."""
    scales_with_goal: NDArray[np.bool_]
    """For each axis; one that returns to its start does not."""

    @classmethod
    def fit(cls, times: ArrayLike, positions: ArrayLike) -> Dmp:
        """Learn one demonstration, of shape (samples, axes), by locally weighted regression."""
        # SciPy is slow to import, and the loop only replays.
        from scipy.interpolate import PchipInterpolator

        times, positions = _demonstration(times, positions)
        start, goal, duration = positions[0], positions[-1], float(times[-1] - times[0])
        path = PchipInterpolator((times - times[0]) / duration, positions)(_SHARES)
        deviation = path - start - np.outer(_smooth_step(_SHARES), goal - start)

        slope = np.polynomial.polynomial.polyfit(_SHARES[:20], deviation[:20], 2)[1]
        pull = np.vstack([slope, _unlag(deviation)])
        weights = np.vstack([slope, _regression() @ _unlag(pull)])
        scales = np.abs(goal - start) > _RETURNING * np.ptp(positions, axis=0)
        return cls(weights, start, goal, duration, scales)

    def rollout(
        self,
        start: ArrayLike | None = None,
        goal: ArrayLike | None = None,
        duration: float | None = None,
        dt: float = 0.01,
    ) -> tuple[Array, Array]:
        """Return times from 0 to `duration`, and positions. What is left out is as taught."""
        start, goal = self._point("start", start, self.start), self._point("goal", goal, self.goal)
        duration = self.duration if duration is None else duration
        if not (0 < duration < math.inf and 0 < dt < math.inf and duration / dt < _MOST_SAMPLES):
            raise InputError(
                f"duration and dt must be above zero, and make under {_MOST_SAMPLES:,} steps."
            )
        if not np.isfinite(self.weights).all():
            raise InputError("The skill's weights are not finite. Teach it again.")
        times = np.append(dt * np.arange(max(1, math.ceil(duration / dt - 1e-6))), duration)
        shares, taught = times / duration, self.goal - self.start
        scale = np.divide(goal - start, taught, np.ones_like(taught), where=self.scales_with_goal)
        deviation = _between(_response() @ self.weights, shares)
        return times, start + np.outer(_smooth_step(shares), goal - start) + scale * deviation

    def _point(self, name: str, given: ArrayLike | None, taught: Array) -> Array:
        point = taught if given is None else np.atleast_1d(np.asarray(given, dtype=float))
        if point.shape != taught.shape or not np.isfinite(point).all():
            raise InputError(f"{name} must be {len(taught)} finite numbers, one for each axis.")
        return point


def prepare() -> None:
    """Do now what the first rollout would have to, which takes longer than a tick."""
    _response()


def _demonstration(times: ArrayLike, positions: ArrayLike) -> tuple[Array, Array]:
    stamps, points = np.array(times, dtype=float), np.array(positions, dtype=float)
    points = points[:, None] if points.ndim == 1 else points
    if stamps.ndim != 1 or points.ndim != 2 or len(stamps) != len(points):
        raise InputError("A demonstration needs one time for each row of positions.")
    if len(stamps) < _LEAST_SAMPLES:
        raise InputError(
            f"The demonstration is too short: it has {len(stamps)} samples. "
            f"Record at least {_LEAST_SAMPLES}."
        )
    if not (np.isfinite(stamps).all() and np.isfinite(points).all()):
        raise InputError("The demonstration holds NaN or infinity. Remove those rows.")
    if (np.diff(stamps) <= 0).any():
        raise InputError("The demonstration's times must rise. Sort it, and remove repeats.")
    if not np.ptp(points, axis=0).any():
        raise InputError("The demonstration does not move. Record the motion itself.")
    return stamps, points


def _smooth_step(share: Array) -> Array:
    """From 0 to 1 with the least jerk."""
    return share**3 * (10 - 15 * share + 6 * share**2)


def _unlag(values: Array) -> Array:
    """Apply d/dσ + k, which loses the first row."""
    applied: Array = _LAG[:, None] * np.diff(values, axis=0) + _STIFFNESS * values[1:]
    return applied


def _lag(first: Array, drive: Array) -> Array:
    """Undo `_unlag`. Each row is a fading sum of the drive so far, and the last forgets all."""
    fading = np.cumprod(_LAG / (_LAG + _STIFFNESS))[:-1, None]
    steps = drive / (_LAG + _STIFFNESS)[:, None]
    return np.vstack([first, fading * (first + np.cumsum(steps[:-1] / fading, axis=0)), steps[-1]])


def _between(rows: Array, shares: Array) -> Array:
    """Join rows at `_SHARES` by cubic pieces. The first and the last are met exactly."""
    places = shares * (len(rows) - 1)
    piece = np.minimum(places.astype(int), len(rows) - 2)
    s, slopes = (places - piece)[:, None], np.gradient(rows, axis=0, edge_order=2)
    first, last = rows[piece], rows[piece + 1]
    bulge = (1 - s) * (slopes[piece] - last + first) - s * (slopes[piece + 1] - last + first)
    joined: Array = (1 - s) * first + s * last + s * (1 - s) * bulge
    return joined


@cache
def _bases() -> tuple[Array, Array]:
    """Return the kernels over the phase, and the forcing that each weight makes."""
    widths = (_PHASE[:, None] - np.linspace(0, 1, _BASES)) * _BASES / 0.7
    near = np.abs(widths) < _KERNEL_REACH
    kernels = np.exp(-0.5 * widths**2, out=np.zeros_like(widths), where=near)
    return kernels, _PHASE[:, None] * kernels / kernels.sum(axis=1, keepdims=True)


@cache
def _regression() -> Array:
    """Return the matrix from a wanted forcing to its weights."""
    kernels, forcing = _bases()
    local = (kernels * _PHASE[:, None] / (_PHASE**2 @ kernels)).T
    left = np.eye(_BASES) - local @ forcing
    regression: Array = sum(np.linalg.matrix_power(left, n) for n in range(_REFITS)) @ local
    return regression


@cache
def _response() -> Array:
    """Return the matrix from all weights to e."""
    pull = _lag(np.eye(WEIGHTS)[0], np.pad(_bases()[1], ((0, 0), (1, 0))))
    return _lag(np.zeros(WEIGHTS), pull[1:])
