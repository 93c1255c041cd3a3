"""Checks, compares and shortens `Trajectory` messages."""

from __future__ import annotations

import numpy as np

from ferro_learn_ros.control.reference.governor import Governor
from ferro_learn_ros.control.reference.routes import headings
from ferro_learn_ros.core import messages
from ferro_learn_ros.core.messages import Array, Trajectory
from ferro_learn_ros.core.physics import moved_by
from ferro_learn_ros.runtime.input_validation import LARGEST_DISTANCE, LARGEST_TIME, numbers

MOST_POSES = 100_000
"""In one trajectory: a quarter of an hour at 100 Hz."""
_SHORTEST_INTERVAL = 1e-6


def checked_trajectory(trajectory: Trajectory, base: complex) -> tuple[Trajectory, Array]:
    """Return it for the middle of the driven wheels, and its poses; or raise ValueError.

    It is given for the point that lies `base` from there.
    """
    size = len(trajectory.x)
    if size > MOST_POSES:
        raise ValueError("too many poses")
    x, y = (numbers(axis, LARGEST_DISTANCE, size) for axis in (trajectory.x, trajectory.y))
    yaw = None if trajectory.yaw is None else numbers(trajectory.yaw, LARGEST_DISTANCE, size)
    times = None if trajectory.time is None else numbers(trajectory.time, LARGEST_TIME, size)
    if times is not None and (np.diff(times) < _SHORTEST_INTERVAL).any():
        raise ValueError("times that do not increase")
    facing = headings(np.column_stack([x, y])) if yaw is None else np.unwrap(yaw)
    if yaw is not None and times is None and size > 1 and not yaw[:-1].any():
        facing[:-1] = headings(np.column_stack([x, y]))[:-1]  # The planner gave only the last.
    poses = moved_by(np.column_stack([x, y, facing]), -base)
    return Trajectory(times, poses[:, 0], poses[:, 1], yaw), poses


def same_path(new: Trajectory, old: messages.Reference | None) -> bool:
    """Say whether a path or a trajectory is the last one again."""
    if not isinstance(old, Trajectory):
        return False
    pairs = (new.time, old.time), (new.x, old.x), (new.y, old.y), (new.yaw, old.yaw)
    return all(np.array_equal(np.asarray(a), np.asarray(b)) for a, b in pairs)


def rest_of(path: Trajectory, route: Governor) -> Trajectory:
    """Return as much of a path as is left of its route."""
    poses = route.motion.poses[route.motion.times.searchsorted(route.phase) :]
    left = np.hypot(*np.diff(poses[:, :2], axis=0).T).sum()
    to_end = np.cumsum(np.hypot(np.diff(path.x), np.diff(path.y))[::-1])
    first = max(len(to_end) - 1 - int(to_end.searchsorted(left)), 0)
    yaws = None if path.yaw is None else path.yaw[first:]
    return Trajectory(None, path.x[first:], path.y[first:], yaws)
