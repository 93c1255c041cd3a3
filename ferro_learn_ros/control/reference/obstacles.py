"""A costmap's occupied cells, and how far the robot's footprint gets before it meets one."""

from __future__ import annotations

import numpy as np

from ferro_learn_ros.core.messages import Array, Costmap
from ferro_learn_ros.core.settings import RobotSettings

_MOST_CELLS, _WIDEST_CELL = 200_000, 5.0
"""In one costmap; and m."""
_OVERHANG = 0.05
"""m by which the body is taken to reach beyond its wheels, unless a costmap has its footprint."""
_DEEPER = 0.005
"""m. A cell that is under the footprint already counts only if it gets further under by this."""
_NORMALS = np.exp(2j * np.pi * np.arange(16) / 16)
"""Of the sides that bound a footprint. A rectangle stays exact, and a circle grows by 2%."""


class Obstacles:
    """Places are complex numbers here, x + iy."""

    def __init__(self, cells: Array, resolution: float, corners: Array) -> None:
        """`cells` are the occupied ones' centres. `corners` lie in the frame of the wheels."""
        self._cells = cells
        self._sides = (corners[:, None] / _NORMALS).real.max(axis=0) + resolution / 2
        self._radius = np.abs(corners).max() + resolution

    @classmethod
    def of(cls, costmap: Costmap, robot: RobotSettings) -> Obstacles | None:
        """Return a costmap's obstacles, if it has any. Raise ValueError if it makes no sense."""
        cells = np.column_stack([costmap.x, costmap.y]).astype(float) @ [1, 1j]
        corners = _around_wheels(robot)
        if len(costmap.footprint):
            corners = np.array(costmap.footprint, ndmin=2) @ [1, 1j] + complex(*robot.base_xy)
        valid = len(cells) <= _MOST_CELLS and np.isfinite(np.append(cells, corners)).all()
        if not (valid and 0 < costmap.resolution <= _WIDEST_CELL):
            raise ValueError("an implausible costmap")
        return cls(cells, costmap.resolution, corners) if len(cells) else None

    def first_contact(self, poses: Array) -> int | None:
        """Return the first of these rows of poses that meets a cell. The robot is at row 0."""
        places = poses[:, 0] + 1j * poses[:, 1]
        middle = places[len(places) // 2]
        reach = np.abs(places - middle).max() + self._radius
        near = self._cells[np.abs(self._cells - middle) < reach]
        if not len(near):
            return None
        offsets = (near - places[:, None]) * np.exp(-1j * poses[:, 2:])
        close, depths = np.abs(offsets) < self._radius, np.full(offsets.shape, -np.inf)
        depths[close] = (self._sides - (offsets[close, None] * _NORMALS.conj()).real).min(axis=1)
        allowed = np.maximum(depths[0] + _DEEPER, 0.0)
        contacts = (depths > allowed).any(axis=1)
        return int(contacts.argmax()) if contacts.any() else None


def _around_wheels(robot: RobotSettings) -> Array:
    """Return the corners of the rectangle around the wheels, which is at least as long as wide."""
    wheelbase, half_width = robot.wheelbase or 0.0, robot.wheel_separation / 2 + _OVERHANG
    half_length = max(wheelbase / 2 + robot.wheel_radius + _OVERHANG, half_width)
    centre = wheelbase / 2 * (robot.drive == "ackermann")
    ends, sides = np.meshgrid([-half_length, half_length], [-half_width, half_width])
    return np.ravel(centre + ends + 1j * sides)
