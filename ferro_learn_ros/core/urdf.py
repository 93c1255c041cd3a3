"""Reads a URDF's tree of links."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from xml.etree.ElementTree import Element, ParseError, fromstring

import numpy as np

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import rotation


@dataclass(frozen=True, eq=False)
class Link:
    """A link, placed in the root's frame with every joint at zero."""

    element: Element
    parent: Link | None
    joint: Element
    """The one that it hangs from. The root's is empty."""
    position: Array
    rotation: Array

    @property
    def name(self) -> str:
        return self.element.get("name", "")

    @property
    def joint_name(self) -> str:
        return self.joint.get("name", "")

    @property
    def joint_type(self) -> str:
        return self.joint.get("type", "fixed")

    @property
    def axis(self) -> Array:
        """Its joint's, in its own frame."""
        axis = _vector(self.joint.find("axis"), "xyz", "1 0 0")
        return axis / (np.linalg.norm(axis) or 1.0)

    def place(self, part: Element) -> tuple[Array, Array]:
        """Return the position and rotation, in the root's frame, of a part that has an origin."""
        origin = part.find("origin")
        position = self.position + self.rotation @ _vector(origin, "xyz")
        return position, self.rotation @ rotation(*_vector(origin, "rpy"))


@contextmanager
def links_of(urdf: str | bytes, source: str) -> Iterator[list[Link]]:
    """Give the links, parents first, and refuse any bad number that is then read from them."""
    try:
        root = fromstring(urdf)
    except (ParseError, ValueError, LookupError) as error:
        raise InputError(f"{source}: is not valid XML: {error}. Name the robot's URDF.") from None
    for element in root.iter():
        if "xacro}" in element.tag or any("${" in value for value in element.attrib.values()):
            raise InputError(f"{source}: is a xacro file. Expand it first: xacro FILE > robot.urdf")
    try:
        yield list(_placed(root))
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{source}: holds a bad number: {error}. Fix it.") from None


def number(element: Element, path: str, key: str) -> float:
    """Return an attribute of an element's child, or zero if either is absent."""
    child = element.find(path)
    value = 0.0 if child is None else float(child.get(key, 0))
    if not math.isfinite(value):
        raise ValueError(f"{key}={value} is not finite")
    return value


def _placed(root: Element) -> Iterator[Link]:
    links = {link.get("name"): link for link in root.findall("link")}
    below: dict[str | None, list[tuple[Element, str | None]]] = {}
    for joint in root.findall("joint"):
        parent, child = joint.find("parent"), joint.find("child")
        if parent is not None and child is not None:
            below.setdefault(parent.get("link"), []).append((joint, child.get("link")))
    children = {child for pairs in below.values() for _, child in pairs}
    tops = [link for name, link in links.items() if name not in children]
    waiting = [Link(link, None, Element("joint"), np.zeros(3), np.eye(3)) for link in tops]
    while waiting:
        yield (link := waiting.pop())
        waiting += [
            Link(links[name], link, joint, *link.place(joint))
            for joint, name in below.pop(link.element.get("name"), [])
            if name in links
        ]


def _vector(element: Element | None, key: str, default: str = "0 0 0") -> Array:
    text = default if element is None else element.get(key, default)
    values = [float(word) for word in text.split()]
    if len(values) != 3 or not all(map(math.isfinite, values)):
        raise ValueError(f"{key}={text[:40]!r} is not three numbers")
    return np.array(values)
