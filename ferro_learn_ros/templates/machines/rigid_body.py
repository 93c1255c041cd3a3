"""A free rigid body under gravity and a known wrench: a drone, a satellite, a thrown part."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import casadi as ca
import numpy as np

from ferro_learn_ros.core.physics import GRAVITY
from ferro_learn_ros.core.system_file import SystemFile, system_file_from
from ferro_learn_ros.model.machine import Machine
from ferro_learn_ros.templates.machines import Example
from ferro_learn_ros.templates.machines._bodies import (
    geometry,
    moments,
    rotation_of,
    unknown,
    wrench,
)
from ferro_learn_ros.templates.machines._examples import logged, tones
from ferro_learn_ros.templates.machines._mechanics import TWIST, WRENCH, Mechanism

_ATTITUDE = ("qw", "qx", "qy", "qz")
_PLACE = {"x": "m", "y": "m", "z": "m"}
DEFAULTS: dict[str, Any] = {
    "states": (*_PLACE, *_ATTITUDE, *TWIST),
    "units": _PLACE | TWIST | dict.fromkeys(moments(""), "kg*m**2"),
    "parameters": {
        "mass": unknown(10, 0.01, 1000, "kg"),
        **geometry("", np.zeros(3), 0.1**2 * np.eye(3), size=1.0),
    },
    "constants": {"g": GRAVITY},
    "definitions": moments(""),
}


def build(file: SystemFile) -> Machine:
    return mechanism(file).machine()


def mechanism(file: SystemFile) -> Mechanism:
    return Mechanism.of(file, DEFAULTS, WRENCH, laws)


def example(seed: int) -> Example:
    """Return a lopsided body of 4 kg that thrusters tumble in free fall, for 10 s."""
    rng = np.random.default_rng(seed)
    file = {"template": "rigid_body", "constants": {"g": 0.0}, "hold": True}
    truth = {"mass": 4.0, "com_x": 0.05, "com_y": -0.03, "com_z": 0.08}
    truth |= {"spread_x": 0.2, "spread_y": 0.14, "spread_z": 0.09}
    truth |= {"shear_xy": 0.04, "shear_xz": -0.03, "shear_yz": 0.05}
    push = tones(rng, [4, 4, 4, 0.4, 0.4, 0.4], highest=1.5)
    noise = [0.002] * 7 + [0.01] * 6
    machine, start, time = build(system_file_from(file)), np.eye(13)[3], np.arange(500) / 50
    return Example(
        file, logged(machine, truth, start, lambda t, _: push(t), time, noise, rng), truth
    )


def laws(names: Mapping[str, ca.SX], rates: ca.SX) -> tuple[ca.SX, ca.SX]:
    attitude, twist = (ca.vertcat(*(names[name] for name in keys)) for keys in (_ATTITUDE, TWIST))
    scalar, vector, velocity, spin = attitude[0], attitude[1:], twist[:3], twist[3:]
    rotation = rotation_of(attitude)
    turning = ca.vertcat(-ca.dot(vector, spin), scalar * spin + ca.cross(vector, spin)) / 2
    specific_force = rates[:3] + ca.cross(spin, velocity) + names["g"] * rotation[2, :].T
    efforts = ca.vertcat(*wrench(names, "", spin, rates[3:], specific_force))
    return ca.vertcat(rotation @ velocity, turning), efforts
