"""What every learner for a robot is given."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from ferro_learn_ros.calibrate.samples import Segment
from ferro_learn_ros.calibrate.sensors.fit import SensorFit
from ferro_learn_ros.core.charts import Section
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.learn.result import Outcome
from ferro_learn_ros.learn.robot.physics_fit import Physics
from ferro_learn_ros.logs import Log
from ferro_learn_ros.model.learned import Part
from ferro_learn_ros.model.residual import Residual
from ferro_learn_ros.templates.bases import Base, base_of


@dataclass(frozen=True)
class Spectra:
    """A log's vibration spectra and speeds, one row for each of `times`."""

    log: Log
    times: Array
    rows: Array


@dataclass(frozen=True)
class ReplayedLogs:
    """A robot's logs as the loop understood them, and the physics that were fitted to them."""

    settings: Settings
    base: Base
    """The fitted model so far."""
    physics: Physics
    segments: Mapping[Log, Sequence[Segment]]
    spectra: Sequence[Spectra] = ()
    earlier_parts: Mapping[str, Part] = field(default_factory=dict)
    """Those that are carried over from `control.model`."""
    seed: int = 0
    progress: Callable[[float], None] = lambda _share: None
    sensors: Mapping[Log, SensorFit] = field(default_factory=dict)
    """What each log alone shows of the sensor model."""

    @property
    def driving(self) -> list[Segment]:
        """Every segment, in order."""
        return [segment for each in self.segments.values() for segment in each]

    def model(
        self, residual: Residual | None = None, guesses: Mapping[str, float] | None = None
    ) -> Base:
        """Return another model of this robot. Without arguments, it is the robot file's."""
        return base_of(self.settings.robot, self.settings.command.interface, residual, guesses)

    def outcome(
        self,
        parts: Mapping[str, Part] | None = None,
        scores: Mapping[str, Mapping[str, float]] | None = None,
        sections: Sequence[Section] = (),
        *,
        findings: Sequence[Finding] = (),
        physics: Physics | None = None,
    ) -> Outcome:
        """Return a learner's result. `physics` are values that it fitted together with a part."""
        physics = physics or self.physics
        return Outcome(
            "calibration",
            physics.estimates,
            physics.converged,
            [*findings, *physics.findings()],
            guesses=physics.guesses,
            parts=parts or {},
            scores=scores or {},
            sections=sections,
        )

    def refusal(
        self,
        code: str,
        message: str,
        scores: Mapping[str, Mapping[str, float]] | None = None,
        sections: Sequence[Section] = (),
    ) -> Outcome:
        """Return the physics alone, with the reason why nothing learned is kept."""
        return self.outcome({}, scores, sections, findings=[Finding(code, "error", message)])


def bounded(base: Base, values: Mapping[str, float]) -> dict[str, float]:
    """Return the values to store, inside their bounds even after rounding."""
    return {
        each.name: min(max(values[each.name], each.lower), each.upper)
        for each in base.system.parameters
        if each.name in values
    }
