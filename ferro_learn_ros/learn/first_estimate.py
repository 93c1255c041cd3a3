"""The values from which a mechanical template's fit starts, read off its logs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ferro_learn_ros.calibrate.initial_guess.initialiser import Initialiser, mechanism_of
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.system_file import SystemFile
from ferro_learn_ros.learn.result import Outcome
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.machine import Machine


@dataclass(frozen=True)
class FirstEstimate:
    """Where a fit starts."""

    machine: Machine
    """With the estimate as its values."""
    model: str | None = None
    """The class model that gave it, if one did."""

    def told(self, outcome: Outcome) -> Outcome:
        """Return a fit's outcome, with where it started."""
        if not self.model:
            return outcome
        values = {each.name: each.value for each in self.machine.system.parameters}
        message = (
            f"The fit started from the first estimate of the {self.model} class model, which was "
            "trained in simulation. The values and their intervals come from the logs."
        )
        findings = [Finding("class_model", "info", message), *outcome.findings]
        details = {**outcome.details, "first_estimate": values}
        return replace(outcome, findings=findings, details=details)


def first_estimate(file: SystemFile, machine: Machine, runs: Sequence[Run]) -> FirstEstimate:
    """Return it. The file's guesses stay unless the logs show all states that forces depend on."""
    if not (machine.system.parameters and (mechanism := mechanism_of(file))):
        return FirstEstimate(machine)
    initialiser = Initialiser(machine, mechanism)
    if (values := initialiser.estimate(runs)) is None:
        return FirstEstimate(machine)
    return FirstEstimate(starting_at(machine, values), initialiser.class_model)


def starting_at(machine: Machine, values: Array) -> Machine:
    """Return the machine with other first guesses."""
    guesses = zip(machine.system.parameters, values, strict=True)
    parameters = tuple(replace(each, value=float(value)) for each, value in guesses)
    return replace(machine, system=replace(machine.system, parameters=parameters))
