"""The newest transform of each TF frame, without ROS."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import quaternion_matrix
from ferro_learn_ros.logs.ros_messages import seconds

TF_TYPE = "tf2_msgs/msg/TFMessage"
STALE = 1.0
"""s after which a transform that is not static has lost its publisher."""
_MOST_FRAMES = 2000


class Transform(NamedTuple):
    """A `geometry_msgs/TransformStamped`: where `child` lies in `parent`."""

    time: float
    parent: str
    child: str
    pose: tuple[float, ...]
    """x, y and z, then the quaternion's x, y, z and w."""


def transforms_in(message: Any) -> Iterator[Transform]:
    """Convert a `tf2_msgs/TFMessage`."""
    for each in message.transforms:
        pose = pose_values(each.transform.translation, each.transform.rotation)
        yield Transform(seconds(each.header.stamp), each.header.frame_id, each.child_frame_id, pose)


def pose_values(point: Any, quaternion: Any) -> tuple[float, ...]:
    """Return a position and an orientation as `Transform.pose` holds them."""
    return point.x, point.y, point.z, quaternion.x, quaternion.y, quaternion.z, quaternion.w


def frame_name(frame: str) -> str:
    """Return the name as tf2 knows it: ROS 1 allowed a leading slash."""
    return frame.removeprefix("/")


def is_valid(pose: tuple[float, ...]) -> bool:
    """Say whether the numbers are finite, and the quaternion is a rotation."""
    return math.hypot(*pose) < 1e100 and math.hypot(*pose[3:]) > 1e-6


def matrix_of(pose: tuple[float, ...]) -> Array:
    """Return the 4 x 4 matrix of a valid pose."""
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = quaternion_matrix(*pose[3:]), pose[:3]
    return matrix


class TfLink(NamedTuple):
    """A frame's newest transform."""

    transform: Transform
    arrival: float
    """Infinite if it is static."""


class TfTree:
    """Keeps no history, unlike tf2.

    A localiser's newest correction is its best, although AMCL stamps it a second ahead.
    """

    def __init__(self) -> None:
        self._links: dict[str, TfLink] = {}

    @property
    def frames(self) -> set[str]:
        """All that have been named."""
        return {*self._links, *(link.transform.parent for link in self._links.values())}

    def add(self, transform: Transform, arrival: float, *, static: bool) -> None:
        """Take a transform from `tf`, or from `tf_static`. An invalid one is left out."""
        time, parent, child, pose = transform
        parent, child = frame_name(parent), frame_name(child)
        if is_valid(pose) and (child in self._links or len(self._links) < _MOST_FRAMES):
            transform = Transform(time or arrival, parent, child, pose)
            self._links[child] = TfLink(transform, math.inf if static else arrival)

    def ancestry(self, frame: str, now: float) -> list[TfLink]:
        """Return the links from a frame up to its root, or to the first that is stale."""
        links: dict[str, TfLink] = {}
        frame = frame_name(frame)
        while (link := self._links.get(frame)) and frame not in links:
            if link.arrival < math.inf and abs(now - link.arrival) > STALE:
                break
            links[frame], frame = link, link.transform.parent
        return list(links.values())

    def route(
        self, target: str, source: str, now: float
    ) -> tuple[list[TfLink], list[TfLink]] | None:
        """Return the links from each frame up to where they meet, if they do."""
        target, source = frame_name(target), frame_name(source)
        down, up = self.ancestry(target, now), self.ancestry(source, now)
        while down and up and down[-1] is up[-1]:
            del down[-1], up[-1]
        tops = [
            links[-1].transform.parent if links else frame
            for links, frame in ((down, target), (up, source))
        ]
        return (down, up) if tops[0] == tops[1] else None

    def lookup(self, target: str, source: str, now: float = math.inf) -> Array | None:
        """Return the matrix that takes points from `source` to `target`, if TF joins them.

        `now` is on the clock of the arrivals. Without it, only static transforms count.
        """
        route = self.route(target, source, now)
        if route is None:
            return None
        in_top = [np.eye(4), np.eye(4)]
        for side, links in enumerate(route):
            for link in links:
                in_top[side] = matrix_of(link.transform.pose) @ in_top[side]
        return np.asarray(np.linalg.solve(*in_top), dtype=np.float64)
