"""What every learner for a robot is given, and what each gives back."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from ferro_learn_ros.calibrate.samples import Segment
from ferro_learn_ros.core.charts import Section
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.learn.robot.physics_fit import Physics
from ferro_learn_ros.logs import Log
from ferro_learn_ros.model.learned import Part
from ferro_learn_ros.templates.bases import Base


@dataclass(frozen=True)
class Felt:
    """A log's textures, one row for each of `times`."""

    log: Log
    times: Array
    textures: Array


@dataclass(frozen=True)
class Material:
    """The logs, as the loop understood them."""

    settings: Settings
    base: Base
    """The fitted model so far."""
    physics: Physics
    stretches: Mapping[Log, Sequence[Segment]]
    """Of the logs that were replayed."""
    felt: Sequence[Felt]
    """Only for the learners that read textures."""
    seed: int
    progress: Callable[[float], None]

    @property
    def driving(self) -> list[Segment]:
        """Every stretch, in order."""
        return [stretch for each in self.stretches.values() for stretch in each]


@dataclass(frozen=True)
class Lesson:
    """What a learner made of them."""

    parts: Mapping[str, Part] = field(default_factory=dict)
    """By slot. Empty unless it won on held-out data."""
    findings: Sequence[Finding] = ()
    scores: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    sections: Sequence[Section] = ()
    physics: Physics | None = None
    """Values that were fitted together with the part."""

    @classmethod
    def refused(cls, code: str, message: str) -> Lesson:
        """Say why nothing was learned."""
        return cls(findings=[Finding(code, "error", message)])


def bounded(base: Base, values: Mapping[str, float]) -> dict[str, float]:
    """Return the values to store, inside their bounds even after rounding."""
    return {
        each.name: min(max(values[each.name], each.lower), each.upper)
        for each in base.system.parameters
        if each.name in values
    }
