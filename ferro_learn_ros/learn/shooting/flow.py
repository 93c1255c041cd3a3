"""Carries every sample's state to the next sample at once, with exact derivatives."""

from __future__ import annotations

import math

import casadi as ca
import numpy as np

from ferro_learn_ros.core.messages import Array, Indices
from ferro_learn_ros.learn.shooting.samples import Samples
from ferro_learn_ros.model.codegen import build_library, load_library
from ferro_learn_ros.model.integration import runge_kutta
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.model.machine import Machine

_CHUNK = 256
"""Rows a call: enough to hide the call's cost, and few enough to stay in the cache."""
_HEAVY = 1000
"""Operations a row, from which padding a chunk costs more than calling more often."""
_COMPILING_ROWS, _COMPILING_WORK = 60_000, 4e8
"""Rows, and operations, that take as long to interpret as to compile: over a second. Machine code
is then some six times quicker."""
_LARGEST = 30_000
"""Operations a row, beyond which the compiler's time and memory grow too fast."""
_MOST_PARTS = 512
"""Into which an interval is split."""
_STABLE = 2.0
"""The fastest eigenvalue times the step. Runge–Kutta diverges beyond 2.78."""
_ROLLOUT_ERROR = 1e-6
"""Of a state's size, in one step of a rollout."""


class Batched:
    """A function of (state, input, parameters), for many rows at once."""

    def __init__(self, machine: Machine, function: ca.Function) -> None:
        x, u, p = machine.symbols()
        value = ca.densify(function(x, u, p))
        slopes = ca.jacobian(value, ca.vertcat(x, p))
        self._shape = slopes.shape
        self._places = tuple(np.array(each, dtype=int) for each in slopes.sparsity().get_triplet())
        both = ca.vertcat(value, *slopes.nonzeros())
        self._functions = [
            ca.Function("rows", [ca.vertcat(x, u, p)], [each], {"cse": True})
            for each in (value, both)
        ]
        self.operations: int = self._functions[1].n_instructions()
        """Of one row with its slopes."""
        self._kernels: dict[tuple[bool, int], Kernel] = {}
        self._until_compiled = [
            max(_COMPILING_ROWS, _COMPILING_WORK / (size + 1)) if size < _LARGEST else math.inf
            for size in (each.n_instructions() for each in self._functions)
        ]

    def __call__(self, states: Array, inputs: Array, values: Array) -> Array:
        return self._evaluate(np.hstack([states, inputs, values]), slopes=False)

    def with_slopes(self, states: Array, inputs: Array, values: Array) -> tuple[Array, Array]:
        """Return it with its derivatives by the state, and then by the parameters."""
        both = self._evaluate(np.hstack([states, inputs, values]), slopes=True)
        slopes = np.zeros((len(states), *self._shape))
        # A slope that is infinite at one point, as a square root's at zero, guides no step.
        entries = both[:, self._shape[0] :]
        slopes[:, self._places[0], self._places[1]] = np.where(np.isfinite(entries), entries, 0.0)
        return both[:, : self._shape[0]], slopes

    def _evaluate(self, rows: Array, *, slopes: bool) -> Array:
        self._until_compiled[slopes] -= len(rows)
        if self._until_compiled[slopes] < 0:
            self._until_compiled[slopes] = math.inf
            if library := build_library(self._functions[slopes], warn=False):
                self._functions[slopes], self._kernels = load_library(library), {}
        function = self._functions[slopes]
        size = _CHUNK if len(rows) > _CHUNK // 4 and self.operations < _HEAVY else _CHUNK // 16
        if (slopes, size) not in self._kernels:
            self._kernels[slopes, size] = Kernel(function.map(size))
        padded = np.zeros((max(math.ceil(len(rows) / size), 1), size, rows.shape[1]))
        padded.reshape(-1, rows.shape[1])[: len(rows)] = rows
        kernel = self._kernels[slopes, size]
        return np.concatenate([kernel(chunk)[0] for chunk in padded])[: len(rows)]


class Flow:
    """Integrates a machine over the intervals of its samples. `values` has a row for each."""

    def __init__(self, machine: Machine, samples: Samples) -> None:
        x, u, p = machine.symbols()
        rates = ca.Function("rates", [x, u, p], [machine.system.dynamics(x, u, p, 0)])
        self.rates = Batched(machine, rates)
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

    def carry(self, rows: Indices, start: Array, values: Array, parts: Indices) -> Array:
        """Integrate over some intervals: the state, in column 0, and any derivatives beside it.

        The last columns are the derivatives by the parameters.
        """
        result = start.copy()
        for part in range(parts.max(initial=0)):
            due = np.flatnonzero(parts > part)
            for some in np.array_split(due, math.ceil(len(due) / (4 * _CHUNK))):
                change = self._change[rows[some]] / parts[some, None]
                inputs = self._inputs[rows[some]] + part * change
                step = self._steps[rows[some]] / parts[some]
                result[some] = self._step(result[some], inputs, change, values[some], step)
        return result

    def _step(self, start: Array, inputs: Array, change: Array, values: Array, dt: Array) -> Array:
        size, h = start.shape[1], dt[:, None, None]

        def rate(at: Array, share: float) -> Array:
            arguments = (at[:, :, 0], inputs + share * change, values)
            if at.shape[2] == 1:
                return self.rates(*arguments)[:, :, None]
            value, slopes = self.rates.with_slopes(*arguments)
            both: Array = slopes[:, :, :size] @ at
            both[:, :, 0] = value
            both[:, :, at.shape[2] - values.shape[1] :] += slopes[:, :, size:]
            return both

        end: Array = runge_kutta(rate, start, h)
        return end


def _spaced(count: int) -> Indices:
    return np.unique(np.linspace(0, count - 1, _CHUNK).astype(np.intp))
