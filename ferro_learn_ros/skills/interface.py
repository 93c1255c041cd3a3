"""The interface of every skill. A taught motion, a block and a sequence all look alike to it.

A skill refuses with an InputError before the robot moves, and gives up with a SkillError after.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Protocol

from ferro_learn_ros.control.reference.targets import Reference
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Array, RunSkill
from ferro_learn_ros.core.names import Regime
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.skills.path_history import PathHistory
from ferro_learn_ros.templates.bases import Base

LONGEST = 86_400.0
"""s that a skill may be given."""


class SkillError(Exception):
    """A skill that had started gives up. The robot brakes, and stays armed."""


@dataclass(frozen=True)
class SkillContext:
    """What the loop knows in this tick."""

    now: float
    pose: Array
    """x, y, yaw. To plan from elsewhere, such as the end of an earlier step, replace it."""
    twist: Array
    """vx, vy, yaw rate."""
    wheel_speeds: Array
    """rad/s."""
    slip: Array
    """m/s of each tread over the ground."""
    regime: Regime
    located: bool
    """Whether the pose is a localiser's, and so means the same place from one run to the next."""
    path_history: PathHistory
    """The way that the robot came."""
    base: Base
    model: Array
    """The applied values, as `base.step` takes them."""
    settings: Settings


class Run(ABC):
    """A skill under way."""

    way: Array
    """Rows of x, y and yaw, close together, from the start to the planned end. Whenever this is
    a new array, it is checked against the fence and the keep-out circles before it is followed."""
    progress = 0.0
    """From 0 to 1."""
    step = ""
    """The name of the part that is running, if it has parts."""
    goal: Array | None = None
    """Where it is to end, if `aimed_at` can change that."""
    planning = False
    """Whether it is still planning, and keeps the robot standing. It may yet be refused."""

    @abstractmethod
    def advance(self, context: SkillContext) -> Reference | None:
        """Return what to follow in this tick, or None once it has succeeded."""

    def aimed_at(self, goal: Array, context: SkillContext) -> Run:  # noqa: ARG002
        """Return a run that carries on from this one to another goal. This one stays as it is."""
        raise InputError("Only a taught skill has a goal to move.")


class Skill(Protocol):
    """What a name stands for."""

    def start(self, request: RunSkill, context: SkillContext) -> Run:
        """Plan from `context.pose`, which changes nothing. The request's numbers are finite."""
