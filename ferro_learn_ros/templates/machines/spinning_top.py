"""A gyroscope: a ball that spins on a rod from a fixed pivot, and can hit the wall at x = `wall`.

From upright, it turns by `roll` about x, then by `pitch` about its new y, then by `spin` about the
rod. So the angles are singular only where the rod points along x.
"""

from __future__ import annotations

import casadi as ca
import numpy as np

from ferro_learn_ros.core.system_file import SystemFile
from ferro_learn_ros.model.contact.machine import ContactMachine
from ferro_learn_ros.model.contact.mechanism import Contact
from ferro_learn_ros.templates.machines import Example, _contact, filled

_SIZES = {"mass": 1.0, "length": 0.3, "radius": 0.2, "inertia": 0.016}
"""The ball's: `length` is from the pivot to its centre, and `inertia` is about that centre."""


def build(file: SystemFile) -> ContactMachine:
    """Build it."""
    states = _contact.coordinates(dict.fromkeys(("roll", "pitch", "spin"), "rad"))
    constants = {"g": 9.81, "wall": 0.25, **_SIZES}
    file = filled(file, {**states, "constants": constants, "parameters": _contact.LAWS})
    _contact.check_positive(file, *_SIZES)
    return _contact.from_energies(file, _describe)


def example(seed: int) -> Example:
    """Return twelve runs in which it leans toward the wall."""
    rng = np.random.default_rng(seed)
    starts = rng.uniform([-0.2, 0.08, -3, -0.3, 2, 120], [0.2, 0.15, 3, 0.3, 3, 150], (12, 6))
    file, truth = {"template": "spinning_top"}, {"friction": 0.1, "restitution": 0.8}
    return _contact.simulated(file, truth, starts, duration=0.7, noise=0.01, rng=rng)


def _describe(names: _contact.Names, q: ca.SX, v: ca.SX) -> _contact.Energies:
    roll, pitch = q[0], q[1]
    axis = ca.vertcat(ca.sin(pitch), -ca.sin(roll) * ca.cos(pitch), ca.cos(roll) * ca.cos(pitch))
    turning = ca.vertcat(v[0], v[1] * ca.cos(roll), v[1] * ca.sin(roll)) + v[2] * axis
    centre = names["length"] * axis
    moving = ca.jtimes(centre, q, v)
    kinetic = (names["mass"] * ca.sumsqr(moving) + names["inertia"] * ca.sumsqr(turning)) / 2
    surface = moving + ca.cross(turning, ca.vertcat(names["radius"], 0, 0))
    gap = names["wall"] - names["radius"] - centre[0]
    wall = Contact(gap, names["restitution"], names["friction"], [surface[1], surface[2]])
    return kinetic, names["mass"] * names["g"] * centre[2], [wall]
