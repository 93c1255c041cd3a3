"""Gauss-Newton's normal equations: banded over the windows, and bordered by the parameters."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.learn.pinn.terms import Rows
from ferro_learn_ros.solve.linear import Banded, Schur

_ROUNDING = 1e-14
"""Of the diagonal is added to it. A network's features are so alike that JᵀJ needs this."""


class BandedNormalEquations:
    """JᵀJ. Its cost grows only in proportion to the number of windows."""

    def __init__(self, terms: Sequence[Rows], windows: int, size: int) -> None:
        self._blocks = 2 if any(len(rows.sides) > 1 for rows in terms) else 1
        # Each window's rows: its own block, the next window's, and zeros for the band to run into.
        self._strips = np.zeros((windows, size, (self._blocks + 1) * size))
        self.corner: Array = np.sum([rows.to_values.T @ rows.to_values for rows in terms], axis=0)
        self.border = np.zeros((windows, size, len(self.corner)))
        for rows in terms:
            first = rows.sides[0][0]
            for start, end in pairwise([*np.flatnonzero(np.diff(first, prepend=-1)), len(first)]):
                sides = [slopes[start:end] for _, slopes in rows.sides]
                for window, slopes in enumerate(sides, start=first[start]):
                    self._strips[window, :, :size] += slopes.T @ slopes
                    self.border[window] += slopes.T @ rows.to_values[start:end]
                if len(sides) > 1:
                    self._strips[first[start], :, size : 2 * size] += sides[0].T @ sides[1]

    def factorised(self, on_weights: Array, on_values: Array) -> Schur:
        """Add a diagonal damping, and eliminate the weights. Too little is a LinAlgError."""
        windows, size, _ = self._strips.shape
        window, row, cell = self._strips.strides
        shape = (windows, size, self._blocks * size)
        skewed = as_strided(self._strips, shape, (window, row + cell, cell))
        band = skewed.copy().reshape(windows * size, -1)
        band[:, 0] += _ROUNDING * band[:, 0] + np.resize(on_weights, len(band))
        corner = self.corner + np.diag(on_values + _ROUNDING * np.diag(self.corner))
        factor = Schur(Banded(band), self.border.reshape(len(band), -1), corner)
        np.linalg.cholesky(factor.hessian)
        return factor
