"""The bundle of a machine that a system file describes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import casadi as ca
import numpy as np
from pydantic import PositiveFloat

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.system_file import SystemFile
from ferro_learn_ros.model.learned import attach
from ferro_learn_ros.model.learned._mechanism import Mechanism
from ferro_learn_ros.model.learned.hamiltonian import Hamiltonian
from ferro_learn_ros.model.machine import Machine
from ferro_learn_ros.model.system import System
from ferro_learn_ros.store.bundle import Bundle, Manifest
from ferro_learn_ros.templates.machines import is_field, machine_of


class MachineManifest(Manifest):
    """A system file, and the values that were fitted to it."""

    system: SystemFile
    method: str
    covariance: tuple[tuple[float, ...], ...] | None = None
    """Of the system's parameters, in their order."""
    longest_step: PositiveFloat | None = None
    """s. A longer step is split."""


@dataclass(frozen=True)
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
    def mechanism(self) -> Mechanism:
        """A mechanical learner's mass matrix, potential and inverse dynamics."""
        part = self.parts.get("dynamics")
        kinds = {"lagrangian": Mechanism, "hamiltonian": Hamiltonian}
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
        """S."""
        return self.manifest.longest_step or math.inf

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

    def _rollout(self, state: Array, inputs: Array, dt: float) -> Array:
        states = self.machine.rollout(state, inputs, dt, self.values, self.longest_step)
        if not (finite := np.isfinite(states).all(axis=1)).all():
            raise InputError(
                f"The rollout diverges after {dt * finite.argmin():g} s. Start nearer to the "
                "states and inputs that the model was fitted on."
            )
        return states
