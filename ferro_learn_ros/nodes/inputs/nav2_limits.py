"""What Nav2 says of where and how fast the robot may drive: its speed limit and its costmap."""

from __future__ import annotations

import math
import posixpath
from typing import Any

import numpy as np
from geometry_msgs.msg import PolygonStamped
from nav_msgs.msg import OccupancyGrid
from rclpy.node import Node

from ferro_learn_ros.core.messages import Array, Costmap, SpeedLimit
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.logs import ros_messages, tf_tree
from ferro_learn_ros.nodes.common.message_types import installed_type
from ferro_learn_ros.nodes.common.rate import Throttle
from ferro_learn_ros.nodes.common.subscriptions import MAX_BYTES, NEWEST, MatchingInbox
from ferro_learn_ros.nodes.inputs.world_frame import WorldFrame
from ferro_learn_ros.runtime.decision import State

SPEED_LIMIT_TYPE = "nav2_msgs/msg/SpeedLimit"
LETHAL = 100
"""Lower costs are Nav2's inflation, for the robot's size. The loop allows for that itself."""
REACH = 10.0
"""m around the robot within which cells are passed on."""
_MOST_CELLS = 200_000
_MAX_GRID_BYTES = 2**24
_REFRESH = 1.0
"""s after which the same grid is passed on again, as the robot and its frame will have moved."""
_LEAST_SILENCE, _MISSED_UPDATES = 1.0, 3
"""Nav2 sends the footprint at each update. After these s and this many, its costmap is dead."""
_OLDEST_FOOTPRINT = 0.3
"""s. A stamp that is older comes from another computer's clock."""


class Nav2Limits:
    """`speed_limit`, where `nav2_msgs` is installed, and `topics.costmap`, where that is set."""

    def __init__(self, node: Node, settings: Settings, world: WorldFrame) -> None:
        def inbox(kind: Any, topic: str, largest: int) -> MatchingInbox | None:
            if not (kind and topic):
                return None
            return MatchingInbox(node, [kind], topic, NEWEST, may_latch=True, largest=largest)

        self._world = world
        self._limits = inbox(installed_type(SPEED_LIMIT_TYPE), "speed_limit", MAX_BYTES)
        self._grids = inbox(OccupancyGrid, settings.topics.costmap, _MAX_GRID_BYTES)
        beside = posixpath.join(posixpath.dirname(settings.topics.costmap), "published_footprint")
        self._footprints = inbox(PolygonStamped, settings.topics.costmap and beside, MAX_BYTES)
        self._grid: Any = None
        self._footprint: list[tuple[float, float]] = []
        self._updated, self._timeout = math.nan, math.inf
        self._refresh_due = Throttle(_REFRESH)
        self.missing = f"no costmap has come on {self._grids.name}" if self._grids else ""
        """Why the obstacles are unknown, if a costmap is set and they are."""

    @property
    def dropped(self) -> int:
        """How many messages were refused."""
        inboxes = (self._limits, self._grids, self._footprints)
        return sum(inbox.dropped for inbox in inboxes if inbox)

    def take(self, now: float) -> list[SpeedLimit | Costmap]:
        """Return the new speed limits and costmap."""
        limits = self._limits.take() if self._limits else []
        inputs: list[SpeedLimit | Costmap] = [speed_limit(message, now) for message in limits]
        for footprint in self._footprints.take() if self._footprints else ():
            self._take_footprint(footprint, now)
        if self._grids and (costmap := self._costmap(self._grids, now)):
            inputs.append(costmap)
        return inputs

    def _take_footprint(self, message: Any, now: float) -> None:
        if (interval := now - self._updated) > 0:
            self._timeout = max(_LEAST_SILENCE, _MISSED_UPDATES * min(interval, self._timeout))
        self._updated, decision = now, self._world.decision
        matrix = self._world.transform_from(message.header.frame_id, now)
        if matrix is not None and decision and message.polygon.points:
            age = decision.time - ros_messages.seconds(message.header.stamp)
            age = age if abs(age) < _OLDEST_FOOTPRINT else 0.0
            corners = footprint_in_base(message.polygon, matrix, decision.state, age)
            self._footprint = corners if np.isfinite(corners).all() else self._footprint

    def _costmap(self, inbox: MatchingInbox, now: float) -> Costmap | None:
        last, decision = self._grid, self._world.decision
        for grid in inbox.take():
            if _is_valid(grid):
                self._grid = grid
            else:
                inbox.drop("its size, resolution or origin is not valid.")
        grid = self._grid
        if grid is None or decision is None:
            return None
        if now - self._updated > self._timeout:
            self.missing = f"Nav2 has stopped updating the costmap on {inbox.name}"
            return None
        if not (self._refresh_due(now) or grid is not last or self.missing):
            return None
        if (matrix := self._world.transform_from(grid.header.frame_id, now)) is None:
            self.missing = f"the costmap is unusable: {self._world.refusal(grid.header.frame_id)}"
            return None
        self.missing = ""
        x, y = occupied_cells(grid, matrix, decision.state.x, decision.state.y)
        return Costmap(now, x, y, grid.info.resolution, self._footprint)


def speed_limit(message: Any, now: float) -> SpeedLimit:
    """Convert a `nav2_msgs/SpeedLimit`, in which zero means none."""
    if message.speed_limit == 0:
        return SpeedLimit(now)
    if message.percentage:
        return SpeedLimit(now, share=min(message.speed_limit / 100, 1.0))
    return SpeedLimit(now, message.speed_limit)


def footprint_in_base(
    polygon: Any, matrix: Array, state: State, age: float
) -> list[tuple[float, float]]:
    """Return the corners of a footprint, which Nav2 drew where the robot was `age` s ago."""
    x, y = matrix[:2] @ np.transpose([(each.x, each.y, 0.0, 1.0) for each in polygon.points])
    seen = (x - state.x + 1j * (y - state.y)) * np.exp(-1j * (state.yaw - age * state.yaw_rate))
    return [(each.real, each.imag) for each in (seen + age * complex(state.vx, state.vy)).tolist()]


def occupied_cells(grid: Any, matrix: Array, x: float, y: float) -> tuple[Array, Array]:
    """Return the centres of an `OccupancyGrid`'s lethal cells near a place, in the loop's frame."""
    info = grid.info
    from_grid = matrix @ tf_tree.matrix_of(_origin(grid))
    column, row = np.linalg.solve(from_grid, [x, y, 0.0, 1.0])[:2] / info.resolution
    reach = REACH / info.resolution
    left, right, bottom, top = (
        max(math.floor(middle + side), 0) for middle in (column, row) for side in (-reach, reach)
    )
    costs = np.asarray(grid.data, dtype=np.int8).reshape(info.height, info.width)
    rows, columns = np.nonzero(costs[bottom:top, left:right] >= LETHAL)
    cells = np.array([columns + left + 0.5, rows + bottom + 0.5])
    if len(rows) > _MOST_CELLS:
        distances = np.hypot(cells[0] - column, cells[1] - row)
        cells = cells[:, np.argpartition(distances, _MOST_CELLS)[:_MOST_CELLS]]
    xs, ys = from_grid[:2, :2] @ (cells * info.resolution) + from_grid[:2, 3:]
    return xs, ys


def _origin(grid: Any) -> tuple[float, ...]:
    return tf_tree.pose_values(grid.info.origin.position, grid.info.origin.orientation)


def _is_valid(grid: Any) -> bool:
    info = grid.info
    sized = len(grid.data) == info.width * info.height and 1e-3 <= info.resolution <= 1e3
    return bool(sized and tf_tree.is_valid(_origin(grid)))
