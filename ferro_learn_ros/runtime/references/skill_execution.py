"""One request for a skill, from its arrival to its end. Every skill runs through here."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ferro_learn_ros.control.reference.routes import check_geofence
from ferro_learn_ros.control.reference.targets import Reference
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Array, Numbers, RunSkill
from ferro_learn_ros.core.physics import moved_by
from ferro_learn_ros.runtime.decision import SkillState, SkillStatus
from ferro_learn_ros.runtime.input_validation import LARGEST_DISTANCE, numbers
from ferro_learn_ros.skills import library
from ferro_learn_ros.skills.interface import LONGEST, Run, Skill, SkillContext, SkillError


class SkillExecution:
    """Finds the skill, plans it, refuses a way that is out of bounds, and keeps its status."""

    def __init__(self, request: RunSkill, base: complex = 0j) -> None:
        """Goals are for the point that lies `base` from the middle of the driven wheels."""
        self.status, self._base = SkillStatus(request), base
        self._skill: Skill | None = None
        self._run: Run | None = None
        self._new_goal: Numbers | None = None

    def is_for(self, request: RunSkill) -> bool:
        """Say whether a request is this one again.

        A goal that is moved too late still is, or it would start a skill that was stopped.
        """
        status, own = self.status, self.status.request
        late = request.goal is not None and status.state != "refused"
        return (late or not status.ended) and (request.time, request.name) == (own.time, own.name)

    def move_goal(self, goal: Numbers | None) -> None:
        """Head for another goal from the next tick. If that is refused, the last one stands."""
        self._new_goal = goal

    def end(self, state: SkillState, reason: str = "") -> None:
        """End it, unless it has ended."""
        if not self.status.ended:
            progress = 1.0 if state == "succeeded" else self.status.progress
            self.status = replace(self.status, state=state, reason=reason, progress=progress)

    def advance(self, context: SkillContext, *, ready: bool) -> Reference | None:
        """Return what to follow. None if it has ended, or the robot is not `ready` to drive."""
        try:
            if self._skill is None:
                self.status = replace(self.status, request=_checked(self.status.request))
                folder = library.folder_of(context.settings)
                self._skill = library.find(self.status.request.name, folder)
            return self._step(self._skill, context) if ready else None
        except (InputError, SkillError) as error:
            self.end("refused" if self.status.way is None else "failed", str(error))
            return None

    def _step(self, skill: Skill, context: SkillContext) -> Reference | None:
        run = self._run or skill.start(self._for_wheels(self.status.request), context)
        if self._new_goal is not None:
            goal, self._new_goal = self._new_goal, None
            run = self._aimed(run, goal, context)
        self._run, reference = run, run.advance(context)
        if run.planning:
            self.status = replace(self.status, state="running", step="planning")
            return reference
        if run.way is not self.status.way:
            check_geofence(run.way, context.settings.safety)
        status, end = self.status, None if run.goal is None else moved_by(run.goal, self._base)
        self.status = SkillStatus(
            status.request, "running", status.reason, run.progress, run.step, run.way, end
        )
        if reference is None:
            self.end("succeeded")
        return reference

    def _for_wheels(self, request: RunSkill) -> RunSkill:
        goal = None if request.goal is None else moved_by(np.asarray(request.goal), -self._base)
        return replace(request, goal=goal)

    def _aimed(self, run: Run, goal: Numbers, context: SkillContext) -> Run:
        try:
            aimed = run.aimed_at(moved_by(_pose(goal), -self._base), context)
            check_geofence(aimed.way, context.settings.safety)
        except InputError as error:
            self.status = replace(self.status, reason=f"The goal stays where it was. {error}")
            return run
        self.status = replace(self.status, reason="", way=aimed.way)
        return aimed


def _checked(request: RunSkill) -> RunSkill:
    goal, duration, amount = request.goal, request.duration, request.amount
    if duration is not None:
        need = f"The duration must be above zero, and at most {LONGEST:.0f} s."
        if (duration := _numbers([duration], LONGEST, 1, need).item()) <= 0:
            raise InputError(need)
    if amount is not None:
        amount = _numbers([amount], LARGEST_DISTANCE, 1, "The amount must be finite.").item()
    goal = None if goal is None else _pose(goal)
    reverse = bool(_numbers([request.reverse], 1, 1, "reverse must be true or false.").item())
    return replace(request, goal=goal, duration=duration, amount=amount, reverse=reverse)


def _pose(goal: Numbers) -> Array:
    return _numbers(goal, LARGEST_DISTANCE, 3, "A goal is three finite numbers: x, y and yaw.")


def _numbers(values: Numbers, largest: float, size: int, need: str) -> Array:
    try:
        return numbers(values, largest, size)
    except (ValueError, TypeError, OverflowError):
        raise InputError(need) from None
