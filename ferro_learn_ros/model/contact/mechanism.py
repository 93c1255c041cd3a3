"""What the contact layer needs to know of a mechanical system."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import casadi as ca

from ferro_learn_ros.model.mechanics import solve_definite


@dataclass(frozen=True)
class Contact:
    """A place where two things may touch, or a limit on a coordinate."""

    gap: ca.SX
    """A function of the positions that must not fall below zero."""
    restitution: ca.SX | float = 0.0
    friction: ca.SX | float = 0.0
    slide: Sequence[ca.SX] = ()
    """The surfaces' relative velocity along none, one or two orthogonal tangents."""


@dataclass(frozen=True)
class ContactMechanism:
    """Free motion, inertia and contacts, as expressions in the symbols here."""

    state: ca.SX
    inputs: ca.SX
    parameters: ca.SX
    rates: ca.SX
    """Of the state, when nothing touches."""
    speeds: tuple[int, ...]
    """The states that are velocities, which an impulse changes."""
    mass_matrix: ca.SX
    contacts: Sequence[Contact]
    anchor: ca.SX = field(default_factory=lambda: ca.SX(0, 1))
    """Symbols for the state at the start of a step. With them, a contact can stand for whichever
    of several corners or walls is nearest, and keep that meaning throughout the step."""
    quaternions: tuple[int, ...] = ()
    """The first state of each, to be kept at unit length."""

    @property
    def velocity(self) -> ca.SX:
        """The symbols of `speeds`."""
        return self.state[list(self.speeds)]

    @property
    def gaps(self) -> ca.SX:
        """One a contact."""
        return ca.vertcat(*(each.gap for each in self.contacts))

    @property
    def kinematics(self) -> ca.SX:
        """The map from a velocity to the rates of the positions."""
        moved = ca.jacobian(self.rates, self.velocity)
        moved[list(self.speeds), :] = ca.SX(len(self.speeds), len(self.speeds))
        return moved

    @property
    def relative(self) -> ca.SX:
        """Every gap's rate, and then every contact's slide."""
        slides = (row for each in self.contacts for row in each.slide)
        return ca.densify(ca.vertcat(ca.jtimes(self.gaps, self.state, self.rates), *slides))

    @property
    def jacobian(self) -> ca.SX:
        """The map from a change of velocity to that of `relative`."""
        return ca.sparsify(ca.jacobian(self.relative, self.velocity))

    def response(self, jacobian: ca.SX) -> ca.SX:
        """Return the map from impulses along these rows to the change of velocity."""
        mass = ca.sparsify(self.mass_matrix)
        if (
            mass.sparsity().is_diag()
        ):  # Free bodies keep the Jacobian's zeros, and sweeps stay short.
            return ca.diag(1 / ca.diag(mass)) @ jacobian.T
        return solve_definite(mass, jacobian.T)

    def normalised(self, state: ca.SX) -> ca.SX:
        """Return a state whose quaternions have unit length."""
        state = ca.SX(state)
        for first in self.quaternions:
            state[first : first + 4] /= ca.norm_2(state[first : first + 4])
        return state
