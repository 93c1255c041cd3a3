"""Holds the newest reference message, and turns it into something to follow."""

from __future__ import annotations

import math

import numpy as np

from ferro_learn_ros.control.reference import routes, schedules
from ferro_learn_ros.control.reference.arrival import Arrival
from ferro_learn_ros.control.reference.command_extrapolation import CommandExtrapolator
from ferro_learn_ros.control.reference.goals import GoalReference
from ferro_learn_ros.control.reference.governor import Governor
from ferro_learn_ros.control.reference.targets import Reference, TimedPoses, VelocityReference
from ferro_learn_ros.core import messages
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Array, Goal, RunSkill, Trajectory, Twist
from ferro_learn_ros.core.physics import moved_by, wrap
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.runtime.decision import SkillStatus
from ferro_learn_ros.runtime.input_validation import LARGEST_DISTANCE, LARGEST_TIME, numbers
from ferro_learn_ros.runtime.references.skill_execution import SkillExecution
from ferro_learn_ros.runtime.references.trajectories import checked_trajectory, rest_of, same_path
from ferro_learn_ros.skills.interface import SkillContext
from ferro_learn_ros.templates.drives import Drive

_NO_REFERENCE = "there is no reference"
_MOST_APPROACHES = 3
"""Further tries at a goal beside which the robot has come to rest."""
_DISPLACED, _TURNED = 0.3, 0.5
"""m and rad from its goal at which a robot that had arrived drives back. A localiser's usual
jumps are smaller."""
_CARRIED_OFF = 1.0
"""m from which it does not, as nothing is known of the way."""
_SAME_GOAL = 0.005
"""m and rad."""
_STANDING = Twist(0.0, 0.0, 0.0)


class Mission:
    """Paths, goals and skills are planned when the robot can follow them, from where it then is."""

    def __init__(self, drive: Drive) -> None:
        self._drive, self._extrapolator = drive, CommandExtrapolator()
        self._message: messages.Reference | None = None
        self._reference: Reference | None = None
        self._execution: SkillExecution | None = None
        self._schedule: TimedPoses | None = None
        """A timed trajectory that the robot has yet to join."""
        self._closing: Reference | None = None
        """The last reference, if it was arriving when this one replaced it."""
        self._base = complex(*drive.robot.base_xy)
        """References are for this point, and plans for the middle of the driven wheels."""
        self._joins_at = 0.0
        self._approaches = 0
        self._why_none = _NO_REFERENCE

    @property
    def skill(self) -> SkillStatus | None:
        """How the last skill is going, or how it ended."""
        return self._execution.status if self._execution else None

    @property
    def needs_advance(self) -> bool:
        """Whether this tick must call `advance`."""
        if isinstance(self._message, Goal | Trajectory):
            return self._reference is None or self._arrival is not None
        return isinstance(self._message, RunSkill) and not self.arrived

    @property
    def needs_pose(self) -> bool:
        """Whether the reference names places in the localiser's frame."""
        if isinstance(self._message, RunSkill) and (skill := self.skill):
            return not skill.ended and (skill.request.goal is not None or skill.goal is not None)
        return isinstance(self._message, Goal | Trajectory)

    @property
    def arrived(self) -> bool:
        """Whether the path, the goal or the skill has been driven to its end."""
        if isinstance(self._message, RunSkill) and (skill := self.skill):
            return skill.state == "succeeded"
        return (arrival := self._arrival) is not None and arrival.arrived

    @property
    def current(self) -> tuple[messages.Reference | None, Reference | None]:
        """What was last asked for, and its plan if it has one yet."""
        return self._message, self._reference

    @property
    def _arrival(self) -> Arrival | None:
        return _arrival_of(self._reference)

    def replan(self) -> None:
        """Plan the rest of a path, or the way to a goal, again. A schedule stays as it is."""
        message, route = self._message, self._reference
        if self._arrival or not isinstance(message, Goal | Trajectory):
            return
        if isinstance(message, Trajectory):
            if message.time is not None or not isinstance(route, Governor):
                return
            self._message = rest_of(message, route)
        self._reference = None

    def set(self, message: messages.Reference) -> Array | None:
        """Take a reference, or raise ValueError. Return a trajectory's first pose."""
        if isinstance(message, Trajectory):
            return self._set_trajectory(message)
        execution = self._execution
        if isinstance(message, Twist):
            numbers([message.time], LARGEST_TIME)
            values = [message.time, message.linear, message.angular, message.lateral]
            message = Twist(*numbers(values, 1e300).tolist())
            self._extrapolator.add(message)
        elif isinstance(message, RunSkill):
            numbers([message.time], LARGEST_TIME)
            if execution and execution.is_for(message):
                execution.move_goal(message.goal)
                return None
            execution = SkillExecution(message, self._base)
        else:
            goal = numbers([message.x, message.y, message.yaw], LARGEST_DISTANCE)
            message = Goal(0.0, *moved_by(goal, -self._base).tolist())
        self._replace(message)
        self._execution = execution
        return None

    def clear(self, reason: str) -> None:
        """Forget the reference. A skill that runs is cancelled, for this reason."""
        self._message = self._reference = self._schedule = self._closing = None
        self._why_none, self._approaches = _NO_REFERENCE, 0
        if self._execution:
            self._execution.end("cancelled", reason)

    def give_up(self, reason: str) -> None:
        """Forget a reference that cannot be followed, and say why until the next."""
        if self._execution:
            self._execution.end("failed", f"{reason[0].upper()}{reason[1:]}.")
        self.clear(reason)
        self._why_none = reason

    def advance(self, context: SkillContext, *, ready: bool) -> None:
        """Plan or refuse what is new, and step a skill. `ready` says that the robot may drive."""
        message, execution = self._message, self._execution
        if isinstance(message, Goal | Trajectory) and ready:
            try:
                self._reference = self._still_closing(self._planned(message, context), context.now)
            except InputError as error:
                kind = "goal" if isinstance(message, Goal) else "path"
                self.give_up(f"the {kind} was refused. {error}")
        elif isinstance(message, RunSkill) and execution:
            self._reference, status = execution.advance(context, ready=ready), execution.status
            if status.state == "succeeded":
                self._reference = VelocityReference(_STANDING, context.settings.safety, self._drive)
            elif status.ended:
                self._message = None
                if status.state == "refused":
                    self._why_none = f"the skill was refused. {status.reason}"

    def idle(self, now: float) -> str | None:
        """Return why there is nothing to follow, if so."""
        if (
            isinstance(self._message, Twist)
            and abs(now - self._message.time) > VelocityReference.TIMEOUT
        ):
            # For good, or one from a clock that runs ahead would start the robot later, unasked.
            self._message, self._why_none = None, "the velocity command is stale"
        return self._why_none if self._message is None else None

    def reference(self, settings: Settings) -> Reference:
        """Return the reference, unless the mission is idle or has yet to `advance`."""
        if isinstance(self._message, Twist):
            return VelocityReference(
                self._message, settings.safety, self._drive, self._extrapolator.slopes
            )
        if self._reference is None:
            raise RuntimeError("There is no reference to follow.")
        return self._reference

    def _set_trajectory(self, message: Trajectory) -> Array | None:
        if not (len(message.x) or len(message.y)):
            self.clear("an empty path halted it")
            return None
        message, poses = checked_trajectory(message, self._base)
        # A path that passes twice would be joined at its first pass again.
        if same_path(message, self._message) and not (self.arrived and message.time is None):
            return None
        self._replace(message)
        if message.time is not None:
            self._schedule = TimedPoses(np.asarray(message.time), poses)
        return np.array(poses[0])

    def _replace(self, message: messages.Reference) -> None:
        closing = self._reference if self._arrival else self._closing
        self.clear("a newer reference replaced it")
        self._message, self._closing = message, closing

    def _still_closing(self, route: Reference | None, now: float) -> Reference | None:
        """Return the last reference's arrival in place of a route that only repeats it."""
        closing, self._closing = self._closing, None
        way = route.way if isinstance(route, GoalReference) else route
        if isinstance(way, Governor) and (arrival := _arrival_of(closing)) and not arrival.missed:
            timed = isinstance(self._message, Trajectory) and self._message.time is not None
            passed = int(way.motion.times[:-1].searchsorted(now)) * timed
            offsets = way.motion.poses[passed:] - arrival.goal
            near = np.abs(offsets[:, :2]).max() < _DISPLACED / 2 and self._schedule is None
            if near and math.hypot(*offsets[-1, :2], wrap(offsets[-1, 2])) < _SAME_GOAL:
                return closing
        return route

    def _planned(self, message: Goal | Trajectory, context: SkillContext) -> Reference | None:
        pose, twist, drive, settings = context.pose, context.twist, self._drive, context.settings
        if self._schedule:
            if self._reference is None:
                now = context.now
                self._joins_at, way = schedules.join(
                    self._schedule, now, pose, twist, drive, settings
                )
                if way:
                    return way
            schedule, self._schedule = self._schedule, None
            return Governor(schedule, drive, late=context.now - self._joins_at)
        if arrival := self._arrival:
            return self._again(arrival, context)
        if isinstance(message, Goal):
            goal = np.array([message.x, message.y, message.yaw])
            return GoalReference(goal, self._to_goal(goal, context))
        points = np.column_stack([message.x, message.y])
        yaws = None if message.yaw is None else np.asarray(message.yaw)
        return routes.along_path(pose, twist, points, yaws, drive, settings)

    def _again(self, arrival: Arrival, context: SkillContext) -> Reference | None:
        """Return a new way to the goal, if the robot rests beside it or was moved off it."""
        dx, dy, turn = (arrival.goal - context.pose).tolist()
        if arrival.arrived and (math.hypot(dx, dy) > _DISPLACED or abs(wrap(turn)) > _TURNED):
            self._approaches = 0
        elif not arrival.missed:
            return self._reference
        # A car's manoeuvre would take it far off a path.
        on_path = self._drive.turning_radius and isinstance(self._message, Trajectory)
        carried_off = math.hypot(dx, dy) > _CARRIED_OFF
        if self._approaches == _MOST_APPROACHES or on_path or carried_off:
            self.give_up(f"it ended {arrival.missed or 'at its goal, and was moved off it'}")
            return None
        self._approaches += 1
        return self._to_goal(arrival.goal, context)

    def _to_goal(self, goal: Array, context: SkillContext) -> Governor:
        route = routes.to_goal(context.pose, context.twist, goal, self._drive, context.settings)
        routes.check_geofence(route.motion.poses, context.settings.safety)
        return route


def _arrival_of(reference: Reference | None) -> Arrival | None:
    return reference.arrival if isinstance(reference, Governor | GoalReference) else None
