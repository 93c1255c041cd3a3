"""Writes a fitted geometry as parameters of the ros2_control controller that suits the drive."""

from __future__ import annotations

import math
import re

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Estimate
from ferro_learn_ros.core.settings import RobotSettings
from ferro_learn_ros.export.parameter_file import Entry, Tree, manifest_of, render, values_of
from ferro_learn_ros.export.request import Export, Request
from ferro_learn_ros.store.robot import RobotManifest

OPTIONS = ("controller",)
_NODE_NAME = re.compile(r"[\w/*]+", re.ASCII)
_CONTROLLERS = {"mecanum": "mecanum_drive_controller", "ackermann": "ackermann_steering_controller"}
_SEPARATION, _RADIUS = "wheel_separation", "wheel_radius"
_SIDES = ("left_wheel_radius", "right_wheel_radius")
_AS_STATED = "The robot file's."
_RELATIVE = (
    "The fit saw only the base's odometry, so these multiply what the controller has now. If it "
    "has multipliers already, as a Husky's has, set each to the product of the two."
)
_HEADER = (
    "Fitted by ferro-learn. Load it after the robot's own controller file. The name below must be "
    "the controller's, as `ros2 control list_controllers` shows it. In a namespace it must be the "
    "full name, or /**/NAME: ROS skips any other in silence."
)


def export(request: Request) -> Export:
    manifest = manifest_of(request)
    robot, controller = manifest.robot, request.controller
    if not _NODE_NAME.fullmatch(controller):
        raise InputError(f"--controller: {controller[:80]!r} is no node name.")
    if controller == Request.controller:
        controller = _CONTROLLERS.get(robot.drive, controller)
    try:
        geometry, verdict = _validated(manifest)
        write = {"mecanum": _mecanum, "ackermann": _steering}.get(robot.drive, _diff_drive)
        nodes = {controller: write(manifest, geometry)}
    except InputError as error:
        raise InputError(f"{request.source}: {error}") from None
    if _is_turtlebot3(robot) and not manifest.from_odometry:
        nodes["turtlebot3_node"] = _turtlebot3(robot, geometry)
    findings = [Finding("not_validated", "warning", verdict)] * (not manifest.wheel_odometry_errors)
    findings += [Finding("multipliers_only", "warning", _RELATIVE)] * manifest.from_odometry
    text = render([_HEADER, verdict, *[_RELATIVE] * manifest.from_odometry], nodes)
    return Export(
        text, text, {"controller": controller, "values": values_of(nodes[controller])}, findings
    )


def _validated(manifest: RobotManifest) -> tuple[dict[str, Estimate], str]:
    """Return the identified dimensions over the file's, and what held-out driving said of them."""
    robot, fitted, errors = manifest.robot, manifest.parameters, manifest.wheel_odometry_errors
    stated = {_SEPARATION: robot.wheel_separation} | dict.fromkeys(
        (_RADIUS, *_SIDES), robot.wheel_radius
    )
    ratios = {
        name: Estimate(each.value / nominal, each.std / nominal, "", identified=True)
        for name, nominal in stated.items()
        if (each := fitted.get(name)) and each.identified
    }
    if _SEPARATION not in ratios:
        raise InputError(
            "its wheel_separation is not identified, so there is nothing to export. Fit a log with "
            "an IMU or a pose, in which the robot turns both ways."
        )
    if robot.wheel_radius_guessed and not (manifest.from_odometry or _RADIUS in ratios):
        raise InputError(
            "its wheel radius is a guess, which would replace the controller's own. In the robot "
            "file, set robot.wheel_radius, remove robot.wheel_radius_guessed; fit again."
        )
    if not errors:
        return ratios, "These values were not checked on held-out driving. Fit a longer log again."
    before, after = (f"{100 * errors[name]:.3g} cm" for name in ("nominal", "calibrated"))
    if errors["calibrated"] < errors["nominal"]:
        return (
            ratios,
            f"On held-out driving they cut the wheel odometry's error from {before} to {after}.",
        )
    if all(abs(each.value - 1) < 2 * each.std for each in ratios.values()):
        confirmed = {name: Estimate(1.0, each.std, "", True) for name, each in ratios.items()}
        return confirmed, "The logs confirm the robot file's values, so these are unchanged."
    raise InputError(
        "its geometry would not improve the odometry: on held-out driving the wheels err by "
        f"{after} with it, and by {before} with the robot file's. Fit a longer log on one kind of "
        "floor, in which the robot turns both ways several times."
    )


def _scaled(ratio: Estimate | None, nominal: float, unit: str = "") -> Entry:
    if ratio is None:
        return Entry(nominal, f"{_AS_STATED} Measuring it takes a pose, and straight driving.")
    return Entry.fitted(ratio.value * nominal, ratio.std * abs(nominal), unit)


def _diff_drive(manifest: RobotManifest, ratios: dict[str, Estimate]) -> Tree:
    """Each dimension comes with its multiplier, so the product is right whatever was set."""
    robot, count = manifest.robot, len(manifest.robot.left_wheel_names)
    signs = [set(robot.wheel_signs[:count]), set(robot.wheel_signs[count:])]
    if sum(map(len, signs)) > 2:
        raise InputError(
            "diff_drive_controller can reverse only whole sides. Turn the axes of "
            "robot.reversed_wheels round in the URDF or the driver, and fit again."
        )
    tree = {
        _SEPARATION: Entry(robot.wheel_separation, _AS_STATED),
        _RADIUS: Entry(robot.wheel_radius, _AS_STATED),
    }
    if manifest.from_odometry:
        tree = dict.fromkeys(tree, Entry(None, "the logs have no joint states to show it."))
    tree[f"{_SEPARATION}_multiplier"] = _scaled(ratios[_SEPARATION], 1.0)
    for side, (sign,) in zip(_SIDES, signs, strict=True):
        tree[f"{side}_multiplier"] = _scaled(ratios.get(side, ratios.get(_RADIUS)), sign)
    return tree


def _mecanum(manifest: RobotManifest, ratios: dict[str, Estimate]) -> Tree:
    robot, separation = _with_own_dimensions(manifest, ratios), ratios[_SEPARATION]
    half = robot.wheel_separation / 2
    arm = Entry.fitted(
        separation.value * half + (robot.wheelbase or 0.0) / 2, separation.std * half, "m"
    )
    radius = _scaled(ratios.get(_RADIUS), robot.wheel_radius, "m")
    return {
        "kinematics": {"wheels_radius": radius, "sum_of_robot_center_projection_on_X_Y_axis": arm}
    }


def _steering(manifest: RobotManifest, ratios: dict[str, Estimate]) -> Tree:
    """The names changed in Jazzy, which takes both. A controller ignores those that it lacks."""
    robot = _with_own_dimensions(manifest, ratios)
    track = _scaled(ratios[_SEPARATION], robot.wheel_separation, "m")
    radius = _scaled(ratios.get(_RADIUS), robot.wheel_radius, "m")
    return {
        "traction_track_width": track,
        "traction_wheels_radius": radius,
        "rear_wheel_track": Entry(track.value, f"{track.comment}. Humble's name for the first."),
        "rear_wheels_radius": Entry(radius.value, f"{radius.comment.rstrip('.')}. Humble's name."),
        "wheelbase": Entry(None, "it cannot be told from the scale of the steering angle."),
    }


def _with_own_dimensions(manifest: RobotManifest, ratios: dict[str, Estimate]) -> RobotSettings:
    """Return the robot, or refuse if only multipliers are known, which its controller lacks."""
    if manifest.from_odometry:
        factors = (f"{n} by {ratios[n].value:.4f}" for n in (_SEPARATION, _RADIUS) if n in ratios)
        raise InputError(
            "it was fitted to the base's odometry, so the controller's own dimensions are unknown. "
            f"Record the joint states; or by hand, multiply {' and '.join(factors)}."
        )
    return manifest.robot


def _is_turtlebot3(robot: RobotSettings) -> bool:
    stock = any(math.isclose(robot.wheel_separation, each, rel_tol=0.02) for each in (0.16, 0.287))
    named = robot.wheel_names == ("wheel_left_joint", "wheel_right_joint")
    return stock and named and math.isclose(robot.wheel_radius, 0.033, rel_tol=0.02)


def _turtlebot3(robot: RobotSettings, ratios: dict[str, Estimate]) -> Tree:
    """A stock TurtleBot3 has a node with the controller's name, but runs no ros2_control."""
    separation = _scaled(ratios[_SEPARATION], robot.wheel_separation, "m")
    radius = _scaled(ratios.get(_RADIUS), robot.wheel_radius, "m")
    return {"wheels": {"separation": separation, "radius": radius}}
