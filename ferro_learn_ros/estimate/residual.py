"""What the physics leave unexplained, and the network's last layer following it online."""

from __future__ import annotations

from collections import deque
from dataclasses import replace

import casadi as ca
import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.estimate.samples import POINTS, Stretch
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.model.network import Network
from ferro_learn_ros.templates.vehicle import VELOCITY, WHEELS, Vehicle

_LEAST_SPEED = 0.05
"""m/s of tread. Slower, static friction may hold any force."""
_RIDGE = 30.0
"""The trained weights count as much as this many stretches, which is a default window."""
_LARGEST_MISS = 0.5
"""m/s². A stretch that is missed by more counts as missed by this: it is an event, not a trend."""
_LARGEST_CHANGE = 1.0
"""m/s² that adaptation may add to the trained network's bound."""
_SCORE_MEMORY = 0.7
"""The weight that past seconds keep at each new one, so about three decide."""
_MARGIN = 1.2
"""A model's squared error must exceed the other's by this factor for a switch, against chatter."""


class TorqueMeter:
    """Measures the torque that the physics lack on each side, which is all the label there is."""

    def __init__(self, vehicle: Vehicle) -> None:
        features = vehicle.function("features", [vehicle.state, vehicle.torque], [vehicle.features])
        self._features = Kernel(features.map(POINTS - 1))
        self._predict = Kernel(vehicle.system.step.mapaccum(POINTS - 1))
        self._impulses = Kernel(_impulses(vehicle))
        self.scale = vehicle.system.inputs[0].scale * vehicle.wheel_count / 2
        """N·m on each side for 1 m/s²."""

    def features(self, stretch: Stretch) -> Array:
        """Return the network's input, one row an interval."""
        return self._features((stretch.states[1:] + stretch.states[:-1]) / 2, stretch.inputs)[0]

    def missed(self, stretch: Stretch, values: Array) -> Array:
        """Return the mean (left, right) torque to add, for a prediction to end where it should.

        It is the disturbance observer's measure, so the network learns to leave that no work.
        """
        start, dt = stretch.states[0], stretch.duration / (POINTS - 1)
        predicted = self._predict(start, stretch.inputs, values, 0.0, dt)[0][-1]
        (impulses,) = self._impulses((stretch.states[-1] - predicted)[VELOCITY], values)
        return impulses / stretch.duration


def _impulses(vehicle: Vehicle) -> ca.Function:
    """Return (velocity, parameters) -> the impulse on each side's wheels that would give it."""
    momentum = vehicle.rolling_momentum()(vehicle.velocity, vehicle.values)[:2]
    spin = vehicle.rolling_directions()[3:, :2]
    impulses = ca.solve(spin[[0, -1], :].T, momentum)
    return vehicle.function("impulses", [vehicle.velocity, vehicle.values], [impulses])


def corrected(stretch: Stretch, added: Array) -> Stretch:
    """Return a stretch with the torques that acted, if each interval had (left, right) `added`."""
    per_side = stretch.inputs.shape[1] // 2
    return replace(stretch, inputs=stretch.inputs + added.repeat(per_side, axis=1) / per_side)


def teaches(stretch: Stretch) -> bool:
    """Return whether a stretch shows the robot's own forces, rather than the ground's limit."""
    speed = np.abs(stretch.states[:, WHEELS]).mean(axis=1).min() * stretch.radius
    known = stretch.gyro and not np.isnan(stretch.inputs).any()
    return bool(known and stretch.gripping and speed > _LEAST_SPEED)


class LastLayer:
    """Ridge regression on the window, towards the trained weights.

    Each fit starts from those afresh, so nothing accumulates and nothing outlives the window.
    """

    def __init__(self, network: Network, scale: float) -> None:
        """`scale` is the output that makes 1 m/s²."""
        self._trained, self._scale = network.last_layer, scale
        self._window: deque[tuple[float, Array, Array]] = deque()
        self.weights = self._trained

    def add(self, time: float, hidden: Array, missed: Array, window: float) -> None:
        """Take a stretch's hidden features, and what the trained network missed there."""
        miss = np.clip(missed / self._scale, -_LARGEST_MISS, _LARGEST_MISS)
        self._window.append((time, np.append(hidden.mean(axis=0), 1.0), miss))
        while not 0 <= time - self._window[0][0] <= window:
            self._window.popleft()
        rows = np.array([row for _, row, _ in self._window])
        misses = np.array([miss for _, _, miss in self._window])
        if not (np.isfinite(rows).all() and np.isfinite(misses).all()):
            self._window.clear()
            self.weights = self._trained
            return
        change = np.linalg.solve(rows.T @ rows + _RIDGE * np.eye(rows.shape[1]), rows.T @ misses)
        change /= np.maximum(np.abs(change).sum(axis=0) / _LARGEST_CHANGE, 1.0)
        self.weights = self._trained + (change * self._scale).ravel()


class Referee:
    """Decides, second by second, whether the residual predicts better than the physics alone."""

    def __init__(self) -> None:
        self.trusted = True
        """At first it is, because it won on held-out data."""
        self._with = self._without = 0.0

    def add(self, with_residual: float, without: float) -> None:
        """Take the two errors of one prediction."""
        if not np.isfinite(without):
            return
        if not np.isfinite(with_residual):
            self.trusted = False
            return
        self._with = _SCORE_MEMORY * self._with + with_residual**2
        self._without = _SCORE_MEMORY * self._without + without**2
        if self._with > _MARGIN * self._without:
            self.trusted = False
        elif self._without > _MARGIN * self._with:
            self.trusted = True
