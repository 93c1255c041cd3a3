"""The Gauss-Newton step of a few unknowns with bounds. It needs no SciPy, which is slow to load."""

from __future__ import annotations

import numpy as np

from ferro_learn_ros.core.messages import Array


def bounded_step(hessian: Array, gradient: Array, lower: Array, upper: Array) -> Array:
    """Return the step that minimises the quadratic between the bounds, by an active set.

    A Hessian that is not positive definite raises LinAlgError.
    """
    step = np.clip(0.0, lower, upper)
    slope = gradient + hessian @ step
    held = ((step <= lower) & (slope >= 0)) | ((step >= upper) & (slope <= 0))
    for _ in range(10 * len(step)):  # Only rounding could make it cycle.
        free, wanted = np.flatnonzero(~held), step.copy()
        root = np.linalg.cholesky(hessian[free][:, free])
        wanted[free] -= np.linalg.solve(root.T, np.linalg.solve(root, slope[free]))
        inside = np.clip(wanted, lower, upper)
        if len(crossing := np.flatnonzero((wanted < lower) | (wanted > upper))):
            shares = (inside - step)[crossing] / (wanted - step)[crossing]
            first = crossing[shares.argmin()]
            step = np.clip(step + shares.min() * (wanted - step), lower, upper)
            step[first], held[first] = inside[first], True
            slope = gradient + hessian @ step
            continue
        step, slope = wanted, gradient + hessian @ wanted
        inwards = np.where(step <= lower, -slope, slope) * (held & (lower < upper))
        if not inwards.max() > 0:
            break
        held[inwards.argmax()] = False
    return np.asarray(step)
