"""Puts poses and IMU readings into the loop's frames, with TF.

The nodes and the bag reader share it, so that a replay sees what the robot saw.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from ferro_learn_ros.core.messages import Array, Imu, Pose
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.logs import ros_messages, tf_tree
from ferro_learn_ros.logs.tf_tree import STALE, TfTree, Transform, frame_name

TF_POSE_PERIOD = 0.095
"""s between poses from TF, at least. Between a localiser's corrections it only holds odometry."""


class Frames:
    """One robot's TF tree, and the frame in which its localiser gives the pose."""

    def __init__(self, settings: Settings) -> None:
        self.tree = TfTree()
        self.world: str | None = None
        """The frame of the poses, once it is known."""
        self._settings, self._base = settings, frame_name(settings.frames.base)
        self._pose_time = -math.inf
        self._mountings: dict[str, Array | None] = {}
        if settings.topics.pose_from_tf:
            self.world = frame_name(settings.world_frame)

    def add(self, transforms: Iterable[Transform], arrival: float, *, static: bool) -> Pose | None:
        """Take a TF message's transforms. With `topics.pose: tf`, return the pose if it is new."""
        for transform in transforms:
            self.tree.add(transform, arrival, static=static)
        if static:
            self._mountings.clear()
        return self._pose_in_tree(arrival) if self._settings.topics.pose_from_tf else None

    def pose(self, message: Any, arrival: float) -> Pose | None:
        """Convert a localiser's message. None if it has changed to a frame that TF lacks."""
        pose = ros_messages.pose(message, arrival)
        frame = frame_name(getattr(message.header, "frame_id", "") or self._settings.frames.world)
        child = frame_name(getattr(message, "child_frame_id", "")) or self._base
        self.world = self.world or frame
        base = None if child == self._base else self.tree.lookup(child, self._base)
        if (frame == self.world and base is None) or not hasattr(message, "pose"):
            return pose
        inner = getattr(message.pose, "pose", message.pose)
        values = tf_tree.pose_values(inner.position, inner.orientation)
        if not tf_tree.is_valid(values):
            return pose  # The loop drops it, and counts it.
        if (into_world := self.tree.lookup(self.world, frame, arrival)) is None:
            return None
        matrix = into_world @ tf_tree.matrix_of(values)
        return Pose(pose.time, *planar(matrix if base is None else matrix @ base), pose.std)

    def mounting(self, imu_frame: str) -> Array | None:
        """Return the IMU's 4 x 4 pose in `frames.base`, if `tf_static` holds it."""
        if imu_frame not in self._mountings:
            self._mountings = {imu_frame: self.tree.lookup(self._base, imu_frame or self._base)}
        return self._mountings[imu_frame]

    def turns(self, imu_frame: str) -> bool:
        """Say whether TF turns that IMU's readings. It does not where `imu.rpy` is set."""
        if any(self._settings.imu.rpy) or (mounting := self.mounting(imu_frame)) is None:
            return False
        return bool(mounting.trace() < 4 - 1e-9)

    def aligned(self, imu: Imu, frame: str) -> Imu:
        """Return a reading in the axes of `frames.base`, as far as TF has to see to that."""
        if not self.turns(frame) or (mounting := self.mounting(frame)) is None:
            return imu
        with np.errstate(all="ignore"):  # NaN and huge numbers are for the loop to judge.
            gyro, accel = (np.array([imu.gyro, imu.accel]) @ mounting[:3, :3].T).tolist()
        return Imu(imu.time, gyro, accel)

    def _pose_in_tree(self, arrival: float) -> Pose | None:
        assert self.world is not None
        down, up = self.tree.route(self.world, self._base, arrival) or ([], [])
        times = [link.transform.time for link in up + down if link.arrival < math.inf]
        # The transform nearest to the base moves with it. Those beyond are slow corrections, and
        # a localiser that has lost its sensor may go on sending its last with the same stamp.
        if not times or times[0] - min(times) > STALE:
            return None
        if abs(times[0] - self._pose_time) < TF_POSE_PERIOD:
            return None
        matrix, self._pose_time = self.tree.lookup(self.world, self._base, arrival), times[0]
        assert matrix is not None
        return Pose(times[0], *planar(matrix))


def planar(matrix: Array) -> tuple[float, float, float]:
    """Return the x, y and yaw of a 4 x 4 pose."""
    return float(matrix[0, 3]), float(matrix[1, 3]), math.atan2(matrix[1, 0], matrix[0, 0])
