"""Scores a model by predicting one second of driving that it has not learned from."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

import casadi as ca
import numpy as np

from ferro_learn_ros.core.messages import Array, PredictionError
from ferro_learn_ros.core.physics import wrap
from ferro_learn_ros.estimate.samples import POINTS, Stretch
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.templates.vehicle import POSE, TWIST, WHEELS, Vehicle, advance

_HORIZON = 1.0
"""s."""
_LEAST_TRAVEL = 0.05
"""m of tread. A parked robot is predicted perfectly, and would flatter any model."""
_HEADING_ARM = 0.5
"""m. Weighs a heading error as the offset that it causes after this much more driving."""


def distance(error: PredictionError) -> float:
    """Return the position and heading errors as one figure, in metres."""
    return math.hypot(error.position, _HEADING_ARM * error.heading)


def seconds(stretches: Iterable[Stretch]) -> Iterator[list[Stretch]]:
    """Group stretches into unbroken seconds, as `Forecast.score` takes them."""
    second: list[Stretch] = []
    for stretch in stretches:
        second = [*second, stretch] if stretch.follows else [stretch]
        if _is_whole(second):
            yield second
            second = []


def _is_whole(second: list[Stretch]) -> bool:
    return sum(each.duration for each in second) > 0.95 * _HORIZON


class Forecast:
    """Predicts from the torques where they are known, and otherwise from the wheels' speeds."""

    def __init__(self, vehicle: Vehicle) -> None:
        self._from_torques = Kernel(vehicle.step.mapaccum(POINTS - 1))
        self._from_wheels = Kernel(_odometry(vehicle).mapaccum(POINTS - 1))
        self._integrate = Kernel(_integration().mapaccum(POINTS - 1))
        self._stretches: list[Stretch] = []
        self._model = np.zeros(0)
        self.error: PredictionError | None = None

    def add(self, stretch: Stretch, model: Array) -> PredictionError | None:
        """Take the next stretch, and the model as it was before learning from it.

        Return the error of the second that it completes, if any.
        """
        if not (self._stretches and stretch.follows):
            self._stretches, self._model = [], model
        self._stretches.append(stretch)
        if not _is_whole(self._stretches):
            return None
        error, self._stretches = self.score(self._stretches, self._model), []
        self.error = error or self.error
        return error

    def score(self, stretches: list[Stretch], model: Array) -> PredictionError | None:
        """Predict consecutive stretches from the first one's start. None if the robot stood."""
        travel = sum(np.abs(s.states[:, WHEELS]).mean() * s.radius * s.duration for s in stretches)
        if travel < _LEAST_TRAVEL:
            return None
        torques = not any(np.isnan(each.inputs).any() for each in stretches)
        state = stretches[0].states[0].copy()
        state[POSE] = 0.0
        actual = np.zeros(3)
        for each in stretches:
            dt, middles = each.duration / (POINTS - 1), (each.states[1:] + each.states[:-1]) / 2
            # The estimated twist, not the pose, so that a localiser's corrections are no error.
            actual = self._integrate(actual, middles[:, TWIST], dt)[0][-1]
            if torques:
                state = self._from_torques(state, each.inputs, model, dt)[0][-1]
            else:
                state[POSE] = self._from_wheels(state[POSE], middles[:, WHEELS], model, dt)[0][-1]
        dx, dy, turn = (state[POSE] - actual).tolist()
        return PredictionError(stretches[-1].time, math.hypot(dx, dy), abs(wrap(turn)))


def _integration() -> ca.Function:
    pose, twist, dt = ca.SX.sym("pose", 3), ca.SX.sym("twist", 3), ca.SX.sym("dt")
    return ca.Function("integrate", [pose, twist, dt], [advance(pose, twist, dt)])


def _odometry(vehicle: Vehicle) -> ca.Function:
    """Return (pose, wheel speeds, model, dt) -> the pose after rolling without slip."""
    pose, wheels, dt = vehicle.state[POSE], vehicle.state[WHEELS], ca.SX.sym("dt")
    rolling = vehicle.rolling_directions()
    spin = rolling[3:, :]
    twist = rolling[:3, :] @ ca.solve(spin.T @ spin, spin.T @ wheels)
    return vehicle.function(
        "odometry", [pose, wheels, vehicle.model, dt], [advance(pose, twist, dt)]
    )
