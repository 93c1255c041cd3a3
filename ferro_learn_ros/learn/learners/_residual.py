"""The learners that add a function of features to the physics, of a robot or of a system."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar

from pydantic import Field

from ferro_learn_ros.core.charts import Section
from ferro_learn_ros.learn.dataset import Dataset, Iterations
from ferro_learn_ros.learn.learner import Learner
from ferro_learn_ros.learn.result import Job, Outcome
from ferro_learn_ros.learn.robot.replayed_logs import ReplayedLogs
from ferro_learn_ros.learn.robot.validation import RESIDUAL_KEYS, Split
from ferro_learn_ros.learn.system.dataset import SystemDataset
from ferro_learn_ros.learn.system.tracks import hidden_states
from ferro_learn_ros.learn.system.trainer import Learned, Trainer
from ferro_learn_ros.learn.system.validation import train_and_validate
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.approximators import Approximator
from ferro_learn_ros.model.learned._residual import Wiring
from ferro_learn_ros.model.machine import Machine

Layers = Annotated[
    tuple[Annotated[int, Field(ge=1, le=64)], ...], Field(min_length=1, max_length=3)
]
"""The units of each hidden layer."""


class ResidualLearner(Learner, ABC):
    """A subclass says what function to start from. Training and validation are the dataset's."""

    iterations = Iterations(rates=60, rollouts=50)
    options: ClassVar[type[Wiring]] = Wiring
    """The keys that it reads under `learning` in a system file."""
    robot_options: ClassVar[Mapping[str, Any]] = {}
    """Their values on a robot, whose file has no such section."""

    @abstractmethod
    def start(self, data: Dataset, options: Any) -> Approximator:
        """Return the untrained function, which is zero or nearly."""

    def wiring(self, machine: Machine, options: Any) -> Wiring:
        """Return what the function sees of a system, and where its outputs go."""
        wiring: Wiring = options.completed(machine)
        return wiring

    def describe(self, _data: Dataset, _function: Any) -> tuple[dict[str, Any], list[Section]]:
        """Return keys for `--json` and sections for the report, on the trained function."""
        return {}, []

    @property
    def replaces(self) -> Sequence[str]:
        return RESIDUAL_KEYS

    def fit_system(self, machine: Machine, runs: Sequence[Run], job: Job) -> Outcome:
        options = machine.file.section("learning", self.options)
        if not options.learned and {*hidden_states(machine, machine.system.values(), runs)} & {
            *machine.unknown
        }:
            # A state that is unknown in every way must be able to act on all others.
            driven = (machine.file.states[i] for i in machine.driven)
            options = options.model_copy(update={"learned": tuple(driven)})
        wiring = self.wiring(machine, options)

        def learn(trainer: Trainer) -> Learned:
            data = SystemDataset(trainer, wiring)
            function = data.fit(self.start(data, options), self.iterations)

            def packed(function: Approximator) -> Learned:
                return Learned(data.part(self.name, function), *self.describe(data, function))

            return replace(
                packed(function), finish=lambda more: packed(data.finish(function, more))
            )

        return train_and_validate(self.name, machine, runs, job, learn)

    def fit_robot(self, logs: ReplayedLogs) -> Outcome:
        if (split := Split(logs)).refusal:
            return split.refusal
        data = split.dataset()
        function = data.fit(self.start(data, self.options(**self.robot_options)), self.iterations)
        outcome = split.against_physics(data, data.part(self.name, function))
        if outcome.parts:
            # The held-out part may have the only slow turn, or the only command of its kind.
            function = data.finish(function, split.driving)
            outcome = replace(outcome, parts=split.parts(data, data.part(self.name, function)))
        details, sections = self.describe(data, function)
        return replace(outcome, details=details, sections=[*sections, *outcome.sections])
