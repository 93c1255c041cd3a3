"""Reads a robot's wheels, mass and IMU mounting from its URDF."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError, fromstring, tostring

import numpy as np

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import angles, rotation

_MAX_BYTES = 2**24
_ALIGNED = 0.9
"""The cosine within which an axis counts as lying along one of the robot's."""
NOT_DRIVEN = re.compile("caster|castor|roller|steer|swivel|drop|suspension|hinge$", re.IGNORECASE)
"""Joints with these words in their names turn no driven wheel."""


@dataclass(frozen=True)
class _Link:
    """A link, placed in the root's frame with every joint at zero."""

    element: Element
    joint: Element | None
    position: Array
    rotation: Array
    swivels: str = ""
    """The type of the upright joint that it hangs from, if any."""

    @property
    def joint_name(self) -> str:
        return "" if self.joint is None else self.joint.get("name", "")

    @property
    def axis(self) -> Array:
        """Its joint's, or zeros if that does not turn."""
        if self.joint is None or self.joint.get("type") not in ("continuous", "revolute"):
            return np.zeros(3)
        axis = self.rotation @ _vector(self.joint.find("axis"), "xyz", "1 0 0")
        return axis / (np.linalg.norm(axis) or 1.0)


def read_urdf(path: Path) -> bytes:
    """Return a file's content, or refuse it."""
    if not path.is_file() or path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path}: is no URDF file. Check the path.")
    return path.read_bytes()


def urdf_settings(urdf: str | bytes, source: str, imu_frame: str = "") -> dict[str, Any]:
    """Return the settings that a URDF gives, by dotted key. `source` names it in errors."""
    try:
        root = fromstring(urdf)
    except (ParseError, ValueError, LookupError) as error:
        raise InputError(f"{source}: is not valid XML: {error}. Name the robot's URDF.") from None
    for element in root.iter():
        if "xacro}" in element.tag or any("${" in value for value in element.attrib.values()):
            raise InputError(f"{source}: is a xacro file. Expand it first: xacro FILE > robot.urdf")
    try:
        links = list(_placed(root))
        values = _wheels(links, source)
        masses = [float(mass.get("value", 0)) for mass in root.findall("link/inertial/mass")]
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{source}: holds a bad number: {error}. Mend it.") from None
    if 0.05 <= sum(masses) <= 1e5:
        values["robot.mass"] = _rounded(sum(masses))
    by_name = {link.element.get("name", ""): link for link in links}
    imus = [name for name in by_name if re.search(r"(?<![a-z])imu", name, re.IGNORECASE)]
    imu = by_name.get(imu_frame.lstrip("/") or (imus[0] if len(imus) == 1 else ""))
    if imu and any(abs(angle) > 0.01 for angle in angles(imu.rotation)):
        values["imu.rpy"] = angles(imu.rotation)
    return values


def _placed(root: Element) -> Iterator[_Link]:
    links = {link.get("name"): link for link in root.findall("link")}
    below: dict[str | None, list[tuple[Element, str | None]]] = {}
    for joint in root.findall("joint"):
        parent, child = joint.find("parent"), joint.find("child")
        if parent is not None and child is not None:
            below.setdefault(parent.get("link"), []).append((joint, child.get("link")))
    children = {child for pairs in below.values() for _, child in pairs}
    tops = [link for name, link in links.items() if name not in children]
    waiting = [_Link(link, None, np.zeros(3), np.eye(3)) for link in tops]
    while waiting:
        yield (link := waiting.pop())
        upright = link.joint is not None and abs(link.axis[2]) > _ALIGNED
        swivels = link.joint.get("type", "") if upright and link.joint is not None else link.swivels
        for joint, name in below.pop(link.element.get("name"), []):
            if name in links:
                origin = joint.find("origin")
                position = link.position + link.rotation @ _vector(origin, "xyz")
                turned = link.rotation @ rotation(*_vector(origin, "rpy"))
                waiting.append(_Link(links[name], joint, position, turned, swivels))


def _wheels(links: list[_Link], source: str) -> dict[str, Any]:
    wheels = [
        link
        for link in links
        if abs(link.axis[1]) > _ALIGNED
        and link.swivels != "continuous"
        and not NOT_DRIVEN.search(link.joint_name)
    ]
    named = [w for w in wheels if "wheel" in (w.joint_name + w.element.get("name", "")).lower()]
    endless = [w for w in wheels if w.joint is not None and w.joint.get("type") == "continuous"]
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
    if any(wheel.swivels for wheel in wheels):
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
        "robot.reversed_wheels": [wheel.joint_name for wheel in left + right if wheel.axis[1] < 0],
    }
    return {key: value for key, value in values.items() if value}


def _radius(link: Element) -> float:
    """Return zero for a wheel that is only a mesh."""
    for part in ("collision", "visual"):
        shapes = link.findall(f"{part}/geometry/*[@radius]")
        if shapes:
            return _rounded(max(float(shape.get("radius", 0)) for shape in shapes))
    return 0.0


def _vector(element: Element | None, key: str, default: str = "0 0 0") -> Array:
    text = default if element is None else element.get(key, default)
    values = [float(word) for word in text.split()]
    if len(values) != 3 or not all(map(math.isfinite, values)):
        raise ValueError(f"{key}={text[:40]!r} is not three numbers")
    return np.array(values)


def _rounded(value: float) -> float:
    return round(float(value), 5)
