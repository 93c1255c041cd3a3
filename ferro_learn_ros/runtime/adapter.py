"""Adaptation: samples in, a `Calibration` out. It runs inline, or in a process of its own."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ferro_learn_ros.calibrate import tuning
from ferro_learn_ros.calibrate.base_response import ResponseCalibration
from ferro_learn_ros.calibrate.dynamics import DynamicCalibration
from ferro_learn_ros.calibrate.initial_guess.warm_start import WarmStart
from ferro_learn_ros.calibrate.prediction_error import Forecast, distance, model_vector
from ferro_learn_ros.calibrate.residual_adaptation import LastLayer, ModelSelector
from ferro_learn_ros.calibrate.residual_targets import residual_meter
from ferro_learn_ros.calibrate.samples import POINTS, Segment, Segmenter
from ferro_learn_ros.calibrate.weighting import weighed
from ferro_learn_ros.core.messages import Array, Calibration, Estimate, PredictionError
from ferro_learn_ros.core.settings import AdaptSettings, Settings
from ferro_learn_ros.estimate.terrain import vibration_spectrum
from ferro_learn_ros.estimate.terrain.classifier import (
    FAMILIAR,
    Familiarity,
    Recogniser,
    TerrainMemory,
)
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.model.residual import Residual
from ferro_learn_ros.store.folder import load_robot_model
from ferro_learn_ros.store.robot import RobotModel
from ferro_learn_ros.templates.bases import Base
from ferro_learn_ros.templates.vehicle import TWIST


class Adapter:
    """Calibrates on the rolling window, and scores the model on data that it has not yet seen.

    With a residual there are two models, each calibrated by itself so that the comparison is fair:
    the physics alone, and with the residual. The one that predicts better is published.
    """

    def __init__(self, settings: Settings, model: RobotModel | None = None) -> None:
        """`model` is the one that the settings name, if the caller has loaded it already."""
        model = model or load_robot_model(settings)
        self._settings = settings
        self._base, self._auxiliary = model.base, model.auxiliary
        self._selector, self._time = ModelSelector(), 0.0
        self._start()

    def _start(self) -> None:
        base, auxiliary, vehicle = self._base, self._auxiliary, self._base.vehicle
        self._segmenter = Segmenter(len(vehicle.system.states))
        prior = vehicle.system.parameters[vehicle.system.index("wheel_separation")]
        self._separation = Estimate(prior.value, prior.std, prior.unit, identified=False)
        self._turned = 0.0
        """rad on this ground."""
        residual, weights = vehicle.residual, auxiliary.weights.get("dynamics")
        self._physics = _Physics(base, weights)
        self._learned = _Learned(base, weights, residual) if residual else None
        self._terrain = None
        if auxiliary.terrains:
            self._terrain = Recogniser(auxiliary.terrains), TerrainMemory(auxiliary.terrains)
        self._familiarity = Familiarity(auxiliary.autoencoder) if auxiliary.autoencoder else None

    def reconfigure(self, settings: Settings) -> None:
        """Take new values of the live settings."""
        self._settings = settings

    def update(self, rows: Array) -> Calibration:
        """Take rows from `Loop.drain_samples`, and return what is now known."""
        try:
            found = self._update(rows)
            if all(math.isfinite(each.value + each.std) for each in found.parameters.values()):
                return found
        except np.linalg.LinAlgError:
            pass
        self._start()  # A NaN would stay for ever. The controller keeps its last good values.
        return self._update(rows[:0])

    def _update(self, rows: Array) -> Calibration:
        width, has_spectrum = (
            vibration_spectrum.WIDTH if self._auxiliary.reads_spectra else 0,
            False,
        )
        for row in rows:
            self._time, end = float(row[0]), len(row) - width
            if width and not math.isnan(row[end]):
                self._add_spectrum(row[end:])
                has_spectrum = True
            segment = self._segmenter.add(row[:end])
            if segment is not None:
                self._learn(segment)
        model, terrain = self._in_use, None
        estimates = {"wheel_separation": self._separation} | model.estimates()
        if self._terrain:
            _, memory = self._terrain
            if has_spectrum:
                memory.note(self._time, estimates)
            estimates, terrain = estimates | memory.recalled(estimates), memory.terrain
        layer, familiarity = model.last_layer, None
        if self._familiarity:
            familiarity = self._familiarity.value
            if layer is not None:  # Nothing is left of it when the physics alone take over.
                layer = layer * max(familiarity - FAMILIAR, 0.0) / (1 - FAMILIAR)
        error = model.forecast.error
        return Calibration(self._time, estimates, layer, error, terrain, familiarity)

    @property
    def _in_use(self) -> _Physics:
        familiar = self._familiarity is None or self._familiarity.value >= FAMILIAR
        # Without adaptation the controller keeps the trained residual, however it predicts.
        trusted = (self._selector.trusted and familiar) or not self._settings.adapt.enabled
        return self._learned if self._learned and trusted else self._physics

    def _add_spectrum(self, row: Array) -> None:
        if self._familiarity:
            self._familiarity.add(self._time, row)
        if self._terrain:
            recogniser, memory = self._terrain
            if (terrain := recogniser.add(self._time, row)) != memory.terrain:
                self._change_ground(memory.enter(self._time, terrain))

    def _change_ground(self, remembered: dict[str, float]) -> None:
        """Start the ground's parameters anew, so that what is found belongs to this terrain."""
        self._separation, self._turned = replace(self._separation, identified=False), 0.0
        for model in filter(None, (self._physics, self._learned)):
            model.change_ground(remembered)

    def _learn(self, segment: Segment) -> None:
        self._turned += abs(segment.states[-1, TWIST][2]) * segment.duration
        if math.isfinite(segment.separation):  # The filter's, for the memory of runs and terrains.
            value, std = segment.separation, segment.separation_std
            known = std < tuning.WIDEST["wheel_separation"] * value and self._turned > 1.0
            self._separation = Estimate(value, std, "m", identified=bool(known))
        adapt = self._settings.adapt
        geometry = {"wheel_separation": self._separation.value, "wheel_radius": segment.radius}
        without = self._physics.add(segment, geometry, adapt)
        if self._learned:
            error = self._learned.add(segment, geometry, adapt)
            if error and without:
                self._selector.add(distance(error), distance(without))


class _Physics:
    """The physics alone. A residual, if the vehicle has one, is disabled by a zero last layer."""

    def __init__(self, base: Base, weights: Array | None) -> None:
        self._system, self._residual = base.system, base.vehicle.residual
        self._dynamics, self._weights = DynamicCalibration(base.vehicle), weights
        self._response = None if base.takes_torque else ResponseCalibration(base)
        self._warm = None if self._response else WarmStart(base.vehicle, self._dynamics.calibrator)
        self._meter = residual_meter(base) if self._residual else None
        # A residual is judged from the commands. Without one, the wheels tell more of the physics.
        self._plant = base if self._meter else base.vehicle
        self.forecast = Forecast(self._plant)
        self.last_layer = np.zeros_like(self._residual.last_layer) if self._residual else None
        self._first_model = self._model(self._system.values())

    def values(self, geometry: dict[str, float]) -> Array:
        found = self._dynamics.calibrator.values | geometry
        if self._meter and self._response:
            found |= {name: each.value for name, each in self.estimates().items()}
        return self._system.values(found)

    def estimates(self) -> dict[str, Estimate]:
        estimates = self._dynamics.calibrator.estimates()
        friction, least = estimates["friction"], self._dynamics.least_friction
        if least and not friction.identified:
            estimates["friction"] = replace(friction, at_least=least)
        if self._response:
            estimates |= self._response.estimates(estimates["friction"])
        return estimates

    def change_ground(self, remembered: dict[str, float]) -> None:
        values = {name: each.value for name, each in self.estimates().items()} | remembered
        self._dynamics.least_friction = 0.0
        self._dynamics.calibrator.reopen("friction", values["friction"])
        if self._response:
            for name in ("friction", "command_turn_gain"):
                self._response.reopen(name, values[name])

    def add(
        self, segment: Segment, geometry: dict[str, float], adapt: AdaptSettings
    ) -> PredictionError | None:
        """Predict a segment, then learn from it. Return the error of a second that it ends."""
        values = self.values(geometry)
        self._first_model[self._system.index("wheel_radius")] = segment.radius
        model = self._model(values) if adapt.enabled else self._first_model.copy()
        acting = self._meter.acting(segment, values) if self._meter else segment
        error = self.forecast.add(acting, model)
        explained = self._explained(acting, values, adapt)
        # Only a base that takes torque has the residual in its torques.
        pushed = segment if self._response else explained
        if self._warm:
            self._warm.add(pushed)
        if observation := self._dynamics.observation(pushed, values):
            observation = weighed(observation, pushed, self._weights)
            self._dynamics.calibrator.add(observation, adapt.window, adapt.memory)
        if self._response:
            self._response.add(explained, geometry, adapt)
        return error

    def _model(self, values: Array) -> Array:
        if self._residual is None or self.last_layer is None:
            return model_vector(self._plant, values)
        return model_vector(self._plant, values, np.append(self._residual.inner, self.last_layer))

    def _explained(self, segment: Segment, _values: Array, _adapt: AdaptSettings) -> Segment:
        """Return the segment as the calibrators are to see it."""
        return segment


class _Learned(_Physics):
    """The physics with the residual.

    The calibrators see the residual as trained, and the last layer takes only what is then left.
    Were they to see each other, a payload could end up in the residual.
    """

    def __init__(self, base: Base, weights: Array | None, residual: Residual) -> None:
        super().__init__(base, weights)
        assert self._meter is not None
        self._trained, self._reader = residual, self._meter
        self._basis = Kernel(residual.basis.map(POINTS - 1))
        self._ridge = LastLayer(residual, self._meter.scale)
        self.last_layer = residual.last_layer
        self._first_model = self._model(self._system.values())

    def _explained(self, segment: Segment, values: Array, adapt: AdaptSettings) -> Segment:
        meter, last = self._reader, self._trained.last
        (hidden,) = self._basis(meter.features(segment), self._trained.inner)
        added = hidden @ last[:-1] + last[-1]
        if meter.is_usable(segment):
            self._ridge.add(
                segment.time, hidden, meter.missed(segment, added, values), adapt.window
            )
            self.last_layer = self._ridge.weights
        return meter.corrected(segment, added, values)
