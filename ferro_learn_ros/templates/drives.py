"""Wheel layouts: how each one turns the body's motion into motion at its tyres.

A twist is (vx, vy, yaw rate) in the robot's frame. Wheels are ordered left, then right, each side
front to rear. Methods take and return CasADi expressions; `p` holds the parameters by name.
"""

from __future__ import annotations

from collections.abc import Mapping

import casadi as ca
import numpy as np

from ferro_learn_ros.core.settings import RobotSettings
from ferro_learn_ros.model.system import Parameter

Symbols = Mapping[str, ca.SX]


class Differential:
    """One driven wheel a side, which carry the robot's weight."""

    separation_accuracy = 0.005

    def __init__(self, robot: RobotSettings) -> None:
        self.robot = robot
        self.per_side = len(robot.left_wheel_names)
        self.sides = np.repeat([1.0, -1.0], self.per_side)

    def parameters(self) -> tuple[Parameter, ...]:
        """Return the layout's own parameters."""
        drawn = self.robot.wheel_separation
        separation = Parameter(
            "wheel_separation",
            "m",
            value=min(self.expected_separation(), 3 * drawn),
            std=0.4 * drawn,
            lower=0.5 * drawn,
            upper=3 * drawn,
            accuracy=self.separation_accuracy,
        )
        return (separation,)

    def expected_separation(self) -> float:
        """Return the effective separation that the drawing suggests."""
        return self.robot.wheel_separation

    def treads(self, twist: ca.SX, p: Symbols) -> ca.SX:
        """Return each wheel's tread speed, m/s, when the robot moves at `twist` with grip."""
        return twist[0] - self.sides * twist[2] * p["wheel_separation"] / 2

    def slips(self, twist: ca.SX, treads: ca.SX, p: Symbols) -> list[ca.SX]:
        """Return each contact patch's velocity over the ground, the rolling direction first."""
        return [
            ca.vertcat(twist[0] - twist[2] * y - treads[i], twist[1] + twist[2] * x)
            for i, (x, y) in enumerate(self.patches(p))
        ]

    def patches(self, p: Symbols) -> list[tuple[ca.SX | float, ca.SX]]:
        """Return where each tyre's force acts."""
        return [(0.0, side * p["wheel_separation"] / 2) for side in self.sides]


class SkidSteer(Differential):
    """Fixed wheels on several axles, which must scrub sideways to turn.

    The tyres act where they are drawn, and scrub follows from their friction. The effective
    separation only sums that up for odometry: with Coulomb friction on two axles, the moments of
    a slow turn balance when it is track + wheelbase² / track.
    """

    separation_accuracy = 0.03

    def parameters(self) -> tuple[Parameter, ...]:
        """Add the drawn dimensions, so that robots of any size share one compiled solver."""
        return (
            *super().parameters(),
            Parameter("track", "m", self.robot.wheel_separation),
            Parameter("wheelbase", "m", self.robot.wheelbase or 0.0),
        )

    def expected_separation(self) -> float:
        """Return the effective separation under Coulomb friction."""
        track, wheelbase = self.robot.wheel_separation, self.robot.wheelbase or 0.0
        return track + wheelbase**2 / track / max(self.per_side - 1, 1)

    def patches(self, p: Symbols) -> list[tuple[ca.SX | float, ca.SX]]:
        """Return where each tyre's force acts."""
        if self.per_side == 1:
            return super().patches(p)
        axles = np.linspace(0.5, -0.5, self.per_side)
        return [(x * p["wheelbase"], y * p["track"]) for y in (0.5, -0.5) for x in axles]


DRIVES = {"differential": Differential, "skid_steer": SkidSteer}
