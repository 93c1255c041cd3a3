"""A costmap's occupied cells, and how far the robot's footprint gets before it meets one."""

from __future__ import annotations

import math

import numpy as np

from ferro_learn_ros.core.messages import Array, Costmap
from ferro_learn_ros.core.settings import RobotSettings

_MOST_CELLS, _WIDEST_CELL = 200_000, 5.0
"""In one costmap; and m."""
_OVERHANG = 0.05
"""m by which the body is taken to reach beyond its wheels."""
_DEEPER = 0.005
"""m. A cell that is under the footprint already counts only if it gets further under by this."""


class Obstacles:
    """The footprint is the rectangle around the wheels."""

    def __init__(self, cells: Array, resolution: float, robot: RobotSettings) -> None:
        """`cells` are the occupied ones' centres, as rows of x and y."""
        self._cells = cells[:, 0] + 1j * cells[:, 1]
        wheelbase, spare = robot.wheelbase or 0.0, _OVERHANG + resolution / 2
        self._centre = wheelbase / 2 * (robot.drive == "ackermann")
        self._half_width = robot.wheel_separation / 2 + spare
        self._half_length = max(wheelbase / 2 + robot.wheel_radius + spare, self._half_width)

    @classmethod
    def of(cls, costmap: Costmap, robot: RobotSettings) -> Obstacles | None:
        """Return a costmap's obstacles, if it has any. Raise ValueError if it makes no sense."""
        cells = np.column_stack([costmap.x, costmap.y]).astype(float)
        sound = cells.shape[1] == 2 and len(cells) <= _MOST_CELLS and np.isfinite(cells).all()
        if not (sound and 0 < costmap.resolution <= _WIDEST_CELL):
            raise ValueError("an implausible costmap")
        return cls(cells, costmap.resolution, robot) if len(cells) else None

    def first_contact(self, poses: Array) -> int | None:
        """Return the first of these rows of poses that meets a cell. The robot is at row 0."""
        headings = np.exp(1j * poses[:, 2])
        centres = poses[:, 0] + 1j * poses[:, 1] + self._centre * headings
        middle = centres[len(centres) // 2]
        reach = np.abs(centres - middle).max() + math.hypot(self._half_length, self._half_width)
        near = self._cells[np.abs(self._cells - middle) < reach]
        if not len(near):
            return None
        offsets = (near - centres[:, None]) / headings[:, None]
        depths = np.minimum(
            self._half_length - np.abs(offsets.real), self._half_width - np.abs(offsets.imag)
        )
        contacts = (depths > np.maximum(depths[0] + _DEEPER, 0.0)).any(axis=1)
        return int(contacts.argmax()) if contacts.any() else None
