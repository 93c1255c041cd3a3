"""The model that the controller uses. Estimated is not applied: see `AppliedParameters.advance`."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from ferro_learn_ros.calibrate.identification import usable
from ferro_learn_ros.control.disturbance_observer import observer_for
from ferro_learn_ros.core.messages import Array, Calibration, Estimate, PredictionError
from ferro_learn_ros.core.physics import clamp
from ferro_learn_ros.estimate.traction import GripTracker
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.model.symbolic import dense_function
from ferro_learn_ros.templates.bases import OPPOSITE, Base

_RATE = 4.0
"""Prior standard deviations per second by which an applied value may move."""
_OF_FILTER = ("wheel_separation", "tyre_creep")
_TURNING = ("command_turn_gain", "turn_drag", "turn_saturation", "side_drift")
"""Each can stand in for another, so their joint effect is known long before any is identified."""
_INERTIAS = {"mass": (-math.inf, 2.0), "yaw_inertia": (-2.0, 2.0)}
"""These set the feedback's gain, so a wrong one makes the robot swing before it is identified.
Until then, each is kept between these standard deviations from its estimate. The mass is only
ever lowered, as any drag at a start passes for more of it."""


class AppliedParameters:
    """Applied parameters, each tyre's grip, the disturbance and the residual's weights."""

    def __init__(self, base: Base, fitted_stds: Mapping[str, float]) -> None:
        vehicle, self._fitted_stds = base.vehicle, fitted_stds
        system = self._system = base.system
        self._imposed: dict[str, float] = {}
        self._nominal = system.values()
        self._wanted = self._nominal.copy()
        self._unknown = set(_INERTIAS)
        """Those that have never been identified."""
        self._rates = _RATE * np.array([each.std for each in system.parameters])
        self._friction, self._radius = system.index("friction"), system.index("wheel_radius")
        self._height = system.index("mass_height")
        self._grips = np.array([system.index(f"grip_{i}") for i in range(vehicle.wheel_count)])
        self._trained = vehicle.residual.weights if vehicle.residual else np.zeros(0)
        self._inner = vehicle.residual.inner if vehicle.residual else np.zeros(0)
        self._adapted = self._weights = self._trained
        arguments = [vehicle.state, vehicle.torque, vehicle.weights]
        self._delivered = Kernel(dense_function("delivered", arguments, [vehicle.delivered]))

        self.kernels = [self._delivered]
        """Those that another version of the model replaces."""
        self.residual_gain = self.blend_rate = 1.0
        """Below 1 while versions change: the share of the residual that counts, and of the way to
        the wanted values that one tick may go."""
        self.values = self._nominal.copy()
        self.grip = GripTracker(vehicle, self.friction)
        self.disturbance = observer_for(base)
        self.estimates = {
            each.name: Estimate(each.value, each.std, each.unit, identified=False)
            for each in system.parameters
            if each.std
        }
        self._reported = {name: system.index(name) for name in self.estimates}
        self.prediction_error: PredictionError | None = None
        self.terrain: str | None = None
        self.familiarity: float | None = None

    @property
    def friction(self) -> float:
        """The applied friction, before each tyre's own share."""
        return float(self.values[self._friction])

    def by_name(self) -> dict[str, float]:
        """Return the values in use."""
        values = self.values.tolist()
        return {name: values[index] for name, index in self._reported.items()}

    def uncertainty(self, name: str) -> float:
        """Return how far an applied value may be from the truth; zero if it is not estimated.

        A fit's standard deviation bounds that, as far as the estimate stays near the fitted value.
        """
        if name not in self._reported:
            return 0.0
        estimate, index = self.estimates[name], self._reported[name]
        bounds = self._system.parameters[index]
        by_fit = self._fitted_stds.get(name, math.inf) + abs(estimate.value - self._nominal[index])
        distance = min(abs(estimate.std), by_fit) + abs(estimate.value - self.values[index])
        return min(float(distance), bounds.upper - bounds.lower)

    def model(self) -> Array:
        """Return the vector that the base's `step` takes."""
        return np.concatenate([self.values, self.disturbance.wrench, self._weights])

    def delivered(self, state: Array, torques: Array) -> Array:
        """Return the torques that act when `torques` are asked for, by the residual."""
        return self._delivered(state, torques, self._weights)[0] if len(self._weights) else torques

    def impose(self, values: Mapping[str, float]) -> None:
        """Take values as known, at once."""
        self._imposed |= values
        for name, value in values.items():
            index = self._system.index(name)
            self._nominal[index] = self._wanted[index] = self.values[index] = value

    @property
    def fitted(self) -> tuple[Array, Array, Array]:
        """The model before any driving: its values, its inner weights and its last layer."""
        return self._nominal, self._inner, self._trained[len(self._inner) :]

    def take(self, values: Array, inner: Array, last_layer: Array) -> None:
        """Take what another version has as `fitted`. What this driving has identified stays."""
        for index, each in enumerate(self._system.parameters):
            if each.name in self._reported and each.name not in self._imposed:
                self._nominal[index] = min(max(values[index], each.lower), each.upper)
                if not self.estimates[each.name].identified:
                    self._wanted[index] = self._nominal[index]
        self._inner, self._fitted_stds = inner, {}  # Those were another fit's.
        self._trained = self._adapted = np.append(inner, last_layer)

    def accept(self, calibration: Calibration) -> None:
        """Take new estimates, or raise ValueError and change nothing if any is unusable."""
        estimates = {n: e for n, e in calibration.parameters.items() if n in self._reported}
        layer = calibration.last_layer
        if not all(math.isfinite(each.value + each.std) for each in estimates.values()):
            raise ValueError("an estimate is not finite")
        if (size := len(self._trained) - len(self._inner)) and layer is not None:
            if np.shape(layer) != (size,) or not np.isfinite(layer).all():
                raise ValueError("the last layer does not fit the residual")
            self._adapted = np.append(self._inner, layer)
        self.prediction_error = calibration.prediction_error
        self.terrain, self.familiarity = calibration.terrain, calibration.familiarity
        self._want({name: each for name, each in estimates.items() if name not in _OF_FILTER})

    def accept_geometry(self, estimates: Mapping[str, Estimate]) -> None:
        """Take the parameters that are the filter's to estimate."""
        self._want({name: estimates[name] for name in _OF_FILTER})

    def _want(self, estimates: dict[str, Estimate]) -> None:
        self.estimates = self.estimates | estimates
        taken = usable(self._system, estimates)
        for name, estimate in estimates.items():
            index = self._reported[name]
            bounds = self._system.parameters[index]
            wanted = self._wanted[index]
            if name in taken or name in _TURNING:
                wanted = estimate.value
                self._unknown.discard(name)
            elif name in self._unknown:
                least, most = (
                    estimate.value + n * max(estimate.std, 1e-9) for n in _INERTIAS[name]
                )
                wanted = min(max(self._nominal[index], least), most)
            wanted = max(wanted, bounds.lower, estimate.at_least or bounds.lower)
            self._wanted[index] = min(wanted, bounds.upper)
        for name, like in OPPOSITE.items():
            if like in estimates and estimates[like].identified:
                index, assumed = self._reported[name], estimates.get(name, estimates[like])
                self._wanted[index] = min(
                    max(assumed.value, 0.0), self._system.parameters[index].upper
                )

    def advance(self, dt: float, radius: float, *, adapting: bool) -> None:
        """Move towards the estimates that were accepted, inside their bounds, at a set rate."""
        change = (self._wanted if adapting else self._nominal) - self.values
        self.values += clamp(
            self.blend_rate * change if self.blend_rate < 1 else change, self._rates * dt
        )
        self.values[self._radius] = radius
        if not adapting:
            self.grip.reset(self.friction)
        self.values[self._grips] = self.grip.friction / self.friction
        self.values[self._height] = 0.0  # Each tyre's tracked grip already holds the shift of load.
        self._weights = self._adapted if adapting else self._trained
        if self.residual_gain < 1:
            self._weights = np.append(
                self._inner, self.residual_gain * self._weights[len(self._inner) :]
            )
