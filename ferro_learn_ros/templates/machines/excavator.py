"""An excavator's arm from its URDF, whose bucket cuts level soil.

The soil resists the edge's motion by the fundamental equation of earthmoving (Reece, 1964). At a
depth d, the force is width·(c·Nc·d + γ·Nγ·d²), and each product is one parameter here.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import casadi as ca
import numpy as np

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.system_file import SystemFile, system_file_from
from ferro_learn_ros.model.machine import Machine
from ferro_learn_ros.templates.machines import Example, chain
from ferro_learn_ros.templates.machines._arm import urdf_of
from ferro_learn_ros.templates.machines._bodies import unknown
from ferro_learn_ros.templates.machines._examples import Movement, Mover, tones
from ferro_learn_ros.templates.machines._mechanics import Mechanism, required

_MORE = {
    "options": {"fit": ("mass", "friction")},
    "parameters": {
        "cutting_resistance": unknown(5e4, 0, 5e5, "Pa"),
        "depth_resistance": unknown(1e5, 0, 1e6, "Pa/m"),
    },
    "constants": {**dict.fromkeys(chain.TIP, 0.0), "ground_height": 0.0},
}
_DEPTH_ROUNDING, _CREEP = 0.01, 0.05
"""The depth in m, and the speed in m/s, over which the soil's force builds up."""
_ARM = {"boom": (5.7, 1800.0, 4e5), "stick": (2.9, 900.0, 1.6e5), "bucket": (1.4, 700.0, 8e4)}
"""Of a 20-tonne machine: each link's length and mass, and its joint's greatest torque."""
_PIVOT = 1.8
"""m from the ground to its boom's foot."""


def build(file: SystemFile) -> Machine:
    return mechanism(file).machine()


def mechanism(file: SystemFile) -> Mechanism:
    required(file, "It is the length of the cutting edge, in m.", "bucket_width")
    if not {*file.constants, *file.parameters} & set(chain.TIP):
        raise InputError(
            "constants: give tip_x, tip_y and tip_z, the middle of the cutting edge in the frame "
            "of the URDF's last moving link."
        )
    return chain.mechanism(file, _MORE, _soil)


def example(seed: int) -> Example:
    """Return a 20-tonne machine whose bucket rakes in and out of the ground for 15 s."""
    rng, file = np.random.default_rng(seed), sized(1.0)
    arm = mechanism(system_file_from(file))
    truth = {name: each.start * rng.uniform(0.7, 1.3) for name, each in arm.file.parameters.items()}
    truth |= {name: 4 * value for name, value in truth.items() if "joint" in name}  # Seals drag.
    movement, noise = digging(rng, np.ones(3), highest=0.4), np.repeat([0.001, 0.005], 3)
    return Example(file, Mover(arm).logged(movement, truth, np.arange(750) / 50, noise, rng), truth)


def sized(scale: float) -> dict[str, Any]:
    """Return the system file of a machine whose lengths are `scale` times a 20-tonne one's."""
    links, offset = [], f"0 0 {_PIVOT * scale:.4g}"
    for length, mass, torque in _ARM.values():
        centre = f"{0.45 * length * scale:.4g} 0 {0.05 * length * scale:.4g}"
        links.append(("0 -1 0", offset, mass * scale**3, centre, torque * scale**4))
        offset = f"{length * scale:.4g} 0 0"
    constants = {"tip_x": _ARM["bucket"][0] * scale, "bucket_width": 1.2 * scale}
    urdf = urdf_of(links, 9 * scale, list(_ARM))
    return {"template": "excavator", "urdf": urdf, "constants": constants}


def digging(rng: np.random.Generator, vigour: Array, highest: float) -> Movement:
    """Return such a machine's strokes about a pose in which its edge is just in the ground."""
    strokes = tones(rng, vigour * [0.05, 0.2, 0.3], highest)
    return Movement(lambda time: strokes(time) + np.array([0.38, -1.7, -0.4]))


def _soil(names: Mapping[str, ca.SX], edge: ca.SX, velocity: ca.SX) -> ca.SX:
    below = names["ground_height"] - edge[2]
    depth = (below + ca.sqrt(below**2 + _DEPTH_ROUNDING**2)) / 2
    pressure = names["cutting_resistance"] + names["depth_resistance"] * depth
    heading = velocity / ca.sqrt(ca.sumsqr(velocity) + _CREEP**2)
    return -names["bucket_width"] * depth * pressure * heading
