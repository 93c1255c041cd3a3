"""The fence and the keep-out circles, as one barrier: the room that is left after a stop."""

from __future__ import annotations

import math

import numpy as np

from ferro_learn_ros.core.messages import Array, Numbers
from ferro_learn_ros.core.settings import SafetySettings

MARGIN = 0.08
"""m kept from a boundary. Half is for the pose's error, and half leaves room to turn round."""
_LEAST_SPREAD = 0.15
"""rad by which even a straight stop may veer."""


class Geofence:
    """Where the robot's centre may be."""

    def __init__(self, safety: SafetySettings) -> None:
        corners = np.reshape(safety.fence, (-1, 2))
        edges = np.roll(corners, -1, axis=0) - corners
        normals = edges[:, ::-1] * (1, -1) / np.hypot(*edges.T)[:, None]
        if len(corners) and normals[0] @ (corners.mean(axis=0) - corners[0]) > 0:
            normals = -normals
        self._normals, self._offsets = normals, np.sum(normals * corners, axis=1)
        self._outward = np.arctan2(normals[:, 1], normals[:, 0])
        circles = np.reshape(safety.keep_out, (-1, 3))
        self._centres, self._radii = circles[:, :2], circles[:, 2]
        self._place, self._room = [0.0, 0.0], -math.inf

    def all_beyond(self, position: Array, distance: float) -> bool:
        """Say whether every clearance exceeds `distance`. Out in the open, this costs little."""
        place = position.tolist()
        if self._room - math.dist(place, self._place) > distance:
            return True
        self._place, self._room = place, float(self.clearances(position).min())
        return self._room > distance

    def clearances(self, position: Array) -> Array:
        """Return the distance to each edge and then each circle; negative beyond it."""
        circles = np.hypot(*(self._centres - position).T) - self._radii
        return np.concatenate([self._offsets - self._normals @ position, circles])

    def along(self, positions: Array) -> Array:
        """Return a row of `clearances` for each of many positions."""
        circles = np.hypot(*(self._centres[:, None] - positions).T) - self._radii
        return np.hstack([self._offsets - positions @ self._normals.T, circles])

    def can_stop(
        self, pose: Array, twist: Numbers, wait: float, deceleration: float, least: Array
    ) -> bool:
        """Say whether a stop from `twist`, begun after `wait`, keeps the `least` clearances."""
        vx, vy, yaw_rate = twist
        speed = math.hypot(vx, vy)
        time = wait + speed / deceleration / 2
        if self.all_beyond(pose[:2], speed * time + MARGIN):
            return True
        course = float(pose[2]) + math.atan2(vy, vx)
        left = self._after_stop(pose[:2], course, speed * time, abs(yaw_rate) * time)
        return bool((left >= least).all())

    def _after_stop(self, position: Array, course: float, reach: float, veer: float) -> Array:
        """Return the least `clearances` within a sector: `reach` long, `veer` to either side."""

        def facing(bearings: Array) -> Array:
            off = np.abs((bearings - course + math.pi) % math.tau - math.pi)
            return np.maximum(np.cos(np.maximum(off - veer - _LEAST_SPREAD, 0)), 0)

        edges = self._offsets - self._normals @ position - reach * facing(self._outward)
        dx, dy = (self._centres - position).T
        distances = np.hypot(dx, dy)
        along = distances * facing(np.arctan2(dy, dx))
        nearest = np.minimum(along, reach)
        squares = np.maximum(distances**2 - 2 * nearest * along + nearest**2, 0)
        return np.concatenate([edges, np.sqrt(squares) - self._radii])
