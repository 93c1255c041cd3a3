"""Reads what planners and rviz mean by the poses that they send.

A row is a stamp, a position and a quaternion. A matrix takes points into the loop's frame.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from ferro_learn_ros.core.messages import Array, Trajectory
from ferro_learn_ros.logs.tf_tree import pose_values

SAME_FRAME = np.eye(4)
_CHORD = 0.2
"""m either side over which a path's direction is taken, to round a grid planner's steps."""


def untimed_rows(poses: Iterable[Any]) -> Array:
    """Return the rows of `geometry_msgs/Pose` messages."""
    rows = [(0.0, *pose_values(pose.position, pose.orientation)) for pose in poses]
    return np.array(rows, dtype=float).reshape(-1, 8)


def place(pose: Any, matrix: Array) -> tuple[float, float, float]:
    """Return the x, y and yaw of a `geometry_msgs/Pose`. The zero quaternion's yaw is NaN."""
    rows = untimed_rows([pose])
    x, y, yaw = (float(each[0]) for each in _planar(rows, matrix))
    return x, y, yaw if rows[0, 4:].any() else math.nan


def trajectory(
    rows: Array, now: float, matrix: Array = SAME_FRAME, *, ends_oriented: bool = False
) -> Trajectory:
    """Return the trajectory of a `Path`. With `ends_oriented`, its last heading is always meant."""
    if not len(rows):
        return Trajectory(None, [], [])
    time, (x, y, yaw) = rows[:, 0], _planar(rows, matrix)
    # Many planners leave an orientation at its default, which is no request to face along x.
    oriented = np.asarray(rows[:, 4:7].any(axis=1))
    # Stamps that are all past tell when the path was made, not when to drive it.
    if (time != time[0]).any() and time[-1] > now:
        # Along x a timed one may mean it, though: that is how a robot is told to reverse.
        meant = oriented.any() or (rows[:, 7].all() and not np.ptp(rows[:, 2]))
        return Trajectory(time, x, y, yaw if meant else None)
    if oriented[:-1].any():
        return Trajectory(None, x, y, yaw)
    if oriented[-1] or ends_oriented:  # As NavFn sends it.
        return Trajectory(None, x, y, np.append(_directions(x, y)[:-1], yaw[-1]))
    return Trajectory(None, x, y)


def _planar(rows: Array, matrix: Array) -> tuple[Array, Array, Array]:
    qx, qy, qz, qw = rows[:, 4:].T
    with np.errstate(all="ignore"):  # The loop rejects NaN and huge numbers.
        ahead = [qw**2 + qx**2 - qy**2 - qz**2, 2 * (qx * qy + qw * qz), 2 * (qx * qz - qw * qy)]
        x, y = matrix[:2, :3] @ rows[:, 1:4].T + matrix[:2, 3:]
        ahead_x, ahead_y = matrix[:2, :3] @ np.array(ahead)
        return x, y, np.arctan2(ahead_y, ahead_x)


def _directions(x: Array, y: Array) -> Array:
    with np.errstate(all="ignore"):
        points = x + 1j * y
        along = np.cumsum(np.abs(np.diff(points, prepend=points[0])))
        ahead, behind = (np.interp(along + side, along, points) for side in (_CHORD, -_CHORD))
        return np.asarray(np.angle(ahead - behind))
