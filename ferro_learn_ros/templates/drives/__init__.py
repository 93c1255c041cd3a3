"""Wheel layouts: how each one turns the body's motion into motion at its tyres.

A twist is (vx, vy, yaw rate) in the robot's frame. Wheels are ordered left, then right, each side
front to rear. Methods take and return CasADi expressions; `p` holds the parameters by name.

A new layout is one module here, which `robot.drive` then names. Its `DRIVE` is the class.
"""

from __future__ import annotations

from ferro_learn_ros.core.plugins import module_in
from ferro_learn_ros.core.settings import RobotSettings
from ferro_learn_ros.templates.drives.differential import Differential as Drive
from ferro_learn_ros.templates.drives.differential import Symbols

__all__ = ["Drive", "Symbols", "drive_of"]


def drive_of(robot: RobotSettings) -> Drive:
    """Return a robot's layout."""
    layout: type[Drive] = module_in(__name__, robot.drive, "robot.drive").DRIVE
    return layout(robot)
