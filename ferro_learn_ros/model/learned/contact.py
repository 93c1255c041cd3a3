"""A Lagrangian or Hamiltonian network, stepped through its machine's contacts."""

from __future__ import annotations

from dataclasses import replace

from ferro_learn_ros.model.contact.machine import ContactMachine, with_contacts
from ferro_learn_ros.model.learned import Part
from ferro_learn_ros.model.learned._mechanism import LearnedMechanism, coordinates
from ferro_learn_ros.model.learned.hamiltonian import Hamiltonian
from ferro_learn_ros.model.machine import Machine

KINDS: dict[str, type[LearnedMechanism]] = {
    "lagrangian": LearnedMechanism,
    "hamiltonian": Hamiltonian,
}


def through_contact(part: Part) -> Part:
    """Return a part of one of `KINDS` as one of this module's."""
    return Part("contact", {**part.settings, "network": part.learner}, part.graphs)


def attach(machine: Machine, part: Part) -> Machine:
    """Put the network's accelerations and its mass matrix in the machine."""
    settings = dict(part.settings)
    name = str(settings.pop("network", ""))
    if name not in KINDS or not isinstance(machine, ContactMachine):
        raise ValueError("the part needs a system with contacts, and the name of its network")
    network = KINDS[name].stored(machine, Part(name, settings, part.graphs))
    smooth, own = network.attached(), machine.mechanism
    rates = smooth.system.dynamics(own.state, own.inputs, own.parameters, 0)
    mass = network.mass(own.state[coordinates(machine)[0]])
    return with_contacts(smooth, replace(own, rates=rates, mass_matrix=mass))
