"""Writes a fitted geometry as parameters of ros2_control's `diff_drive_controller`."""

from __future__ import annotations

import json
import re

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.export.request import Export, Request
from ferro_learn_ros.store.machine import MachineBundle
from ferro_learn_ros.store.robot import RobotBundle

_NODE_NAME = re.compile(r"[\w/*]+", re.ASCII)
OPTIONS = ("controller",)


def export(request: Request) -> Export:
    parameters = diff_drive_parameters(request.bundle, request.source)
    text = overlay(parameters, request.controller)
    return Export(text, text, {"controller": request.controller, "values": parameters})


def diff_drive_parameters(bundle: RobotBundle | MachineBundle, source: str) -> dict[str, float]:
    """Return the parameters, or refuse a model that cannot give them. `source` names the model.

    The controller multiplies each dimension by its multiplier. Both are given, so that whatever
    the robot's own file holds, the product is the fitted value.
    """
    if not isinstance(bundle, RobotBundle):
        raise InputError(f"{source}: is no wheeled robot's model. Fit one with --robot.")
    robot, fitted = bundle.manifest.robot, bundle.manifest.parameters
    if robot.drive not in ("differential", "skid_steer"):
        raise InputError(f"{source}: diff_drive_controller cannot drive a {robot.drive} robot.")
    separation, radius = fitted.get("wheel_separation"), fitted.get("wheel_radius")
    if not (separation and separation.identified):
        raise InputError(
            f"{source}: its wheel_separation is not identified, so there is nothing to export. "
            "Fit a log with an IMU, in which the robot turns both ways."
        )
    if robot.wheel_radius_guessed:
        raise InputError(
            f"{source}: its wheel radius is a guess, which would replace the controller's own. In "
            "the robot file, set robot.wheel_radius, remove robot.wheel_radius_guessed; fit again."
        )
    scale = radius.value / robot.wheel_radius if radius and radius.identified else 1.0
    side = len(robot.left_wheel_names)
    left, right = set(robot.wheel_signs[:side]), set(robot.wheel_signs[side:])
    if len(left) + len(right) > 2:
        raise InputError(
            f"{source}: diff_drive_controller can reverse only whole sides. Turn the axes of "
            "robot.reversed_wheels round in the URDF or the driver, and fit again."
        )
    return {
        "wheel_separation": robot.wheel_separation,
        "wheel_separation_multiplier": round(separation.value / robot.wheel_separation, 4),
        "wheel_radius": robot.wheel_radius,
        "left_wheel_radius_multiplier": round(scale * left.pop(), 4),
        "right_wheel_radius_multiplier": round(scale * right.pop(), 4),
    }


def overlay(parameters: dict[str, float], controller: str) -> str:
    """Return a parameter file, to be loaded after the robot's own."""
    if not _NODE_NAME.fullmatch(controller):
        raise InputError(f"--controller: {controller[:80]!r} is no node name.")
    lines = [
        "# Fitted by ferro-learn. Load it after the robot's own controller file.",
        "# wheel_radius and wheel_separation are the robot file's. They replace the controller's.",
        "# The name below must be the controller's, as `ros2 control list_controllers` shows it.",
        "# In a namespace it must be the full name, or /**/NAME: ROS skips any other in silence.",
        f"{controller if controller.isidentifier() else json.dumps(controller)}:",
        "  ros__parameters:",
        *(f"    {name}: {float(value)}" for name, value in parameters.items()),
    ]
    return "\n".join(lines) + "\n"
