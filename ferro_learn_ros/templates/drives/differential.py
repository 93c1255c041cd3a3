"""The simplest layout, which every other refines."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import casadi as ca
import numpy as np

from ferro_learn_ros.core.settings import RobotSettings, SafetySettings
from ferro_learn_ros.model.system import Parameter, Variable

Symbols = Mapping[str, ca.SX]


class Differential:
    """One driven wheel a side, which carry the robot's weight."""

    separation_accuracy = 0.005
    sideways = False
    """Whether it can drive to the side."""
    scrubs = False
    """Whether its tyres slide in every turn."""
    turning_radius = 0.0
    """m, the tightest."""

    def __init__(self, robot: RobotSettings) -> None:
        self.robot = robot
        self.per_side = len(robot.left_wheel_names)
        self.sides = np.repeat([1.0, -1.0], self.per_side)

    @property
    def directions(self) -> ca.SX:
        """The unit twists at which it can roll, as columns: ahead, turning, perhaps sideways."""
        return ca.SX(np.eye(3)[:, [0, 2, 1][: 2 + self.sideways]])

    def parameters(self) -> tuple[Parameter, ...]:
        """Return its own. Dimensions are among them, so robots of any size share one solver."""
        nominal = self.robot.wheel_separation
        separation = Parameter(
            "wheel_separation",
            "m",
            value=min(self.expected_separation(), 3 * nominal),
            std=0.4 * nominal,
            lower=0.5 * nominal,
            upper=3 * nominal,
            accuracy=self.separation_accuracy,
        )
        wheelbase = Parameter("wheelbase", "m", self.robot.wheelbase or 0.0)
        return separation, Parameter("track", "m", nominal), wheelbase

    def expected_separation(self) -> float:
        """Return the effective separation that the nominal dimensions suggest."""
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
        if self.per_side == 1:
            return [(0.0, side * p["wheel_separation"] / 2) for side in self.sides]
        axles = np.linspace(0.5, -0.5, self.per_side)
        return [(x * p["wheelbase"], y * p["track"]) for y in (0.5, -0.5) for x in axles]

    def commands(self) -> tuple[Variable, ...]:
        """Return the parts of a velocity command. Their scales each move the robot by 1 m/s."""
        turn = Variable("yaw_rate", "rad/s", 2 / self.robot.wheel_separation)
        return Variable("vx", "m/s"), Variable("vy", "m/s"), turn

    def command_limits(self, safety: SafetySettings) -> tuple[float, ...]:
        """Return the largest size of each part."""
        return safety.max_speed, safety.max_speed * self.sideways, safety.max_yaw_rate

    def command(self, twist: ca.SX, p: Symbols) -> ca.SX:  # noqa: ARG002
        """Return the velocity command that asks for `twist`."""
        return twist

    def obey(self, command: ca.SX, motor: Callable[[ca.SX], ca.SX], p: Symbols) -> ca.SX:
        """Return the nominal twist, if `motor` maps each tread speed asked to the one given."""
        nominal, directions = {**p, "wheel_separation": p["track"]}, self.directions
        spread = ca.horzcat(*(self.treads(each, nominal) for each in ca.horzsplit(directions)))
        treads = motor(spread @ directions.T @ command)
        # The directions are orthogonal at the wheels, so least squares is a projection.
        return directions @ (spread.T @ treads / ca.sum1(spread**2).T)


DRIVE = Differential
