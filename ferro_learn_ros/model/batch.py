"""Calls a CasADi function on any number of rows, alone or with its derivatives."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

import casadi as ca
import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.model.codegen import build_library, load_library
from ferro_learn_ros.model.kernel import Kernel

_MOST_ROWS, _MOST_NUMBERS = 256, 30_000
"""Per call: enough to amortise Python's overhead, and few enough to stay in the processor's
cache."""
_COMPILING_ROWS, _COMPILING_WORK = 60_000, 4e8
"""Rows, and operations, that take as long to interpret as to compile: over a second. Machine code
is then some six times quicker."""
_LARGEST = 30_000
"""Operations a row, beyond which the compiler's time and memory grow too fast."""


class Batch:
    """A function of dense vectors, mapped over rows. A matrix result comes out flat, by column.

    It is compiled once it has run for about as long as that takes.
    """

    def __init__(self, function: ca.Function) -> None:
        self._function = function
        self._kernels: dict[int, Kernel] = {}
        self._sizes = [function.numel_out(i) for i in range(function.n_out())]
        width = function.numel_in() + sum(self._sizes)
        self._most = int(np.clip(_MOST_NUMBERS / (width + 1), _MOST_ROWS // 16, _MOST_ROWS))
        self.operations: int = function.n_instructions() if function.is_a("SXFunction") else 0
        """Of one row, if it is made of scalar ones."""
        self._until_compiled = math.inf
        if 0 < self.operations < _LARGEST:
            self._until_compiled = max(_COMPILING_ROWS, _COMPILING_WORK / self.operations)

    def compile(self) -> None:
        """Run as machine code from now on, if there is a compiler."""
        self._until_compiled = math.inf
        if library := build_library(self._function, warn=False):
            self._function, self._kernels = load_library(library), {}

    def __call__(self, *arguments: Array) -> list[Array]:
        """Each argument is (rows, size), or one vector that all rows share."""
        count = max(len(each) for each in arguments if each.ndim == 2)
        self._until_compiled -= count
        if self._until_compiled < 0:
            self.compile()
        results = [np.empty((count, size)) for size in self._sizes]
        # Chunks of one size. The last overlaps its neighbour, by as little as it can.
        size = math.ceil(count / math.ceil(count / self._most)) if count else 1
        if size not in self._kernels:
            self._kernels[size] = Kernel(self._function.map(size))
        for first in range(0, count, size):
            rows = slice(min(first, count - size), first + size)
            parts = self._kernels[size](*(a[rows] if a.ndim == 2 else a for a in arguments))
            for result, part in zip(results, parts, strict=True):
                result[rows] = part.reshape(size, -1)
        return results


class Differentiable(ABC):
    """A function of rows, with one result."""

    @abstractmethod
    def __call__(self, *arguments: Array) -> Array:
        """Return (rows, results)."""

    @abstractmethod
    def with_slopes(self, *arguments: Array) -> tuple[Array, Array]:
        """Also return (rows, results, unknowns): the derivatives."""


class BatchedExpression(Differentiable):
    """A vector of symbols. Its unknowns are those in `by`, one after another."""

    def __init__(self, arguments: Sequence[ca.SX], value: ca.SX, by: Sequence[ca.SX]) -> None:
        self._arguments, self._value = list(arguments), ca.densify(value)
        self._across = ca.jacobian(self._value, ca.vertcat(*by)).T
        if 2 * self._across.nnz() > self._across.numel():  # Quicker than scattering the entries.
            self._across = ca.densify(self._across)
        self._places = np.array(self._across.sparsity().find(), dtype=np.intp)

    @property
    def operations(self) -> int:
        """Of one row with its slopes."""
        return self._both.operations

    def __call__(self, *arguments: Array) -> Array:
        return self._alone(*arguments)[0]

    def with_slopes(self, *arguments: Array) -> tuple[Array, Array]:
        value, slopes = self._both(*arguments)
        # A slope that is infinite at one point, as a square root's at zero, guides no step.
        if not math.isfinite(slopes.sum()):
            slopes[~np.isfinite(slopes)] = 0.0
        if slopes.shape[1] < self._across.numel():
            entries, slopes = slopes, np.zeros((len(value), self._across.numel()))
            slopes[:, self._places] = entries
        return value, slopes.reshape(*value.shape, self._across.size1())

    @cached_property
    def _alone(self) -> Batch:
        return Batch(ca.Function("rows", self._arguments, [self._value], {"cse": True}))

    @cached_property
    def _both(self) -> Batch:
        results = [self._value, ca.vertcat(ca.SX(0, 1), *self._across.nonzeros())]
        return Batch(ca.Function("rows", self._arguments, results, {"cse": True}))


def chained(function: Differentiable, carried: Array, *arguments: Array, beyond: int = 0) -> Array:
    """Apply a function of a state, and the chain rule, to rows of states with their derivatives.

    `carried` and the result are (rows, size, columns): the vector, and then any derivatives. The
    last of those, but for `beyond` more, are by the function's unknowns other than the state.
    """
    size, end = carried.shape[1], carried.shape[2] - beyond
    if carried.shape[2] == 1:
        return function(carried[:, :, 0], *arguments)[:, :, None]
    value, slopes = function.with_slopes(carried[:, :, 0], *arguments)
    result: Array = slopes[:, :, :size] @ carried
    result[:, :, 0] = value
    result[:, :, end - slopes.shape[2] + size : end] += slopes[:, :, size:]
    return result
