"""Finds the parameters that best balance a machine's efforts along its logged motion.

Nothing is simulated, so a poor guess does no harm. Accelerations are plain differences, and the
whole equation is then averaged over windows: that removes their noise, and bends no signal.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import casadi as ca
import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.model.batch import BatchedExpression
from ferro_learn_ros.model.system import Parameter
from ferro_learn_ros.solve.least_squares import (
    Damping,
    Linearisation,
    Tolerance,
    dense_problem,
    minimise,
)
from ferro_learn_ros.solve.losses import LogTail, robust_std

FEWEST_POINTS = 20
_WIDEST, _WINDOWS = 24, 6
"""The most points in a window, and the fewest windows that fill a piece of motion end to end."""
_ITERATIONS = 40
_DAMPING = Damping(first=1e-8, least=1e-8, rise=100.0, fall=1e4, attempts=5)
_SETTLED = 0.5
"""A fall in cost that is not worth a step: under one standard deviation."""
_LOSS = LogTail(3.0)
_FINEST = 1e-5
"""Of what the prior stds do to an effort. With less noise, the equations lose their digits."""
_LEAST_SPARE = 0.2
"""Of the errors, the least share that is taken to be left after fitting."""


@dataclass(frozen=True)
class Normal:
    """Normal equations, in units of each parameter's prior std."""

    information: Array
    gradient: Array

    def covariance(self, prior: float = 1.0) -> Array:
        """Return it with the prior stds counted, at this weight."""
        return np.linalg.inv(self.information + prior * np.eye(len(self.gradient))).astype(float)


@dataclass(frozen=True)
class InverseDynamicsFit:
    """The values that best match the efforts along some pieces of motion."""

    place: Array
    """The values, in prior stds from the first guesses."""
    rows: Array
    """(points, efforts, the error and then its gradient), at `place`."""
    points: Array
    lengths: Sequence[int]
    width: int
    """Points in the windows that were fitted."""

    def averaged(self, errors: Array) -> Array:
        """Return the means of something at each point, over the windows that were fitted."""
        return _averaged(errors, self.lengths, self.width)[0]

    def weighted(self) -> Array:
        """Return those means of `rows`, over the errors' standard deviations."""
        rows = self.averaged(self.rows)
        return np.asarray(rows * np.sqrt(_weights(rows[:, :, 0], rows[:, :, :2], 1.0))[:, :, None])

    def normal(self, width: float) -> Normal:
        """Return the normal equations of windows of any width, weighed at their own optimum."""
        rows, share = _averaged(self.rows, self.lengths, width)
        errors, spare = rows[:, :, 0], 1.0
        for _ in range(2):
            normal = _normal(rows, _weights(errors, rows, spare) * share)
            covariance = normal.covariance()
            errors = rows[:, :, 0] - rows[:, :, 1:] @ (covariance @ (normal.gradient + self.place))
            spare = _spare(normal, errors.size * share)
        return _normal(rows, _weights(errors, rows, spare) * share)


class InverseDynamics:
    """A machine's inverse dynamics, and what is believed about its parameters."""

    def __init__(self, shortfall: ca.Function, parameters: Sequence[Parameter]) -> None:
        """`shortfall` maps (a point of motion, the values) to what each effort falls short by."""
        self.parameters = parameters
        self.guess, self.prior_std, lower, upper = np.transpose(
            [(each.value, each.std, each.lower, each.upper) for each in parameters]
        )
        self.lower, self.upper = ((each - self.guess) / self.prior_std for each in (lower, upper))
        point = ca.SX.sym("point", shortfall.size1_in(0))
        place = ca.SX.sym("place", len(parameters))
        errors = shortfall(point, self.guess + self.prior_std * place)
        self._errors = BatchedExpression([point, place], errors, [place])

    def values(self, place: Array) -> Array:
        """Return the values at a place, inside their bounds."""
        bounds = np.transpose([(each.lower, each.upper) for each in self.parameters])
        return np.asarray(np.clip(self.guess + self.prior_std * place, *bounds))

    def errors(self, points: Array, values: Array) -> Array:
        """Return what each effort falls short by, a row for each point."""
        return self._errors(points, (values - self.guess) / self.prior_std)

    def rows(self, points: Array, place: Array) -> Array:
        """Return (points, efforts, that error and then its gradient), at a place."""
        return np.dstack(self._errors.with_slopes(points, place))

    def fit(self, pieces: Sequence[Array], start: Array | None = None) -> InverseDynamicsFit | None:
        """Fit unbroken pieces of evenly spaced points. None if they are too few, or give NaN."""
        lengths = [len(each) for each in pieces]
        if max(lengths, default=0) < FEWEST_POINTS:
            return None
        points, width = np.concatenate(pieces), int(np.clip(max(lengths) // _WINDOWS, 4, _WIDEST))
        spare = 1.0

        @cache
        def rows_at(*place: float) -> Array:
            rows = self.rows(points, np.array(place))
            if not np.isfinite(rows).all():
                raise FloatingPointError
            return rows

        def linearise(place: Array) -> Linearisation[Array]:
            nonlocal spare
            rows, share = _averaged(rows_at(*place), lengths, width)
            weights = _weights(rows[:, :, 0], rows, spare) * share
            normal = _normal(rows, weights)
            spare = _spare(normal, weights.size * share)

            def cost_at(tried: Array) -> float:
                errors, _ = _averaged(self._errors(points, tried), lengths, width)
                return float(np.sum(weights * errors**2) + tried @ tried)

            cost = float(np.sum(weights * rows[:, :, 0] ** 2) + place @ place)
            hessian, gradient = normal.information + np.eye(len(place)), normal.gradient + place
            return dense_problem(place, cost, hessian, gradient, (self.lower, self.upper), cost_at)

        start = np.zeros(len(self.guess)) if start is None else start
        try:
            place = minimise(linearise, start, _ITERATIONS, Tolerance(_SETTLED), _DAMPING).point
            return InverseDynamicsFit(place, rows_at(*place), points, lengths, width)
        except FloatingPointError:
            return None


def _averaged(rows: Array, lengths: Sequence[int], width: float) -> tuple[Array, float]:
    """Return the means over overlapping Hann windows, and the share of them that is independent."""
    count = int(np.clip(width, 2, max(lengths) // 2))
    window, hop = np.hanning(count + 2)[1:-1], max(count // 4, 1)
    ends = np.cumsum(lengths)
    starts = [
        first
        for end, length in zip(ends, lengths, strict=True)
        for first in range(end - length, end - count + 1, hop)
    ]
    windows = rows.reshape(len(rows), -1)[np.add.outer(starts, np.arange(count))]
    return (window / window.sum() @ windows).reshape(-1, *rows.shape[1:]), 2 * hop / count


def _weights(errors: Array, rows: Array, spare: float) -> Array:
    """Return each error's inverse variance, from what is left of its effort's errors."""
    least = _FINEST * np.abs(rows[:, :, 1:]).max(axis=(0, 2)) + 1e-12
    noise = np.maximum(robust_std(errors, axis=0) / math.sqrt(spare), least)
    return np.asarray(_LOSS.weight((errors / noise) ** 2) / noise**2)


def _normal(rows: Array, weights: Array) -> Normal:
    scaled = (rows * np.sqrt(weights)[:, :, None]).reshape(-1, rows.shape[2])
    both = scaled.T @ scaled
    return Normal(both[1:, 1:], both[0, 1:])


def _spare(normal: Normal, errors: float) -> float:
    """Return the share of the errors' variance that a fit leaves."""
    fitted = len(normal.gradient) - float(np.trace(normal.covariance()))
    return max(1 - fitted / errors, _LEAST_SPARE)
