"""Nonlinear least squares as a layer that JAX can differentiate. Needs the `learn` extra."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

_ITERATIONS, _NEWTON_STEPS = 25, 2
_FIRST_DAMPING = 1e-3


def least_squares(residual: Callable[[Any], Any], start: Any) -> Any:
    """Return the vector near `start` that minimises |residual|².

    It is differentiable in all that `residual` closes over. The derivative comes from the optimum's
    condition, a zero gradient, and not from the steps that led there. That takes the whole Hessian:
    JᵀJ alone is right only where no residual remains.
    """

    def cost(point: Any) -> Any:
        return jnp.sum(residual(point) ** 2) / 2

    def solve(gradient: Callable[[Any], Any], first: Any) -> Any:
        def descend(_: int, carry: Any) -> Any:
            point, damping = carry
            jacobian = jax.jacfwd(residual)(point).reshape(-1, len(point))
            hessian = jacobian.T @ jacobian
            hessian += damping * jnp.diag(jnp.diag(hessian) + 1e-12)
            tried = point - jnp.linalg.solve(hessian, gradient(point))
            better = cost(tried) < cost(point)
            return jnp.where(better, tried, point), damping * jnp.where(better, 0.2, 4.0)

        # Where a residual remains, Gauss-Newton only creeps up to the optimum.
        def polish(_: int, point: Any) -> Any:
            slope = gradient(point)
            tried = point - jnp.linalg.solve(jax.jacfwd(gradient)(point), slope)
            return jnp.where(jnp.sum(gradient(tried) ** 2) < jnp.sum(slope**2), tried, point)

        near, _ = jax.lax.fori_loop(0, _ITERATIONS, descend, (first, _FIRST_DAMPING))
        return jax.lax.fori_loop(0, _NEWTON_STEPS, polish, near)

    def solve_tangent(hessian: Callable[[Any], Any], change: Any) -> Any:
        return jnp.linalg.solve(jax.jacfwd(hessian)(change), change)

    return jax.lax.custom_root(jax.grad(cost), start, solve, solve_tangent)
