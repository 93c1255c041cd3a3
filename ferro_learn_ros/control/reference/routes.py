"""Gives a heading and a timing to paths and goals that come without."""

from __future__ import annotations

import math
from itertools import pairwise

import numpy as np

from ferro_learn_ros.control.reference.reversing_maneuvers import drivable
from ferro_learn_ros.control.reference.targets import Timed, Waiting
from ferro_learn_ros.control.safety.geofence import Geofence
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import wrap
from ferro_learn_ros.core.settings import SafetySettings, Settings
from ferro_learn_ros.templates.drives import Drive

_ARRIVED = 0.01
"""m. Closer than this, a point is not worth turning towards."""
NEAR = 1.0
"""m. The robot reverses to a goal only within this distance, as it may be blind behind."""
SPEED_SHARE, YAW_RATE_SHARE = 0.95, 0.8
"""Of the limits, that a plan may use. The rest is kept in hand for corrections."""
_CORNER = 1.0
"""rad. At a sharper bend the robot stops and turns on the spot."""
_SPACING = 0.02
"""m between the points that are timed."""
_MOST_POINTS = 20_000
_SMOOTHING = 5
"""Points either side over which a bend is rounded, such as a grid planner's steps."""


def headings(points: Array, fallback: float = 0.0) -> Array:
    """Return the direction of travel at each point, unwrapped, and held through pauses."""
    steps = np.gradient(points, axis=0) if len(points) > 1 else np.zeros((1, 2))
    moving = np.flatnonzero(np.hypot(*steps.T) > 1e-6)
    if not len(moving):
        return np.full(len(points), fallback)
    angles = np.unwrap(np.arctan2(steps[moving, 1], steps[moving, 0]))
    return np.asarray(np.interp(np.arange(len(points)), moving, angles))


def to_goal(pose: Array, goal: Array, drive: Drive, settings: Settings) -> Waiting:
    """Turn towards the goal, drive straight to it, and turn to its heading, or all at once."""
    if drive.sideways:
        goal = np.append(goal[:2], pose[2] + wrap(goal[2] - pose[2]))
        count = 3 + int(min(np.abs(goal - pose).max() / _SPACING, _MOST_POINTS))
        return _timed(pose, [np.linspace(pose, goal, count)], drive, settings)
    dx, dy = goal[:2] - pose[:2]
    bearing = math.atan2(dy, dx)
    turning = abs(wrap(bearing - pose[2])) + abs(wrap(goal[2] - bearing))
    backwards = math.hypot(dx, dy) < NEAR and turning > math.pi
    legs = [(np.array([pose[:2], goal[:2]]), backwards)] if math.hypot(dx, dy) > _ARRIVED else []
    return _drive(pose, legs, float(goal[2]), drive, settings)


def along_path(
    pose: Array, points: Array, yaws: Array | None, drive: Drive, settings: Settings
) -> Waiting:
    """Join a path where it is nearest, and follow it to its end.

    `yaws` give the final heading. They also ask for reversing, if they all lie along the path.
    A drive that can move sideways holds them all the way.
    """
    backwards = np.zeros(len(points), dtype=bool)
    if yaws is not None and len(points) > 1:
        steps = np.diff(points, axis=0)
        along = np.cos(yaws[:-1]) * steps[:, 0] + np.sin(yaws[:-1]) * steps[:, 1]
        # Planners that give no heading leave it at zero, which must not be read as reversing.
        if yaws[:-1].any() and np.abs(along).sum() > 0.9 * np.hypot(*steps.T).sum():
            backwards[1:] = along < 0

    first = _next_point(pose[:2], points)
    if drive.sideways and yaws is not None:
        poses = np.vstack([pose, np.column_stack([points, yaws])[first:]])
        poses[:, 2] = np.unwrap(poses[:, 2])
        metres = np.array([1, 1, settings.robot.wheel_separation / 2])
        length = np.linalg.norm(np.diff(poses * metres, axis=0), axis=1).sum()
        even = resample(poses * metres, max(_SPACING, length / _MOST_POINTS)) / metres
        return _timed(pose, [even], drive, settings)
    points, backwards = np.vstack([pose[:2], points[first:]]), backwards[first:]
    distinct = np.hypot(*np.diff(points, axis=0).T) > 1e-6
    points, backwards = points[np.append(True, distinct)], backwards[distinct]
    steps = np.diff(points, axis=0)
    bends = np.abs(np.diff(np.unwrap(np.arctan2(steps[:, 1], steps[:, 0]))))
    ends = [0, *(1 + np.flatnonzero((bends > _CORNER) | np.diff(backwards))), len(steps)]
    legs = [(points[a : b + 1], backwards[a]) for a, b in pairwise(ends) if b > a]
    return _drive(pose, legs, None if yaws is None else float(yaws[-1]), drive, settings)


def check_way(way: Array, safety: SafetySettings) -> None:
    """Refuse rows of poses that leave the fence or enter a keep-out circle.

    A robot that starts beyond a boundary may come back, but go no further beyond it.
    """
    if not safety.bounded:
        return
    room, edges = Geofence(safety).along(way[:, :2]), len(safety.fence) // 2
    beyond = room < np.minimum(room[0], 0.0) - _ARRIVED
    beyond[-1] = room[-1] < 0
    if not beyond.any():
        return
    row = -1 if beyond[-1].any() else int(beyond.any(axis=1).argmax())
    where = "outside safety.fence" if beyond[row, :edges].any() else "inside safety.keep_out"
    what = "It would end" if row == -1 else "Its way would pass"
    raise InputError(
        f"{what} {where}, at x {way[row, 0]:.2f}, y {way[row, 1]:.2f}. "
        "Choose another goal, or another start."
    )


def _next_point(position: Array, points: Array) -> int:
    """Return the first point to head for: the end of the nearest piece, the earliest if tied."""
    if len(points) == 1:
        return 0
    steps, offsets = np.diff(points, axis=0), position - points[:-1]
    share = np.sum(steps * offsets, axis=1) / (np.sum(steps**2, axis=1) + 1e-12)
    distances = np.hypot(*(offsets - np.clip(share, 0, 1)[:, None] * steps).T)
    nearest = int(np.argmax(distances < distances.min() + 5 * _ARRIVED))
    if nearest == 0 and share[0] <= 0 and distances[0] > 10 * _ARRIVED:
        return 0
    # Aim a little ahead, so that a small offset is merged rather than turned for.
    far = np.hypot(*(points[nearest + 1 :] - position).T) > min(4 * distances[nearest], 0.5) + 0.1
    return nearest + 1 + int(np.argmax(far)) if far.any() else nearest + 1


def _drive(
    pose: Array,
    legs: list[tuple[Array, bool]],
    final_yaw: float | None,
    drive: Drive,
    settings: Settings,
) -> Waiting:
    """Time each leg from rest to rest, with a turn on the spot before it and after the last."""
    lever = settings.robot.wheel_separation / 2
    length = sum(np.hypot(*np.diff(points, axis=0).T).sum() for points, _ in legs)
    spacing = max(_SPACING, length / _MOST_POINTS)
    pieces = [pose[None]]

    def turn_to(yaw: float) -> None:
        x, y, now = pieces[-1][-1]
        count = 3 + int(abs(wrap(yaw - now)) * lever / _SPACING)
        pieces.append(np.linspace([x, y, now], [x, y, now + wrap(yaw - now)], count))

    for points, backwards in legs:
        even = resample(points, spacing)
        yaws = headings(even) + math.pi * backwards
        turn_to(yaws[0])
        pieces.append(np.column_stack([even, yaws - yaws[0] + pieces[-1][-1, 2]]))
    if final_yaw is not None:
        turn_to(final_yaw)
    if drive.turning_radius and len(pieces) > 1:
        pieces[1:] = drivable(pieces, drive.turning_radius, spacing)
    return _timed(pose, pieces[1:], drive, settings)


def _timed(pose: Array, pieces: list[Array], drive: Drive, settings: Settings) -> Waiting:
    """Time consecutive pieces of poses, each from rest to rest."""
    lever = settings.robot.wheel_separation / 2
    spans = [cruising(piece, lever, settings) for piece in pieces]
    times = np.cumsum(np.concatenate([[0.0], *spans]))
    poses = np.vstack([pose, *(piece[1:] for piece in pieces)])
    return Waiting(Timed(times, poses), lever, sideways=drive.sideways)


def resample(points: Array, spacing: float) -> Array:
    """Return evenly spaced rows along the same line, with its bends rounded and its ends kept."""
    distance = np.append(0.0, np.cumsum(np.hypot.reduce(np.diff(points, axis=0), axis=1)))
    places = np.linspace(0, distance[-1], 3 + int(distance[-1] / spacing))
    even = np.column_stack([np.interp(places, distance, axis) for axis in points.T])
    padded = np.pad(even, ((_SMOOTHING, _SMOOTHING), (0, 0)), "reflect", reflect_type="odd")
    window = np.hanning(2 * _SMOOTHING + 1) / _SMOOTHING
    return np.column_stack([np.convolve(axis, window, "valid") for axis in padded.T])


def cruising(poses: Array, lever: float, settings: Settings) -> Array:
    """Return the time from each pose to the next: the quickest from rest to rest within limits."""
    control, safety = settings.control, settings.safety
    steps = np.diff(poses, axis=0)
    length, turn = np.hypot(*steps[:, :2].T), np.abs(steps[:, 2])
    travel = length + lever * turn + 1e-9  # of the outer wheel
    least = np.maximum.reduce(
        [
            length / min(control.cruise_speed, SPEED_SHARE * safety.max_speed),
            turn / min(control.cruise_speed / lever, YAW_RATE_SHARE * safety.max_yaw_rate),
            np.sqrt(length * turn / control.acceleration),
        ]
    )
    top = travel / (least + 1e-9)
    speeds = np.concatenate([[0.0], np.minimum(top[:-1], top[1:]), [0.0]])
    return ramped(travel, speeds, control.acceleration)


def ramped(travel: Array, speeds: Array, acceleration: float) -> Array:
    """Return the least time for each step of `travel`, given the most speed at their ends."""
    # v² may change by 2·a·s at most: the lower envelope, taken forwards and backwards.
    ramp = 2 * acceleration * np.append(0.0, np.cumsum(travel))
    squares = np.minimum.accumulate(speeds**2 - ramp) + ramp
    squares = np.minimum.accumulate((squares + ramp)[::-1])[::-1] - ramp
    speeds = np.sqrt(np.maximum(squares, 0.0))
    spans: Array = np.maximum(2 * travel / (speeds[:-1] + speeds[1:] + 1e-6), 1e-4)
    return spans
