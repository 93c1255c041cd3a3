"""Detects that the robot is stuck, and lets it free itself before it goes on."""

from __future__ import annotations

import math

import numpy as np

from ferro_learn_ros.control.reference.governor import Governor
from ferro_learn_ros.control.reference.targets import Reference
from ferro_learn_ros.core import messages
from ferro_learn_ros.core.messages import Array, Goal, Twist
from ferro_learn_ros.core.names import Regime
from ferro_learn_ros.core.physics import wrap
from ferro_learn_ros.runtime.references.mission import Mission
from ferro_learn_ros.skills.blocks import lever_of
from ferro_learn_ros.skills.interface import SkillContext, SkillError
from ferro_learn_ros.skills.unstuck import LEAST_PROGRESS, REACH, Escape, Line

_STUCK_TIME, _STRAINING_TIME = 1.0, 2.0
"""s without progress in the regime stuck; or of straining, as on ice, where a robot slides back."""
_STRAINING_SLIP = 0.05
"""m/s. A robot that a fence holds back, or whose motors are off, has none."""
_LEAST_REQUEST = 0.1
"""m that the reference must lead within the horizon. Nobody takes a run-up at the last few cm."""
_ON_ITS_WAY = 0.5
"""m from its reference within which the robot should face as that does."""
_SAME_WAY = 0.5
"""The cosine between two requests, below which the second is a new one."""
_SLIDING_ON = 0.05
"""m/s against a new request, above which the robot is still braking."""
_LEAST_ASKED = 0.05
"""m/s that velocity commands must go on asking. A joystick that is let go may drift by less."""
_MOST_ESCAPES = 3
"""In one place. Each may have taken it only as far as the next obstacle."""


class Recovery:
    """Runs an `Escape` in place of the reference, which then carries on from where that ended."""

    def __init__(self) -> None:
        self.escape: Escape | None = None
        self._message: messages.Reference | None = None
        self._seen: messages.Reference | None = None
        """The message that the escape serves, and the last tick's."""
        self._line: Line | None = None
        """From where the robot last made progress, the way that it is asked to go."""
        self._since = self._last = self._strained = 0.0
        self._place, self._escapes = [math.inf, math.inf], 0

    @property
    def doing(self) -> str | None:
        """What the robot does in place of following its reference, if anything."""
        return f"getting unstuck: {self.escape.step}" if self.escape else None

    def rest(self) -> None:
        """Drop the escape and the watch, as the robot is not being driven."""
        self.escape = self._line = None

    def advance(
        self, context: SkillContext, mission: Mission, target: Array | None, *, stalled: bool
    ) -> str | None:
        """Take the last tick's target, and whether it moved nothing. Return why it gives up."""
        message, reference = mission.current
        # The target is then still the last message's.
        replaced, self._seen = message is not self._seen and not isinstance(message, Twist), message
        if self.escape and not self._still_wanted(message):
            self.rest()
        elif self.escape is None and target is not None and not isinstance(reference, Escape):
            self._watch(context, target, stalled=stalled)
            if (line := self._line) and self._is_stuck(context) and not replaced:
                place = line.origin[:2].tolist()
                if math.dist(place, self._place) > REACH * context.settings.robot.wheel_separation:
                    self._place, self._escapes = place, 0
                self._escapes += 1
                if self._escapes > _MOST_ESCAPES:
                    return self._give_up(f"It was stuck {self._escapes} times in one place.")
                ahead = _left_of(reference, line)
                if isinstance(message, Goal) and not line.direction[2]:
                    ahead = max(line.along(np.array([message.x, message.y, 0])), _LEAST_REQUEST)
                self.escape, self._message = Escape(line, context, ahead=ahead), message
        try:
            if self.escape and self.escape.advance(context) is None:
                self.rest()
                if isinstance(message, Goal):
                    mission.replan()
                elif isinstance(reference, Governor):
                    _catch_up(reference, context)
        except SkillError as error:
            return self._give_up(str(error))
        return None

    def _give_up(self, why: str) -> str:
        self.rest()
        self._escapes = 0  # Whoever arms it again wants another try.
        return f"gave up getting unstuck. {why}"

    def _still_wanted(self, message: messages.Reference | None) -> bool:
        if isinstance(message, Twist) and isinstance(self._message, Twist) and self._line:
            asked = message.linear, message.lateral, message.angular * self._line.lever**2
            return bool(self._line.twist @ asked > _LEAST_ASKED)
        return message is self._message

    def _watch(self, context: SkillContext, target: Array, *, stalled: bool) -> None:
        dt, self._last = min(context.now - self._last, 0.1), context.now
        request, line = _request(context, target), self._line
        weights = np.array([1, 1, lever_of(context) ** 2])
        if request is None or (line and line.direction @ (weights * request.direction) < _SAME_WAY):
            self._line = None
        elif line is None or line.along(context.pose) > LEAST_PROGRESS:
            braking = request.twist @ (weights * context.twist) < -_SLIDING_ON
            self._line, self._since, self._strained = None if braking else request, context.now, 0.0
        elif stalled or np.abs(context.slip).max() > _STRAINING_SLIP:
            self._strained += dt

    def _is_stuck(self, context: SkillContext) -> bool:
        if context.regime is Regime.STUCK:
            return context.now - self._since > _STUCK_TIME
        return context.regime is not Regime.AIRBORNE and self._strained > _STRAINING_TIME


def _request(context: SkillContext, target: Array) -> Line | None:
    """Return the way that the target leads from where the robot is, if it leads anywhere."""
    x, y, yaw = context.pose.tolist()
    lever, drive = lever_of(context), context.base.vehicle.drive
    dx, dy, turn = target[-1, 0] - x, target[-1, 1] - y, wrap(target[-1, 2] - yaw)
    if math.hypot(dx, dy) < _LEAST_REQUEST:
        turning = abs(turn) * lever > _LEAST_REQUEST and not drive.turning_radius
        direction = np.array([0, 0, math.copysign(1 / lever, turn)])
        return Line(context.pose, direction, lever) if turning else None
    if math.dist((x, y), target[0, :2]) < _ON_ITS_WAY:
        yaw += wrap(target[0, 2] - yaw)
    course = math.atan2(dy, dx)
    if not drive.sideways:
        course = yaw + math.pi * (math.cos(course - yaw) < 0)
    return Line(np.array([x, y, yaw]), np.array([math.cos(course), math.sin(course), 0]), lever)


def _left_of(reference: Reference | None, line: Line) -> float:
    """Return how far a planned motion goes on along the line, before it bends away or ends."""
    if not isinstance(reference, Governor):
        return math.inf
    offsets = _offsets(reference.motion.poses, line.origin, line.lever)
    reached = offsets[: np.searchsorted(reference.motion.times, reference.phase) + 1]
    offsets = offsets[np.linalg.norm(reached, axis=1).argmin() :]
    unit = line.direction * (1, 1, line.lever)
    along = offsets @ unit
    near = np.linalg.norm(offsets - np.outer(along, unit), axis=1) < 2 * line.lever
    return float(along[np.logical_and.accumulate(near)].max(initial=_LEAST_REQUEST))


def _catch_up(governor: Governor, context: SkillContext) -> None:
    """Wind a motion on to where the robot now is, or it would call it back into the trap."""
    first = int(np.searchsorted(governor.motion.times[:-1], governor.phase))
    offsets = _offsets(governor.motion.poses[first:], context.pose, lever_of(context))
    receding = np.append(np.diff(np.linalg.norm(offsets, axis=1)) > 0, True)
    governor.phase = float(governor.motion.times[first + receding.argmax()])


def _offsets(poses: Array, origin: Array, lever: float) -> Array:
    """Return each pose's x, y and turn from the origin, all in m."""
    offsets = poses - origin
    offsets[:, 2] = lever * ((offsets[:, 2] + math.pi) % math.tau - math.pi)
    return offsets
