"""The `contact` section of a system file, which gives any mechanism its contacts."""

from __future__ import annotations

from collections.abc import Mapping

import casadi as ca
import numpy as np
from pydantic import Field

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.system_file import Section
from ferro_learn_ros.model.contact.machine import ContactMachine, with_contacts
from ferro_learn_ros.model.contact.mechanism import Contact, ContactMechanism
from ferro_learn_ros.model.expression import evaluate
from ferro_learn_ros.model.machine import Machine, namespace

_MOST_PLACES = 40
"""The implicit derivative's cost grows with the cube of their count."""


class _ContactPlace(Section):
    gap: str
    restitution: str = "0"
    friction: str = "0"
    slide: tuple[str, ...] = Field((), max_length=2)


class _Declared(Section):
    kinetic_energy: str = ""
    places: dict[str, _ContactPlace] = Field(min_length=1, max_length=_MOST_PLACES)


def declared(machine: Machine) -> ContactMachine:
    """Return the machine with the contacts that its file declares."""
    file, (x, u, p) = machine.file, machine.symbols()
    if isinstance(machine, ContactMachine):
        raise InputError(f"contact: the template {file.template} has its own. Remove contact.")
    section, names = file.section("contact", _Declared), namespace(file, x, u, p)
    if not (speeds := tuple(dict.fromkeys(machine.velocities.values()))):
        raise InputError("contact: tie each position to a velocity, as in 'equations: {x: v}'.")
    driving = ca.vertcat(x[list(speeds)], u)
    contacts = [
        _contact(place, names, driving, f"contact.places.{name[:80]}")
        for name, place in section.places.items()
    ]
    if section.kinetic_energy:
        energy = evaluate(section.kinetic_energy, names, "contact.kinetic_energy")
        mass, _ = ca.hessian(energy, x[list(speeds)])
    elif machine.unknown:
        mass = ca.SX.eye(len(speeds))  # A learner supplies the real one.
    else:
        raise InputError("contact: add kinetic_energy, which tells how an impulse moves things.")
    _check_mass(machine, ca.Function("mass", [x, u, p], [mass]), ca.depends_on(mass, driving))
    rates = machine.system.dynamics(x, u, p, 0)
    return with_contacts(machine, ContactMechanism(x, u, p, rates, speeds, mass, contacts))


def _contact(place: _ContactPlace, names: Mapping[str, ca.SX], driving: ca.SX, key: str) -> Contact:
    gap = evaluate(place.gap, names, f"{key}.gap")
    if gap.is_constant() or ca.depends_on(gap, driving):
        raise InputError(f"{key}.gap: write it in the positions, with no velocity and no input.")
    restitution = evaluate(place.restitution, names, f"{key}.restitution")
    friction = evaluate(place.friction, names, f"{key}.friction")
    if not (friction.is_zero() or place.slide):
        raise InputError(f"{key}: friction needs slide, the velocity along the surface. Add it.")
    slide = [evaluate(text, names, f"{key}.slide") for text in place.slide]
    if not all(ca.depends_on(each, driving) for each in slide):
        raise InputError(f"{key}.slide: write it in the velocities, as in 'slide: [vx]'.")
    return Contact(gap, restitution, friction, slide)


def _check_mass(machine: Machine, mass: ca.Function, varies: bool) -> None:
    state = np.linspace(0.3, 0.7, len(machine.file.states))  # Away from the usual singularities.
    sample = mass(state, 0, machine.system.values()).full()
    if varies or (np.isfinite(sample).all() and np.linalg.eigvalsh(sample).min() <= 0):
        speeds = ", ".join(machine.file.states[i] for i in machine.velocities.values())
        raise InputError(
            f"contact.kinetic_energy: must be quadratic in {speeds}, and above zero whenever "
            "any of them is not."
        )
