"""Training on rollouts: windows of a log are predicted from their starts, through any step."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

import numpy as np

from ferro_learn_ros.core.messages import Array, Mask
from ferro_learn_ros.learn.training.levenberg_marquardt import (
    Linearised,
    error_weights,
    independent_share,
)
from ferro_learn_ros.learn.training.regression import EXACT
from ferro_learn_ros.solve.linear import BlockDiagonal, Schur


class Stepper(ABC):
    """A model's step. Each array has one row for each window."""

    weight_count: int

    @abstractmethod
    def __call__(self, states: Array, given: Array, weights: Array) -> Array:
        """Return the next states. `given` holds all else that a step needs, such as its inputs."""

    @abstractmethod
    def slopes(
        self, states: Array, after: Array, given: Array, weights: Array
    ) -> tuple[Array, Array]:
        """Return the derivatives of the states `after` the step, by `states` and by `weights`."""


def side_by_side(windows: Iterable[Array], fill: float) -> Array:
    """Stack windows of rows as (rows, windows, columns). The short ones end in `fill`."""
    each = list(windows)
    stacked = np.full((max(map(len, each)), len(each), each[0].shape[1]), fill)
    for index, window in enumerate(each):
        stacked[: len(window), index] = window
    return stacked


class RolloutProblem:
    """The errors of each window's rollout, against the states that were measured in it.

    With free starts, each window's first state is an unknown too, so a noisy or unmeasured start
    does no harm. Those unknowns follow the weights in the vector, and are eliminated from a step.
    """

    def __init__(
        self,
        stepper: Stepper,
        given: Sequence[Array],
        measured: Sequence[Array],
        starts: Array,
        scale: Array,
        *,
        free_starts: bool,
    ) -> None:
        """For each window, `given` has a row a step, and `measured` one more, NaN where unknown.

        A row of zeros must be a step that changes nothing. `scale` is each state's usual size.
        """
        self._stepper, self._scale, self._free = stepper, scale, free_starts
        self._given, self._starts = side_by_side(given, 0.0), starts
        self._measured = side_by_side(measured, np.nan)
        self._known = np.isfinite(self._measured)

    def unknowns(self, weights: Array) -> Array:
        """Return the vector to start from."""
        return np.append(weights, self._starts) if self._free else weights

    def rollout(self, unknowns: Array) -> Array:
        """Return the states, as (nodes, windows, states)."""
        weights, starts = np.split(unknowns, [self._stepper.weight_count])
        states = np.empty(self._measured.shape)
        states[0] = starts.reshape(self._starts.shape) if self._free else self._starts
        for k, given in enumerate(self._given):
            states[k + 1] = self._stepper(states[k], given, weights)
        return states

    def errors(self, unknowns: Array) -> Array:
        """Return the rollout's errors against the states' scale, and zero where none is known."""
        with np.errstate(all="ignore"):
            return self._errors(self.rollout(unknowns))

    def misfits(self, unknowns: Array) -> Array:
        """Return each window's RMS error, against the states' scale."""
        with np.errstate(all="ignore"):
            squares = np.sum(self.errors(unknowns) ** 2, axis=(0, 2))
        counts = np.maximum(self._known.sum(axis=(0, 2)), 1)
        return np.asarray(np.nan_to_num(np.sqrt(squares / counts), nan=np.inf))

    def weigh(self, errors: Array) -> tuple[Array, float]:
        """Return what each error is multiplied by, and how many independent ones they are worth."""
        factors = error_weights(np.where(self._known, errors, np.nan), EXACT)
        spare = max(self._known.sum() - self._free * self._starts.size, 1)
        nodes = self._known.any(axis=(1, 2))
        return factors, spare * independent_share((errors * factors)[nodes])

    def __call__(self, unknowns: Array) -> Linearised:
        states = self.rollout(unknowns)
        errors, (_, windows, size) = self._errors(states), states.shape
        factors, count = self.weigh(errors)
        weighted, size = errors * factors, size * self._free
        used = np.asarray(self._known.any(axis=1))
        slopes = self._jacobian(states, unknowns, factors / self._scale, used)
        flat, tall = weighted.swapaxes(0, 1)[:, used], slopes.reshape(-1, slopes.shape[-1])

        # A start that nothing shows is held within about its scale.
        own = slopes[..., :size].swapaxes(1, 2)
        products, local = own @ slopes, (own @ flat[..., None]).ravel()
        blocks = BlockDiagonal(products[..., :size] + np.diag(self._scale[:size] ** -2))
        border = products[..., size:].reshape(windows * size, self._stepper.weight_count)
        schur = Schur(blocks, border, (tall.T @ tall)[size:, size:])
        return Linearised(
            hessian=schur.hessian,
            gradient=schur.gradient(local, (flat.ravel() @ tall)[size:]),
            cost=float(np.sum(weighted**2)),
            count=count,
            misfit=float(np.sqrt(np.sum(errors**2) / self._known.sum())),
            cost_at=lambda at: float(np.sum((self.errors(at) * factors) ** 2)),
            others=lambda step, share: schur.local_step(share * local, step),
        )

    def _errors(self, states: Array) -> Array:
        return np.where(self._known, (states - self._measured) / self._scale, 0.0)

    def _jacobian(self, states: Array, unknowns: Array, factors: Array, used: Mask) -> Array:
        """Return (windows, used errors, free start and weights), by forward sensitivities."""
        weights, (_, windows, size) = unknowns[: self._stepper.weight_count], states.shape
        first = size * self._free
        slope = np.zeros((windows, size, first + len(weights)))
        slope[..., :first] = np.eye(size, first)
        result, ends = np.empty((windows, used.sum(), slope.shape[-1])), used.sum(axis=1).cumsum()
        for k, kept in enumerate(used):
            if k:
                by_states, by_weights = self._stepper.slopes(
                    states[k - 1], states[k], self._given[k - 1], weights
                )
                slope = by_states @ slope
                slope[..., first:] += by_weights
            result[:, ends[k] - kept.sum() : ends[k]] = slope[:, kept] * factors[k][:, kept, None]
        return result
