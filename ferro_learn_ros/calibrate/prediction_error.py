"""Scores a model by predicting one second of driving that it has not learned from."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence

import casadi as ca
import numpy as np

from ferro_learn_ros.calibrate import tuning
from ferro_learn_ros.calibrate.samples import POINTS, Segment
from ferro_learn_ros.core.messages import Array, PredictionError
from ferro_learn_ros.core.physics import wrap
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.model.symbolic import dense_function
from ferro_learn_ros.templates.bases import Base
from ferro_learn_ros.templates.vehicle import POSE, TWIST, WHEELS, Vehicle, advance

_HORIZON = 1.0
"""s."""


def distance(error: PredictionError) -> float:
    """Return the position and heading errors as one figure, in metres."""
    return math.hypot(error.position, tuning.HEADING_ARM * error.heading)


def seconds(segments: Iterable[Segment], length: float = _HORIZON) -> Iterator[list[Segment]]:
    """Group segments into unbroken seconds, or other lengths, as `Forecast.score` takes them."""
    second: list[Segment] = []
    for segment in segments:
        second = [*second, segment] if segment.follows else [segment]
        if _is_whole(second, length):
            yield second
            second = []


def _is_whole(second: list[Segment], length: float = _HORIZON) -> bool:
    return sum(each.duration for each in second) > length - tuning.SEGMENT_TIME / 2


def model_vector(plant: Base | Vehicle, values: Array, weights: Array | None = None) -> Array:
    """Return what a plant's step takes: no disturbance, and by default the trained residual."""
    if weights is None:
        residual = _vehicle(plant).residual
        weights = residual.weights if residual else np.zeros(0)
    return np.concatenate([values, np.zeros(len(plant.system.disturbances)), weights])


class Forecast:
    """Predicts from a plant's inputs where they are known, and otherwise from the wheels' speeds.

    A segment's `inputs` are torques. For a base that takes velocity, `Meter.acting` replaces them.
    """

    def __init__(self, plant: Base | Vehicle) -> None:
        self._from_inputs = Kernel(plant.step.mapaccum(POINTS - 1))
        self._from_wheels = Kernel(_odometry(plant).mapaccum(POINTS - 1))
        self._integrate = Kernel(integration().mapaccum(POINTS - 1))
        self._segments: list[Segment] = []
        self._model = np.zeros(0)
        self.error: PredictionError | None = None

    def add(self, segment: Segment, model: Array) -> PredictionError | None:
        """Take the next segment, and the model as it was before learning from it.

        Return the error of the second that it completes, if any.
        """
        if not (self._segments and segment.follows):
            self._segments, self._model = [], model
        self._segments.append(segment)
        if not _is_whole(self._segments):
            return None
        error, self._segments = self.score(self._segments, self._model), []
        self.error = error or self.error
        return error

    def score(self, segments: Sequence[Segment], model: Array) -> PredictionError | None:
        """Predict consecutive segments from the first one's start. None if the robot stood."""
        if not moves(segments):
            return None
        dx, dy, turn = (self.predicted(segments, model)[-1] - self.actual(segments)[-1]).tolist()
        return PredictionError(segments[-1].time, math.hypot(dx, dy), abs(wrap(turn)))

    def predicted(self, segments: Sequence[Segment], model: Array) -> Array:
        """Return the pose after each segment, counted from the first one's start."""
        commanded = not any(np.isnan(each.inputs).any() for each in segments)
        state, poses = segments[0].states[0].copy(), []
        state[POSE] = 0.0
        for each in segments:
            dt = each.duration / (POINTS - 1)
            if commanded:
                state = self._from_inputs(state, each.inputs, model, dt)[0][-1]
            else:
                wheels = _middles(each)[:, WHEELS]
                state[POSE] = self._from_wheels(state[POSE], wheels, model, dt)[0][-1]
            poses.append(state[POSE].copy())
        return np.array(poses)

    def actual(self, segments: Sequence[Segment]) -> Array:
        """Likewise by the estimated twist, so that a localiser's corrections are no error."""
        poses = [np.zeros(3)]
        for each in segments:
            dt = each.duration / (POINTS - 1)
            poses.append(self._integrate(poses[-1], _middles(each)[:, TWIST], dt)[0][-1])
        return np.array(poses[1:])


def travel(segments: Sequence[Segment]) -> float:
    """Return the m that the treads roll."""
    return float(sum(np.abs(s.states[:, WHEELS]).mean() * s.radius * s.duration for s in segments))


def moves(segments: Sequence[Segment]) -> bool:
    """Return whether the robot drives far enough for a prediction to say anything."""
    return travel(segments) >= tuning.LEAST_TRAVEL


def _middles(segment: Segment) -> Array:
    middles: Array = (segment.states[1:] + segment.states[:-1]) / 2
    return middles


def integration() -> ca.Function:
    """Return (pose, twist, dt) -> the next pose."""
    pose, twist, dt = ca.SX.sym("pose", 3), ca.SX.sym("twist", 3), ca.SX.sym("dt")
    return ca.Function("integrate", [pose, twist, dt], [advance(pose, twist, dt)])


def _vehicle(plant: Base | Vehicle) -> Vehicle:
    return plant if isinstance(plant, Vehicle) else plant.vehicle


def _odometry(plant: Base | Vehicle) -> ca.Function:
    """Return (pose, wheel speeds, model, dt) -> the pose after rolling without slip."""
    vehicle = _vehicle(plant)
    pose, wheels, dt = vehicle.state[POSE], vehicle.state[WHEELS], ca.SX.sym("dt")
    rolling = vehicle.rolling_directions()
    spin = rolling[3:, :]
    twist = rolling[:3, :] @ ca.solve(spin.T @ spin, spin.T @ wheels)
    return dense_function("odometry", [pose, wheels, plant.model, dt], [advance(pose, twist, dt)])
