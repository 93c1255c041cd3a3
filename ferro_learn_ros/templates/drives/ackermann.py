"""A car, with Ackermann steering."""

from __future__ import annotations

import math
from collections.abc import Callable

import casadi as ca
import numpy as np

from ferro_learn_ros.core.settings import RobotSettings, SafetySettings
from ferro_learn_ros.model.system import Variable
from ferro_learn_ros.templates.drives.differential import Differential, Symbols

_LEAST_STEERING_SPEED = 0.05
"""m/s. Slower than this, a twist no longer tells how the wheels are steered."""


class Ackermann(Differential):
    """A car. Its frame is at the rear axle, and its front wheels need not be among the joints."""

    separation_accuracy = 0.02

    def __init__(self, robot: RobotSettings) -> None:
        super().__init__(robot)
        self.turning_radius = (robot.wheelbase or 0.0) / math.tan(robot.max_steering_angle)
        self._steered = np.tile(np.arange(self.per_side) < self.per_side - 1, 2).tolist()

    def treads(self, twist: ca.SX, p: Symbols) -> ca.SX:
        """Return each wheel's tread speed, m/s. A steered one runs on a wider circle."""
        ahead = super().treads(twist, p)
        moving = twist[0] ** 2 / (twist[0] ** 2 + _LEAST_STEERING_SPEED**2)
        slope = twist[2] * p["wheelbase"] * moving * ahead / (ahead**2 + _LEAST_STEERING_SPEED**2)
        return ahead * ca.sqrt(1 + (ca.DM(self._steered) * slope) ** 2)

    def slips(self, twist: ca.SX, treads: ca.SX, p: Symbols) -> list[ca.SX]:
        """Return each patch's slip. A steered wheel is taken to point where it goes."""
        slip = self.treads(twist, p) - treads
        return [
            ca.vertcat(slip[i], 0 if steered else twist[1])
            for i, steered in enumerate(self._steered)
        ]

    def commands(self) -> tuple[Variable, ...]:
        """Return the parts of a command."""
        return Variable("speed", "m/s"), Variable("steering_angle", "rad")

    def command_limits(self, safety: SafetySettings) -> tuple[float, ...]:
        """Return the largest size of each part."""
        return safety.max_speed, self.robot.max_steering_angle

    def command(self, twist: ca.SX, p: Symbols) -> ca.SX:
        """Return the speed and the steering angle that ask for `twist`."""
        curvature = twist[2] * twist[0] / (twist[0] ** 2 + _LEAST_STEERING_SPEED**2)
        return ca.vertcat(twist[0], ca.atan(p["wheelbase"] * curvature))

    def obey(self, command: ca.SX, motor: Callable[[ca.SX], ca.SX], p: Symbols) -> ca.SX:
        """Return the nominal twist, if `motor` maps the speed asked to the one given."""
        return motor(command[0]) * ca.vertcat(1, 0, ca.tan(command[1]) / p["wheelbase"])


DRIVE = Ackermann
