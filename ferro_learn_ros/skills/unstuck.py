"""Frees a robot that is stuck, by what its wheels' grip shows. docs/skills.md lists the steps."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ferro_learn_ros.control.reference.targets import (
    HorizonStart,
    Reference,
    Target,
    VelocityReference,
)
from ferro_learn_ros.control.safety.geofence import MARGIN, Geofence
from ferro_learn_ros.control.wheel_servo import WheelServo
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Array, RunSkill, Twist
from ferro_learn_ros.core.names import Regime
from ferro_learn_ros.core.physics import wrap
from ferro_learn_ros.skills import patterns
from ferro_learn_ros.skills.blocks import Move, lever_of, takes_only
from ferro_learn_ros.skills.grip import Grip
from ferro_learn_ros.skills.interface import Run, SkillContext, SkillError
from ferro_learn_ros.skills.path_history import SPACING

REACH = 6.0
"""Widths of the robot that it may go either way from where it was stuck."""
_LEAST_ROOM, _CORRIDOR = 1.0, 1.0
"""Widths that it may always back; further only where it has driven within this many to the side."""
_MOST_DEVIATION = 2.0
"""Widths from its line at which it gives up."""
_LONGEST = 60.0
"""s for everything."""
LEAST_PROGRESS, _PATIENCE = 0.03, 1.0
"""m that a manoeuvre must gain in that many s, or it has failed."""
_PUSHING_SHARE, _PROBING_TIME = 0.6, 0.6
"""Of the cruise speed, at which wheels are turned to push; and s that show their grip."""
_VEER = 0.25
"""rad off its line at which pushing is given up, once the grip is known: it cannot steer."""
_ROCKS = (0.25, 0.5, 0.75)
"""Widths by which it backs, each time that it rocks."""
_RUN_UPS = (0.6, 0.8, 1.0)
"""Each one's share of `control.unstuck_speed`."""
_RUN_UP_ACCELERATION = 3.0
"""m/s², which a dry floor gives uphill."""
_CLEAR_AHEAD = 0.15
"""m of the costmap that must be free, for it to push."""
_GRIP_TIME = 0.3
"""s for which every wheel must grip beyond the place, for the robot to be free."""

_Steps = Iterator[Reference]


@dataclass(frozen=True)
class Line:
    """Poses from an origin in one direction, which is straight on or a turn on the spot."""

    origin: Array
    direction: Array
    """The change of x, y and yaw for one metre of the wheels' travel."""
    lever: float

    def at(self, distances: Array) -> Array:
        """Return the poses at these distances."""
        return np.asarray(self.origin + np.outer(distances, self.direction))

    def along(self, pose: Array) -> float:
        """Return how far along it a pose is."""
        (dx, dy, turn), (x, y, yaw) = (pose - self.origin).tolist(), self.direction.tolist()
        return float(dx * x + dy * y + self.lever**2 * wrap(turn) * yaw)

    @property
    def twist(self) -> Array:
        """The direction, in the robot's frame."""
        (x, y, yaw), cos, sin = self.direction, math.cos(self.origin[2]), math.sin(self.origin[2])
        return np.array([cos * x + sin * y, cos * y - sin * x, yaw])


class Unstuck:
    """The skill `unstuck`: gets on ahead, or in reverse behind. Its amount is its reach, in m."""

    def start(self, request: RunSkill, context: SkillContext) -> Run:
        """Take the robot to be stuck where it stands."""
        takes_only(request, "amount", "reverse")
        if request.amount is not None and request.amount < 2 * LEAST_PROGRESS:
            raise InputError(
                f"The amount of unstuck is how far it may drive. "
                f"Give it {2 * LEAST_PROGRESS} m or more."
            )
        yaw, sign = float(context.pose[2]), -1 if request.reverse else 1
        ahead = sign * np.array([math.cos(yaw), math.sin(yaw), 0.0])
        return Escape(Line(context.pose, ahead, lever_of(context)), context, request.amount)


class Escape(Run):
    """Tries one manoeuvre after another along a line. It is its own reference."""

    _reference: Reference

    def __init__(
        self, line: Line, context: SkillContext, reach: float | None = None, ahead: float = math.inf
    ) -> None:
        """`ahead` is how far the robot was going to go in any case."""
        robot = context.settings.robot
        self._line, self._context, self._frame = line, context, context.path_history.frame
        self._width = robot.wheel_separation
        reach = min(reach or math.inf, REACH * self._width)
        self._reach = reach = min(reach, line.lever * math.pi / 2) if line.direction[2] else reach
        self._behind = self._room(-min(reach, self._known_behind()))
        self._ahead = self._room(min(reach, ahead))
        self._length = (robot.wheelbase or self._width) + 2 * robot.wheel_radius
        self.way = self._poses(0.0, min(self._length, self._ahead))
        self._began = self._slipped = self._last = context.now
        self._along, self._dt = line.along(context.pose), 0.0
        self._grip, self._settings = Grip(context), context.settings
        self._steps = self._manoeuvres()

    def advance(self, context: SkillContext) -> Reference | None:
        """Return itself, and None once the robot is free."""
        if (frame := context.path_history.frame) is not self._frame:
            origin, further = frame.to_world(self._frame.to_ground(self._line.at(np.arange(2.0))))
            self._line, self._frame = Line(origin, further - origin, self._line.lever), frame
        now, self._context, self._along = context.now, context, self._line.along(context.pose)
        self._dt, self._last = min(now - self._last, 0.1), now
        self._slipped = self._slipped if context.regime is Regime.GRIP else now
        gripping = now - self._slipped > _GRIP_TIME
        there = self._along > max(self._ahead - LEAST_PROGRESS, LEAST_PROGRESS)
        if there or (gripping and self._along > self._length):
            return None
        if now - self._began > _LONGEST:
            raise SkillError(f"The robot is still stuck after {_LONGEST:g} s.")
        nearest = self._line.at(np.clip([self._along], -self._reach, self._reach))[0]
        if math.dist(nearest[:2], context.pose[:2]) > _MOST_DEVIATION * self._width:
            raise SkillError("The robot slid away from where it was stuck.")
        self.progress = (now - self._began) / _LONGEST
        self._reference = reference = next(self._steps)
        torques = reference.torques if isinstance(reference, WheelServo) else None
        self._grip.note(context, self._dt, torques)
        return self

    def target(self, horizon: HorizonStart) -> Target:
        """Return the target of the manoeuvre in hand."""
        target = self._reference.target(replace(horizon, settings=self._settings))
        if horizon.obstacles and not target.holds_pose:
            ahead = horizon.pose + np.outer([0.0, _CLEAR_AHEAD], self._line.direction)
            if horizon.obstacles.first_contact(ahead) is not None:
                return replace(Target.standing(horizon.pose), rests=True, obstructed=True)
        # Spinning wheels calibrate a wrong response to velocity commands, on which an MPC swerves.
        return target if self._context.base.takes_torque else replace(target, plain=True)

    def _manoeuvres(self) -> _Steps:
        settings, torque = self._context.settings, self._context.base.takes_torque
        cruise, names = settings.control.cruise_speed, settings.robot.wheel_names
        top = min(settings.control.unstuck_speed or cruise, settings.safety.max_speed)
        yield from self._push("push", np.ones(len(names)))
        if torque and self._grip.poor.any() and not self._grip.poor.all():
            yield from self._push("drive the wheels that grip", np.where(self._grip.poor, 0.0, 1.0))
        for rock, share in zip(_ROCKS, _RUN_UPS, strict=True):
            if self._grip.slippery:
                yield from self._back("back out", REACH)
                speed = max(share * top, min(cruise, top))
                yield from self._move("run up", self._ahead, speed, _RUN_UP_ACCELERATION)
            else:
                yield from self._back("rock", rock)
                yield from self._move("rock", self._ahead, min(cruise, top), _RUN_UP_ACCELERATION)
        yield from self._back("back out", REACH if self._grip.slippery else _LEAST_ROOM)
        spun = ", ".join(name for name, poor in zip(names, self._grip.poor, strict=True) if poor)
        cause = f"these wheels spin: {spun}" if self._grip.slippery else "something is in its way"
        raise SkillError(f"The robot is still stuck, because {cause}.")

    def _push(self, step: str, driven: Array, sign: float = 1.0) -> _Steps:
        """Turn some wheels and hold the rest."""
        self.step, context = step, self._context
        settings, radius = context.settings, patterns.applied(context, "wheel_radius")
        speed = _PUSHING_SHARE * min(settings.control.cruise_speed, settings.safety.max_speed)
        vx, vy, yaw_rate = twist = sign * speed * self._line.twist
        treads = driven * (patterns.tread_map(context) @ twist)
        servo = WheelServo(patterns.applied(context, "wheel_inertia"), settings)
        steady = VelocityReference(
            Twist(0, vx, yaw_rate, vy), settings.safety, context.base.vehicle.drive
        )
        probed_at = context.now + _PROBING_TIME
        for _ in self._while_gaining(sign):
            if self._veer > _VEER and self._context.now > probed_at:
                return
            servo.update(treads / radius, self._context.wheel_speeds, self._dt)
            yield servo if context.base.takes_torque else steady

    def _back(self, step: str, widths: float) -> _Steps:
        control, to = self._context.settings.control, max(-widths * self._width, self._behind)
        if (clear := self._along - LEAST_PROGRESS) > to:
            # A controller would first straighten the robot, and so turn one side into the obstacle.
            pulling = self._push(step, np.ones(len(self._context.wheel_speeds)), -1.0)
            yield from itertools.takewhile(lambda _: self._along > clear, pulling)
        if self._along > to + LEAST_PROGRESS:
            yield from self._move(step, to, control.cruise_speed, control.acceleration)

    def _move(self, step: str, to: float, speed: float, acceleration: float) -> _Steps:
        self.step, settings = step, self._context.settings
        pace = settings.control.model_copy(
            update={"cruise_speed": speed, "acceleration": acceleration}
        )
        self._settings = settings.model_copy(update={"control": pace})
        faster = replace(self._context, settings=self._settings)
        move = Move(self._poses(self._along, to), faster, settles=False)
        for _ in self._while_gaining(math.copysign(1, to - self._along)):
            if (reference := move.advance(self._context)) is None:
                return
            yield reference

    def _while_gaining(self, sign: float) -> Iterator[None]:
        """Yield once a tick, until the robot has stopped getting further that way."""
        best, since = sign * self._along, self._context.now
        while self._context.now - since < _PATIENCE:
            yield
            if sign * self._along > best + LEAST_PROGRESS:
                best, since = sign * self._along, self._context.now

    @property
    def _veer(self) -> float:
        return abs(
            wrap(
                self._context.pose[2] - self._line.origin[2] - self._along * self._line.direction[2]
            )
        )

    def _poses(self, start: float, end: float) -> Array:
        return self._line.at(np.linspace(start, end, 3 + int(abs(end - start) / SPACING)))

    def _known_behind(self) -> float:
        """Return how far back along the line the robot has been. It may be blind there."""
        line, context = self._line, self._context
        offsets = (context.path_history.poses(1000) - line.origin)[:, :2]
        back = -offsets @ line.direction[:2]
        aside = np.hypot(*(offsets + np.outer(back, line.direction[:2])).T)
        kept = np.logical_and.accumulate(aside < _CORRIDOR * self._width)
        return float(back[kept].max(initial=_LEAST_ROOM * self._width))

    def _room(self, end: float) -> float:
        """Return how far towards `end` the line stays clear of the fence and the circles."""
        safety, distances = self._context.settings.safety, np.linspace(0, end, 100)
        if not safety.bounded:
            return end
        room = Geofence(safety).along(self._line.at(distances)[:, :2]).min(axis=1)
        clear = np.logical_and.accumulate(room >= min(room[0], 2 * MARGIN))
        return float(distances[clear][-1])
