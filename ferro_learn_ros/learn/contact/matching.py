"""The least-squares problem of matching windows, for `training.minimise`."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ferro_learn_ros.core.messages import Array, Mask
from ferro_learn_ros.learn.shooting.windows import RolloutWindows
from ferro_learn_ros.learn.training.levenberg_marquardt import Linearised, error_weights
from ferro_learn_ros.solve.linear import BlockDiagonal, Schur

_LEAST_NOISE = 1e-4
"""Of a signal's spread. Trusting one more than that would let its kinks rule the fit."""
_CLEARLY = 3.0
"""Times the noise."""
_MOST_WINDOW_COST = 2.0
"""A window whose mean squared error is more times the usual counts for no more than this."""
_LONGEST_MOVE = 0.25
"""Of a parameter's bounds, in one step."""
_INWARD = 0.05
"""Of its bounds: the secant that stands for a slope on a bound. Zero restitution has none, for
a small bounce is over within a step."""
_LITTLE = 1e-3, 0.2
"""A rise in cost is little if under these shares of what the slope predicted, and of the cost."""
_DAMPING = 1e-9, 1e-4, 1e3
"""Of a window's start: the least, the first and the most."""


@dataclass(frozen=True)
class _MatchingPoint:
    values: Array
    starts: Array
    damping: Array


class Matching:
    """Holds the values and each window's start, and shows `minimise` only steps of the values.

    The starts are eliminated. Each has its own damping, and moves only if its own window gains, so
    one that sits on a switch cannot hold the others up.
    """

    def __init__(
        self, windows: RolloutWindows, starts: Array, values: Array, bounds: Array
    ) -> None:
        self.windows, self.samples, self._bounds = windows, windows.problem.samples, bounds
        self._here = self._tried = _MatchingPoint(values, starts, np.full(len(starts), _DAMPING[1]))
        self._floor = _LEAST_NOISE * np.maximum(self.samples.spread, np.mean(self.samples.spread))

    @property
    def values(self) -> Array:
        """The best so far."""
        return self._here.values

    @property
    def starts(self) -> Array:
        """The best so far."""
        return self._here.starts

    @property
    def misses(self) -> Array:
        """Each measurement's RMS error, without the worst tenth of the windows."""
        each = np.sqrt(
            np.nansum(self.errors**2, 1) / np.maximum(np.isfinite(self.errors).sum(1), 1)
        )
        kept = np.sort(each, axis=0)[: len(each) - len(each) // 10]
        return np.asarray(np.sqrt(np.mean(kept**2, axis=0)))

    @property
    def beyond_noise(self) -> Mask:
        """Which measurements the model misses by clearly more than their noise."""
        return self.misses > _CLEARLY * np.maximum(self.samples.noise_bound, self._floor)

    def __call__(self, origin: Array) -> Linearised:
        """Accept the step that was tried last, and linearise there."""
        here = self._here = self._tried
        errors, slopes = self.windows.linearised(here.starts, here.values, free=True)
        weights = self._weights(errors)
        self.errors, self._rows = errors, np.where(weights > 0, errors * weights, np.nan)
        self._weighting = weights
        slopes *= weights[..., None]
        count, size = here.starts.shape
        rows = np.nan_to_num(self._rows).reshape(count, -1, 1)
        slopes = self._slopes = slopes.reshape(count, rows.shape[1], -1)
        own, shared = slopes[:, :, :size], slopes[:, :, size:]
        flat, gradients = shared.reshape(rows.size, -1), (own.swapaxes(1, 2) @ rows).ravel()
        schur = _eliminated(own, shared, here.damping)
        hessian, gradient = schur.hessian, schur.gradient(gradients, flat.T @ rows.ravel())
        scale, costs = self._scale(hessian, gradient), np.sum(rows**2, axis=(1, 2))

        def cost_at(unknowns: Array) -> float:
            lower, upper = self._bounds
            longest = _LONGEST_MOVE * (upper - lower)
            move = np.clip(scale * (unknowns - origin), -longest, longest)
            values = np.clip(here.values + move, lower, upper)
            starts = here.starts + schur.local_step(gradients, values - here.values).reshape(
                count, -1
            )
            return self._try(values, starts, weights, costs)

        seen = int(np.count_nonzero(weights))
        misfit = float(np.sqrt(np.nanmean((errors / self.samples.spread) ** 2)))
        hessian = scale[:, None] * hessian * scale
        return Linearised(hessian, scale * gradient, float(costs.sum()), seen, misfit, cost_at)

    def likelihood_terms(self) -> tuple[Array, Array]:
        """Return the Jacobian by the values, less what starts make up for, and the residuals."""
        size = self.starts.shape[1]
        own, shared = self._slopes[:, :, :size], self._slopes[:, :, size:].copy()
        lower, upper = self._bounds
        for index in np.flatnonzero((self.values <= lower) | (self.values >= upper)).tolist():
            side = 1 if self.values[index] <= lower[index] else -1
            move = side * _INWARD * (upper[index] - lower[index])
            change = self._errors_at(index, move) - self.errors
            shared[:, :, index] = np.nan_to_num(change * self._weighting / move).reshape(
                len(own), -1
            )
        follow = _eliminated(own, shared, np.full(len(own), _DAMPING[0])).follow
        left = shared - own @ follow.reshape(len(own), size, -1)
        left[:, :, self._idle(np.sum(left**2, axis=(0, 1)))] = 0
        rows = self._rows.reshape(-1, self._rows.shape[2])
        return left.reshape(*rows.shape, -1), rows

    def _idle(self, curvatures: Array) -> list[int]:
        """Return the parameters that can move far at little cost, whatever their slope claims.

        Friction has a slope wherever something slides, even if only by the noise in a start.
        """
        (lower, upper), cost, idle = self._bounds, np.nansum(self._rows**2), []
        for index in np.flatnonzero(np.isfinite(upper - lower)).tolist():
            move = _LONGEST_MOVE * (upper[index] - lower[index])
            little = min(_LITTLE[0] * curvatures[index] * move**2, _LITTLE[1] * cost)
            for side in (-1, 1):
                if lower[index] <= self.values[index] + side * move <= upper[index]:
                    errors = self._errors_at(index, side * move)
                    if np.nansum((errors * self._weighting) ** 2) < cost + little:
                        idle.append(index)
        return idle

    def _errors_at(self, index: int, move: float) -> Array:
        values = self.values.copy()
        values[index] += move
        return self.windows.errors(self.starts, values)

    def _try(self, values: Array, starts: Array, weights: Array, before: Array) -> float:
        """Return the cost there. A window that loses falls back on its old start."""

        def costs_of(windows: RolloutWindows, starts: Array, weights: Array) -> Array:
            errors = np.nan_to_num(windows.errors(starts, values))
            return np.asarray(np.sum((errors * weights[:, : errors.shape[1]]) ** 2, axis=(1, 2)))

        here, costs = self._here, costs_of(self.windows, starts, weights)
        damping = here.damping / 5
        if len(worse := np.flatnonzero(costs > before)):
            stayed = costs_of(self.windows.only(worse), here.starts[worse], weights[worse])
            back = worse[stayed < costs[worse]]
            starts[back] = here.starts[back]
            damping[back] = np.maximum(30 * here.damping[back], 1e-3)
            costs[worse] = np.minimum(costs[worse], stayed)
        self._tried = _MatchingPoint(values, starts, np.clip(damping, _DAMPING[0], _DAMPING[2]))
        # One window that tumbles another way must not cancel what all the others gain.
        return float(np.sum(np.minimum(costs, _MOST_WINDOW_COST * before + before.mean())))

    def _weights(self, errors: Array) -> Array:
        weights = error_weights(errors, self._floor)
        squares = np.sum((np.nan_to_num(errors) * weights) ** 2, axis=(1, 2))
        excess = squares / np.maximum(np.count_nonzero(weights, axis=(1, 2)), 1) / _MOST_WINDOW_COST
        return np.asarray(weights / np.sqrt(np.maximum(excess, 1))[:, None, None])

    def _scale(self, hessian: Array, gradient: Array) -> Array:
        """Return units in which one damping suits all values. One pressed on a bound gets zero."""
        (lower, upper), values = self._bounds, self.values
        bounded, curvature = np.isfinite(upper - lower), np.maximum(np.diag(hessian), 1e-300)
        unit = 1.0 if bounded.all() else curvature[~bounded].mean()
        scale = np.where(bounded, np.minimum(np.sqrt(unit) / np.sqrt(curvature), upper - lower), 1)
        return np.where(np.where(gradient > 0, values <= lower, values >= upper), 0.0, scale)


def _eliminated(columns: Array, shared: Array, damping: Array) -> Schur:
    """Eliminate each window's start, given the Jacobians by that and by the shared values."""
    gram = columns.swapaxes(1, 2) @ columns
    own = np.einsum("wii->wi", gram)
    # The mean over windows keeps a start from running away along what its own does not show.
    added = damping[:, None] * (own + np.median(own, axis=0)) + 1e-12
    gram = gram + added[:, :, None] * np.eye(own.shape[1])
    border, flat = np.concatenate(columns.swapaxes(1, 2) @ shared), np.concatenate(shared)
    return Schur(BlockDiagonal(gram), border, flat.T @ flat)
