"""The last few centimetres of a motion: the robot closes in, brakes, and is checked at rest."""

from __future__ import annotations

import cmath
import math
from dataclasses import replace

from ferro_learn_ros.control.reference.targets import HorizonStart, Target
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
_LEAST_YAW_RATE, _LONGEST_COASTING = 0.03, 1.5
"""rad/s from which a turn shows for how long it coasts, and the most s that it may."""
_CLOSING_RATE, _CREEPING, _FASTEST = 2.5, 0.015, 0.1
"""1/s at which it closes in, at between these m/s."""
_STILL, _DWELL = 0.006, 0.25
"""m/s, and s for which it must stay so slow. A base's wound-up wheel loops swing on through."""
_STILL_TURN = 0.0006
"""rad that it may turn in that time. One reading of a gyro is too noisy to show such creep."""
_ROUGHLY_STILL = 0.02
"""m/s that are enough once the time is up, as the estimate may be noisy."""
_SETTLING, _LONGEST = 4.0, 6.0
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
        self._moved, self._braking, self._coasting = 0.0, False, _BRAKING_TIME
        self._elapsed = self._turned = 0.0
        """s since it began, and rad turned since it last counted as moving."""
        self._braked = (0.0, 0.0)
        """When it began to brake, and the yaw rate then."""

    def target(self, horizon: HorizonStart) -> Target:
        """Return a slow twist towards the goal, or else rest."""
        drive, (x, y, yaw), (vx, vy, _) = self._drive, horizon.pose, horizon.twist.tolist()
        self._began = horizon.time if self._began is None else self._began
        elapsed, ahead = horizon.time - self._began, cmath.rect(1.0, self.goal[2])
        off = complex(x - self.goal[0], y - self.goal[1]) / ahead + _BRAKING_TIME * complex(vx, vy)
        yaw_rate = horizon.measured_yaw_rate
        turn = wrap(yaw + self._coasting_time(elapsed, yaw_rate) * yaw_rate - self.goal[2])
        lever = drive.robot.wheel_separation / 2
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
        self._elapsed, self._turned = elapsed, self._turned + yaw_rate * (elapsed - self._elapsed)
        turning = abs(self._turned) > _STILL_TURN and elapsed < _LONGEST
        if speed > (_ROUGHLY_STILL if over else _STILL) or turning or not self._braking:
            self._moved, self._turned = elapsed, 0.0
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

    def _coasting_time(self, elapsed: float, yaw_rate: float) -> float:
        """Return the time constant in which a turn decays under the brake.

        Wheel loops that have wound up against scrub keep a base turning for seconds. Without scrub,
        a turn that outlasts the brake shows only a delay, and so long a lead would make it swing.
        """
        since, first = self._braked
        if not (self._braking and self._drive.scrubs):
            self._braked = elapsed, yaw_rate
        elif elapsed - since > _DWELL and yaw_rate * math.copysign(1, first) > _LEAST_YAW_RATE:
            decay = math.log(max(first / yaw_rate, 1.0)) / (elapsed - since)
            self._coasting = 1 / max(decay, 1 / _LONGEST_COASTING)
        return self._coasting


def _closing(error: float, exact: float) -> float:
    """Return the m/s at which to close an error of these m."""
    speed = min(max(_CLOSING_RATE * abs(error), _CREEPING), _FASTEST)
    return math.copysign(speed, error) * (abs(error) > exact / 2)
