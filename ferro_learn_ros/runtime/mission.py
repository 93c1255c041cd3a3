"""Holds the newest reference message, and turns it into something to follow."""

from __future__ import annotations

import numpy as np

from ferro_learn_ros.control.reference import routes
from ferro_learn_ros.control.reference.command_extrapolation import CommandExtrapolator
from ferro_learn_ros.control.reference.goals import Destination
from ferro_learn_ros.control.reference.targets import Reference, Steady, Timed
from ferro_learn_ros.core import messages
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Array, Goal, RunSkill, Trajectory, Twist
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.runtime.decision import SkillStatus
from ferro_learn_ros.runtime.intake import LARGEST_DISTANCE, LARGEST_TIME, numbers
from ferro_learn_ros.runtime.skill_execution import SkillExecution
from ferro_learn_ros.skills.running import Moment
from ferro_learn_ros.templates.drives import Drive

MOST_POSES = 100_000
"""In one trajectory: a quarter of an hour at 100 Hz."""
_SHORTEST_INTERVAL = 1e-6
_NO_REFERENCE = "there is no reference"


class Mission:
    """Paths, goals and skills are planned when the robot can follow them, from where it then is."""

    def __init__(self, drive: Drive) -> None:
        self._drive, self._extrapolator = drive, CommandExtrapolator()
        self._message: messages.Reference | None = None
        self._reference: Reference | None = None
        self._execution: SkillExecution | None = None
        self._why_none = _NO_REFERENCE

    @property
    def skill(self) -> SkillStatus | None:
        """How the last skill is going, or how it ended."""
        return self._execution.status if self._execution else None

    @property
    def attentive(self) -> bool:
        """Whether this tick must call `advance`."""
        unplanned = isinstance(self._message, Goal) and self._reference is None
        return unplanned or isinstance(self._message, RunSkill)

    @property
    def current(self) -> tuple[messages.Reference | None, Reference | None]:
        """What was last asked for, and its plan if it has one yet."""
        return self._message, self._reference

    def replan(self) -> None:
        """Plan the way to a goal again, as the robot has left it."""
        self._reference = None

    def set(self, message: messages.Reference) -> Array | None:
        """Take a reference, or raise ValueError. Return a trajectory's first pose."""
        start, timed, execution = None, None, self._execution
        if isinstance(message, Trajectory):
            message = _checked(message)
            points = np.column_stack([message.x, message.y])
            yaws = routes.headings(points) if message.yaw is None else np.unwrap(message.yaw)
            start = np.append(points[0], yaws[0])
            if message.time is not None:
                timed = Timed(np.asarray(message.time), np.column_stack([points, yaws]))
        elif isinstance(message, Twist):
            numbers([message.time], LARGEST_TIME)
            values = [message.time, message.linear, message.angular, message.lateral]
            message = Twist(*numbers(values, 1e300).tolist())
            self._extrapolator.add(message)
        elif isinstance(message, RunSkill):
            numbers([message.time], LARGEST_TIME)
            if execution and execution.is_for(message):
                execution.move_goal(message.goal)
                return None
            execution = SkillExecution(message)
        else:
            message = Goal(
                0.0, *numbers([message.x, message.y, message.yaw], LARGEST_DISTANCE).tolist()
            )
        self.clear("a newer reference replaced it")
        self._message, self._reference, self._execution = message, timed, execution
        return start

    def clear(self, reason: str) -> None:
        """Forget the reference. A skill that runs is cancelled, for this reason."""
        self._message = self._reference = None
        self._why_none = _NO_REFERENCE
        if self._execution:
            self._execution.end("cancelled", reason)

    def advance(self, moment: Moment, *, ready: bool) -> None:
        """Plan or refuse what is new, and step a skill. `ready` says that the robot may drive."""
        message, execution = self._message, self._execution
        if isinstance(message, Goal) and ready:
            goal = np.array([message.x, message.y, message.yaw])
            route = routes.to_goal(moment.pose, goal, self._drive, moment.settings)
            try:
                routes.check_way(route.motion.poses, moment.settings.safety)
            except InputError as error:
                self._message, self._why_none = None, f"the goal was refused. {error}"
            else:
                self._reference = Destination(goal, route)
        elif isinstance(message, RunSkill) and execution:
            self._reference = execution.advance(moment, ready=ready)
            if execution.status.ended:
                self._message = None
                if execution.status.state == "refused":
                    self._why_none = f"the skill was refused. {execution.status.reason}"

    def idle(self, now: float) -> str | None:
        """Return why there is nothing to follow, if so."""
        if isinstance(self._message, Twist) and abs(now - self._message.time) > Steady.TIMEOUT:
            # For good, or one from a clock that runs ahead would start the robot later, unasked.
            self._message, self._why_none = None, "the velocity command is stale"
        return self._why_none if self._message is None else None

    def reference(self, pose: Array, settings: Settings) -> Reference:
        """Return the reference. A path that is new is planned from `pose`."""
        message = self._message
        if isinstance(message, Twist):
            return Steady(message, settings.safety, self._drive, self._extrapolator.slopes)
        if self._reference is None and isinstance(message, Trajectory):
            points = np.column_stack([message.x, message.y])
            yaws = None if message.yaw is None else np.asarray(message.yaw)
            self._reference = routes.along_path(pose, points, yaws, self._drive, settings)
        if self._reference is None:
            raise RuntimeError("There is no reference to follow.")
        return self._reference


def _checked(trajectory: Trajectory) -> Trajectory:
    size = len(trajectory.x)
    if size > MOST_POSES:
        raise ValueError("too many poses")
    x, y = (numbers(axis, LARGEST_DISTANCE, size) for axis in (trajectory.x, trajectory.y))
    yaw = None if trajectory.yaw is None else numbers(trajectory.yaw, LARGEST_DISTANCE, size)
    times = None if trajectory.time is None else numbers(trajectory.time, LARGEST_TIME, size)
    if times is not None and (np.diff(times) < _SHORTEST_INTERVAL).any():
        raise ValueError("times that do not increase")
    return Trajectory(times, x, y, yaw)
