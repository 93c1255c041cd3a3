"""Random machines of each template's class. The package docstring lists the ranges."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from ferro_learn_ros.calibrate.initial_guess.initialiser import Initialiser
from ferro_learn_ros.calibrate.initial_guess.inverse_dynamics_fit import (
    InverseDynamics,
    InverseDynamicsFit,
)
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import GRAVITY
from ferro_learn_ros.core.system_file import SystemFile, system_file_from
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.machine import Machine
from ferro_learn_ros.templates.machines import excavator, quadruped, template
from ferro_learn_ros.templates.machines._arm import urdf_of
from ferro_learn_ros.templates.machines._examples import Movement, Mover, tones

Trial = tuple[InverseDynamics, InverseDynamicsFit, Array]
"""A simulated run's balance, and the values that made the run."""

_RUNS_A_FILE = 50
"""Building the equations costs as much as dozens of runs, so these share a geometry."""
_SAMPLES = (40, 400)
_NOISE, _EFFORT_NOISE = (0.001, 0.1), (0.0005, 0.05)
"""Shares of each signal's spread. Efforts get as much again of slow errors."""


@dataclass(frozen=True)
class Family:
    """A system file, and how to draw a machine that it stands for and what that does."""

    keys: Mapping[str, Any]
    truth: Callable[[SystemFile], dict[str, float]]
    movement: Callable[[], Movement]
    rates: tuple[float, float]
    """Hz of its logs."""


def between(rng: Generator, low: float, high: float, size: int | None = None) -> Any:
    """Draw evenly by ratio."""
    return np.exp(rng.uniform(math.log(low), math.log(high), size))


def trials(name: str, rng: Generator) -> Iterator[Trial]:
    """Yield runs of a class's machines, without end."""
    while True:
        family = FAMILIES[name](rng)
        mechanism = template(family.keys["template"]).mechanism(system_file_from(family.keys))
        machine, mover = mechanism.machine(), Mover(mechanism)
        initialiser = Initialiser(machine, mechanism)
        for _ in range(_RUNS_A_FILE):
            truth = machine.system.values(family.truth(machine.file))
            time = np.arange(int(between(rng, *_SAMPLES))) / between(rng, *family.rates)
            run = _sensed(machine, time, *mover.exact(family.movement(), truth, time), rng)
            if found := initialiser.fit([run]):
                yield initialiser.dynamics, found, truth


def _sensed(machine: Machine, time: Array, inputs: Array, states: Array, rng: Generator) -> Run:
    noise = between(rng, *_NOISE) * between(rng, 0.5, 2, states.shape[1])
    noise[list(machine.velocities)] /= 10  # An encoder is far finer than the speed taken from it.
    measured = rng.normal(states, noise * states.std(axis=0))
    if rng.uniform() < 0.25:
        measured[:, list(machine.velocities.values())] = np.nan
    white, slow = between(rng, *_EFFORT_NOISE, 2)[:, None] * inputs.std(axis=0)
    errors = tones(rng, slow, highest=10 / time[-1])(time)
    return Run("", time, rng.normal(inputs + errors, white), measured)


def _amplitudes(rng: Generator, axes: int) -> Array:
    return np.asarray(between(rng, 0.3, 1.5) * between(rng, 0.5, 1.3, axes))


def _scaled(rng: Generator, file: SystemFile, **factors: tuple[float, float]) -> dict[str, float]:
    """Return the guesses whose names end so, times a factor: half common, half each one's own."""
    values = {}
    for ending, limits in factors.items():
        common = between(rng, *limits)
        for name, each in file.parameters.items():
            if re.search(rf"{ending}(_\d)?$", name):
                factor = math.sqrt(common * between(rng, *limits))
                values[name] = float(np.clip(each.start * factor, *each.bounds))
    return values


def _manipulator(rng: Generator) -> Family:
    whole, size = rng.uniform() < 0.25, between(rng, 0.5, 2.5)
    joints = int(rng.integers(2, 4 if whole else 8))
    masses = 4 * size**2.5 * between(rng, 0.5, 2) * np.cumprod(rng.uniform(0.6, 1, joints))
    links = []
    for i, mass in enumerate(masses):
        axis = "0 0 1" if i == 0 else "0 1 0" if i == 1 else rng.choice(["1 0 0", "0 1 0", "0 0 1"])
        offset, centre = (
            " ".join(f"{each:.3f}" for each in size * 0.85**i * rng.normal([0, 0, up], 0.04))
            for up in (0.28, 0.14)
        )
        links.append((str(axis), offset, mass, centre, 0.7 * GRAVITY * size * masses[i:].sum()))
    options = {} if whole else {"fit": ["mass", "friction"]}

    def truth(file: SystemFile) -> dict[str, float]:
        values = _scaled(rng, file, mass=(0.6, 1.6), friction=(0.2, 6), damping=(0.2, 6))
        values[f"link{joints}_mass"] += rng.choice([0, rng.uniform(0, 0.3)]) * masses.sum()
        for name, each in file.parameters.items():
            if "armature" in name:
                values[name] = each.bounds[1] * between(rng, 0.003, 0.1)
            elif name not in values:
                values[name] = float(np.clip(rng.normal(each.start, 0.015 * size), *each.bounds))
        return values

    def movement() -> Movement:
        path = tones(rng, 0.6 * _amplitudes(rng, joints), between(rng, 0.3, 1.5))
        middle = rng.uniform(-1, 1, joints)
        return Movement(lambda time: middle + path(time))

    keys = {"template": "chain", "urdf": urdf_of(links, size), "options": options}
    return Family(keys, truth, movement, (50, 200))


def _quadruped(rng: Generator) -> Family:
    length = between(rng, 0.3, 0.9)

    def truth(file: SystemFile) -> dict[str, float]:
        values = {name: rng.normal(0, 0.04 * length) for name in file.parameters}
        values |= {name: each / 2 for name, each in values.items() if "shear" in name}
        for axis, share in zip("xyz", (0.3, 0.15, 0.11), strict=True):
            values[f"spread_{axis}"] = share * length * between(rng, 0.7, 1.4)
        return values | {"mass": 75 * length**2.3 * between(rng, 0.6, 1.7)}

    def movement() -> Movement:
        return quadruped.swaying(rng, length, _amplitudes(rng, 6), between(rng, 0.8, 3))

    return Family({"template": "quadruped"}, truth, movement, (50, 200))


def _excavator(rng: Generator) -> Family:
    def truth(file: SystemFile) -> dict[str, float]:
        values = _scaled(rng, file, mass=(0.6, 1.6), friction=(0.3, 5), damping=(0.3, 8))
        return values | {
            "cutting_resistance": between(rng, 1e4, 1.5e5),
            "depth_resistance": between(rng, 3e4, 3e5),
        }

    def movement() -> Movement:
        return excavator.digging(rng, _amplitudes(rng, 3), between(rng, 0.2, 0.8))

    return Family(excavator.sized(between(rng, 0.35, 1.4)), truth, movement, (20, 100))


def _auv(rng: Generator) -> Family:
    mass, slender = between(rng, 5, 500), between(rng, 1, 5)
    width = (mass / 500 / slender) ** (1 / 3)  # m, of a box that the hull half fills
    roll, pitch = mass * width**2 / 6, mass * width**2 * (1 + slender**2) / 12
    dry = dict(zip("uvwpqr", (mass, mass, mass, roll, pitch, pitch), strict=True))

    def truth(_: SystemFile) -> dict[str, float]:
        values = {"net_buoyancy": mass * GRAVITY * rng.uniform(-0.02, 0.04)}
        values["buoyancy_z"] = width * between(rng, 0.02, 0.25)
        for kind, limits in (
            ("added_mass", (0.1, 2.5)),
            ("linear_drag", (0.02, 5)),
            ("quadratic_drag", (0.2, 15)),
        ):
            common = between(rng, *limits)
            for axis, own in dry.items():
                values[f"{kind}_{axis}"] = own * math.sqrt(common * between(rng, *limits))
        return values

    def movement() -> Movement:
        sizes = np.repeat([0.2, 0.15], 3) * _amplitudes(rng, 6)
        return Movement(tones(rng, sizes, between(rng, 0.15, 0.8)))

    constants = {"mass": mass, "ixx": roll, "iyy": pitch, "izz": pitch}
    return Family({"template": "fossen", "constants": constants}, truth, movement, (10, 100))


def _soft_robot(rng: Generator) -> Family:
    length = between(rng, 0.1, 1)
    sections = int(rng.integers(1, 5))
    tilt = rng.uniform(0, np.pi / 2)
    mass, swing = length**2 * between(rng, 0.7, 5), math.sqrt(length / GRAVITY)
    constants = {"length": length, "mass": mass}
    constants |= {"gravity_x": GRAVITY * math.cos(tilt), "gravity_y": -GRAVITY * math.sin(tilt)}

    def truth(file: SystemFile) -> dict[str, float]:
        values = _scaled(rng, file, stiffness=(0.05, 6))
        lag = swing * between(rng, 0.03, 0.5)
        for i in range(1, sections + 1):
            values[f"damping_{i}"] = values[f"stiffness_{i}"] * lag * between(rng, 0.7, 1.4)
        return values | {"tip_mass": mass * rng.choice([0, rng.uniform(0, 0.6)])}

    def movement() -> Movement:
        sizes = 0.7 / sections * _amplitudes(rng, sections)
        return Movement(tones(rng, sizes, between(rng, 0.1, 0.6) / swing))

    keys = {"template": "soft_arm", "constants": constants, "options": {"sections": sections}}
    return Family(keys, truth, movement, (50, 200))


FAMILIES = {
    "manipulator": _manipulator,
    "quadruped": _quadruped,
    "excavator": _excavator,
    "auv": _auv,
    "soft_robot": _soft_robot,
}
