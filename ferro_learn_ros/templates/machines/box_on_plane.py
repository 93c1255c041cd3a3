"""A cube that falls, bounces, tumbles and slides on a level plane.

Its velocity is in the world's frame, and its angular velocity in its own.
"""

from __future__ import annotations

import casadi as ca
import numpy as np

from ferro_learn_ros.core.system_file import SystemFile
from ferro_learn_ros.model.contact.machine import ContactMachine, with_contacts
from ferro_learn_ros.model.contact.mechanism import Contact, ContactMechanism
from ferro_learn_ros.model.machine import build_machine, namespace
from ferro_learn_ros.templates.machines import Example, filled
from ferro_learn_ros.templates.machines._bodies import rotation_of
from ferro_learn_ros.templates.machines._contact import LAWS, check_positive, simulated

_STATES = ("x", "y", "z", "qw", "qx", "qy", "qz", "vx", "vy", "vz", "wx", "wy", "wz")
_DEFAULTS = {
    "states": _STATES,
    "parameters": {**LAWS, "plane_height": {"bounds": [-1, 1], "unit": "m"}},
    "constants": {"g": 9.81, "edge_radius": 0.0},
    "equations": {
        "x": "vx",
        "y": "vy",
        "z": "vz",
        "vx": "0",
        "vy": "0",
        "vz": "-g",
        "qw": "-(qx*wx + qy*wy + qz*wz) / 2",
        "qx": "(qw*wx + qy*wz - qz*wy) / 2",
        "qy": "(qw*wy + qz*wx - qx*wz) / 2",
        "qz": "(qw*wz + qx*wy - qy*wx) / 2",
        # A cube's inertia is the same about every axis, so nothing is gyroscopic.
        "wx": "0",
        "wy": "0",
        "wz": "0",
    },
    "units": dict(zip(_STATES, 3 * ["m"] + 4 * [""] + 3 * ["m/s"] + 3 * ["rad/s"], strict=True)),
}


def build(file: SystemFile) -> ContactMachine:
    """Build it from the constants `half_width`, `mass` and `inertia`.

    With an `edge_radius`, each corner is a ball, which touches at its lowest point.
    """
    file = filled(file, _DEFAULTS)
    check_positive(file, "half_width", "mass", "inertia")
    machine = build_machine(file)
    x, u, p = machine.symbols()
    names, anchor = namespace(file, x, u, p), ca.SX.sym("anchor", 7)
    rotation, radius, contacts = rotation_of(x[3:7]), names["edge_radius"], []
    for corner in _lowest_face(rotation_of(anchor[3:7])[2, :].T):
        arm = (names["half_width"] - radius) * corner - radius * rotation[2, :].T
        velocity = x[7:10] + rotation @ ca.cross(x[10:13], arm)
        gap = x[2] + rotation[2, :] @ arm - names["plane_height"]
        slide = velocity[0], velocity[1]
        contacts.append(Contact(gap, names["restitution"], names["friction"], slide))
    masses = ca.diag(ca.vertcat(*[names["mass"]] * 3, *[names["inertia"]] * 3))
    rates, speeds = machine.system.dynamics(x, u, p, 0), tuple(range(7, 13))
    return with_contacts(
        machine, ContactMechanism(x, u, p, rates, speeds, masses, contacts, anchor, (3,))
    )


def example(seed: int) -> Example:
    """Return six tosses of a 10 cm cube."""
    rng = np.random.default_rng(seed)
    turns = rng.normal(size=(6, 4))
    starts = np.hstack([
        rng.uniform([0, 0, 0.12], [0, 0, 0.25], (6, 3)),
        turns / np.linalg.norm(turns, axis=1, keepdims=True),
        rng.uniform([-1.5, -1.5, -0.5, -5, -5, -5], [1.5, 1.5, 0.5, 5, 5, 5], (6, 6)),
    ])  # fmt: skip
    file = {
        "template": "box_on_plane",
        "constants": {"half_width": 0.05, "mass": 0.4, "inertia": 7e-4},
    }
    truth = {"friction": 0.25, "restitution": 0.3, "plane_height": 0.01}
    return simulated(file, truth, starts, duration=0.7, noise=0.001, rng=rng)


def _lowest_face(up: ca.SX) -> list[ca.SX]:
    """Return the corners of the face that looks most downward, for the others cannot touch."""
    size = ca.fabs(up)
    on_x = size[0] >= ca.fmax(size[1], size[2])
    on_y = (1 - on_x) * (size[1] >= size[2])
    axis = ca.vertcat(on_x, on_y, 1 - on_x - on_y)
    centre = axis * (2 * (up < 0) - 1)
    first, second = axis[[2, 0, 1]], axis[[1, 2, 0]]
    # Opposite corners follow each other, which halves the sweeps.
    return [centre + a * first + b * second for a, b in ((1, 1), (-1, -1), (1, -1), (-1, 1))]
