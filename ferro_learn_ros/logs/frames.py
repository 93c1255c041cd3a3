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
        frames = settings.frames
        self.tree = TfTree()
        self.world: str | None = None
        """The frame of the poses, once it is known."""
        self._settings, self._base = settings, frame_name(frames.base)
        self._pose_time = -math.inf
        self._mountings: dict[str, Array | None] = {}
        if settings.topics.pose_from_tf:
            # From `odom` to the base is the base's own odometry, which is no pose (REP 105).
            self.world = "map" if frames.world == frames.odom else frame_name(frames.world)

    def add(self, transforms: Iterable[Transform], arrival: float, *, static: bool) -> Pose | None:
        """Take a TF message's transforms. With `topics.pose: tf`, return the pose if it is new."""
        for transform in transforms:
            self.tree.add(transform, arrival, static=static)
        if static:
            self._mountings.clear()
        return self._pose_in_tree(arrival) if self._settings.topics.pose_from_tf else None

    def pose(self, message: Any, arrival: float) -> Pose | None:
        """Convert a localiser's message. None if it has changed to a frame that TF lacks."""
        frame = frame_name(message.header.frame_id or self._settings.frames.world)
        child = frame_name(getattr(message, "child_frame_id", "")) or self._base
        pose, inner = (
            ros_messages.pose(message, arrival),
            getattr(message.pose, "pose", message.pose),
        )
        values = tf_tree.pose_values(inner.position, inner.orientation)
        if not tf_tree.is_valid(values):
            return pose  # The loop drops it, and counts it.
        self.world = self.world or frame
        if (frame, child) == (self.world, self._base):
            return pose
        if (into_world := self.tree.lookup(self.world, frame, arrival)) is None:
            return None
        matrix = into_world @ tf_tree.matrix_of(values)
        if (base := self.tree.lookup(child, self._base)) is not None:
            matrix = matrix @ base
        return Pose(pose.time, *planar(matrix), pose.std)

    def mounting(self, imu_frame: str) -> Array | None:
        """Return the IMU's 4 x 4 pose in `frames.base`, if `tf_static` holds it."""
        if imu_frame not in self._mountings:
            self._mountings = {imu_frame: self.tree.lookup(self._base, imu_frame or self._base)}
        return self._mountings[imu_frame]

    def aligned(self, imu: Imu, frame: str) -> Imu:
        """Turn a reading into the base's axes, unless the robot file does that by `imu.rpy`."""
        plain = frame == self._base or any(self._settings.imu.rpy)
        if plain or (mounting := self.mounting(frame)) is None:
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


def tf_namespace(topic: str, namespaces: Iterable[str]) -> str:
    """Return which namespace's `tf` belongs with a topic: the nearest one above it, or the root."""
    above = (each for each in namespaces if topic.startswith(f"{each}/"))
    return max(above, key=len, default="")
