"""A motion that a wheeled robot was shown once: its file, and how it runs."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from ferro_learn_ros.control.reference.arrival import tolerance
from ferro_learn_ros.control.reference.targets import TimedPoses
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Array, RunSkill
from ferro_learn_ros.core.physics import wrap
from ferro_learn_ros.core.stored_json import Envelope, NewerFormatError, UnusableFileError
from ferro_learn_ros.skills import path_warping
from ferro_learn_ros.skills.dmp import WEIGHTS, Dmp
from ferro_learn_ros.skills.following import Following
from ferro_learn_ros.skills.interface import LONGEST, Run, SkillContext
from ferro_learn_ros.skills.plan import Plan

_FILE = Envelope("skill", 2**17)
_SPACING, _FEWEST_STEPS, _MOST_STEPS = 0.02, 300, 3000
"""m between a plan's poses. So many bound the time that planning takes from a tick."""
_SIDEWAYS = 0.3
"""Share of a path that lies across the heading. A skid steer's drift in turns stays under it."""
_TINY = 0.1
"""A smaller copy of a docking, within a robot's width, would only turn it about in its dock."""
_SPARE_TURN = 0.04
"""rad by which a car may be asked to turn more than it can. The controller makes that up."""

_Number = Annotated[float, Field(ge=-1e12, le=1e12)]
_Pose = tuple[_Number, _Number, _Number]


class _TaughtFile(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    relative: bool
    sideways: bool
    duration: float = Field(ge=1e-3, le=LONGEST)
    start: _Pose
    goal: _Pose
    weights: list[_Pose] = Field(min_length=WEIGHTS, max_length=WEIGHTS)


@dataclass(frozen=True)
class Taught:
    """A primitive over x, y and yaw."""

    primitive: Dmp
    relative: bool
    """Without a goal: whether it moves as far as it was shown to, or goes to the same place."""
    sideways: bool
    """Whether it needs a drive that moves sideways."""

    @classmethod
    def fit(cls, times: Array, poses: Array, *, relative: bool) -> Taught:
        """Learn from rows of x, y and an unwrapped yaw."""
        primitive = Dmp.fit(times, poses)
        path = primitive.rollout(dt=primitive.duration / _FEWEST_STEPS)[1]
        on_the_spot = path_warping.size_of(path) < path_warping.ON_THE_SPOT
        sideways = not on_the_spot and path_warping.sideways_share(path) > _SIDEWAYS
        return cls(primitive, relative or on_the_spot, sideways)

    @classmethod
    def read(cls, path: Path) -> Taught:
        """Read a skill's file."""
        try:
            file = _FILE.read_as(_TaughtFile, path)
        except NewerFormatError as error:
            raise InputError(f"{path}: {error}. Upgrade the package, or teach it again.") from None
        except UnusableFileError as error:
            raise InputError(f"{path}: {error}. Teach it again.") from None
        start, goal, scales = np.array(file.start), np.array(file.goal), np.zeros(3, dtype=bool)
        primitive = Dmp(np.array(file.weights), start, goal, file.duration, scales)
        return cls(primitive, file.relative, file.sideways)

    def dump(self) -> str:
        """Return the text of its file."""
        dmp = self.primitive
        head = {"format": _FILE.format, "relative": self.relative, "sideways": self.sideways}
        motion = {"duration": dmp.duration, "start": dmp.start.tolist(), "goal": dmp.goal.tolist()}
        content = head | motion | {"weights": dmp.weights.round(6).tolist()}
        lines = (f'  "{key}": {json.dumps(value)}' for key, value in content.items())
        return "{\n" + ",\n".join(lines) + "\n}\n"

    def start(self, request: RunSkill, context: SkillContext) -> Run:
        """Plan from the robot's pose."""
        settings, drive, start = context.settings, context.base.vehicle.drive, context.pose
        if request.amount is not None:
            raise InputError(f"{request.name} is a taught skill. Give it a goal, not an amount.")
        if self.sideways and not drive.sideways:
            raise InputError(f"{request.name} moves sideways, which only a mecanum drive can.")
        goal = self._goal(request, context)
        ends = (goal, start) if request.reverse else (start, goal)
        distance = math.dist(start[:2], goal[:2])
        plan = self._shape(distance, sideways=drive.sideways)
        near, angle = tolerance(settings)
        ratio = path_warping.chord_ratio(plan.poses, *ends)
        if ratio is not None and abs(ratio) < _TINY and distance < settings.robot.wheel_separation:
            if distance < near and abs(wrap(goal[2] - start[2])) < angle:
                return Following(TimedPoses(np.array([0.0, 1e-3]), np.array([goal, goal])), context)
            raise InputError(
                f"The goal is {100 * distance:.0f} cm away, too near for the shape of "
                f"{request.name}. Start further off."
            )
        if distance > near and path_warping.size_of(plan.poses) < path_warping.ON_THE_SPOT:
            raise InputError(f"{request.name} only turns on the spot. Give it no other place.")
        plan = plan.between(*ends, settings, pivot=not drive.turning_radius)
        plan = plan.reversed() if request.reverse else plan
        if request.duration is not None:
            plan = plan.lasting(request.duration, settings)
        return _Replay(plan, context, speed=0.0, reverse=request.reverse)

    def _goal(self, request: RunSkill, context: SkillContext) -> Array:
        first, last = self.primitive.start, self.primitive.goal
        first, last = (last, first) if request.reverse else (first, last)
        if request.goal is not None:
            return np.asarray(request.goal)
        if self.relative:
            return path_warping.moved(last, first, context.pose)
        if not context.located:
            raise InputError(
                f"{request.name} goes to the place where it was taught, and no pose has come on "
                "topics.pose. Start the localiser, or give a goal."
            )
        return last

    def _shape(self, distance: float, *, sideways: bool) -> Plan:
        dmp = self.primitive
        length = max(distance, math.dist(dmp.start[:2], dmp.goal[:2]))
        count = min(_FEWEST_STEPS + int(length / _SPACING), _MOST_STEPS)
        times, poses = dmp.rollout(dt=dmp.duration / count)
        return Plan.of(poses if sideways else path_warping.rolled(poses), np.diff(times))


class _Replay(Following):
    def __init__(self, plan: Plan, context: SkillContext, *, speed: float, reverse: bool) -> None:
        radius = context.base.vehicle.drive.turning_radius
        if radius and path_warping.excess_turn(plan.poses, radius) > _SPARE_TURN:
            raise InputError(
                f"Its path bends more tightly than this robot can turn, which is a radius of "
                f"{radius:.2f} m. Start further off, or facing more as it was taught."
            )
        super().__init__(plan.timed(context.settings, speed), context)
        self._plan, self._reverse, self.goal = plan, reverse, plan.poses[-1]

    def aimed_at(self, goal: Array, context: SkillContext) -> Run:
        """Bend what is left, from where the reference is now and at its speed."""
        settings, governor = context.settings, self.governor
        times = governor.motion.times
        step = min(int(times.searchsorted(governor.phase, "right")), len(times) - 1) - 1
        rest = self._plan.after(step)
        if path_warping.size_of(rest.poses) < path_warping.ON_THE_SPOT:
            raise InputError("The skill is too near its end for its goal to move.")
        dx, dy, turn = (rest.poses[1] - rest.poses[0]) / (times[step + 1] - times[step])
        speed = math.hypot(dx, dy) + abs(turn) * settings.robot.wheel_separation / 2
        if self._reverse:
            plan = rest.reversed().between(goal, rest.poses[0], settings, pivot=False).reversed()
        else:
            plan = rest.between(rest.poses[0], goal, settings, pivot=False)
        aimed = _Replay(plan, context, speed=speed, reverse=self._reverse)
        aimed.take_over(self, float(times[step]))
        return aimed
