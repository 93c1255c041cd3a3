"""Between the loop's plain data and ROS messages. `logs.ros_messages` reads the sensors' ones."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from builtin_interfaces.msg import Time
from geometry_msgs.msg import PoseStamped, TransformStamped
from nav_msgs.msg import Odometry, Path
from std_msgs.msg import Header

from ferro_learn_ros.core.messages import Calibration, Estimate, Numbers, Offer, PredictionError
from ferro_learn_ros.nodes.common import interfaces

_TERRAIN, _FAMILIARITY = "terrain/", "familiarity"


def header(time: float, frame: str = "") -> Any:
    sec, nanosec = divmod(round(time * 1e9), 10**9)
    return Header(stamp=Time(sec=sec, nanosec=nanosec), frame_id=frame)


def place(pose: Any, x: float, y: float, yaw: float) -> None:
    """Fill in a `geometry_msgs/Pose`."""
    pose.position.x, pose.position.y = float(x), float(y)
    pose.orientation.z, pose.orientation.w = math.sin(yaw / 2), math.cos(yaw / 2)


def odometry(
    stamp: Any, base: str, pose: Numbers, twist: Numbers = (0, 0, 0), reuse: Any = None
) -> Any:
    """Return an `Odometry` message of (x, y, yaw) and (vx, vy, yaw rate)."""
    message = reuse or Odometry()
    message.header, message.child_frame_id, moving = stamp, base, message.twist.twist
    place(message.pose.pose, *pose)
    moving.linear.x, moving.linear.y, moving.angular.z = map(float, twist)
    return message


def transform(stamp: Any, child: str, pose: Any, reuse: Any = None) -> Any:
    """Return the `TransformStamped` of anything with an x, a y and a yaw."""
    message = reuse or TransformStamped()
    message.header, message.child_frame_id = stamp, child
    moved, turned = message.transform.translation, message.transform.rotation
    moved.x, moved.y = float(pose.x), float(pose.y)
    turned.z, turned.w = math.sin(pose.yaw / 2), math.cos(pose.yaw / 2)
    return message


def path(stamp: Any, poses: Iterable[tuple[Any, Iterable[float]]]) -> Any:
    """Return a `Path` through poses, each given as a header and (x, y, yaw)."""
    message = Path(header=stamp)
    for pose_header, pose in poses:
        stamped = PoseStamped(header=pose_header)
        place(stamped.pose, *pose)
        message.poses.append(stamped)
    return message


def parameters(estimates: Mapping[str, Estimate], applied: Mapping[str, float]) -> list[Any]:
    return [
        interfaces.Parameter(
            name=name,
            unit=estimate.unit,
            value=float(estimate.value),
            std=float(estimate.std),
            identified=bool(estimate.identified),
            at_least=math.nan if estimate.at_least is None else float(estimate.at_least),
            applied=float(applied.get(name, math.nan)),
        )
        for name, estimate in estimates.items()
    ]


def read_parameters(messages: Iterable[Any]) -> dict[str, Estimate]:
    return {
        p.name: Estimate(
            p.value, p.std, p.unit, p.identified, None if math.isnan(p.at_least) else p.at_least
        )
        for p in messages
    }


def surroundings(terrain: str | None, familiarity: float | None) -> dict[str, Estimate]:
    """Return the terrain and the familiarity, as the parameters that stand for them."""
    values = {_FAMILIARITY: familiarity}
    if terrain:
        values[_TERRAIN + terrain] = 1.0
    return {name: Estimate(v, 0.0, "", True) for name, v in values.items() if v is not None}


def read_surroundings(
    messages: Iterable[Any],
) -> tuple[dict[str, Estimate], str | None, float | None]:
    """Return the physical parameters, and apart from them the terrain and the familiarity."""
    estimates = read_parameters(messages)
    familiarity = estimates.pop(_FAMILIARITY, None)
    terrain = next((name for name in estimates if name.startswith(_TERRAIN)), "")
    estimates.pop(terrain, None)
    value = familiarity.value if familiarity else None
    return estimates, terrain.removeprefix(_TERRAIN) or None, value


def calibration(found: Calibration) -> Any:
    error = found.prediction_error or PredictionError(math.nan, math.nan, math.nan)
    estimates = {**found.parameters, **surroundings(found.terrain, found.familiarity)}
    return interfaces.Calibration(
        time=float(found.time),
        version=found.version or "",
        parameters=parameters(estimates, {}),
        last_layer=[] if found.last_layer is None else found.last_layer.tolist(),
        prediction_time=float(error.time),
        position_error=float(error.position),
        heading_error=float(error.heading),
    )


def read_calibration(message: Any) -> Calibration:
    error = PredictionError(message.prediction_time, message.position_error, message.heading_error)
    estimates, terrain, familiarity = read_surroundings(message.parameters)
    return Calibration(
        message.time,
        estimates,
        np.array(message.last_layer) if len(message.last_layer) else None,
        None if math.isnan(error.time) else error,
        terrain,
        familiarity,
        message.version,
    )


def offer(made: Offer) -> Any:
    return interfaces.Offer(**vars(made))


def read_offer(message: Any) -> Offer:
    return Offer(**{name: getattr(message, name) for name in message.get_fields_and_field_types()})
