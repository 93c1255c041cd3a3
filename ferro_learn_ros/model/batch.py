"""Calls a CasADi function on any number of rows."""

from __future__ import annotations

import math
from functools import cache

import casadi as ca
import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.model.kernel import Kernel

_CHUNK = 16
"""The most rows in a call, which is enough to hide Python's share."""


class Batch:
    """A function of dense vectors, mapped over rows. A matrix result comes out flat, by column."""

    def __init__(self, function: ca.Function) -> None:
        self._sizes = [function.numel_out(i) for i in range(function.n_out())]
        self._kernel = cache(lambda rows: Kernel(function.map(rows)))

    def __call__(self, *arguments: Array) -> list[Array]:
        """Each argument is (rows, size), or one vector that all rows share."""
        count = max(len(each) for each in arguments if each.ndim == 2)
        results = [np.empty((count, size)) for size in self._sizes]
        # Chunks of one size, which leave as few rows to pad as they can.
        size = math.ceil(count / math.ceil(count / _CHUNK)) if count else 1
        for first in range(0, count, size):
            rows = np.minimum(np.arange(first, first + size), count - 1)
            parts = self._kernel(size)(*(a[rows] if a.ndim == 2 else a for a in arguments))
            for result, part in zip(results, parts, strict=True):
                result[first : first + size] = part.reshape(size, -1)[: count - first]
        return results
