"""A soft robot's limb in a plane: a Cosserat rod that only bends, each section at one curvature.

It is clamped at the origin and straight along x. Its actuators put a bending moment on a section.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

import casadi as ca
import numpy as np
from pydantic import Field

from ferro_learn_ros.core.physics import GRAVITY
from ferro_learn_ros.core.system_file import Section, SystemFile, system_file_from
from ferro_learn_ros.model.machine import Machine
from ferro_learn_ros.templates.machines import Example
from ferro_learn_ros.templates.machines._bodies import unknown
from ferro_learn_ros.templates.machines._examples import Movement, Mover, tones
from ferro_learn_ros.templates.machines._mechanics import Mechanism, required, vector

_PIECES = 5
"""Straight ones that stand for a section's arc. At a bend of 90°, its end is off by 0.4%."""


class _SoftArmOptions(Section):
    sections: int = Field(2, ge=1, le=6)


def build(file: SystemFile) -> Machine:
    return mechanism(file).machine()


def mechanism(file: SystemFile) -> Mechanism:
    numbers = range(1, file.section("options", _SoftArmOptions).sections + 1)
    length, mass = required(file, "The limb's length and mass must be known.", "length", "mass")
    # A limb of this stiffness sags by an eighth of its length, if it is held level.
    firm, swing = mass * GRAVITY * length**2, (length / GRAVITY) ** 0.5
    parameters = {"tip_mass": unknown(0, 0, 2 * mass, "kg")}
    for i in numbers:
        parameters[f"stiffness_{i}"] = unknown(firm / 2, firm / 500, 20 * firm, "N*m**2")
        parameters[f"damping_{i}"] = unknown(firm * swing / 20, 0, 2 * firm * swing, "N*m**2*s")
    units = {f"bend_{i}": "rad" for i in numbers} | {f"bend_{i}_velocity": "rad/s" for i in numbers}
    defaults = {
        "states": tuple(units),
        "units": units,
        "parameters": parameters,
        "constants": {"gravity_x": GRAVITY, "gravity_y": 0.0},
    }
    moments = {f"moment_{i}": "N*m" for i in numbers}
    return Mechanism.of(file, defaults, moments, partial(_laws, numbers))


def example(seed: int) -> Example:
    """Return a hanging limb of two sections that swings a small load about, for 6 s."""
    rng = np.random.default_rng(seed)
    file = {"template": "soft_arm", "constants": {"length": 0.4, "mass": 0.3}}
    truth = {"tip_mass": 0.05, "stiffness_1": 0.12, "damping_1": 0.006}
    truth |= {"stiffness_2": 0.07, "damping_2": 0.003}
    movement, noise = Movement(tones(rng, [0.3, 0.5], highest=2.0)), np.repeat([0.003, 0.03], 2)
    mover = Mover(mechanism(system_file_from(file)))
    return Example(file, mover.logged(movement, truth, np.arange(600) / 100, noise, rng), truth)


def _laws(numbers: range, names: Mapping[str, ca.SX], rates: ca.SX) -> tuple[ca.SX, ca.SX]:
    """Return the inverse dynamics by virtual work, over thin straight pieces and the tip's load."""
    bends, speeds, stiffness, damping = (
        vector(names, (form.format(i) for i in numbers))
        for form in ("bend_{}", "bend_{}_velocity", "stiffness_{}", "damping_{}")
    )
    section, count = names["length"] / len(numbers), len(numbers) * _PIECES
    step, mass = names["length"] / count, names["mass"] / count
    efforts = (stiffness * bends + damping * speeds) / section
    # Of each piece's far end: its slopes by the bends, and its specific force.
    lever, specific_force = ca.SX(2, len(numbers)), -vector(names, ("gravity_x", "gravity_y"))
    for piece in range(count):
        shares = ca.DM(np.clip((piece + 0.5) / _PIECES - np.arange(len(numbers)), 0, 1))
        angle, spin, spin_rate = (ca.dot(shares, each) for each in (bends, speeds, rates))
        along = step * ca.vertcat(ca.cos(angle), ca.sin(angle))
        across = ca.vertcat(-along[1], along[0])
        further, swing = across @ shares.T, across * spin_rate - along * spin**2
        efforts += mass * (lever + further / 2).T @ (specific_force + swing / 2)
        efforts += mass * step**2 / 12 * spin_rate * shares
        lever, specific_force = lever + further, specific_force + swing
    return speeds, efforts + names["tip_mass"] * lever.T @ specific_force
