"""Frees a robot that is stuck, by what its wheels' grip shows. docs/blocks.md has the ladder."""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace

import numpy as np

from ferro_learn_ros.control.barriers import Boundaries
from ferro_learn_ros.control.references import Reference, Steady, Target
from ferro_learn_ros.control.safety import MARGIN
from ferro_learn_ros.control.servo import WheelServo
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Array, RunSkill, Twist
from ferro_learn_ros.core.names import Regime
from ferro_learn_ros.core.physics import GRAVITY, blend, wrap
from ferro_learn_ros.skills import patterns
from ferro_learn_ros.skills.blocks import Move, lever_of, takes_only
from ferro_learn_ros.skills.breadcrumbs import SPACING
from ferro_learn_ros.skills.running import Moment, Run, SkillError

REACH = 6.0
"""Widths of the robot that it may go either way from where it was stuck."""
_LEAST_ROOM, _CORRIDOR = 1.0, 1.0
"""Widths that it may always back; further only where it has driven within this many to the side."""
_ASTRAY = 2.0
"""Widths from its line at which it gives up."""
_LONGEST = 60.0
"""s for everything."""
HEADWAY, _PATIENCE = 0.03, 1.0
"""m that a manoeuvre must gain in that many s, or it has failed."""
_PUSHING_SHARE, _FEELING_TIME = 0.6, 0.2
"""Of the cruise speed, at which wheels are turned to push; and s over which grip is averaged."""
_POOR_GRIP = 0.3
"""Ice and wet snow give less, and any dry floor more."""
_VEER = 0.25
"""rad off its line at which pushing is given up: the wheels that grip are turning the robot."""
_ROCKS = (0.25, 0.5, 0.75)
"""Widths by which it backs, each time that it rocks."""
_RUN_UPS = ((0.6, 4.0), (0.8, REACH), (1.0, REACH))
"""Each one's share of `control.unstuck_speed`, and the widths by which it backs first."""
_RUN_UP_ACCELERATION = 3.0
"""m/s², which a dry floor gives uphill."""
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

    def start(self, request: RunSkill, moment: Moment) -> Run:
        """Take the robot to be stuck where it stands."""
        takes_only(request, "amount", "reverse")
        if request.amount is not None and request.amount < 2 * HEADWAY:
            raise InputError(
                f"The amount of unstuck is its reach. Give it {2 * HEADWAY} m or more."
            )
        yaw, sign = float(moment.pose[2]), -1 if request.reverse else 1
        ahead = sign * np.array([math.cos(yaw), math.sin(yaw), 0.0])
        return Escape(Line(moment.pose, ahead, lever_of(moment)), moment, request.amount)


class Escape(Run):
    """Tries one manoeuvre after another along a line. It is its own reference."""

    _reference: Reference

    def __init__(
        self, line: Line, moment: Moment, reach: float | None = None, ahead: float = math.inf
    ) -> None:
        """`ahead` is how far the robot was going to go in any case."""
        robot = moment.settings.robot
        self._line, self._moment, self._frame = line, moment, moment.crumbs.frame
        self._width = robot.wheel_separation
        reach = min(reach or math.inf, REACH * self._width)
        self._reach = reach = min(reach, line.lever * math.pi / 2) if line.direction[2] else reach
        self._behind = self._room(-min(reach, self._known_behind()))
        self._ahead = self._room(min(reach, ahead))
        self._length = (robot.wheelbase or self._width) + 2 * robot.wheel_radius
        self.way = self._poses(0.0, min(self._length, self._ahead))
        self._began = self._slipped = self._last = moment.now
        self._along, self._dt = line.along(moment.pose), 0.0
        self._steps = self._manoeuvres()

    def advance(self, moment: Moment) -> Reference | None:
        """Return itself, and None once the robot is free."""
        if (frame := moment.crumbs.frame) is not self._frame:
            origin, further = frame.to_world(self._frame.to_ground(self._line.at(np.arange(2.0))))
            self._line, self._frame = Line(origin, further - origin, self._line.lever), frame
        now, self._moment, self._along = moment.now, moment, self._line.along(moment.pose)
        self._dt, self._last = min(now - self._last, 0.1), now
        self._slipped = self._slipped if moment.regime is Regime.GRIP else now
        gripping = now - self._slipped > _GRIP_TIME
        there = self._along > max(self._ahead - HEADWAY, HEADWAY)
        if there or (gripping and self._along > self._length):
            return None
        if now - self._began > _LONGEST:
            raise SkillError(f"The robot is still stuck after {_LONGEST:g} s.")
        nearest = self._line.at(np.clip([self._along], -self._reach, self._reach))[0]
        if math.dist(nearest[:2], moment.pose[:2]) > _ASTRAY * self._width:
            raise SkillError("The robot slid away from where it was stuck.")
        self.progress = (now - self._began) / _LONGEST
        self._reference = next(self._steps)
        return self

    def target(self, times: Array, pose: Array) -> Target:
        """Return the target of the manoeuvre in hand."""
        target = self._reference.target(times, pose)
        # Spinning wheels teach a wrong response to velocity commands, on which an MPC swerves.
        return target if self._moment.base.takes_torque else replace(target, plain=True)

    def _manoeuvres(self) -> _Steps:
        moment = self._moment
        control, names = moment.settings.control, moment.settings.robot.wheel_names
        grip = yield from self._push("push", np.ones(len(names)))
        poor = grip < _POOR_GRIP
        if poor.any() and not poor.all() and moment.base.takes_torque:
            yield from self._push("drive the wheels that grip", 1.0 - poor)
        # Speed makes up for grip. Against what stops wheels that do grip, it would only be a crash.
        slippery = poor.mean() >= 0.5
        if slippery:
            for share, widths in _RUN_UPS:
                top = min(control.unstuck_speed, moment.settings.safety.max_speed)
                speed = max(share * top, min(control.cruise_speed, top or math.inf))
                yield from self._back("back out", widths)
                yield from self._move("run up", self._ahead, speed, _RUN_UP_ACCELERATION)
        else:
            for widths in _ROCKS:
                yield from self._back("rock", widths)
                yield from self._move(
                    "rock", self._ahead, control.cruise_speed, _RUN_UP_ACCELERATION
                )
        yield from self._back("back out", REACH if slippery else _LEAST_ROOM)
        spun = ", ".join(name for name, spins in zip(names, poor, strict=True) if spins)
        cause = f"these wheels spin: {spun}" if slippery else "something is in its way"
        raise SkillError(f"The robot cannot get on, as {cause}.")

    def _push(self, step: str, driven: Array) -> Generator[Reference, None, Array]:
        """Turn some wheels and hold the rest. Return the least friction that each has shown."""
        self.step, moment = step, self._moment
        settings, radius = moment.settings, patterns.applied(moment, "wheel_radius")
        speed = _PUSHING_SHARE * min(settings.control.cruise_speed, settings.safety.max_speed)
        vx, vy, yaw_rate = twist = speed * self._line.twist
        treads = driven * (patterns.tread_map(moment) @ twist)
        servo = WheelServo(patterns.applied(moment, "wheel_inertia"), settings)
        steady = Steady(Twist(0, vx, yaw_rate, vy), settings.safety, moment.base.vehicle.drive)
        # A base that takes velocity keeps its torques to itself, so a wheel that spins has none.
        holding = radius * patterns.applied(moment, "mass") * GRAVITY / len(driven)
        grip = np.array([patterns.applied(moment, f"grip_{i}") for i in range(len(driven))])
        grip *= patterns.applied(moment, "friction")
        torques, slip = np.zeros((2, len(driven)))
        veered = self._veer
        for _ in self._while_gaining(1.0):
            moment, share = self._moment, blend(self._dt, _FEELING_TIME)
            if self._veer > veered + _VEER:
                break
            servo.update(treads / radius, moment.wheel_speeds, self._dt)
            torques += share * (np.abs(servo.torques) - torques)
            slip += share * (np.abs(moment.slip) - slip)
            grip = np.where(slip > speed / 3, np.minimum(grip, torques / holding), grip)
            yield servo if moment.base.takes_torque else steady
        return grip

    def _back(self, step: str, widths: float) -> _Steps:
        control, to = self._moment.settings.control, max(-widths * self._width, self._behind)
        if self._along > to + HEADWAY:
            yield from self._move(step, to, control.cruise_speed, control.acceleration)

    def _move(self, step: str, to: float, speed: float, acceleration: float) -> _Steps:
        self.step, settings = step, self._moment.settings
        pace = settings.control.model_copy(
            update={"cruise_speed": speed, "acceleration": acceleration}
        )
        hurried = replace(self._moment, settings=settings.model_copy(update={"control": pace}))
        move = Move(self._poses(self._along, to), hurried, settles=False)
        for _ in self._while_gaining(math.copysign(1, to - self._along)):
            if (reference := move.advance(self._moment)) is None:
                return
            yield reference

    def _while_gaining(self, sign: float) -> Iterator[None]:
        """Yield once a tick, until the robot has stopped getting further that way."""
        best, since = sign * self._along, self._moment.now
        while self._moment.now - since < _PATIENCE:
            yield
            if sign * self._along > best + HEADWAY:
                best, since = sign * self._along, self._moment.now

    @property
    def _veer(self) -> float:
        return abs(
            wrap(
                self._moment.pose[2] - self._line.origin[2] - self._along * self._line.direction[2]
            )
        )

    def _poses(self, start: float, end: float) -> Array:
        return self._line.at(np.linspace(start, end, 3 + int(abs(end - start) / SPACING)))

    def _known_behind(self) -> float:
        """Return how far back along the line the robot has been. It may be blind there."""
        line, moment = self._line, self._moment
        offsets = (moment.crumbs.poses(1000) - line.origin)[:, :2]
        back = -offsets @ line.direction[:2]
        aside = np.hypot(*(offsets + np.outer(back, line.direction[:2])).T)
        kept = np.logical_and.accumulate(aside < _CORRIDOR * self._width)
        return float(back[kept].max(initial=_LEAST_ROOM * self._width))

    def _room(self, end: float) -> float:
        """Return how far towards `end` the line stays clear of the fence and the circles."""
        safety, distances = self._moment.settings.safety, np.linspace(0, end, 100)
        if not safety.bounded:
            return end
        room = Boundaries(safety).along(self._line.at(distances)[:, :2]).min(axis=1)
        clear = np.logical_and.accumulate(room >= min(room[0], 2 * MARGIN))
        return float(distances[clear][-1])
