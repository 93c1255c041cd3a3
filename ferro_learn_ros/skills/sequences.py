"""Sequences of blocks, taught skills and other sequences, from a YAML file."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, ValidationError

from ferro_learn_ros.control.reference.routes import check_geofence
from ferro_learn_ros.control.reference.targets import Reference, VelocityReference
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import RunSkill, Twist
from ferro_learn_ros.core.physics import wrap
from ferro_learn_ros.core.system_file import Section
from ferro_learn_ros.core.validation import explain
from ferro_learn_ros.core.yaml_file import read_yaml
from ferro_learn_ros.skills.blocks import Arc, lever_of, takes_only
from ferro_learn_ros.skills.interface import Run, Skill, SkillContext, SkillError
from ferro_learn_ros.skills.retrace import Retracing

MOST_STEPS = 100
"""With repeats and inner sequences written out."""
_FURTHEST = 500.0
"""m of the wheels' way in all, which is checked against the boundaries within one tick."""
_TICK_ROWS, _STEP_ROWS = 3000, 300
"""Poses that one tick plans, in about 10 ms; and what any step costs on top of its own."""
_ON_PLAN = 0.05
"""m. A step that ends nearer than this to its plan hands on the plan, so errors do not add up."""


_Coordinate = Annotated[float, Field(ge=-1e8, le=1e8)]


class _SequenceFile(Section):
    format: Literal["1"] = "1"
    steps: list[Any] = Field(min_length=1)


class _StepOptions(Section):
    amount: float | None = None
    goal: tuple[_Coordinate, _Coordinate, _Coordinate] | None = None
    duration: float | None = Field(None, gt=0, le=86_400)
    radius: float | None = Field(None, gt=0)
    reverse: bool = False
    repeat: int = Field(1, ge=1)


@dataclass(frozen=True)
class SequenceStep:
    """A skill, and how it is asked for."""

    skill: Skill
    request: RunSkill
    where: str
    """The file and the place in it."""


@dataclass(frozen=True)
class Sequence:
    """Steps, none of which is a sequence itself."""

    steps: tuple[SequenceStep, ...]

    def start(self, request: RunSkill, context: SkillContext) -> Run:
        """Plan every step, so that a bad one is refused before the first is taken."""
        return _Running(self.asked(request), context)

    def asked(self, request: RunSkill) -> tuple[SequenceStep, ...]:
        """Return the steps; in reverse, each one's reverse from the last to the first."""
        takes_only(request, "reverse")
        if not request.reverse:
            return self.steps
        if aimed := [step for step in self.steps if step.request.goal is not None]:
            raise InputError(f"{aimed[0].where} has a goal, so the sequence has no reverse.")
        return tuple(
            replace(step, request=replace(step.request, reverse=not step.request.reverse))
            for step in reversed(self.steps)
        )


def read_sequence(path: Path, find: Callable[[str], Skill]) -> Sequence:
    """Read a file. `find` looks up the skills that it names, and refuses a circle of them."""
    try:
        entries = _SequenceFile.model_validate(read_yaml(path, dotted=False)).steps
    except ValidationError as error:
        raise InputError(f"{path}: {explain(error, 'a sequence')}") from None
    steps: list[SequenceStep] = []
    for number, entry in enumerate(entries, start=1):
        where = f"{path}, step {number}"
        name, options = _parsed(entry, where)
        try:
            parts = _steps(find(name), name, options, where)
        except InputError as error:
            named = str(error).startswith(str(path.parent))
            raise InputError(str(error) if named else f"{where}: {error}") from None
        if len(steps) + options.repeat * len(parts) > MOST_STEPS:
            raise InputError(f"{where}: the sequence grows beyond {MOST_STEPS} steps. Split it.")
        steps += options.repeat * parts
    return Sequence(tuple(steps))


def _parsed(entry: Any, where: str) -> tuple[str, _StepOptions]:
    """Take `name`, `name: amount` or `name: {option: value}`."""
    entry = {entry: None} if isinstance(entry, str) else entry
    if not (isinstance(entry, dict) and len(entry) == 1):
        raise InputError(
            f"{where}: must name one skill, as in '- turn: 1.57' or '- dock: {{reverse: true}}'."
        )
    ((name, value),) = entry.items()
    try:
        return name, _StepOptions.model_validate(
            value if isinstance(value, dict) else {"amount": value}
        )
    except ValidationError as error:
        raise InputError(f"{where}: {explain(error, 'a step')}") from None


def _steps(skill: Skill, name: str, options: _StepOptions, where: str) -> tuple[SequenceStep, ...]:
    if options.radius is not None:
        if not isinstance(skill, Arc):
            raise InputError("Only an arc takes a radius. Remove it.")
        skill = Arc(options.radius)
    request = RunSkill(0.0, name, options.goal, options.duration, options.amount, options.reverse)
    if isinstance(skill, Sequence):
        return skill.asked(request)
    return (SequenceStep(skill, request, where),)


class _Running(Run):
    """Plans each step again when its turn comes, from where the last one ended."""

    _run: Run

    def __init__(self, steps: tuple[SequenceStep, ...], context: SkillContext) -> None:
        self._steps, self._index = steps, -1
        self._planner = self._plan(context)
        self.planning = next(self._planner, False)

    def _plan(self, later: SkillContext) -> Iterator[bool]:
        """Plan the whole way. Yield when a tick has done enough, or the watchdog would brake."""
        steps, ways, length, rows = self._steps, [], 0.0, 0
        for step in steps:
            if rows > _TICK_ROWS:
                rows = 0
                yield True
            run = _started(step, later)
            ways.append(run.way)
            rows += _STEP_ROWS + len(run.way) + _TICK_ROWS * isinstance(run, Retracing)
            strides = np.diff(run.way, axis=0) * (1, 1, lever_of(later))
            length += float(np.linalg.norm(strides, axis=1).sum())
            if length > _FURTHEST:
                raise InputError(
                    f"{step.where}: the path grows beyond {_FURTHEST:.0f} m. Split it."
                )
            later = replace(later, pose=run.way[-1], twist=np.zeros(3))
            if any(each.request.name == "retrace" for each in steps[len(ways) :]):
                retraced = isinstance(run, Retracing)
                later = replace(
                    later, path_history=later.path_history.after(run.way[: 0 if retraced else None])
                )
                if isinstance(run, Retracing):
                    later.path_history.pick_up(run.oldest)
        self.way = np.vstack(ways)

    def advance(self, context: SkillContext) -> Reference | None:
        """Advance the step in hand, and start the next when it has ended."""
        self.planning = self.planning and next(self._planner, False)
        if self.planning:
            return VelocityReference(
                Twist(context.now, 0, 0), context.settings.safety, context.base.vehicle.drive
            )
        if self._index < 0:
            self._index, self._run = 0, _started(self._steps[0], context)
            check_geofence(self._run.way, context.settings.safety)
        while (reference := self._advanced(context)) is None:
            self._index += 1
            if self._index == len(self._steps):
                return None
            dx, dy, turn = (self._run.way[-1] - context.pose).tolist()
            on_plan = math.hypot(dx, dy, lever_of(context) * wrap(turn)) < _ON_PLAN
            pose = context.pose + np.array([dx, dy, wrap(turn)]) * on_plan
            self._run = _started(self._steps[self._index], replace(context, pose=pose))
            check_geofence(self._run.way, context.settings.safety)
        count, name = len(self._steps), self._steps[self._index].request.name
        self.progress = (self._index + self._run.progress) / count
        self.step = f"{self._index + 1}/{count} {name} {self._run.step}".rstrip()
        return reference

    def _advanced(self, context: SkillContext) -> Reference | None:
        try:
            return self._run.advance(context)
        except SkillError as error:
            raise SkillError(f"{self._steps[self._index].where}: {error}") from None


def _started(step: SequenceStep, context: SkillContext) -> Run:
    try:
        return step.skill.start(replace(step.request, time=context.now), context)
    except InputError as error:
        raise InputError(f"{step.where}: {error}") from None
