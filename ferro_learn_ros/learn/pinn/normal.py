"""Gauss-Newton's normal equations: banded over the windows, and bordered by the parameters."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import as_strided
from scipy.linalg import cho_solve_banded, cholesky_banded
from scipy.optimize import lsq_linear

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.learn.pinn.terms import Rows

_ROUNDING = 1e-14
"""Of the diagonal is added to it. A network's features are so alike that JᵀJ needs this."""


class Normal:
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

    def band(self) -> Array:
        """Return the weights' part as (weights, diagonals), the main diagonal first."""
        windows, size, _ = self._strips.shape
        window, row, cell = self._strips.strides
        shape = (windows, size, self._blocks * size)
        skewed = as_strided(self._strips, shape, (window, row + cell, cell))
        return skewed.copy().reshape(windows * size, -1)


class Factor:
    """JᵀJ plus a diagonal damping, ready to solve. Too little damping is a LinAlgError."""

    def __init__(self, normal: Normal, on_weights: Array, on_values: Array) -> None:
        band = normal.band()
        band[:, 0] += _ROUNDING * band[:, 0] + np.resize(on_weights, len(band))
        self._band = cholesky_banded(band.T, overwrite_ab=True, lower=True, check_finite=False)
        border = normal.border.reshape(len(band), -1)
        self.follow = self._solve(border)
        """By how much each weight falls, to make up for a rise of each parameter."""
        corner = normal.corner + np.diag(on_values + _ROUNDING * np.diag(normal.corner))
        self._root = np.linalg.cholesky(corner - border.T @ self.follow).T

    @property
    def covariance(self) -> Array:
        """Of the parameters, whatever the weights."""
        inverse = np.linalg.inv(self._root)
        return inverse @ inverse.T

    def step(
        self, on_weights: Array, on_values: Array, room: Array | None = None
    ) -> tuple[Array, Array]:
        """Return the step against a gradient. The parameters' stays between the rows of `room`."""
        target = np.linalg.solve(self._root.T, self.follow.T @ on_weights.ravel() - on_values)
        change = np.linalg.solve(self._root, target)
        if room is not None and ((change < room[0]) | (change > room[1])).any():
            norms = np.linalg.norm(self._root, axis=0)
            change = lsq_linear(self._root / norms, target, room * norms, "bvls").x / norms
        weights = -self._solve(on_weights.ravel()) - self.follow @ change
        return weights.reshape(on_weights.shape), change

    def _solve(self, right: Array) -> Array:
        if not right.size:
            return right
        solved: Array = cho_solve_banded((self._band, True), right, check_finite=False)
        return solved
