"""The parameters' bounds, as a unit box."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.model.system import Parameter, bounds_of
from ferro_learn_ros.solve.linear import Dense

_DECADES = 100.0
"""Positive bounds whose ratio is at least this give an order of magnitude, not a range."""
_RIDGE = 1.0
"""In the unit box. It keeps a step out of directions that the data do not show."""


@dataclass(frozen=True)
class Box:
    """Maps each parameter to 0 at its lower bound and 1 at its upper, by ratio over decades."""

    lower: Array
    upper: Array

    @classmethod
    def of(cls, parameters: Sequence[Parameter]) -> Box:
        """Take the parameters' bounds, which must be finite."""
        return cls(*bounds_of(parameters))

    @property
    def by_ratio(self) -> NDArray[np.bool_]:
        """Which parameters span decades."""
        return (self.lower > 0) & (self.upper >= _DECADES * self.lower)

    def place(self, values: Array) -> Array:
        """Return where values lie in the box."""
        return (self._warp(values) - self._warp(self.lower)) / self._width

    def values(self, place: Array) -> Array:
        """Return the values at a place in the box."""
        warped = self._warp(self.lower) + place * self._width
        values = np.where(self.by_ratio, np.exp(np.where(self.by_ratio, warped, 0.0)), warped)
        return np.clip(values, self.lower, self.upper)

    def scale(self, values: Array) -> Array:
        """Return the derivative of `values` by the place."""
        return self._width * np.where(self.by_ratio, values, 1.0)

    @property
    def _width(self) -> Array:
        return self._warp(self.upper) - self._warp(self.lower)

    def _warp(self, values: Array) -> Array:
        return np.where(self.by_ratio, np.log(np.where(self.by_ratio, values, 1.0)), values)


def step_in_box(gram: Array, gradient: Array, place: Array, radius: float = math.inf) -> Array:
    """Minimise a quadratic inside the unit box, damped until the step is within `radius`."""
    if not len(place) or not radius:
        return np.zeros_like(place)
    ridge = max(_RIDGE, 1e-14 * np.trace(gram))
    while True:
        factor = Dense(gram + ridge * np.eye(len(place)))
        if not np.linalg.norm(factor.solve(gradient)) > radius:
            return factor.step(gradient, -place, 1 - place)
        ridge *= 2
