"""Wheel layouts: how each one turns the body's motion into motion at its tyres.

A twist is (vx, vy, yaw rate) in the robot's frame. Wheels are ordered left, then right, each side
front to rear. Methods take and return CasADi expressions; `p` holds the parameters by name.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

import casadi as ca
import numpy as np

from ferro_learn_ros.core.settings import RobotSettings, SafetySettings
from ferro_learn_ros.model.system import Parameter, Variable

Symbols = Mapping[str, ca.SX]

_LEAST_STEERING_SPEED = 0.05
"""m/s. Slower than this, a twist no longer tells how the wheels are steered."""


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
        wheelbase = Parameter("wheelbase", "m", self.robot.wheelbase or 0.0)
        return separation, Parameter("track", "m", drawn), wheelbase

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
        drawn, directions = {**p, "wheel_separation": p["track"]}, self.directions
        spread = ca.horzcat(*(self.treads(each, drawn) for each in ca.horzsplit(directions)))
        treads = motor(spread @ directions.T @ command)
        # The directions are orthogonal at the wheels, so least squares is a projection.
        return directions @ (spread.T @ treads / ca.sum1(spread**2).T)


class SkidSteer(Differential):
    """Fixed wheels on several axles, which must scrub sideways to turn.

    The tyres act where they are drawn, and scrub follows from their friction. The effective
    separation only sums that up for odometry: with Coulomb friction on two axles, the moments of
    a slow turn balance when it is track + wheelbase² / track.
    """

    separation_accuracy = 0.03
    scrubs = True

    def expected_separation(self) -> float:
        """Return the effective separation under Coulomb friction."""
        track, wheelbase = self.robot.wheel_separation, self.robot.wheelbase or 0.0
        return track + wheelbase**2 / track / max(self.per_side - 1, 1)


class Mecanum(Differential):
    """Four wheels with free rollers at 45°, in the usual pattern: an X when seen from above."""

    separation_accuracy = 0.02
    sideways = True
    _HANDS = np.array([-1.0, 1.0, 1.0, -1.0])
    """Each tread's speed when the robot moves to its left at 1 m/s."""

    def treads(self, twist: ca.SX, p: Symbols) -> ca.SX:
        """Return each wheel's tread speed, m/s, when the robot moves at `twist` with grip."""
        arm = (p["wheel_separation"] + p["wheelbase"]) / 2
        return twist[0] + self._HANDS * twist[1] - self.sides * twist[2] * arm

    def slips(self, twist: ca.SX, treads: ca.SX, p: Symbols) -> list[ca.SX]:
        """Return the slip along each roller's axis. Across it, the roller simply turns."""
        lacking = self.treads(twist, p) - treads
        return [lacking[i] / 2 * ca.vertcat(1, hand) for i, hand in enumerate(self._HANDS)]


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
        lacking = self.treads(twist, p) - treads
        return [
            ca.vertcat(lacking[i], 0 if steered else twist[1])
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


Drive = Differential
"""Every layout refines the simplest."""

_DRIVES = {
    "differential": Differential,
    "skid_steer": SkidSteer,
    "mecanum": Mecanum,
    "ackermann": Ackermann,
}


def drive_of(robot: RobotSettings) -> Drive:
    """Return a robot's layout."""
    return _DRIVES[robot.drive](robot)
