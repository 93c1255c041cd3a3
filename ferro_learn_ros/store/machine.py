"""The bundle of a machine that a system file describes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import casadi as ca
import numpy as np
from pydantic import PositiveFloat

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.system_file import SystemFile
from ferro_learn_ros.model.free_run import WARMUP, FittedMachine
from ferro_learn_ros.model.integration import Interpolation
from ferro_learn_ros.model.learned import attach
from ferro_learn_ros.model.learned._mechanism import LearnedMechanism
from ferro_learn_ros.model.learned.hamiltonian import Hamiltonian
from ferro_learn_ros.model.machine import Machine
from ferro_learn_ros.model.system import System
from ferro_learn_ros.store.bundle import Bundle, Manifest
from ferro_learn_ros.templates.machines import is_field, machine_of

if TYPE_CHECKING:
    from ferro_learn_ros.logs.runs import Run


class MachineManifest(Manifest):
    """A system file, and the values that were fitted to it."""

    system: SystemFile
    method: str
    covariance: tuple[tuple[float, ...], ...] | None = None
    """Of the system's parameters, in their order."""
    longest_step: PositiveFloat | None = None
    """s. A longer step is split."""
    interpolation: Interpolation | None = None
    """Of the inputs, if the fit found another than the system file's."""
    typical: tuple[tuple[float, ...], tuple[PositiveFloat, ...]] | None = None
    """Each state's mean and standard deviation: the prior on one that is not measured."""


@dataclass(frozen=True, repr=False)
class MachineBundle(Bundle[MachineManifest]):
    """Fitted equations, and perhaps learned dynamics in the slot `dynamics`."""

    @cached_property
    def physics(self) -> Machine:
        """The equations alone."""
        return machine_of(self.manifest.system)

    @cached_property
    def machine(self) -> Machine:
        """The equations with the learned dynamics."""
        part = self.parts.get("dynamics")
        return attach(self.physics, part) if part else self.physics

    @cached_property
    def mechanism(self) -> LearnedMechanism:
        """A mechanical learner's mass matrix, potential and inverse dynamics."""
        part = self.parts.get("dynamics")
        kinds = {"lagrangian": LearnedMechanism, "hamiltonian": Hamiltonian}
        if part is None or part.learner not in kinds:
            raise InputError("This model has no mechanism. Fit one with --learner lagrangian.")
        return kinds[part.learner].stored(self.physics, part)

    @property
    def system(self) -> System:
        return self.machine.system

    @property
    def values(self) -> Array:
        """The fitted parameter vector."""
        fitted = self.manifest.parameters
        return np.array([fitted[each.name].value for each in self.system.parameters])

    @property
    def longest_step(self) -> float:
        """In seconds."""
        return self.manifest.longest_step or math.inf

    @cached_property
    def fitted(self) -> FittedMachine:
        """The machine as its fit simulated it."""
        manifest = self.manifest
        typical = None if manifest.typical is None else np.array(manifest.typical)
        return FittedMachine(
            self.machine, self.values, self.longest_step, manifest.interpolation, typical
        )

    def predict(self, log: Any, warmup: int = WARMUP) -> dict[str, Array]:
        # Imported late: the nodes open bundles, and should not pay for the readers of logs.
        from ferro_learn_ros.logs.runs import read_runs
        from ferro_learn_ros.logs.tables.in_memory import as_paths

        if not isinstance(warmup, int | np.integer) or warmup < 1:
            raise InputError(f"warmup is {warmup!r}. Give a whole number of samples, 1 or more.")
        with as_paths([log], self.machine.file.time) as (path,):
            runs, _ = read_runs(path, self.machine, every_row=True)
        states = []
        for run in runs:
            window = self.fitted.window(run.time, run.inputs, run.measured)
            states.append(self.fitted.free_run(window, warmup))
            if not (finite := np.isfinite(states[-1]).all(axis=1)).all():
                raise InputError(
                    f"{run.name}: the free run diverges after {run.time[finite.argmin()]:g} s. Fit "
                    "the model to logs like this one, or predict a shorter part of it."
                )
        return self.table(runs, states)

    def table(self, runs: Sequence[Run], states: Sequence[Array]) -> dict[str, Array]:
        """Return the log's time, each state and what each column would read, run after run."""
        file, rows = self.machine.file, np.concatenate(states)
        readings = self.fitted.measure(rows, np.concatenate([run.inputs for run in runs]))
        measured = dict(zip(self.machine.measured, readings.T, strict=True))
        return {
            file.time: np.concatenate([run.origin + run.time for run in runs]),
            **dict(zip(file.states, rows.T, strict=True)),
            **measured,
            **{file.columns[name]: measured[name] for name in measured if name in file.columns},
        }

    def stepper(self, dt: float) -> ca.Function:
        return self.machine.flat_stepper(self.values, dt, self.longest_step)

    def check(self) -> None:
        if is_field(self.manifest.system):
            return
        names = [each.name for each in self.system.parameters]
        if missing := [name for name in names if name not in self.manifest.parameters]:
            raise ValueError(f"parameters.{missing[0]} is missing")
        covariance = self.manifest.covariance
        if covariance and {len(covariance), *map(len, covariance)} != {len(names)}:
            raise ValueError("covariance does not match the parameters")
        if {len(row) for row in self.manifest.typical or ()} - {len(self.system.states)}:
            raise ValueError("typical does not match the states")

    def _rollout(self, state: Array, inputs: Array, dt: float) -> Array:
        states = self.machine.rollout(state, inputs, dt, self.values, self.longest_step)
        if not (finite := np.isfinite(states).all(axis=1)).all():
            raise InputError(
                f"The rollout diverges after {dt * finite.argmin():g} s. Start nearer to the "
                "states and inputs that the model was fitted on."
            )
        return states
