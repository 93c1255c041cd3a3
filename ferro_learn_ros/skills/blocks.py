"""Movement blocks: one motor's turn, and the patterns of motors that move the body."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ferro_learn_ros.control.reference.routes import cruising
from ferro_learn_ros.control.reference.targets import Reference, TimedPoses
from ferro_learn_ros.control.wheel_servo import WheelServo
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Array, RunSkill
from ferro_learn_ros.skills import patterns
from ferro_learn_ros.skills.following import Following
from ferro_learn_ros.skills.interface import Run, Skill, SkillContext, SkillError

_QUARTER = math.pi / 2
_FURTHEST, _SHORTEST = 100.0, 1e-4
"""m that the wheels may travel in one block."""
_MOST_WHEELS = 16
"""As many as a robot file may name."""
_SPARE_LOCK = 1.25
"""An arc's default radius is this multiple of a car's tightest, which leaves steering in hand."""
_WHEEL_TOLERANCE, _WHEEL_PATIENCE = 0.03, 5.0
"""rad, and rad/s, within which every wheel has arrived; and the s for which that is awaited."""


def lever_of(context: SkillContext) -> float:
    """Return the m that make a radian of the body's turn comparable to a distance."""
    return context.settings.robot.wheel_separation / 2


def takes_only(request: RunSkill, *options: str) -> None:
    """Refuse a request that gives anything else, as ignoring it would surprise."""
    for name in ("goal", "duration", "amount", "reverse"):
        value = getattr(request, name)
        if name not in options and value is not None and value is not False:
            raise InputError(f"{request.name} takes no {name}, only: {', '.join(options)}.")


class Move(Following):
    """Drives through poses from rest to rest. They stay on the ground if the localiser jumps."""

    def __init__(
        self,
        poses: Array,
        context: SkillContext,
        duration: float | None = None,
        *,
        settles: bool = True,
    ) -> None:
        super().__init__(TimedPoses(_times(poses, context, duration), poses), context)
        self._frame, self._settles = context.path_history.frame, settles

    def advance(self, context: SkillContext) -> Reference | None:
        """Return the motion. Unless it `settles`, it is over when its clock runs out."""
        if (frame := context.path_history.frame) is not self._frame:
            self.way, self._frame = frame.to_world(self._frame.to_ground(self.way)), frame
            self.governor.motion = TimedPoses(self.governor.motion.times, self.way)
        if self.governor.progress == 1 and not self._settles:
            return None
        return super().advance(context)


@dataclass(frozen=True)
class Pattern:
    """All motors together, so that the body keeps one twist. The amount is in m, or rad."""

    unit: tuple[float, float, float]
    """The twist for an amount of one."""

    def start(self, request: RunSkill, context: SkillContext) -> Run:
        """By default, a step is as long as the robot is wide, and a turn is a right angle."""
        usual = _QUARTER if self.unit[2] else context.settings.robot.wheel_separation
        twist = _amount(request, usual) * np.array(self.unit)
        return Move(_way(twist, context), context, request.duration)


@dataclass(frozen=True)
class Arc:
    """Drives ahead while it turns by its amount: to the left, if that is positive."""

    radius: float | None = None

    def start(self, request: RunSkill, context: SkillContext) -> Run:
        """By default, the radius is the robot's width, or as much more as it needs."""
        drive = context.base.vehicle.drive
        usual = max(drive.robot.wheel_separation, _SPARE_LOCK * drive.turning_radius)
        ahead = math.copysign(self.radius or usual, request.amount or 1.0)
        return Pattern((ahead, 0.0, 1.0)).start(request, context)


@dataclass(frozen=True)
class Wheel:
    """One motor turns by the amount, in rad and forwards, and the others hold still."""

    index: int

    def start(self, request: RunSkill, context: SkillContext) -> Run:
        """A base that takes velocity has no command for that, and makes the nearest motion."""
        names = context.settings.robot.wheel_names
        if self.index >= len(names):
            raise InputError(f"This robot has wheel_1 to wheel_{len(names)}: {', '.join(names)}.")
        angles = _amount(request, _QUARTER) * np.eye(len(names))[self.index]
        treads = patterns.applied(context, "wheel_radius") * angles
        way = _way(patterns.nearest_twist(treads, context), context)
        if context.base.takes_torque:
            return _Turning(angles, way, context, request.duration)
        return Move(way, context, request.duration)


class _Turning(Run):
    """Turns each wheel by its angle. The tyres decide where the body goes: `way` is a guess."""

    def __init__(
        self, angles: Array, way: Array, context: SkillContext, duration: float | None
    ) -> None:
        self.way, self._angles = way, angles
        tread = np.abs(angles).max() * context.settings.robot.wheel_radius
        self._shares = np.linspace(0, 1, len(way))
        self._times = _times(np.outer(self._shares, [tread, 0, 0]), context, duration)
        self._servo = WheelServo(patterns.applied(context, "wheel_inertia"), context.settings)
        self._turned, self._elapsed, self._last = np.zeros(len(angles)), 0.0, context.now

    def advance(self, context: SkillContext) -> Reference | None:
        """Return the torques, until every wheel is where it should be."""
        dt, self._last = min(context.now - self._last, 0.1), context.now
        self._elapsed += dt
        self._turned += dt * context.wheel_speeds
        before = self.progress
        self.progress = float(np.interp(self._elapsed, self._times, self._shares))
        if dt > 0:
            self._servo.update(
                self._angles * (self.progress - before) / dt, context.wheel_speeds, dt
            )
        errors = np.abs(self._angles - self._turned)
        if self.progress == 1 and errors.max() < _WHEEL_TOLERANCE:
            return None
        if self._elapsed > self._times[-1] + _WHEEL_PATIENCE:
            name = context.settings.robot.wheel_names[int(errors.argmax())]
            raise SkillError(f"The wheel '{name}' ended {errors.max():.2f} rad from its goal.")
        return self._servo


BLOCKS: dict[str, Skill] = {
    "step": Pattern((1.0, 0.0, 0.0)),
    "side_step": Pattern((0.0, 1.0, 0.0)),
    "turn": Pattern((0.0, 0.0, 1.0)),
    "arc": Arc(),
    **{f"wheel_{index + 1}": Wheel(index) for index in range(_MOST_WHEELS)},
}


def _amount(request: RunSkill, usual: float) -> float:
    takes_only(request, "amount", "duration", "reverse")
    return (usual if request.amount is None else request.amount) * (-1 if request.reverse else 1)


def _way(twist: Array, context: SkillContext) -> Array:
    lever = lever_of(context)
    if not _SHORTEST <= math.hypot(twist[0], twist[1], lever * twist[2]) <= _FURTHEST:
        raise InputError(
            f"A built-in move covers {_SHORTEST:g} to {_FURTHEST:g} m. Change its amount."
        )
    patterns.check(twist, context.base.vehicle.drive)
    return patterns.sweep(context.pose, twist, lever)


def _times(poses: Array, context: SkillContext, duration: float | None) -> Array:
    lever = patterns.applied(context, "wheel_separation") / 2  # Tyres that scrub must run further.
    times = np.append(0.0, np.cumsum(cruising(poses, lever, context.settings)))
    if duration is not None and duration < times[-1]:
        raise InputError(
            f"At control.cruise_speed this takes {times[-1]:.2f} s. Give it longer, or raise that."
        )
    return times if duration is None else times * duration / times[-1]
