"""Adaptation: samples in, a `Calibration` out. It runs inline, or in a process of its own."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ferro_learn_ros.core.messages import Array, Calibration, Estimate
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.estimate.dynamics import DynamicCalibration
from ferro_learn_ros.estimate.forecast import Forecast
from ferro_learn_ros.estimate.kinematics import KinematicCalibration
from ferro_learn_ros.estimate.samples import POINTS, Stretch, Stretcher
from ferro_learn_ros.templates.vehicle import Vehicle


class Adapter:
    """Calibrates on the rolling window, and scores the model on data that it has not yet seen."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        vehicle = self._vehicle = Vehicle(settings.robot)
        self._stretcher = Stretcher(len(vehicle.system.states))
        self._kinematics = KinematicCalibration(vehicle)
        self._dynamics = DynamicCalibration(vehicle)
        self._forecast = Forecast(vehicle)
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
        return Calibration(self._time, self._estimates(), None, self._forecast.error)

    def _learn(self, stretch: Stretch) -> None:
        adapt, system = self._settings.adapt, self._vehicle.system
        known = self._kinematics.calibrator.values | self._dynamics.calibrator.values
        values = system.values(known | {"wheel_radius": stretch.radius})
        wrenches = np.zeros((POINTS - 1, 2))
        scored = values if adapt.enabled else system.values({"wheel_radius": stretch.radius})
        self._forecast.add(stretch, np.concatenate([scored, [0, 0]]))
        for calibrator, segment in (
            (self._kinematics.calibrator, self._kinematics.segment(stretch, values)),
            (self._dynamics.calibrator, self._dynamics.segment(stretch, values, wrenches)),
        ):
            if segment is not None:
                calibrator.add(segment, adapt.window, adapt.memory)

    def _estimates(self) -> dict[str, Estimate]:
        estimates = self._kinematics.calibrator.estimates() | self._dynamics.calibrator.estimates()
        friction, least = estimates["friction"], self._dynamics.least_friction
        if least and not friction.identified:
            estimates["friction"] = replace(friction, at_least=least)
        return estimates
