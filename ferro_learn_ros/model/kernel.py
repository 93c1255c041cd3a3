"""Calls a CasADi function on NumPy arrays, without CasADi's 75 µs of conversion."""

from __future__ import annotations

import casadi as ca
import numpy as np

from ferro_learn_ros.core.messages import Array, Numbers
from ferro_learn_ros.model.codegen import build_library, load_library


class Kernel:
    """A function with dense arguments, bound to buffers of its own.

    CasADi stores matrices by column, so its (n, k) matrix is our (k, n) array: a function
    mapped over time takes and gives one row a step. Vectors are flat.
    """

    def __init__(self, function: ca.Function) -> None:
        self.function = function
        self.library: str | None = None
        """Its name in the cache, once it is compiled."""
        self._buffer, self._evaluate = function.buffer()
        self._inputs = [_array(function.sparsity_in(i)) for i in range(function.n_in())]
        self._outputs = [_array(function.sparsity_out(i)) for i in range(function.n_out())]
        for i, array in enumerate(self._inputs):
            self._buffer.set_arg(i, array.reshape(-1).data)
        for i, array in enumerate(self._outputs):
            self._buffer.set_res(i, array.reshape(-1).data)

    @classmethod
    def load(cls, library: str) -> Kernel:
        """Return one that was compiled, by whichever process."""
        kernel = cls(load_library(library))
        kernel.library = library
        return kernel

    def compile(self) -> str | None:
        """Run as machine code from now on. Return `library`, which is None without a compiler."""
        if self.library is None and (library := build_library(self.function)):
            self.exchange(Kernel.load(library))
        return self.library

    def exchange(self, other: Kernel) -> None:
        """Trade functions, so that whoever holds this kernel now calls the other's."""
        self.__dict__, other.__dict__ = other.__dict__, self.__dict__

    @property
    def sizes(self) -> tuple[list[int], list[int]]:
        """How many numbers each argument holds, and each result."""
        return [each.size for each in self._inputs], [each.size for each in self._outputs]

    def __call__(self, *arguments: Numbers | float) -> list[Array]:
        """Evaluate the function, and return copies of its results."""
        for array, argument in zip(self._inputs, arguments, strict=True):
            array[...] = argument
        self._evaluate()
        return [*map(np.ndarray.copy, self._outputs)]


def _array(sparsity: ca.Sparsity) -> Array:
    if not sparsity.is_dense():
        raise ValueError("A kernel's arguments and results must be dense; use casadi.densify.")
    rows, columns = sparsity.shape
    return np.zeros(rows if columns == 1 else (columns, rows))
