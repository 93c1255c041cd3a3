"""Mechanics from a network's outputs: a mass matrix, a potential, and the forces that follow.

For n coordinates, the network has `output_count(n)` outputs: a triangular factor L, and then the
potential. Whatever they are, LLᵀ is positive definite, and energy is conserved.
"""

from __future__ import annotations

from typing import Any

import casadi as ca
import numpy as np


def output_count(coordinates: int) -> int:
    """Return how many outputs the network needs."""
    return coordinates * (coordinates + 1) // 2 + 1


def mass_matrix(xp: Any, row: Any, coordinates: int) -> Any:
    """Return LLᵀ for one row of outputs, in NumPy, jax.numpy or CasADi. Zeros give the identity."""
    eye = np.eye(coordinates)
    below = zip(*np.tril_indices(coordinates, -1), strict=True)
    # Each column of L is scaled by its diagonal entry, so the determinant is the diagonal's alone.
    unit = sum(
        (row[0, coordinates + k] * np.outer(eye[i], eye[j]) for k, (i, j) in enumerate(below)), eye
    )
    factor = unit @ sum(xp.exp(row[0, i]) * np.diag(eye[i]) for i in range(coordinates))
    return factor @ factor.T


def potential(row: Any) -> Any:
    """Return the potential energy, for one row of outputs."""
    return row[0, -1]


def bias_force(mass: ca.SX, energy: ca.SX, q: ca.SX, v: ca.SX) -> ca.SX:
    """Return the Coriolis, centrifugal and potential forces: M·a + bias is the applied force.

    `mass` and the potential `energy` are expressions in the symbols `q`.
    """
    return ca.jtimes(mass @ v, q, v) - ca.gradient(ca.bilin(mass, v, v) / 2 - energy, q)


def solve_definite(matrix: ca.SX, vector: ca.SX) -> ca.SX:
    """Solve with a positive definite matrix, which needs no pivots and so no branches."""
    symmetric = ca.triu2symm(ca.triu(ca.densify(matrix)))
    return ca.ldl_solve(ca.densify(vector), *ca.ldl(symmetric, False))
