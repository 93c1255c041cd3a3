"""Follows a timed motion to its end, and judges whether the robot got there."""

from __future__ import annotations

import cmath
import copy
import math
from dataclasses import dataclass

import numpy as np

from ferro_learn_ros.control.reference.targets import Reference, Target, Timed, Waiting
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import wrap
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.skills.running import Moment, Run, SkillError

_PATIENCE = (0.05, 0.15)
"""As `Waiting.patience`, but shorter: a robot that is let go must not cut a docking's corners."""
_LONGEST_WAIT, _HEADWAY = 10.0, 0.1
"""s for which a robot may be held back, without gaining that many seconds of the motion."""
_EXACT_DISTANCE, _EXACT_TURN, _STILL = 0.01, math.radians(1), 0.015
"""m, rad and m/s within which there is nothing left to fix."""
_DWELL = 0.25
"""s for which it must stay so. A base whose own loops have wound up would swing on through."""
_SETTLING = 3.0
"""s after which the controller has fixed what it can."""
_TOLERATED_DISTANCE, _TOLERATED_SHARE, _TOLERATED_TURN = 0.05, 0.1, math.radians(5)
"""m, or that share of a wider robot's width, and rad. Further from its end, a skill has failed."""


def tolerance(settings: Settings) -> tuple[float, float]:
    """Return the distance and the turn within which a robot is at a goal."""
    distance = max(_TOLERATED_DISTANCE, _TOLERATED_SHARE * settings.robot.wheel_separation)
    return distance, _TOLERATED_TURN


class Following(Run):
    """A motion whose times count from zero. Its clock waits for a robot that is held back."""

    def __init__(self, motion: Timed, moment: Moment) -> None:
        lever, drive = moment.settings.robot.wheel_separation / 2, moment.base.vehicle.drive
        self.way, self.clock = motion.poses, Waiting(motion, lever, sideways=drive.sideways)
        self.clock.patience = _PATIENCE
        self._gained: tuple[float, float] | None = None
        """The clock's phase when it last made headway, and the time."""
        self._ended: float | None = None
        self._fixing = 0.0
        """s after the motion's end at which there was last something to fix."""
        self._earlier = 0.0
        """s of the motions that this one took over from."""

    def take_over(self, other: Following, phase: float) -> None:
        """Carry on another's clock. This motion begins where that one is at `phase`."""
        motion, self.clock = self.clock.motion, copy.copy(other.clock)
        self.clock.motion, self.clock.phase = motion, other.clock.phase - phase
        self._earlier = other._earlier + phase

    def advance(self, moment: Moment) -> Reference | None:
        """Return the motion, then its last pose, and None once the robot is there."""
        now, clock = moment.now, self.clock
        duration = float(clock.motion.times[-1])
        self.progress = min((self._earlier + clock.phase) / (self._earlier + duration), 1.0)
        if clock.phase >= duration:
            self._ended = now if self._ended is None else self._ended
            return self._settle(moment, now - self._ended)
        if self._gained is None or clock.phase > self._gained[0] + _HEADWAY:
            self._gained = clock.phase, now
        elif now - self._gained[1] > _LONGEST_WAIT:
            raise SkillError(f"The robot was held back for {_LONGEST_WAIT:g} s.")
        return clock

    def _settle(self, moment: Moment, overtime: float) -> Reference | None:
        drive, end = moment.base.vehicle.drive, self.way[-1]
        dx, dy, turn = (moment.pose - end).tolist()
        ahead = cmath.rect(1.0, end[2])
        off, turn = complex(dx, dy) / ahead, abs(wrap(turn))
        aside = 0.0 if drive.sideways else off.imag
        correctable, turnable = abs(off - 1j * aside), 0.0 if drive.turning_radius else turn
        vx, vy, yaw_rate = moment.twist.tolist()
        speed = math.hypot(vx, vy, yaw_rate * moment.settings.robot.wheel_separation / 2)
        exact = correctable < _EXACT_DISTANCE and turnable < _EXACT_TURN and speed < _STILL
        self._fixing = self._fixing if exact else overtime
        if overtime - self._fixing > _DWELL or overtime > _SETTLING:
            distance, angle = tolerance(moment.settings)
            if abs(off) < distance and turn < angle:
                return None
            if overtime > _LONGEST_WAIT or (correctable < distance / 2 and turnable < angle / 2):
                raise SkillError(
                    f"It ended {100 * abs(off):.0f} cm and {math.degrees(turn):.0f}° from its goal."
                )
        # Asked for what its wheels cannot fix, the MPC would give up the heading for it.
        shift = 1j * aside * ahead
        return _Standing(end + np.array([shift.real, shift.imag, 0.0]))


@dataclass(frozen=True)
class _Standing:
    pose: Array

    def target(self, times: Array, pose: Array) -> Target:  # noqa: ARG002
        return Target(np.tile(self.pose, (len(times), 1)), np.zeros((len(times), 3)))
