"""The calibrator's window: observations of data, each with its errors linearised."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import casadi as ca
import numpy as np

from ferro_learn_ros.calibrate import tuning
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.model.system import Parameter


@dataclass(frozen=True)
class Observation:
    """What one segment of driving shows a calibrator."""

    time: float
    data: Array
    noise: float
    """The least standard deviation of its residuals."""
    freedom: int
    """How many independent residuals it has."""
    excites: frozenset[str]
    """The parameters that it shows above its noise. It does not update the others."""
    urgent: bool = False
    """Whether the window is to be refitted at once, as while the wheels slip."""


class Window:
    """Works in standard deviations of each parameter's prior, measured from its first guess."""

    def __init__(self, parameters: Sequence[Parameter], residual: ca.Function) -> None:
        self._names = [each.name for each in parameters]
        self._guess = np.array([each.value for each in parameters])
        self._std = np.array([each.std for each in parameters])
        self._residual = Kernel(_with_gradients(residual))
        self._shape = (residual.numel_out(0), 1 + len(parameters))
        self.observations: list[Observation] = []
        self.times, self.freedom = np.zeros(0), np.zeros(0)
        self._scales = np.zeros((0, 1, 1 + len(parameters)))
        self._points = np.zeros((0, len(parameters)))
        self._rows = np.zeros((0, *self._shape))

    def __len__(self) -> int:
        return len(self.observations)

    @property
    def newest(self) -> Array:
        """Its errors, each followed by its gradient, as they were when last linearised."""
        return np.asarray(self._rows[-1])

    def extend(self, observations: Sequence[Observation]) -> None:
        """Add the newest observations."""
        self.observations += observations
        self.times = np.concatenate([self.times, [each.time for each in observations]])
        self.freedom = np.concatenate([self.freedom, [each.freedom for each in observations]])
        self._scales = np.concatenate([self._scales, [self._scale(each) for each in observations]])
        unset = np.full((len(observations), len(self._names)), math.inf)
        self._points = np.concatenate([self._points, unset])
        self._rows = np.concatenate([self._rows, np.zeros((len(observations), *self._shape))])

    def drop(self, count: int) -> None:
        """Remove the oldest observations."""
        del self.observations[:count]
        self.times, self.freedom = self.times[count:], self.freedom[count:]
        self._scales, self._points = self._scales[count:], self._points[count:]
        self._rows = self._rows[count:]

    def excited(self, count: int) -> Array:
        """Return how many of the oldest observations show each parameter."""
        return np.asarray(np.count_nonzero(self._scales[:count, 0, 1:], axis=0), dtype=float)

    def follow(self, estimate: Array) -> None:
        """Linearise again wherever the estimate has moved enough to matter."""
        stale = np.flatnonzero(np.abs(estimate - self._points).max(axis=1) > tuning.RELINEARISE)
        if len(stale):
            rows = self._unscaled([self.observations[i] for i in stale], estimate)
            self._rows[stale], self._points[stale] = rows * self._scales[stale], estimate

    def evaluate(self, observations: Sequence[Observation], estimate: Array) -> Array:
        """Return (observations, errors, each error and then its gradient), for any observations."""
        scales = np.reshape([self._scale(each) for each in observations], (-1, 1, self._shape[1]))
        return np.asarray(self._unscaled(observations, estimate) * scales)

    def at(self, estimate: Array, count: int | None = None) -> tuple[Array, Array]:
        """Return the errors and Jacobians of all observations, or of the oldest."""
        errors, jacobians = self._rows[:count, :, 0], self._rows[:count, :, 1:]
        moved = estimate - self._points[:count]
        return errors + (jacobians @ moved[..., None])[..., 0], jacobians

    def _unscaled(self, observations: Sequence[Observation], estimate: Array) -> Array:
        values = self._guess + self._std * estimate
        rows = [self._residual(values, each.data)[0] for each in observations]
        return np.array(rows).reshape(-1, *self._shape)

    def _scale(self, observation: Observation) -> Array:
        stds = zip(self._names, self._std.tolist(), strict=True)
        shown = [std * (name in observation.excites) for name, std in stds]
        return np.asarray(np.array([[1.0, *shown]]) / observation.noise)


@lru_cache(8)
def _with_gradients(residual: ca.Function) -> ca.Function:
    """Return it with a column for each error: the error, and then its gradient."""
    values, data = (ca.SX.sym("argument", residual.size1_in(i)) for i in range(2))
    errors = ca.cse(residual(values, data))
    both = ca.densify(ca.horzcat(errors, ca.jacobian(errors, values)).T)
    return ca.Function("linearise", [values, data], [both])
