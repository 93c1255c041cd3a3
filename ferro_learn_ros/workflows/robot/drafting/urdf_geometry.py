"""Reads a robot's wheels, mass and IMU mounting from its URDF."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, tostring

import numpy as np

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import angles
from ferro_learn_ros.core.settings import FrameSettings
from ferro_learn_ros.core.urdf import Link, links_of, number

_MAX_BYTES = 2**24
_BASE = FrameSettings().base
_ALIGNED = 0.9
"""The cosine within which an axis counts as lying along one of the robot's."""
NOT_DRIVEN = re.compile("caster|castor|roller|steer|swivel|drop|suspension|hinge$", re.IGNORECASE)
"""Joints with these words in their names turn no driven wheel."""


def read_urdf(path: Path) -> bytes:
    """Return a file's content, or refuse it."""
    if not path.is_file() or path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path}: is no URDF file. Check the path.")
    return path.read_bytes()


def urdf_settings(urdf: str | bytes, source: str, imu_frame: str = "") -> dict[str, Any]:
    """Return the settings that a URDF gives, by dotted key. `source` names it in errors."""
    with links_of(urdf, source) as links:
        values, axle = _wheels(links, source)
        masses = [number(link.element, "inertial/mass", "value") for link in links]
    if 0.05 <= sum(masses) <= 1e5:
        values["robot.mass"] = _rounded(sum(masses))
    by_name = {link.name: link for link in links}
    imus = [name for name in by_name if re.search(r"(?<![a-z])imu", name, re.IGNORECASE)]
    imu = by_name.get(imu_frame.lstrip("/") or (imus[0] if len(imus) == 1 else ""))
    if imu and any(abs(angle) > 0.01 for angle in angles(imu.rotation)):
        values["imu.rpy"] = angles(imu.rotation)
    base = by_name.get(_BASE)
    origin = base.position if base else np.zeros(3)
    places: dict[str, Array] = {
        "robot.base_xy": (origin - axle)[:2],
        "imu.xyz": imu.position - origin if imu else np.zeros(3),
    }
    for key, place in places.items():
        if np.abs(place).max() > 1e-3:
            values[key] = [_rounded(each) + 0.0 for each in place]
    return values


def _axis(link: Link) -> Array:
    """Return its joint's in the root's frame, or zeros if that does not turn."""
    turns = link.joint_type in ("continuous", "revolute")
    return link.rotation @ link.axis if turns else np.zeros(3)


def _swivels(links: list[Link]) -> dict[Link | None, str]:
    """Return the type of the upright joint that each link hangs from, if any."""
    types: dict[Link | None, str] = {None: ""}
    for link in links:
        above = link.parent
        types[link] = (
            above.joint_type if above and abs(_axis(above)[2]) > _ALIGNED else types[above]
        )
    return types


def _wheels(links: list[Link], source: str) -> tuple[dict[str, Any], Array]:
    """Return the settings, and the point about which the robot is modelled."""
    swivels = _swivels(links)
    wheels = [
        link
        for link in links
        if abs(_axis(link)[1]) > _ALIGNED
        and swivels[link] != "continuous"
        and not NOT_DRIVEN.search(link.joint_name)
    ]
    named = [w for w in wheels if "wheel" in (w.joint_name + w.name).lower()]
    endless = [w for w in wheels if w.joint_type == "continuous"]
    wheels = sorted(named or endless, key=lambda wheel: -wheel.position[0])
    middle = np.mean([wheel.position[1] for wheel in wheels] or [0.0])
    left = [wheel for wheel in wheels if wheel.position[1] > middle + 1e-3]
    right = [wheel for wheel in wheels if wheel.position[1] < middle - 1e-3]
    if not left or len(left) != len(right):
        raise InputError(
            f"{source}: has {len(left)} left and {len(right)} right wheels. Each needs a "
            "continuous joint with its axis along the robot's y."
        )
    drive = "differential" if len(left) == 1 else "skid_steer"
    if any(swivels[wheel] for wheel in wheels):
        drive = "ackermann"
    elif len(left) == 2 and b"mecanum" in tostring(left[0].element).lower():
        drive = "mecanum"
    values = {
        "robot.drive": drive,
        "robot.left_wheel_names": [wheel.joint_name for wheel in left],
        "robot.right_wheel_names": [wheel.joint_name for wheel in right],
        "robot.wheel_separation": _rounded(left[-1].position[1] - right[-1].position[1]),
        "robot.wheelbase": _rounded(left[0].position[0] - left[-1].position[0]),
        "robot.wheel_radius": _radius(left[-1].element),
        "robot.reversed_wheels": [w.joint_name for w in left + right if _axis(w)[1] < 0],
    }
    rolling = [left[-1], right[-1]] if drive == "ackermann" else left + right
    axle = np.mean([wheel.position for wheel in rolling], axis=0)
    return {key: value for key, value in values.items() if value}, axle


def _radius(link: Element) -> float:
    """Return zero for a wheel that is only a mesh."""
    for part in ("collision", "visual"):
        shapes = link.findall(f"{part}/geometry/*[@radius]")
        if shapes:
            return _rounded(max(float(shape.get("radius", 0)) for shape in shapes))
    return 0.0


def _rounded(value: float) -> float:
    return round(float(value), 5)
