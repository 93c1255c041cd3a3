"""A machine's dynamics, written once. Filters, calibrators and controllers derive from it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from ferro_learn_ros.core.errors import InputError, suggest
from ferro_learn_ros.core.messages import Array


@dataclass(frozen=True)
class Variable:
    """A named state, input or disturbance."""

    name: str
    unit: str
    scale: float = 1.0
    """A typical size."""


@dataclass(frozen=True)
class Parameter:
    """A physical value, and its prior."""

    name: str
    unit: str
    value: float
    std: float = 0.0
    """The standard deviation of `value`. Zero makes it a constant."""
    lower: float = -math.inf
    upper: float = math.inf
    accuracy: float = 0.0
    """The relative error that the model's simplifications leave, however much data there is."""


def bounds_of(parameters: Sequence[Parameter]) -> Array:
    """Return two rows: the lower bounds, and the upper ones."""
    return np.array([(each.lower, each.upper) for each in parameters], float).reshape(-1, 2).T


@dataclass(frozen=True)
class System:
    """Named dynamics. Vectors are ordered as the tuples here are."""

    states: tuple[Variable, ...]
    inputs: tuple[Variable, ...]
    parameters: tuple[Parameter, ...]
    disturbances: tuple[Variable, ...]
    """Where effects that the equations lack enter: an observer's estimate, or a network."""
    dynamics: ca.Function
    """(state, input, parameters, disturbance) -> the state's rate of change."""
    step: ca.Function
    """(state, input, parameters, disturbance, dt) -> the state after holding the input for dt."""

    def index(self, name: str) -> int:
        """Return a parameter's place in the parameter vector."""
        if name not in self._places:
            raise InputError(f"There is no parameter '{name}'. {suggest(name, [*self._places])}")
        return self._places[name]

    @cached_property
    def _places(self) -> dict[str, int]:
        return {parameter.name: place for place, parameter in enumerate(self.parameters)}

    def values(self, changes: Mapping[str, float] | None = None) -> Array:
        """Return the parameter vector: nominal values, but for `changes`."""
        values = np.array([parameter.value for parameter in self.parameters])
        for name, value in (changes or {}).items():
            values[self.index(name)] = value
        return values

    def rollout(self, start: ArrayLike, inputs: ArrayLike, dt: float, values: Array) -> Array:
        """Hold each row of `inputs` for `dt`, and return the states, `start` first."""
        states = [np.asarray(start, dtype=float)]
        for held in np.asarray(inputs, dtype=float):
            states.append(self.step(states[-1], held, values, 0, dt).full().ravel())
        return np.array(states)
