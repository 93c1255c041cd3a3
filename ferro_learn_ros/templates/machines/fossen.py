"""Fossen's model of a vessel: M·ν̇ + C(ν)·ν + D(ν)·ν + g(η) = τ.

The origin is the centre of mass, and the axes are planes of symmetry, so M and D are diagonal.
A steady current, `current_x`, `current_y` and `current_z`, makes ν the velocity through the water.
Frames follow REP 103: z points up, where the marine literature has it down.
"""

from __future__ import annotations

from collections.abc import Mapping

import casadi as ca
import numpy as np

from ferro_learn_ros.core.physics import GRAVITY
from ferro_learn_ros.core.system_file import SystemFile, system_file_from
from ferro_learn_ros.model.machine import Machine
from ferro_learn_ros.templates.machines import Example
from ferro_learn_ros.templates.machines._bodies import turn, unknown
from ferro_learn_ros.templates.machines._examples import logged, tones
from ferro_learn_ros.templates.machines._mechanics import TWIST, WRENCH, Mechanism, required, vector

_POSE = {"x": "m", "y": "m", "z": "m", "roll": "rad", "pitch": "rad", "yaw": "rad"}
_DRY = dict(zip(TWIST, ("mass", "mass", "mass", "ixx", "iyy", "izz"), strict=True))
"""The inertia along each axis, out of the water."""
_CURRENT = ("current_x", "current_y", "current_z")
_COEFFICIENTS = {
    # The upper bound in units of the dry inertia; the unit along an axis, and about one.
    "added_mass": (5.0, "kg", "kg*m**2"),
    "linear_drag": (20.0, "N*s/m", "N*m*s"),
    "quadratic_drag": (50.0, "kg/m", "kg*m**2"),
}


def build(file: SystemFile) -> Machine:
    return mechanism(file).machine()


def example(seed: int) -> Example:
    """Return a small underwater vehicle that its thrusters shake on every axis, for 40 s."""
    rng = np.random.default_rng(seed)
    constants = {"mass": 12.0, "ixx": 0.25, "iyy": 0.3, "izz": 0.35}
    file = {"template": "fossen", "constants": constants, "hold": True}
    coefficients = {
        "added_mass": (6.0, 10.0, 15.0, 0.15, 0.18, 0.2),
        "linear_drag": (8.0, 10.0, 12.0, 0.5, 0.6, 0.7),
        "quadratic_drag": (25.0, 35.0, 45.0, 0.8, 1.0, 1.2),
    }
    truth = {"net_buoyancy": 2.0, "buoyancy_z": 0.04}
    for kind, values in coefficients.items():
        truth |= {f"{kind}_{axis}": value for axis, value in zip(TWIST, values, strict=True)}
    push = tones(rng, [20, 20, 20, 1.2, 1.2, 1.5], highest=0.6)
    noise = [0.02] * 3 + [0.005] * 3 + [0.01] * 6
    machine, time = build(system_file_from(file)), np.arange(1000) / 25
    log = logged(machine, truth, np.zeros(12), lambda t, _: push(t), time, noise, rng)
    return Example(file, log, truth)


def mechanism(file: SystemFile) -> Mechanism:
    reason = (
        "Motion shows only the sum of the vessel's own inertia and the added mass, so mass, ixx, "
        "iyy and izz must be known."
    )
    dry = dict(zip(_DRY.values(), required(file, reason, *_DRY.values()), strict=True))
    parameters = {
        f"{kind}_{axis}": unknown(
            dry[own] / 2, 0, most * dry[own], along if own == "mass" else about
        )
        for kind, (most, along, about) in _COEFFICIENTS.items()
        for axis, own in _DRY.items()
    }
    weight, size = dry["mass"] * GRAVITY, (dry["ixx"] / dry["mass"]) ** 0.5
    parameters["net_buoyancy"] = unknown(0, -weight / 4, weight / 4, "N")
    parameters["buoyancy_z"] = unknown(size / 10, -size, 2 * size, "m")
    defaults = {
        "states": (*_POSE, *TWIST),
        "units": _POSE | TWIST,
        "angles": ("roll", "yaw"),
        "parameters": parameters,
        "constants": {"g": GRAVITY, **dict.fromkeys(("buoyancy_x", "buoyancy_y", *_CURRENT), 0.0)},
    }
    return Mechanism.of(file, defaults, WRENCH, _laws)


def _laws(names: Mapping[str, ca.SX], rates: ca.SX) -> tuple[ca.SX, ca.SX]:
    twist, dry = (ca.vertcat(*(names[name] for name in keys)) for keys in (TWIST, _DRY.values()))
    added, linear, quadratic = (
        ca.vertcat(*(names[f"{kind}_{axis}"] for axis in TWIST)) for kind in _COEFFICIENTS
    )
    roll, pitch = names["roll"], names["pitch"]
    about_x, about_y, about_z = np.eye(3)
    tilt = turn(about_y, pitch) @ turn(about_x, roll)
    attitude, spin = turn(about_z, names["yaw"]) @ tilt, twist[3:]
    over_ground, current = twist[:3], attitude.T @ vector(names, _CURRENT)
    velocity = over_ground - current
    twist = ca.vertcat(velocity, spin)
    momentum, rates = (dry + added) * twist, rates + ca.vertcat(ca.cross(spin, current), 0, 0, 0)

    # Kirchhoff's equations. The last term is the Munk moment, which turns a hull broadside on.
    coriolis = ca.vertcat(
        ca.cross(spin, momentum[:3]),
        ca.cross(spin, momentum[3:]) + ca.cross(velocity, momentum[:3]),
    )
    up, lift = tilt[2, :].T, names["net_buoyancy"]
    lever = ca.vertcat(*(names[f"buoyancy_{axis}"] for axis in "xyz"))
    restoring = ca.vertcat(lift * up, (names["mass"] * names["g"] + lift) * ca.cross(lever, up))
    drag = (linear + quadratic * ca.fabs(twist)) * twist

    level = turn(about_x, roll) @ spin
    pose_rates = ca.vertcat(
        attitude @ over_ground,
        level[0] + ca.tan(pitch) * level[2],
        level[1],
        level[2] / ca.cos(pitch),
    )
    return pose_rates, (dry + added) * rates + coriolis + drag - restoring
