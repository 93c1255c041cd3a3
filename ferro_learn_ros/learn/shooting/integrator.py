"""Carries every sample's state to the next sample at once, with exact derivatives."""

from __future__ import annotations

import math

import numpy as np

from ferro_learn_ros.core.messages import Array, Indices
from ferro_learn_ros.learn.shooting.samples import Samples
from ferro_learn_ros.model.batch import BatchedExpression, Differentiable, chained
from ferro_learn_ros.model.integration import runge_kutta
from ferro_learn_ros.model.machine import Machine

_CHUNK, _PROBED = 1024, 256
"""Rows that are integrated at a time, and at which the equations' stiffness is measured."""
_MOST_PARTS = 512
"""Into which an interval is split."""
_STABLE = 2.0
"""The fastest eigenvalue times the step. Runge–Kutta diverges beyond 2.78."""
_ROLLOUT_ERROR = 1e-6
"""Of a state's size, in one step of a rollout."""


class Flow:
    """Integrates a machine over the intervals of its samples. `values` has a row for each."""

    def __init__(self, machine: Machine, samples: Samples) -> None:
        x, u, p = machine.symbols()
        self.rates = BatchedExpression([x, u, p], machine.system.dynamics(x, u, p, 0), [x, p])
        self._steps, self._inputs = samples.steps, samples.inputs
        change = np.roll(samples.inputs, -1, axis=0) - samples.inputs
        self._change = change * (samples.linked[:, None] & (not machine.file.hold))

    def inputs_at(self, share: float) -> Array:
        """Return the inputs at a share of each interval."""
        return self._inputs + share * self._change

    def ends(self, states: Array, values: Array, parts: Indices) -> Array:
        """Return where each interval ends, after so many Runge–Kutta steps. Zero skips it."""
        return self.carry(np.arange(len(states)), states[:, :, None], values, parts)[:, :, 0]

    def ends_with_slopes(self, states: Array, values: Array, parts: Indices) -> tuple[Array, Array]:
        """Return `ends` and their derivatives by the state, and then by the parameters."""
        count, size = states.shape
        slopes = np.broadcast_to(
            np.eye(size, size + values.shape[1]), (count, size, size + values.shape[1])
        )
        both = self.carry(np.arange(count), np.dstack([states, slopes]), values, parts)
        return both[:, :, 0], both[:, :, 1:]

    def refine(self, states: Array, values: Array, tolerance: Array) -> tuple[Indices, Array]:
        """Return the steps that each interval needs, and the error that more would not cure.

        Halving the step cuts a smooth error by 16. At a jump, as dry friction has, it does not.
        """
        least = np.ceil(self._steps * self._fastest(states, values) / _STABLE)
        parts = np.clip(least, 1, _MOST_PARTS).astype(np.intp) * (self._steps > 0)
        open_rows, ends = parts > 0, self.ends(states, values, parts)
        errors, before = np.zeros_like(states), np.full(len(states), np.inf)
        gross = 0.01 * np.maximum(np.ptp(states, axis=0), tolerance)
        while open_rows.any():
            finer = self.ends(states, values, 2 * parts * open_rows)
            errors[open_rows] = np.nan_to_num(np.abs(finer - ends), nan=np.inf)[open_rows]
            worst = np.max(errors / tolerance, axis=1)
            helps = (worst < before / 4) | (errors > gross).any(axis=1)
            open_rows &= (worst > 1) & helps & (parts < _MOST_PARTS)
            parts, ends, before = np.where(open_rows, 2 * parts, parts), finer, worst
        return parts, np.where(errors > tolerance, np.minimum(errors, 100 * gross), 0.0)

    def longest_step(self, states: Array, values: Array, parts: Indices, sizes: Array) -> float:
        """Return the longest step that keeps a rollout near these states accurate."""
        rows = _spaced(len(states))
        x, u, p = states[rows, :, None], self._inputs[rows], values[rows]
        linked = self._steps > 0
        usual = float(np.median(self._steps[linked]))
        shortest = usual / float(
            np.max(parts[linked] * usual / np.fmax(self._steps[linked], usual))
        )
        stable = _STABLE / max(self._fastest(states, values), 1e-12)
        step = min(64 * usual, stable)
        while step > shortest:
            whole = np.full(len(rows), step)
            once = self._step(x, u, 0 * u, p, whole)
            twice = self._step(self._step(x, u, 0 * u, p, whole / 2), u, 0 * u, p, whole / 2)
            if np.all(np.abs(once - twice)[:, :, 0] <= _ROLLOUT_ERROR * sizes):
                return step
            step /= 2
        return min(shortest, stable)

    def _fastest(self, states: Array, values: Array) -> float:
        """Return the largest eigenvalue of the dynamics, in 1/s, but for singular points."""
        rows = _spaced(len(states))
        _, slopes = self.rates.with_slopes(states[rows], self._inputs[rows], values[rows])
        radii = np.abs(np.linalg.eigvals(slopes[:, :, : states.shape[1]])).max(axis=1)
        return float(np.quantile(radii, 0.9))

    def carry(
        self,
        rows: Indices,
        start: Array,
        values: Array,
        parts: Indices,
        stepper: Differentiable | None = None,
    ) -> Array:
        """Integrate over some intervals: the state, in column 0, and any derivatives beside it.

        The last columns are the derivatives by the values. A `stepper` maps (state, mean input,
        values, dt) to the next state, in place of Runge–Kutta.
        """
        result = start.copy()
        for part in range(parts.max(initial=0)):
            due = np.flatnonzero(parts > part)
            for some in np.array_split(due, math.ceil(len(due) / _CHUNK)):
                change = self._change[rows[some]] / parts[some, None]
                inputs = self._inputs[rows[some]] + part * change
                at, dt = result[some], self._steps[rows[some]] / parts[some]
                if stepper:
                    at = chained(stepper, at, inputs + change / 2, values[some], dt[:, None])
                else:
                    at = self._step(at, inputs, change, values[some], dt)
                result[some] = at
        return result

    def _step(self, start: Array, inputs: Array, change: Array, values: Array, dt: Array) -> Array:
        def rate(at: Array, share: float) -> Array:
            return chained(self.rates, at, inputs + share * change, values)

        return np.asarray(runge_kutta(rate, start, dt[:, None, None]))


def _spaced(count: int) -> Indices:
    return np.unique(np.linspace(0, count - 1, _PROBED).astype(np.intp))
