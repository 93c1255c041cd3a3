"""Gives a heading and a timing to paths and goals that come without."""

from __future__ import annotations

import cmath
import math
from itertools import pairwise
from typing import Protocol

import numpy as np

from ferro_learn_ros.control.reference.governor import Governor
from ferro_learn_ros.control.reference.reversing_maneuvers import drivable
from ferro_learn_ros.control.reference.targets import TimedPoses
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
_LEAST_STEP = 0.04
"""m between the points of a path that count."""
_SAME_PLACE = 0.4
"""m by which a later part of a path must be nearer, for the robot to skip what comes before."""
_ROLLING, _STEERABLE = 0.05, 0.7
"""Above these m/s, the robot steers onto a way that is within these rad of its course."""
_BRAKING_POINTS = 12
_BEHIND = 0.3
"""The cosine beyond a right angle at which a direction counts as behind."""
_CORRIDOR = 0.5
"""Turning radii by which a car may leave a path."""

_Legs = list[tuple[Array, bool]]
"""Each leg's points, and whether it is driven backwards."""


class _Planner(Protocol):
    def __call__(self, pose: Array, *, rolling: bool) -> list[Array]:
        """Return consecutive pieces of poses from `pose`. The robot rests between them."""


def headings(points: Array) -> Array:
    """Return the direction of travel at each point, unwrapped, and held through pauses."""
    steps = np.gradient(points, axis=0) if len(points) > 1 else np.zeros((1, 2))
    moving = np.flatnonzero(np.hypot(*steps.T) > 1e-6)
    if not len(moving):
        return np.zeros(len(points))
    angles = np.unwrap(np.arctan2(steps[moving, 1], steps[moving, 0]))
    return np.asarray(np.interp(np.arange(len(points)), moving, angles))


def to_goal(pose: Array, twist: Array, goal: Array, drive: Drive, settings: Settings) -> Governor:
    """Turn towards the goal, drive straight to it, and turn to its heading, or all at once."""

    def pieces(pose: Array, *, rolling: bool) -> list[Array]:
        if drive.sideways:
            end = np.append(goal[:2], pose[2] + wrap(goal[2] - pose[2]))
            count = 3 + int(min(np.abs(end - pose).max() / _SPACING, _MOST_POINTS))
            return [np.linspace(pose, end, count)]
        dx, dy = goal[:2] - pose[:2]
        bearing, distance = math.atan2(dy, dx), math.hypot(dx, dy)
        turning = abs(wrap(bearing - pose[2])) + abs(wrap(goal[2] - bearing))
        legs = [(np.array([pose[:2], goal[:2]]), distance < NEAR and turning > math.pi)]
        found = _pieces(pose, legs * (distance > _ARRIVED), float(goal[2]), drive, rolling=rolling)
        return drivable(found, drive.turning_radius)[0] if drive.turning_radius else found

    return _from_speed(pose, twist, pieces, drive, settings)


def along_path(
    pose: Array, twist: Array, points: Array, yaws: Array | None, drive: Drive, settings: Settings
) -> Governor:
    """Join a path, and follow it to its end. A car that cannot keep to it raises InputError.

    `yaws` give the final heading. They also ask for reversing, if they all lie along the path.
    A drive that can move sideways holds them all the way.
    """
    kept = _thinned(points, yaws, drive)
    points, yaws = points[kept], None if yaws is None else yaws[kept]
    steps, backwards = np.diff(points, axis=0), np.zeros(len(points), dtype=bool)
    holds_yaws = drive.sideways and yaws is not None
    if yaws is not None and len(points) > 1:
        along = np.cos(yaws[:-1]) * steps[:, 0] + np.sin(yaws[:-1]) * steps[:, 1]
        lengths = np.hypot(*steps.T)
        # Planners that give no heading leave it at zero, which must not be read as reversing.
        if not yaws[:-1].any():
            holds_yaws &= not yaws[-1] and (along > -_BEHIND * lengths - 1e-9).all()
        elif np.abs(along).sum() > 0.9 * lengths.sum():
            backwards[1:] = along < 0
    final_yaw = None if yaws is None else float(yaws[-1])

    def pieces(pose: Array, *, rolling: bool) -> list[Array]:
        velocity = _velocity(pose, twist) * rolling
        first = _next_point(pose[:2], velocity, points)
        if holds_yaws and yaws is not None:
            poses = np.vstack([pose, np.column_stack([points, yaws])[first:]])
            poses[:, 2] = np.unwrap(poses[:, 2])
            metres = np.array([1, 1, settings.robot.wheel_separation / 2])
            length = np.linalg.norm(np.diff(poses * metres, axis=0), axis=1).sum()
            return [resample(poses * metres, max(_SPACING, length / _MOST_POINTS)) / metres]
        legs = _legs(np.vstack([pose[:2], points[first:]]), backwards[first:])
        if drive.turning_radius:
            return _within_corridor(pose, legs, final_yaw, drive, rolling=rolling)
        return _pieces(pose, legs, final_yaw, drive, rolling=rolling)

    return _from_speed(pose, twist, pieces, drive, settings)


def check_geofence(way: Array, safety: SafetySettings) -> None:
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
    what = "It would end" if row == -1 else "Its path would pass"
    raise InputError(
        f"{what} {where}, at x {way[row, 0]:.2f}, y {way[row, 1]:.2f}. "
        "Choose another goal, or another start."
    )


def _thinned(points: Array, yaws: Array | None, drive: Drive) -> list[int]:
    """Return the rows to keep. Between closer ones, noise would pass for corners."""
    turns = np.zeros(len(points)) if yaws is None or not drive.sideways else np.unwrap(yaws)
    rows = np.column_stack([points, turns * drive.robot.wheel_separation / 2]).tolist()
    kept, last = [0], len(rows) - 1
    for index, row in enumerate(rows):
        if math.dist(row, rows[kept[-1]]) > _LEAST_STEP:
            kept.append(index)
    return [*kept[: -1 if len(kept) > 1 else None], last] if kept[-1] != last else kept


def _next_point(position: Array, velocity: complex, points: Array) -> int:
    """Return the first point to head for. A path that passes twice is joined at its first pass."""
    if len(points) == 1:
        return 0
    steps, offsets = np.diff(points, axis=0), position - points[:-1]
    share = np.sum(steps * offsets, axis=1) / (np.sum(steps**2, axis=1) + 1e-12)
    distances = np.hypot(*(offsets - np.clip(share, 0, 1)[:, None] * steps).T)
    costs = distances + 2 * _SAME_PLACE * (steps @ (velocity.real, velocity.imag) < 0)
    passes = costs < costs.min() + _SAME_PLACE
    start = int(passes.argmax())
    # That pass ends where it leaves the robot again.
    leaving = distances[start:] > np.minimum.accumulate(distances[start:]) + 5 * _ARRIVED
    near = distances[start : start + (int(leaving.argmax()) or len(distances))]
    nearest = start + int(np.argmax(near < near.min() + _ARRIVED))
    if nearest == 0 and share[0] <= 0 and distances[0] > _SAME_PLACE:
        return 0
    # Aim a little ahead, so that a small offset is merged rather than turned for.
    far = np.hypot(*(points[nearest + 1 :] - position).T) > min(4 * distances[nearest], 0.5) + 0.1
    return nearest + 1 + int(np.argmax(far)) if far.any() else nearest + 1


def _legs(points: Array, backwards: Array) -> _Legs:
    """Cut a line at its corners, and where its steps change between forwards and backwards."""
    distinct = np.hypot(*np.diff(points, axis=0).T) > 1e-6
    points, backwards = points[np.append(True, distinct)], backwards[distinct]
    steps = np.diff(points, axis=0)
    bends = np.abs(np.diff(np.unwrap(np.arctan2(steps[:, 1], steps[:, 0]))))
    ends = [0, *(1 + np.flatnonzero((bends > _CORNER) | np.diff(backwards))), len(steps)]
    return [(points[a : b + 1], bool(backwards[a])) for a, b in pairwise(ends) if b > a]


def _pieces(
    pose: Array, legs: _Legs, final_yaw: float | None, drive: Drive, *, rolling: bool
) -> list[Array]:
    """Return each leg's poses, with a turn on the spot before it and after the last.

    A `rolling` robot steers onto the first leg instead, if that needs no sharp turn.
    """
    lever = drive.robot.wheel_separation / 2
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
        turn = wrap(yaws[0] - pieces[-1][-1, 2])
        start = pieces[-1][-1, 2] + turn
        if len(pieces) > 1 or not (rolling and abs(turn) < _STEERABLE):
            turn_to(yaws[0])
        pieces.append(np.column_stack([even, yaws - yaws[0] + start]))
    if final_yaw is not None or not legs:
        turn_to(pose[2] if final_yaw is None else final_yaw)
    return pieces[1:]


def _within_corridor(
    pose: Array, legs: _Legs, final_yaw: float | None, drive: Drive, *, rolling: bool
) -> list[Array]:
    """Return a car's way along the legs, on which it reverses wherever it cannot turn round."""
    facing, turned = float(pose[2]), []
    for points, backwards in legs:
        first, last = (math.atan2(*(b - a)[::-1]) for a, b in (points[:2], points[-2:]))
        behind = math.cos(first + math.pi * backwards - facing) < -_BEHIND
        turned.append((points, backwards != behind))
        facing = last + math.pi * turned[-1][1]
    pieces = _pieces(pose, turned, final_yaw, drive, rolling=rolling)
    pieces, off = drivable(pieces, drive.turning_radius)
    if off > (corridor := _CORRIDOR * drive.turning_radius):
        raise InputError(
            f"This car would leave it by {off:.2f} m, and keeps within {corridor:.2f} m. "
            f"Plan for a turning radius of {drive.turning_radius:.2f} m, to the final heading."
        )
    return pieces


def _from_speed(
    pose: Array, twist: Array, plan: _Planner, drive: Drive, settings: Settings
) -> Governor:
    """Time a plan from the robot's present speed. If it leads another way, brake first."""
    lever = settings.robot.wheel_separation / 2
    velocity = _velocity(pose, twist)
    rolling = abs(velocity) > _ROLLING
    pieces = plan(pose, rolling=rolling)
    step = complex(*(pieces[0][1] - pieces[0][0])[:2]) if pieces else 0j
    if rolling and not (step and abs(cmath.phase(step / velocity)) < _STEERABLE):
        stop = velocity * abs(velocity) / (2 * settings.control.acceleration)
        braking = np.linspace(pose, pose + np.array([stop.real, stop.imag, 0.0]), _BRAKING_POINTS)
        pieces = [braking, *plan(braking[-1], rolling=False)]
    if not pieces:
        return Governor(TimedPoses(np.zeros(1), pose[None]), drive)
    dx, dy, turn = (pieces[0][1] - pieces[0][0]).tolist()
    along = dx * velocity.real + dy * velocity.imag + lever**2 * turn * twist[2]
    speed = max(along, 0.0) * (math.hypot(dx, dy) + lever * abs(turn))
    speed /= dx**2 + dy**2 + (lever * turn) ** 2 + 1e-12  # of the outer wheel
    spans = [cruising(each, lever, settings, speed * (i == 0)) for i, each in enumerate(pieces)]
    times = np.cumsum(np.concatenate([[0.0], *spans]))
    return Governor(
        TimedPoses(times, np.vstack([pieces[0][0], *(each[1:] for each in pieces)])), drive
    )


def _velocity(pose: Array, twist: Array) -> complex:
    """Return x + iy, in the world."""
    return complex(twist[0], twist[1]) * cmath.rect(1, pose[2])


def resample(points: Array, spacing: float) -> Array:
    """Return evenly spaced rows along the same line, with its bends rounded and its ends kept."""
    distance = np.append(0.0, np.cumsum(np.hypot.reduce(np.diff(points, axis=0), axis=1)))
    places = np.linspace(0, distance[-1], 3 + int(distance[-1] / spacing))
    even = np.column_stack([np.interp(places, distance, axis) for axis in points.T])
    padded = np.pad(even, ((_SMOOTHING, _SMOOTHING), (0, 0)), "reflect", reflect_type="odd")
    window = np.hanning(2 * _SMOOTHING + 1) / _SMOOTHING
    return np.column_stack([np.convolve(axis, window, "valid") for axis in padded.T])


def cruising(poses: Array, lever: float, settings: Settings, speed: float = 0.0) -> Array:
    """Return the least time from each pose to the next, from the outer wheel's `speed` to rest."""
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
    # A robot that is too fast sheds its speed no harder than it gains it.
    braking = np.sqrt(np.maximum(speed**2 - 2 * control.acceleration * np.cumsum(travel[:-1]), 0))
    speeds = np.concatenate([[speed], np.maximum(np.minimum(top[:-1], top[1:]), braking), [0.0]])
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
