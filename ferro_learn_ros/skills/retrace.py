"""Drives back the way that the robot came, facing as it did then."""

from __future__ import annotations

import math
from itertools import pairwise

import numpy as np

from ferro_learn_ros.control.reference import routes
from ferro_learn_ros.control.reference.targets import Reference
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Array, RunSkill
from ferro_learn_ros.core.physics import wrap
from ferro_learn_ros.skills.blocks import Move, lever_of, takes_only
from ferro_learn_ros.skills.interface import Run, SkillContext, SkillError
from ferro_learn_ros.skills.path_history import SPACING

_CORNER = 0.7
"""rad by which the wheels' pattern changes where the robot must stop. A right angle that falls
between two waypoints shows as two bends of 0.79."""
_FACING, _LONGEST_PAUSE = 0.04, 2.0
"""rad within which it must face the next leg, and the s for which that is awaited."""
_MOST_DEVIATION = 0.25
"""m, or half a wider robot's width, off its way at which it gives up: nothing there is known."""


class Retrace:
    """The skill `retrace`. Its amount is the m to go back; by default all that is remembered."""

    def start(self, request: RunSkill, context: SkillContext) -> Retracing:
        """Plan from the newest waypoint to the oldest that is needed."""
        takes_only(request, "amount")
        if request.amount is not None and request.amount <= 0:
            raise InputError("The amount of retrace is a distance in m. Make it positive.")
        way = np.vstack([context.pose, context.path_history.poses()])
        lengths = np.append(0.0, np.cumsum(np.hypot(*np.diff(way[:, :2], axis=0).T)))
        if len(way) < 3:  # The first waypoint is where it stands.
            raise InputError("There is no path to retrace: the robot has not been anywhere.")
        if (wanted := request.amount or math.inf) < lengths[-1]:
            way = way[: np.searchsorted(lengths, wanted) + 1]
            share = (wanted - lengths[len(way) - 2]) / np.diff(lengths)[len(way) - 2]
            way[-1] = way[-2] + share * (way[-1] - way[-2])
        elif request.amount and wanted > lengths[-1] + 2 * SPACING:
            raise InputError(f"The robot remembers {lengths[-1]:.2f} m of its path. Ask for less.")
        return Retracing(way, context)


class Retracing(Run):
    """Goes from corner to corner, and picks the waypoints up, so the next retrace goes further."""

    def __init__(self, way: Array, context: SkillContext) -> None:
        """`way` is the robot's pose, and then the waypoints from the newest on."""
        self.way, self._frame = way, context.path_history.frame
        self._metres = np.array([1, 1, lever_of(context)])
        self._newest = context.path_history.count
        self.oldest = self._newest - len(way) + 2
        """The number of the waypoint at which it ends."""
        steps = np.diff(way * self._metres, axis=0)[1:]
        steps /= np.linalg.norm(steps, axis=1, keepdims=True) + 1e-12
        corners = 2 + np.flatnonzero(np.sum(steps[1:] * steps[:-1], axis=1) < math.cos(_CORNER))
        self._legs = pairwise([0, *corners.tolist(), len(way) - 1])
        self._first = self._last = 0
        self._move: Move | None = None
        self._moved = context.now

    def advance(self, context: SkillContext) -> Reference | None:
        """Follow the leg in hand. Each is timed when its turn comes, which keeps ticks short."""
        history = context.path_history
        if history.frame is not self._frame:
            self.way = history.frame.to_world(self._frame.to_ground(self.way))
            self._frame = history.frame
        while not (self._move and (reference := self._follow(self._move, context))):
            history.pick_up(self._newest + 1 - self._last)
            if (leg := next(self._legs, None)) is None:
                return None
            self._first, self._last = leg
            poses = self.way[self._first : self._last + 1] * self._metres
            even = routes.resample(poses, SPACING) / self._metres
            self._move = Move(even, context, settles=self._last == len(self.way) - 1)
        history.pick_up(self._newest + 1 - self._last, context.pose)
        motion = self._move.governor.motion
        index = int(np.searchsorted(motion.times, self._move.governor.phase))
        near = motion.poses[max(index - 50, 0) : index + 50, :2]  # a metre either way
        if (off := np.hypot(*(near - context.pose[:2]).T).min()) > max(
            _MOST_DEVIATION, lever_of(context)
        ):
            raise SkillError(f"The robot is {100 * off:.0f} cm off the path that it came by.")
        done = self._first + self._move.progress * (self._last - self._first)
        self.progress = done / (len(self.way) - 1)
        return reference

    def _follow(self, move: Move, context: SkillContext) -> Reference | None:
        """Hold a leg's end until a base that lags has turned, or it would set off misaligned."""
        if reference := move.advance(context):
            self._moved = context.now
            return reference
        misaligned = abs(wrap(context.pose[2] - move.way[-1, 2])) > _FACING
        may_turn = not context.base.vehicle.drive.turning_radius and self._last < len(self.way) - 1
        waits = misaligned and may_turn and context.now - self._moved < _LONGEST_PAUSE
        return move.governor if waits else None
