"""What the templates with contacts share."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import casadi as ca
import numpy as np

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.system_file import SystemFile, system_file_from
from ferro_learn_ros.model.contact.machine import ContactMachine, with_contacts
from ferro_learn_ros.model.contact.mechanism import Contact, ContactMechanism
from ferro_learn_ros.model.machine import build_machine, namespace, symbols_of
from ferro_learn_ros.model.mechanics import bias_force, solve_definite
from ferro_learn_ros.templates.machines import Example, filled, machine_of

Names = Mapping[str, ca.SX]
Energies = tuple[ca.SX, ca.SX, Sequence[Contact]]
"""Kinetic and potential energy, and the contacts."""
Description = Callable[[Names, ca.SX, ca.SX], Energies]
"""Takes every name's value, the positions and the velocities."""

LAWS = {"friction": {"bounds": [0, 1.5], "guess": 0.5}, "restitution": {"bounds": [0, 1]}}
_LINK = "mass", "length"
_PERIOD = 0.01
"""s between an example's samples."""


def check_positive(file: SystemFile, *names: str) -> None:
    """Refuse a size or a mass that is missing, or that could be zero or less."""
    for name in names:
        if name in file.parameters:
            if file.parameters[name].bounds[0] <= 0:
                raise InputError(f"parameters.{name}: raise the lower bound above zero.")
        elif name not in file.constants:
            raise InputError(f"constants: the template {file.template} needs {name}. Add it.")
        elif file.constants[name] <= 0:
            raise InputError(f"constants.{name}: must be above zero.")


def coordinates(units: Mapping[str, str]) -> dict[str, Any]:
    """Return the states of positions with these units: all of them, and then `v` before each."""
    rates = {f"v{name}": f"{unit}/s" for name, unit in units.items()}
    angles = [name for name, unit in units.items() if unit == "rad"]
    return {"states": [*units, *rates], "units": {**units, **rates}, "angles": angles}


def from_energies(file: SystemFile, describe: Description) -> ContactMachine:
    """Build a machine whose states come from `coordinates`, by Lagrange's equations."""
    x, u, p = symbols_of(file)
    q, v = ca.vertsplit(x, x.numel() // 2)
    kinetic, potential, contacts = describe(namespace(file, x, u, p), q, v)
    mass, _ = ca.hessian(kinetic, v)
    rates = ca.vertcat(v, solve_definite(mass, -bias_force(mass, potential, q, v)))
    machine = build_machine(file, ca.Function("rates", [x, u, p], [rates], {"cse": True}))
    speeds = tuple(range(q.numel(), x.numel()))
    return with_contacts(machine, ContactMechanism(x, u, p, rates, speeds, mass, contacts))


def simulated(
    file: Mapping[str, Any],
    truth: Mapping[str, float],
    starts: Array,
    *,
    duration: float,
    noise: float,
    rng: np.random.Generator,
) -> Example:
    """Return an example with one run from each start, and noise on every state."""
    file = {**file, "segment": "run"}
    machine = machine_of(system_file_from(file))
    values, steps = machine.system.values(truth), round(duration / _PERIOD)
    runs = [machine.rollout(start, np.zeros((steps, 0)), _PERIOD, values) for start in starts]
    states = np.concatenate(runs)
    states += rng.normal(0, noise, states.shape)
    log = {
        "run": np.repeat(np.arange(len(starts)), steps + 1).astype(float),
        "time": np.tile(_PERIOD * np.arange(steps + 1), len(starts)),
        **dict(zip(machine.file.states, states.T, strict=True)),
    }
    return Example(file, log, truth)


def hanging(names: Names, q: ca.SX, v: ca.SX) -> tuple[ca.SX, ca.SX, list[tuple[ca.SX, ca.SX]]]:
    """Return a planar chain's energies, and the height and level speed of each link's end.

    Link i is a massless rod `length_i` with a point `mass_i` at its end. Angles count from straight
    down, and heights from the pivot.
    """
    masses, lengths = ([names[f"{kind}_{i + 1}"] for i in range(q.numel())] for kind in _LINK)
    kinetic = potential = height = speed = ca.SX(0)
    ends = []
    for i, (mass, length) in enumerate(zip(masses, lengths, strict=True)):
        height, speed = height - length * ca.cos(q[i]), speed + length * ca.cos(q[i]) * v[i]
        potential = potential + mass * names["g"] * height
        along = sum(lengths[j] * v[j] * ca.cos(q[i] - q[j]) for j in range(i))
        kinetic = kinetic + sum(masses[i:]) * length * v[i] * (length * v[i] / 2 + along)
        ends.append((height, speed))
    return kinetic, potential, ends


def chain_file(
    file: SystemFile, links: int, mass: float, length: float, more: Mapping[str, Any]
) -> SystemFile:
    """Fill in the file of a chain for `hanging`. `more` has its other constants and parameters."""
    numbers = range(1, links + 1)
    sizes = {
        f"{kind}_{i}": size
        for kind, size in zip(_LINK, (mass, length), strict=True)
        for i in numbers
    }
    states = coordinates({f"q{i}": "rad" for i in numbers})
    file = filled(file, {**states, **more, "constants": {"g": 9.81, **sizes, **more["constants"]}})
    check_positive(file, *sizes)
    return file
