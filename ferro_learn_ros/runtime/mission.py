"""Holds the newest reference message, and turns it into something to follow."""

from __future__ import annotations

import numpy as np

from ferro_learn_ros.control import routes
from ferro_learn_ros.control.references import Reference, Steady, Timed
from ferro_learn_ros.control.trend import Trend
from ferro_learn_ros.core import messages
from ferro_learn_ros.core.messages import Array, Goal, Trajectory, Twist
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.runtime.intake import LARGEST_DISTANCE, LARGEST_TIME, numbers
from ferro_learn_ros.templates.drives import Drive

MOST_POSES = 100_000
"""In one trajectory: a quarter of an hour at 100 Hz."""
_SHORTEST_INTERVAL = 1e-6


class Mission:
    """Paths and goals are planned when they are first followed, from where the robot then is."""

    def __init__(self, drive: Drive) -> None:
        self._drive, self._trend = drive, Trend()
        self._message: messages.Reference | None = None
        self._reference: Reference | None = None

    def set(self, message: messages.Reference) -> Array | None:
        """Take a reference, or raise ValueError. Return a trajectory's first pose."""
        start = None
        if isinstance(message, Trajectory):
            message = _checked(message)
            points = np.column_stack([message.x, message.y])
            yaws = routes.headings(points) if message.yaw is None else np.unwrap(message.yaw)
            start = np.append(points[0], yaws[0])
            if message.time is not None:
                self._message = message
                self._reference = Timed(np.asarray(message.time), np.column_stack([points, yaws]))
                return start
        elif isinstance(message, Twist):
            numbers([message.time], LARGEST_TIME)
            values = [message.time, message.linear, message.angular, message.lateral]
            message = Twist(*numbers(values, 1e300).tolist())
            self._trend.add(message)
        else:
            message = Goal(
                0.0, *numbers([message.x, message.y, message.yaw], LARGEST_DISTANCE).tolist()
            )
        self._message, self._reference = message, None
        return start

    def clear(self) -> None:
        """Forget the reference."""
        self._message = self._reference = None

    def idle(self, now: float) -> str | None:
        """Return why there is nothing to follow, if so."""
        if self._message is None:
            return "there is no reference"
        if isinstance(self._message, Twist) and abs(now - self._message.time) > Steady.TIMEOUT:
            return "the velocity command is stale"
        return None

    def reference(self, pose: Array, settings: Settings) -> Reference:
        """Return the reference, planning it from `pose` if it is new."""
        message = self._message
        if isinstance(message, Twist):
            return Steady(message, settings.safety, self._drive, self._trend.slopes)
        if self._reference is None and isinstance(message, Goal):
            goal = np.array([message.x, message.y, message.yaw])
            self._reference = routes.to_goal(pose, goal, self._drive, settings)
        elif self._reference is None and isinstance(message, Trajectory):
            points = np.column_stack([message.x, message.y])
            yaws = None if message.yaw is None else np.asarray(message.yaw)
            self._reference = routes.along_path(pose, points, yaws, self._drive, settings)
        if self._reference is None:
            raise RuntimeError("There is no reference to follow.")
        return self._reference


def _checked(trajectory: Trajectory) -> Trajectory:
    size = len(trajectory.x)
    if size > MOST_POSES:
        raise ValueError("too many poses")
    x, y = (numbers(axis, LARGEST_DISTANCE, size) for axis in (trajectory.x, trajectory.y))
    yaw = None if trajectory.yaw is None else numbers(trajectory.yaw, LARGEST_DISTANCE, size)
    times = None if trajectory.time is None else numbers(trajectory.time, LARGEST_TIME, size)
    if times is not None and (np.diff(times) < _SHORTEST_INTERVAL).any():
        raise ValueError("times that do not increase")
    return Trajectory(times, x, y, yaw)
