"""Robust losses, for iteratively reweighted least squares.

Each takes squared errors in units of their variance. `cost` is twice the negative log-likelihood,
so it equals the square for a small error. `weight` is its derivative, which multiplies a row of
JᵀJ; multiply the error and its Jacobian by the weight's root.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ferro_learn_ros.core.messages import Array

MAD_TO_STD = 1.4826
"""A normal distribution's standard deviation over its median absolute deviation."""


class Loss(Protocol):
    """A function of squared errors."""

    def cost(self, squares: Array) -> Array:
        """Return the loss of each."""

    def weight(self, squares: Array) -> Array:
        """Return the derivative of `cost`."""


@dataclass(frozen=True)
class Huber:
    """Squared up to `threshold` standard deviations, and linear beyond."""

    threshold: float

    def cost(self, squares: Array) -> Array:
        """Return the loss of each."""
        inside = np.minimum(squares, self.threshold**2)
        return np.asarray(2 * np.sqrt(inside * squares) - inside)

    def weight(self, squares: Array) -> Array:
        """Return the derivative of `cost`."""
        return np.asarray(self.threshold / np.sqrt(np.maximum(squares, self.threshold**2)))


@dataclass(frozen=True)
class LogTail:
    """Squared up to `threshold` standard deviations, and logarithmic beyond.

    At a threshold of 3, Gaussian noise loses under 1% of its information.
    """

    threshold: float

    def cost(self, squares: Array) -> Array:
        """Return the loss of each."""
        knee = self.threshold**2
        return np.asarray(np.minimum(squares, knee) + knee * np.log(np.maximum(squares / knee, 1)))

    def weight(self, squares: Array) -> Array:
        """Return the derivative of `cost`."""
        return np.asarray(self.threshold**2 / np.maximum(squares, self.threshold**2))


@dataclass(frozen=True)
class StudentT:
    """Student's t, for squares that each sum `dimension` errors which fail together."""

    freedom: float
    dimension: Array | float = 1.0

    def cost(self, squares: Array) -> Array:
        """Return the loss of each."""
        return np.asarray((self.freedom + self.dimension) * np.log1p(squares / self.freedom))

    def weight(self, squares: Array) -> Array:
        """Return the derivative of `cost`."""
        return np.asarray((self.freedom + self.dimension) / (self.freedom + squares))


def robust_std(errors: Array, axis: int | None = None) -> Array:
    """Return the standard deviation of errors around zero, whatever the outliers."""
    return np.asarray(MAD_TO_STD * np.median(np.abs(errors), axis=axis))
