"""A mechanism whose mass matrix and potential are a network's, with friction and actuators."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, TypeVar

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike
from pydantic import PositiveFloat

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.system_file import Section
from ferro_learn_ros.model import mechanics
from ferro_learn_ros.model.batch import Batch
from ferro_learn_ros.model.expression import evaluate
from ferro_learn_ros.model.learned import Part
from ferro_learn_ros.model.learned._residual import on_circle, stored_function
from ferro_learn_ros.model.machine import Machine

_CREEP = 0.05
"""The share of a typical speed over which dry friction turns round. Less would be stiff."""
_Self = TypeVar("_Self", bound="LearnedMechanism")


class MechanismSettings(Section):
    """What a bundle holds beside the network."""

    speeds: tuple[PositiveFloat, ...]
    damping: tuple[tuple[float, ...], ...]
    friction: tuple[float, ...]
    actuation: tuple[tuple[float, ...], ...]


def coordinates(machine: Machine) -> tuple[list[int], list[int]]:
    """Return the places of the positions among the states, and of their velocities."""
    positions, velocities = list(machine.velocities), list(machine.velocities.values())
    missing = [machine.file.states[i] for i in machine.unknown if i not in velocities]
    if missing or not positions or len({*positions, *velocities}) < 2 * len(positions):
        problem = f"'{missing[0]}' is no velocity and has no equation. " if missing else ""
        raise InputError(
            f"equations: {problem}This learner needs each position tied to a velocity of its "
            "own, as in 'equations: {x: v}'. For other states, use --learner neural_ode."
        )
    return positions, velocities


def position_features(machine: Machine) -> ca.Function:
    """Return positions -> what the network sees."""
    names = [machine.file.states[i] for i in coordinates(machine)[0]]
    q = ca.SX.sym("q", len(names))
    values = {name: q[i] for i, name in enumerate(names)}
    features = [evaluate(text, values, "angles") for text in on_circle(machine, names)]
    return ca.Function("features", [q], [ca.vertcat(*features)])


@dataclass(frozen=True)
class LearnedMechanism:
    """M(q)·a + bias(q, v) = actuation·u − damping·v − friction·sign(v).

    Motion shows masses and forces only up to a common factor. The public methods choose it so
    that an input is a unit force. Without inputs, it is arbitrary.
    """

    machine: Machine
    network: Callable[[ca.SX], ca.SX]
    speeds: Array
    """Each coordinate's typical speed, at which its kinetic energy is near 1."""
    damping: Any
    friction: Any
    actuation: Any
    """These three are numbers, or symbols during training."""

    inverted: ClassVar[bool] = False
    """Whether the network's LLᵀ is the mass matrix's inverse."""

    @classmethod
    def stored(cls: type[_Self], machine: Machine, part: Part) -> _Self:
        """Read it from a bundle's part."""
        given, count = MechanismSettings.model_validate(part.settings), len(coordinates(machine)[0])
        features = position_features(machine).numel_out(0)
        return cls(
            machine,
            stored_function(part, features, mechanics.output_count(count)),
            np.reshape(given.speeds, count),
            np.reshape(given.damping, (count, count)),
            np.reshape(given.friction, count),
            np.reshape(given.actuation, (count, len(machine.file.inputs))),
        )

    def mass_matrix(self, positions: ArrayLike) -> Array:
        """Return M at one position, or at each row of them."""
        flat = self._call("mass", positions) / self._unit
        return flat.reshape(*flat.shape[:-1], len(self.speeds), -1)

    def potential(self, positions: ArrayLike) -> Array:
        """Return the potential energy, up to a constant."""
        return self._call("potential", positions)[..., 0] / self._unit

    def inverse_dynamics(
        self, positions: ArrayLike, velocities: ArrayLike, accelerations: ArrayLike
    ) -> Array:
        """Return the inputs that give these accelerations; with too few, that come nearest."""
        if not self.machine.file.inputs:
            raise InputError("Inverse dynamics need a model that was fitted with inputs.")
        force = self._call("force", positions, velocities, accelerations)
        inputs: Array = force @ np.linalg.pinv(self.actuation).T
        return inputs

    def energies(self, q: ca.SX) -> tuple[ca.SX, ca.SX]:
        """Return the network's matrix, which is M or its inverse, and its potential."""
        row = self.network(position_features(self.machine)(q)).T
        scale = np.outer(self.speeds, self.speeds) ** (1 if self.inverted else -1)
        return mechanics.mass_matrix(ca, row, q.numel()) * scale, mechanics.potential(row)

    def mass(self, q: ca.SX) -> ca.SX:
        """Return M, in the network's own unit."""
        matrix, _ = self.energies(q)
        return mechanics.solve_definite(matrix, ca.SX.eye(q.numel())) if self.inverted else matrix

    def force(self, v: ca.SX, u: ca.SX) -> ca.SX:
        """Return what the actuators and friction apply."""
        dry = ca.SX(self.friction) * ca.tanh(v / (_CREEP * self.speeds))
        driven = ca.SX(self.actuation) @ u if u.numel() else 0
        return driven - ca.SX(self.damping) @ v - dry

    def rates(self, x: ca.SX, u: ca.SX, p: ca.SX) -> ca.SX:
        """Return the equations' rates, with the network's in place of the velocities'."""
        positions, velocities = coordinates(self.machine)
        rates = self.machine.system.dynamics(x, u, p, 0)
        rates[velocities] = self.acceleration(x[positions], x[velocities], u)
        return rates

    def acceleration(self, q: ca.SX, v: ca.SX, u: ca.SX) -> ca.SX:
        """Return the forward dynamics, by the Euler-Lagrange equations."""
        mass, energy = self.energies(q)
        pull = self.force(v, u) - mechanics.bias_force(mass, energy, q, v)
        return mechanics.solve_definite(mass, pull)

    def attached(self) -> Machine:
        """Return the machine with these dynamics."""
        x, u, p = self.machine.symbols()
        rates = ca.Function("rates", [x, u, p], [self.rates(x, u, p)], {"cse": True})
        return self.machine.with_rates(rates)

    @property
    def _unit(self) -> float:
        norms = np.linalg.norm(self.actuation, axis=0)
        return float(norms.mean()) if norms.any() else 1.0

    @cached_property
    def _functions(self) -> dict[str, Batch]:
        q, v, a = (ca.SX.sym(name, len(self.speeds)) for name in "qva")
        mass, (_, energy) = self.mass(q), self.energies(q)
        idle = ca.SX.zeros(len(self.machine.file.inputs))
        force = mass @ a + mechanics.bias_force(mass, energy, q, v) - self.force(v, idle)
        each = {"mass": ([q], mass), "potential": ([q], energy), "force": ([q, v, a], force)}
        return {
            name: Batch(ca.Function(name, given, [ca.densify(ca.vec(result))]))
            for name, (given, result) in each.items()
        }

    def _call(self, name: str, *vectors: ArrayLike) -> Array:
        arrays = [np.asarray(each, dtype=float) for each in vectors]
        shape = arrays[0].shape
        if shape[-1:] != self.speeds.shape or any(each.shape != shape for each in arrays):
            names = ", ".join(self.machine.file.states[i] for i in self.machine.velocities)
            raise InputError(f"Give arrays of one shape, with a column for each of: {names}.")
        (result,) = self._functions[name](*(each.reshape(-1, shape[-1]) for each in arrays))
        return result.reshape(*shape[:-1], -1)
