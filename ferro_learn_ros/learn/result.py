"""What every method and learner is given, and what each gives back."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ferro_learn_ros.core.charts import Section
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Array, Estimate
from ferro_learn_ros.model.free_run import FittedMachine
from ferro_learn_ros.model.integration import Interpolation
from ferro_learn_ros.model.learned import Part, attach
from ferro_learn_ros.model.machine import Machine

Progress = Callable[[str, float], None]
"""Takes a stage's name, and the share of it that is done."""


class DivergedError(ArithmeticError):
    """The errors or their derivatives are not finite."""


@dataclass(frozen=True)
class Job:
    """How the user asked for a fit."""

    method: str = "auto"
    seed: int = 0
    search: float = 0.0
    """s to spend on the search for a PINN's architecture."""
    initial_guess: Path | None = None
    """A pretrained operator, as ONNX, from which a field starts."""
    progress: Progress = lambda _stage, _share: None
    executor: Executor | None = None
    """Runs the search's trials. Without one, they run in this process."""
    workers: int = 1
    """How many trials the executor is given at a time."""


@dataclass(frozen=True)
class MethodSolution:
    """A method's best values, before they are assessed."""

    values: Array
    """The parameter vector."""
    states: Sequence[Array]
    """For each run, (samples, states)."""
    converged: bool
    losses: Array
    """After each iteration."""
    findings: Sequence[Finding] = ()
    details: Mapping[str, Any] = field(default_factory=dict)
    """More keys for `--json`."""


@dataclass(frozen=True)
class Outcome:
    """A fit with its intervals and findings."""

    method: str
    parameters: Mapping[str, Estimate]
    converged: bool
    """If not, no model is saved."""
    findings: Sequence[Finding] = ()
    covariance: Array | None = None
    guesses: Mapping[str, float] = field(default_factory=dict)
    """A robot's model runs with these values, and with its file's for all others."""
    longest_step: float = math.inf
    """s. A rollout splits a longer step, to keep its accuracy."""
    interpolation: Interpolation | None = None
    """Of the inputs, if it is not what the system file says."""
    states: Sequence[Array] = ()
    """For each run, the smoothed (samples, states), if the method estimates them all."""
    typical: Array | None = None
    """Two rows: each state's mean and standard deviation."""
    parts: Mapping[str, Part] = field(default_factory=dict)
    """By slot. The one in `dynamics` is attached to the machine."""
    scores: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """On held-out data, by model."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """More keys for `--json`."""
    sections: Sequence[Section] = ()
    """For the report."""

    def fitted(self, physics: Machine) -> FittedMachine:
        """Return a system's machine with these values and learned dynamics."""
        part = self.parts.get("dynamics")
        values = np.array([self.parameters[name].value for name in physics.file.parameters])
        machine = attach(physics, part) if part else physics
        return FittedMachine(machine, values, self.longest_step, self.interpolation, self.typical)


def typical_of(states: Array) -> Array:
    """Return `Outcome.typical` for rows of states. One that never moves gets its own size."""
    means, stds = states.mean(axis=0), states.std(axis=0)
    return np.array([means, np.where(stds > 1e-9 * np.abs(means), stds, np.abs(means) + 1)])
