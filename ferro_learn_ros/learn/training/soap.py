"""SOAP (Vyas and others, 2024): Adam along the principal axes of a layer's gradients."""

from __future__ import annotations

import numpy as np

from ferro_learn_ros.core.messages import Array

_MOMENTUM, _AVERAGING = 0.9, 0.99
_AXES_EVERY = 10
"""Steps between two eigendecompositions."""
_OUTLIER = 2.0
"""A gradient is cut to this many times the usual size."""


class Soap:
    """The optimiser of one matrix of weights."""

    def __init__(self, rows: int, columns: int) -> None:
        self._mean, self._squares = np.zeros((2, rows, columns))
        self._spreads = [np.zeros((rows, rows)), np.zeros((columns, columns))]
        self._axes = [np.eye(rows), np.eye(columns)]
        self._steps, self._usual = 0, np.inf

    def direction(self, gradient: Array) -> Array:
        """Return the step to subtract, at a learning rate of one."""
        size = float(np.linalg.norm(gradient)) + 1e-30
        kept = min(size, _OUTLIER * self._usual)
        self._usual = _MOMENTUM * self._usual + (1 - _MOMENTUM) * kept if self._steps else kept
        gradient = gradient * kept / size
        for spread, each in zip(self._spreads, (gradient, gradient.T), strict=True):
            spread[:] += (1 - _AVERAGING) * (each @ each.T - spread)
        if self._steps % _AXES_EVERY == 0:
            axes = [np.linalg.eigh(each)[1] for each in self._spreads]
            left, right = ((new.T @ old) ** 2 for new, old in zip(axes, self._axes, strict=True))
            self._axes, self._squares = axes, left @ self._squares @ right.T
        self._steps += 1
        left, right = self._axes
        self._mean += (1 - _MOMENTUM) * (gradient - self._mean)
        self._squares += (1 - _AVERAGING) * ((left.T @ gradient @ right) ** 2 - self._squares)
        sizes = np.sqrt(self._squares / (1 - _AVERAGING**self._steps)) + 1e-4 * kept / gradient.size
        step: Array = left @ (left.T @ self._mean @ right / sizes) @ right.T
        return step
