"""The linear step of Gauss-Newton: dense, or with many local unknowns eliminated first.

Each class factorises normal equations JᵀJ, to which the caller has added its damping or prior. One
that is not positive definite raises LinAlgError. A gradient is Jᵀ·errors, and a step goes against
it.
"""

from __future__ import annotations

from typing import Protocol

import numpy as np
from scipy.linalg import cho_solve_banded, cholesky_banded, lapack

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.solve.bounded import bounded_step


class Factor(Protocol):
    """A factorised matrix."""

    def solve(self, right: Array) -> Array:
        """Return the matrix's inverse times a vector, or times each column of a matrix."""


class Dense:
    """For up to some thousands of unknowns, which may have bounds."""

    def __init__(self, hessian: Array) -> None:
        root, failed = lapack.dpotrf(hessian) if len(hessian) else (hessian, 0)
        self._hessian = hessian
        self._root: Array = root
        if failed:
            raise np.linalg.LinAlgError("the normal equations are not positive definite")

    @property
    def covariance(self) -> Array:
        """Of the unknowns, if each error is in units of its standard deviation."""
        return self.solve(np.eye(len(self._root)))

    def solve(self, right: Array) -> Array:
        """Return the inverse times `right`."""
        return np.asarray(lapack.dpotrs(self._root, right)[0]) if right.size else right

    def step(
        self, gradient: Array, lower: Array | None = None, upper: Array | None = None
    ) -> Array:
        """Return the step that minimises the quadratic, between `lower` and `upper` if given."""
        step = -self.solve(gradient)
        if lower is None or upper is None or not ((step < lower) | (step > upper)).any():
            return step
        if not np.isfinite(step).all():
            return step
        return bounded_step(self._hessian, gradient, lower, upper)


class Banded:
    """For unknowns in a chain, each coupled only with its neighbours. Time grows linearly."""

    def __init__(self, band: Array) -> None:
        """`band` is (unknowns, diagonals), the main diagonal first. It is overwritten."""
        self._root = cholesky_banded(band.T, overwrite_ab=True, lower=True, check_finite=False)

    def solve(self, right: Array) -> Array:
        """Return the inverse times `right`."""
        if not right.size:
            return right
        return np.asarray(cho_solve_banded((self._root, True), right, check_finite=False))


class BlockDiagonal:
    """For groups of unknowns that share no error, such as each window's starting state."""

    def __init__(self, blocks: Array) -> None:
        """`blocks` is (groups, size, size). Vectors list the unknowns group by group."""
        self._blocks = blocks

    def solve(self, right: Array) -> Array:
        """Return the inverse times `right`."""
        if not right.size:
            return right
        by_group = right.reshape(*self._blocks.shape[:2], -1)
        return np.asarray(np.linalg.solve(self._blocks, by_group).reshape(right.shape))


class Schur:
    """For a few shared unknowns beside many local ones: [[local, border], [borderᵀ, corner]]."""

    def __init__(self, local: Factor, border: Array, corner: Array) -> None:
        self._local = local
        self.follow = local.solve(border)
        """By how much each local unknown falls, to make up for a rise of each shared one."""
        self.hessian: Array = corner - border.T @ self.follow
        """Of the shared unknowns, when the local ones follow."""

    @property
    def covariance(self) -> Array:
        """Of the shared unknowns, whatever the local ones are."""
        return Dense(self.hessian).covariance

    def gradient(self, local: Array, shared: Array) -> Array:
        """Return the gradient that goes with `hessian`."""
        return np.asarray(shared - self.follow.T @ local)

    def local_step(self, local: Array, shared_step: Array) -> Array:
        """Return the local unknowns' step, given their gradient and the shared unknowns' step."""
        return np.asarray(-self._local.solve(local) - self.follow @ shared_step)

    def step(
        self, local: Array, shared: Array, lower: Array | None = None, upper: Array | None = None
    ) -> tuple[Array, Array]:
        """Return both steps, given both gradients. The bounds are on the shared step."""
        step = Dense(self.hessian).step(self.gradient(local, shared), lower, upper)
        return self.local_step(local, step), step
