"""Calls a CasADi function on any number of rows."""

from __future__ import annotations

import casadi as ca
import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.model.kernel import Kernel

_CHUNK = 16
"""Rows a call: enough to hide Python's share, and few enough that padding costs little."""


class Batch:
    """A function of dense vectors, mapped over rows. A matrix result comes out flat, by column."""

    def __init__(self, function: ca.Function) -> None:
        self._sizes = [function.numel_out(i) for i in range(function.n_out())]
        self._kernel = Kernel(function.map(_CHUNK))
        self.operations: int = function.n_instructions()

    def __call__(self, *arguments: Array) -> list[Array]:
        """Each argument is (rows, size), or one vector that all rows share."""
        count = max(len(each) for each in arguments if each.ndim == 2)
        results = [np.empty((count, size)) for size in self._sizes]
        for first in range(0, count, _CHUNK):
            rows = np.minimum(np.arange(first, first + _CHUNK), count - 1)
            parts = self._kernel(*(each[rows] if each.ndim == 2 else each for each in arguments))
            for result, part in zip(results, parts, strict=True):
                result[first : first + _CHUNK] = part.reshape(_CHUNK, -1)[: count - first]
        return results
