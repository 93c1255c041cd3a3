"""The way that the robot came, which stays true to the ground when the localiser jumps."""

from __future__ import annotations

import cmath
import math
from collections import deque
from copy import copy
from dataclasses import dataclass
from itertools import islice

import numpy as np

from ferro_learn_ros.core.messages import Array

SPACING = 0.02
"""m from one waypoint to the next. A turn counts by what the wheels travel."""
_MOST = 10_000
"""Waypoints, which makes 200 m."""
_LEAST_JUMP, _LEAST_TWIST = 0.05, 0.03
"""m and rad in one tick, beyond the robot's own motion. Less is the filter fixing itself."""
_SETTLING = 100
"""Ticks after which a jump is measured again. At first, the new heading rests on one noisy pose."""


@dataclass(frozen=True)
class GroundFrame:
    """Where the ground lies in the localiser's world. A jump makes a new one."""

    origin: complex = 0j
    yaw: float = 0.0

    def to_world(self, poses: Array) -> Array:
        """Return rows of poses on the ground as the world has them."""
        places = self.origin + cmath.rect(1, self.yaw) * (poses[:, 0] + 1j * poses[:, 1])
        return np.column_stack([places.real, places.imag, poses[:, 2] + self.yaw])

    def to_ground(self, poses: Array) -> Array:
        """Undo `to_world`."""
        return GroundFrame(-self.origin * cmath.rect(1, -self.yaw), -self.yaw).to_world(poses)


class PathHistory:
    """A stack of poses on the ground. Driving adds to it, and retracing takes from it."""

    def __init__(self, lever: float) -> None:
        """`lever` is the m from the robot's centre to its wheels."""
        self.frame, self._lever = GroundFrame(), lever
        self.count = 0
        """The newest waypoint's number. The oldest are dropped, and the rest keep theirs."""
        self._waypoints: deque[tuple[float, float, float]] = deque(maxlen=_MOST)
        self._pose, self._travel, self._located = [0.0] * 3, [0.0] * 3, False
        self._retracing = False
        self._before, self._settling = (self.frame, self._pose, self._travel), 0
        """What held before the last jump, and the ticks until that is measured again."""

    def note(self, pose: Array, travel: Array, *, located: bool, carried: bool) -> None:
        """Take this tick's pose, and a `travel` pose that only the robot's own motion changes."""
        (x, y, yaw), (x0, y0, yaw0) = (now := pose.tolist()), self._pose
        first = located is not self._located
        if first or math.hypot(x - x0, y - y0) > _LEAST_JUMP or abs(yaw - yaw0) > _LEAST_TWIST:
            before = self.frame, self._pose, self._travel
            if frame := _after_jump(before, now, travel.tolist(), exactly=first):
                self.frame, self._before, self._settling = frame, before, _SETTLING * (not first)
        if self._settling:
            self._settling -= 1
            if not self._settling:
                self.frame = _after_jump(self._before, now, travel.tolist()) or self.frame
        self._pose, self._travel, self._located = now, travel.tolist(), located
        if carried:  # No way leads back from where it is put down.
            self._waypoints.clear()
        elif not self._retracing:
            self._add(self._on_ground(x, y, yaw))
        self._retracing = False

    def poses(self, most: int = _MOST) -> Array:
        """Return the newest waypoints first, as the world now has them."""
        rows = np.array(list(islice(reversed(self._waypoints), most)))
        return self.frame.to_world(rows.reshape(-1, 3))

    def pick_up(self, down_to: int, pose: Array | None = None) -> None:
        """Remove the waypoints after a number: those that `pose` has passed, if given.

        None is added in the next tick.
        """
        waypoints, here = self._waypoints, None if pose is None else self._on_ground(*pose.tolist())
        self._retracing = True
        while self.count > down_to and len(waypoints) > 1:
            if here and self._gap(here, waypoints[-1]) < self._gap(here, waypoints[-2]):
                break
            waypoints.pop()
            self.count -= 1

    def after(self, way: Array) -> PathHistory:
        """Return the waypoints as they would be after driving through these rows of poses."""
        later = copy(self)
        later._waypoints = self._waypoints.copy()
        for x, y, yaw in self.frame.to_ground(way).tolist():
            later._add((x, y, yaw))
        return later

    def _add(self, waypoint: tuple[float, float, float]) -> None:
        if not self._waypoints or self._gap(waypoint, self._waypoints[-1]) > SPACING:
            self._waypoints.append(waypoint)
            self.count += 1

    def _gap(self, a: tuple[float, float, float], b: tuple[float, float, float]) -> float:
        return math.hypot(a[0] - b[0], a[1] - b[1], self._lever * (a[2] - b[2]))

    def _on_ground(self, x: float, y: float, yaw: float) -> tuple[float, float, float]:
        frame = self.frame
        place = (complex(x, y) - frame.origin) * cmath.rect(1, -frame.yaw)
        return place.real, place.imag, yaw - frame.yaw


def _after_jump(
    before: tuple[GroundFrame, list[float], list[float]],
    pose: list[float],
    travel: list[float],
    *,
    exactly: bool = False,
) -> GroundFrame | None:
    """Return the frame in which the robot stands where its own motion took it, if that is new."""
    frame, (x0, y0, yaw0), (u0, v0, turn0) = before
    moved = complex(travel[0] - u0, travel[1] - v0) * cmath.rect(1, yaw0 - turn0)
    expected, place = complex(x0, y0) + moved, complex(pose[0], pose[1])
    twist = pose[2] - yaw0 - (travel[2] - turn0)
    if not exactly and abs(twist) < _LEAST_TWIST:
        twist = 0.0  # Noise in one heading would swing the far end of a long way.
    if not (exactly or twist or abs(place - expected) > _LEAST_JUMP):
        return None
    return GroundFrame(place + (frame.origin - expected) * cmath.rect(1, twist), frame.yaw + twist)
