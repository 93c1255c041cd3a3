"""The last few centimetres of a motion: the robot closes in, brakes, and is judged at rest."""

from __future__ import annotations

import cmath
import math
from dataclasses import replace

from ferro_learn_ros.control.reference.targets import Horizon, Target
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import wrap
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.templates.drives import Drive

_TOLERATED_DISTANCE, _TOLERATED_SHARE = 0.05, 0.1
"""m, or that share of a wider robot's width. Further off, the robot has missed."""
_EXACT_DISTANCE, _EXACT_TURN = 0.005, math.radians(0.4)
"""m and rad within which it brakes. At over twice as much, it closes in again."""
_BRAKING_TIME, _SLOW = 0.08, 0.06
"""s for which it coasts on under the brake, from at most this many m/s."""
_CLOSING_RATE, _CREEPING, _FASTEST = 2.5, 0.015, 0.1
"""1/s at which it closes in, at between these m/s."""
_STILL, _DWELL = 0.02, 0.25
"""m/s, and s for which it must stay so slow. A base's wound-up wheel loops swing on through."""
_SETTLING, _LONGEST = 3.0, 6.0
"""s after which the controller has done what it can: within the tolerance, and beyond it."""


def tolerance(settings: Settings) -> tuple[float, float]:
    """Return the distance and the turn within which a robot is at a goal."""
    distance = max(_TOLERATED_DISTANCE, _TOLERATED_SHARE * settings.robot.wheel_separation)
    return settings.control.xy_goal_tolerance or distance, settings.control.yaw_goal_tolerance


class Arrival:
    """Once it has `arrived` or `missed`, the robot only rests: stiction would make it hunt."""

    def __init__(self, goal: Array, drive: Drive) -> None:
        self.goal, self._drive = goal, drive
        self.arrived = False
        self.missed: str | None = None
        """How far from its goal it came to rest, if that is too far."""
        self._began: float | None = None
        self._moved, self._braking = 0.0, False

    def target(self, horizon: Horizon) -> Target:
        """Return a slow twist towards the goal, or else rest."""
        drive, (x, y, yaw), (vx, vy, yaw_rate) = self._drive, horizon.pose, horizon.twist.tolist()
        self._began = horizon.time if self._began is None else self._began
        elapsed, ahead = horizon.time - self._began, cmath.rect(1.0, self.goal[2])
        off = complex(x - self.goal[0], y - self.goal[1]) / ahead + _BRAKING_TIME * complex(vx, vy)
        turn, lever = (
            wrap(yaw + _BRAKING_TIME * yaw_rate - self.goal[2]),
            drive.robot.wheel_separation / 2,
        )
        aside = 0.0 if drive.sideways else off.imag
        distance, angle = tolerance(horizon.settings)
        within = abs(off) < distance and abs(turn) < angle

        # In multiples of what counts as exact, and only what the drive can correct on the spot.
        left = max(
            abs(off - 1j * aside) / _EXACT_DISTANCE,
            abs(turn) / _EXACT_TURN * (not drive.turning_radius),
        )
        speed = math.hypot(vx, vy, yaw_rate * lever)
        exact = left < 2 if self._braking else left < 1 and speed < _SLOW
        over = self.arrived or self.missed or elapsed > (_SETTLING if within else _LONGEST)
        self._braking = bool(exact or over)
        if speed > _STILL or not self._braking:
            self._moved = elapsed
        elif elapsed - self._moved > _DWELL and not (self.arrived or self.missed):
            self.arrived = within
            if not within:
                self.missed = (
                    f"{100 * abs(off):.0f} cm and {math.degrees(abs(turn)):.0f}° from its goal"
                )
        standing = Target.standing(self.goal)
        if self._braking:
            return replace(standing, rests=True)
        # A pose so near would get too little effort to overcome stiction, scrub or a dead band.
        own = -off * ahead * cmath.rect(1.0, -yaw)
        twist = (
            _closing(own.real, _EXACT_DISTANCE),
            _closing(own.imag, _EXACT_DISTANCE) * drive.sideways,
            _closing(-lever * turn, lever * _EXACT_TURN) / lever * (not drive.turning_radius),
        )
        return Target(standing.poses, standing.twists + twist, holds_pose=False)


def _closing(error: float, exact: float) -> float:
    """Return the m/s at which to close an error of these m."""
    speed = min(max(_CLOSING_RATE * abs(error), _CREEPING), _FASTEST)
    return math.copysign(speed, error) * (abs(error) > exact / 2)
