"""Adaptation: samples in, a `Calibration` out. It runs inline, or in a process of its own."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ferro_learn_ros.core.messages import Array, Calibration, Estimate, PredictionError
from ferro_learn_ros.core.settings import AdaptSettings, Settings
from ferro_learn_ros.estimate.dynamics import DynamicCalibration
from ferro_learn_ros.estimate.forecast import Forecast, distance
from ferro_learn_ros.estimate.kinematics import KinematicCalibration
from ferro_learn_ros.estimate.residual import LastLayer, Referee, TorqueMeter, corrected, teaches
from ferro_learn_ros.estimate.response import ResponseCalibration
from ferro_learn_ros.estimate.samples import Stretch, Stretcher
from ferro_learn_ros.model.network import Network
from ferro_learn_ros.store import load_base
from ferro_learn_ros.templates.vehicle import Vehicle


class Adapter:
    """Calibrates on the rolling window, and scores the model on data that it has not yet seen.

    With a residual network there are two models, each calibrated by itself so that the contest is
    fair: the physics alone, and with the network. The one that predicts better is published.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        base = load_base(settings)
        vehicle = base.vehicle
        self._stretcher = Stretcher(len(vehicle.system.states))
        self._kinematics = KinematicCalibration(vehicle)
        self._physics = _Physics(vehicle)
        self._learned = _Learned(vehicle, vehicle.network) if vehicle.network else None
        self._response = None if base.takes_torque else ResponseCalibration(base)
        self._referee = Referee()
        self._time = 0.0

    def reconfigure(self, settings: Settings) -> None:
        """Take new values of the live settings."""
        self._settings = settings

    def update(self, rows: Array) -> Calibration:
        """Take rows from `Loop.drain_samples`, and return what is now known."""
        for row in rows:
            self._time = float(row[0])
            stretch = self._stretcher.add(row)
            if stretch is not None:
                self._learn(stretch)
        model = self._in_use
        estimates = self._kinematics.calibrator.estimates() | model.estimates()
        if self._response:
            estimates |= self._response.estimates(estimates["friction"])
        return Calibration(self._time, estimates, model.last_layer, model.forecast.error)

    @property
    def _in_use(self) -> _Physics:
        # Without adaptation the controller keeps the trained network, however it predicts.
        trusted = self._referee.trusted or not self._settings.adapt.enabled
        return self._learned if self._learned and trusted else self._physics

    def _learn(self, stretch: Stretch) -> None:
        adapt, calibrator = self._settings.adapt, self._kinematics.calibrator
        geometry = calibrator.values | {"wheel_radius": stretch.radius}
        turn = self._kinematics.segment(stretch, self._in_use.values(geometry))
        if turn is not None:
            calibrator.add(turn, adapt.window, adapt.memory)
        if self._response:
            self._response.add(stretch, geometry, adapt)
        without = self._physics.add(stretch, geometry, adapt)
        if self._learned:
            error = self._learned.add(stretch, geometry, adapt)
            if error and without:
                self._referee.add(distance(error), distance(without))


class _Physics:
    """The physics alone. A network, if the vehicle has one, is silenced by a zero last layer."""

    def __init__(self, vehicle: Vehicle) -> None:
        self._system, self._network = vehicle.system, vehicle.network
        self._dynamics = DynamicCalibration(vehicle)
        self.forecast = Forecast(vehicle)
        self.last_layer = np.zeros_like(self._network.last_layer) if self._network else None
        self._first_model = self._model(self._system.values())

    def values(self, geometry: dict[str, float]) -> Array:
        return self._system.values(self._dynamics.calibrator.values | geometry)

    def estimates(self) -> dict[str, Estimate]:
        estimates = self._dynamics.calibrator.estimates()
        friction, least = estimates["friction"], self._dynamics.least_friction
        if least and not friction.identified:
            estimates["friction"] = replace(friction, at_least=least)
        return estimates

    def add(
        self, stretch: Stretch, geometry: dict[str, float], adapt: AdaptSettings
    ) -> PredictionError | None:
        """Predict a stretch, then learn from it. Return the error of a second that it ends."""
        values = self.values(geometry)
        self._first_model[self._system.index("wheel_radius")] = stretch.radius
        model = self._model(values) if adapt.enabled else self._first_model.copy()
        error = self.forecast.add(stretch, model)
        self._learn(stretch, values, adapt)
        return error

    def _model(self, values: Array) -> Array:
        model = np.append(values, np.zeros(len(self._system.disturbances)))
        if self._network is None or self.last_layer is None:
            return model
        return np.append(model, self._network.with_last_layer(self.last_layer).weights)

    def _learn(self, stretch: Stretch, values: Array, adapt: AdaptSettings) -> None:
        segment = self._dynamics.segment(stretch, values)
        if segment is not None:
            self._dynamics.calibrator.add(segment, adapt.window, adapt.memory)


class _Learned(_Physics):
    """The physics with the network.

    The calibrator sees the network as trained, and the last layer takes only what is then left.
    Were they to see each other, a payload could end up in the network.
    """

    def __init__(self, vehicle: Vehicle, network: Network) -> None:
        # Imported late: a robot without a network should not pay for onnx.
        from ferro_learn_ros.model.onnx_network import Session

        super().__init__(vehicle)
        self._session, self._meter = Session(network), TorqueMeter(vehicle)
        self._ridge = LastLayer(network, self._meter.scale)
        self.last_layer = network.last_layer
        self._first_model = self._model(self._system.values())

    def _learn(self, stretch: Stretch, values: Array, adapt: AdaptSettings) -> None:
        added, hidden = self._session(self._meter.features(stretch))
        acted = corrected(stretch, added)
        super()._learn(acted, values, adapt)
        if teaches(stretch):
            self._ridge.add(stretch.time, hidden, self._meter.missed(acted, values), adapt.window)
            self.last_layer = self._ridge.weights
