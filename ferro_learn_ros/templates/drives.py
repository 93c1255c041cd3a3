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

    def drift(self, twist: ca.SX, demand: ca.SX, p: Symbols) -> ca.SX:  # noqa: ARG002
        """Return how far (vx, vy) lag the wheels when `demand` (x, y) of the grip is in use."""
        return ca.SX.zeros(2)


class SkidSteer(Differential):
    """Fixed wheels on several axles, which must scrub sideways to turn.

    With Coulomb friction on two axles, the moments of a steady turn balance when the effective
    separation is track + wheelbase² / track. We read that backwards: the estimated separation
    sets the wheelbase at which the tyres act, so the dynamics and the odometry agree.
    """

    separation_accuracy = 0.02

    def parameters(self) -> tuple[Parameter, ...]:
        """Add the drawn dimensions, so that robots of any size share one compiled solver."""
        return (
            *super().parameters(),
            Parameter("track", "m", self.robot.wheel_separation),
            Parameter("wheelbase", "m", self._wheelbase),
        )

    @property
    def _wheelbase(self) -> float:
        return self.robot.wheelbase or 0.0

    def expected_separation(self) -> float:
        """Return the effective separation under Coulomb friction."""
        track = self.robot.wheel_separation
        return track + self._wheelbase**2 / track / max(self.per_side - 1, 1)

    def patches(self, p: Symbols) -> list[tuple[ca.SX | float, ca.SX]]:
        """Return where each tyre's force acts."""
        track, wheelbase = self._footprint(p)
        axles = np.linspace(0.5, -0.5, self.per_side) if self.per_side > 1 else [0.0]
        return [(axle * wheelbase, side * track / 2) for side in (1, -1) for axle in axles]

    def drift(self, twist: ca.SX, demand: ca.SX, p: Symbols) -> ca.SX:
        """Return the lag of tyres that already scrub, which yield to any force like dampers."""
        track, wheelbase = self._footprint(p)
        across = wheelbase / 2
        along = ca.fmax(p["wheel_separation"] - track, wheelbase / 2) / 2
        scrub = ca.hypot(along, across)
        softness = ca.vertcat(scrub**3 / (across**2 + 1e-9), scrub**3 / (along**2 + 1e-9))
        return ca.fabs(twist[2]) * softness * demand

    def _footprint(self, p: Symbols) -> tuple[ca.SX, ca.SX]:
        separation = p["wheel_separation"]
        track = ca.fmin(p["track"], separation)
        if self.per_side != 2:
            return track, p["wheelbase"]
        # Some scrub always remains, however small the separation seems.
        return track, ca.sqrt(ca.fmax(track * (separation - track), (p["wheelbase"] / 3) ** 2))


DRIVES = {"differential": Differential, "skid_steer": SkidSteer}
