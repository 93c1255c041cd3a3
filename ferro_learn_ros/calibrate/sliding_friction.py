"""Finds the friction without any torque: while all tyres slide, it is the acceleration in g."""

from __future__ import annotations

from dataclasses import replace

import casadi as ca
import numpy as np

from ferro_learn_ros.calibrate import tuning
from ferro_learn_ros.calibrate.calibrator import Jump, Observation, RollingCalibrator
from ferro_learn_ros.calibrate.samples import Segment
from ferro_learn_ros.core.messages import Array, Estimate
from ferro_learn_ros.estimate.traction import SlideMeter
from ferro_learn_ros.templates.vehicle import Vehicle


class SlidingFriction:
    """For a base that takes velocity."""

    def __init__(self, vehicle: Vehicle) -> None:
        system = vehicle.system
        self._meter = SlideMeter(vehicle)
        friction, shown = ca.SX.sym("friction"), ca.SX.sym("shown")
        residual = ca.Function("residual", [friction, shown], [friction - shown])
        parameter = replace(system.parameters[system.index("friction")], accuracy=0.1)
        self.calibrator = RollingCalibrator([parameter], residual, [Jump({"friction": 1.0})])
        self._least = 0.0

    def reopen(self, friction: float) -> None:
        """Start anew, on other ground."""
        self._least = 0.0
        self.calibrator.reopen("friction", friction)

    def estimate(self) -> Estimate:
        """Return the friction, or what the tyres have delivered since they last slid."""
        friction = self.calibrator.estimates()["friction"]
        return friction if friction.identified else replace(friction, at_least=self._least or None)

    def observation(self, segment: Segment, values: Array) -> Observation | None:
        """Return what a segment shows, if its tyres slid throughout."""
        if not segment.gyro:
            return None
        first, last = segment.states[0], segment.states[-1]
        slide = self._meter.between(first, last, segment.duration, values)
        noise = 0.01 + 0.003 * segment.vibration
        if not segment.gripping and slide.shows_friction(segment.sliding_speed):
            self._least = 0.0
            shown = np.array([slide.friction])
            return Observation(segment.time, shown, noise, 1, frozenset(["friction"]), urgent=True)
        self._least = max(self._least, slide.used - 1.5 * noise)
        if self._least > self.calibrator.values["friction"]:
            self.calibrator.reopen("friction", tuning.FRICTION_HEADROOM * self._least)
        return None
