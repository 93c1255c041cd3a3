"""Where a robot joins a timed trajectory, and how it gets there."""

from __future__ import annotations

import math

import numpy as np

from ferro_learn_ros.control.reference import routes
from ferro_learn_ros.control.reference.governor import Governor
from ferro_learn_ros.control.reference.targets import TimedPoses
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import wrap
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.templates.drives import Drive

_ON_SCHEDULE = 0.15
"""m from where it is due, within which a robot is there."""
_MOST_EARLY = 3.0
"""s by which a robot may join ahead of the schedule."""
_MERGING, _ALIGNED = 1.5, 1.0
"""m and rad within which it merges with a trajectory that is under way, and needs no route."""
_MOVING = 0.05
"""m/s."""


def join(
    motion: TimedPoses, now: float, pose: Array, twist: Array, drive: Drive, settings: Settings
) -> tuple[float, Governor | None]:
    """Return the trajectory's time at which to join it, and the route there if one is needed."""
    time = now
    if math.dist(motion.at(np.array([now])).poses[0, :2], pose[:2]) > _ON_SCHEDULE:
        time = _nearest(motion, now, pose)
    there = motion.at(np.array([time, time + 0.5]))
    dx, dy, turn = (there.poses[0] - pose).tolist()
    moving = np.hypot(*there.twists[:, :2].T).max() > _MOVING
    if math.hypot(dx, dy) < (_MERGING if moving else _ON_SCHEDULE) and abs(wrap(turn)) < _ALIGNED:
        return time, None
    if motion.top_speed > _MOVING:
        pace = {"cruise_speed": min(settings.control.cruise_speed, motion.top_speed)}
        settings = settings.model_copy(update={"control": settings.control.model_copy(update=pace)})
    return time, routes.to_goal(pose, twist, there.poses[0], drive, settings)


def _nearest(motion: TimedPoses, now: float, pose: Array) -> float:
    """Return when it passes the robot: of several passes, the one nearest the schedule."""
    if now < motion.times[0]:
        return now
    times = np.linspace(motion.times[0], min(motion.times[-1], now + _MOST_EARLY), 500)
    x, y = (np.interp(times, motion.times, axis) for axis in motion.poses[:, :2].T)
    distances = np.hypot(x - pose[0], y - pose[1])
    passes = times[distances < distances.min() + _ON_SCHEDULE / 3]
    return float(passes[np.abs(passes - now).argmin()])
