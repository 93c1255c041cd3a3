"""Seeded places where a robot gets stuck: ice on a ramp, and a kerb with ice at its foot."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ferro_learn_ros.core.messages import Goal
from ferro_learn_ros.sim.robots import BASES, ROBOTS, Robot
from ferro_learn_ros.sim.scene import Patch, Scene, Wall

_CLIMBERS = ("skid_steer", "small_skid_steer", "six_wheels", "twist_skid_steer")
"""A differential drive would meet a kerb with its caster, and rollers are modelled for floors."""
_OTHERS = ("differential", "mecanum")

# Lengths are m at scale 1.
_APPROACH = 1.2  # from the robot's start to the ice
_ICE_RADIUS, _ICE_OFFSET = (0.45, 0.8), (-0.3, 0.3)
_ICE_FRICTION = (0.04, 0.12)  # from wet ice to cold ice
_SLOPE = (0.1, 0.2)  # rad, from a wheelchair ramp to a steep drive
_KERB_FRICTION = (0.15, 0.5)  # from frosted to wet
_KERB_HEIGHT = (0.25, 0.48)  # of the wheel's radius; the bumper clears a half
_KERB_YAW = (-0.25, 0.25)  # rad
_PAVEMENT = 10.0  # m behind the kerb
_BEYOND = 1.5  # from the trap to the goal


@dataclass(frozen=True)
class Trap:
    """The robot is sent along x, to `goal`. It is through once its centre is past `exit`."""

    robot_name: str
    scene: Scene
    exit: float
    """m along x at which its last wheels have left the ice, and are up the kerb."""

    @property
    def robot(self) -> Robot:
        """The robot that is sent."""
        return (ROBOTS | BASES)[self.robot_name]

    @property
    def goal(self) -> Goal:
        """Where it is sent."""
        return Goal(0.0, self.exit + _BEYOND * self.robot.scale, 0.0, 0.0)


def trap(kind: Literal["kerb", "ramp"], seed: int) -> Trap:
    """Return a robot and a place. Not every one stops it, and not every one can be passed."""
    rng, kerb = np.random.default_rng(seed), kind == "kerb"
    name = str(rng.choice(_CLIMBERS if kerb else _CLIMBERS + _OTHERS))
    robot = (ROBOTS | BASES)[name]
    scale, rear = robot.scale, robot.wheelbase / 2
    radius, offset = scale * rng.uniform(*_ICE_RADIUS), scale * rng.uniform(*_ICE_OFFSET)
    ice = Patch(scale * _APPROACH + radius, offset, radius, rng.uniform(*_ICE_FRICTION))
    if not kerb:
        scene = Scene(slope=rng.uniform(*_SLOPE), patches=(ice,))
        return Trap(name, scene, ice.x + radius + rear)
    height = robot.wheel_radius * rng.uniform(*_KERB_HEIGHT)
    yaw, friction = rng.uniform(*_KERB_YAW), rng.uniform(*_KERB_FRICTION)
    wall = Wall(ice.x + radius / 2, 0.0, yaw, height, _PAVEMENT, friction)
    scene = Scene(patches=(ice,), walls=(wall,))
    return Trap(name, scene, wall.x + rear + robot.wheel_radius)
