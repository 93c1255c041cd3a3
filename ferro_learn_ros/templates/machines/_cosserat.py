"""What the static and the dynamic Cosserat rod share: a planar cantilever, loaded at its tip.

Along the unstretched length s, the centre line is (x, y) and the cross-section's angle is theta.
The rod beyond s pulls with the force (nx, ny), in the world's frame, and the moment m.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.system_file import SystemFile
from ferro_learn_ros.templates.machines import filled

LENGTH = 0.4
"""m, of the examples' rod: a soft bellows, which visibly stretches and shears."""
TRUTH = {"axial_stiffness": 40.0, "shear_stiffness": 15.0, "bending_stiffness": 0.2}
BOUNDS = {
    "axial_stiffness": {"bounds": [5.0, 200.0], "unit": "N"},
    "shear_stiffness": {"bounds": [2.0, 100.0], "unit": "N"},
    "bending_stiffness": {"bounds": [0.02, 1.0], "unit": "N*m^2"},
}
NOISE = np.array([3e-4, 3e-4, 3e-3])
"""Of x, y and theta, as motion capture has."""


def rod(
    file: SystemFile, inertia: tuple[str, str, str], constants: Mapping[str, float]
) -> SystemFile:
    """Return the rod's equations. `inertia` is what the forces and the moments add up to."""
    if set(file.coordinates) - {"t"} != {"s"}:
        raise InputError("coordinates: give the rod's length, as in {s: [0, 0.4]}.")
    keys: dict[str, Any] = {
        "states": ["x", "y", "theta", "nx", "ny", "m"],
        "inputs": ["force_x", "force_y"],
        "parameters": BOUNDS,
        "constants": {"weight_x": 0.0, "weight_y": 0.0, **constants},
        "definitions": {
            "stretch": "1 + (nx*cos(theta) + ny*sin(theta)) / axial_stiffness",
            "shear": "(ny*cos(theta) - nx*sin(theta)) / shear_stiffness",
        },
        "constraints": [
            "x_s - stretch*cos(theta) + shear*sin(theta)",
            "y_s - stretch*sin(theta) - shear*cos(theta)",
            "theta_s - m / bending_stiffness",
            f"nx_s + weight_x - ({inertia[0]})",
            f"ny_s + weight_y - ({inertia[1]})",
            f"m_s + x_s*ny - y_s*nx - ({inertia[2]})",
        ],
        "boundary": {
            "s": {"lower": ["x", "y", "theta"], "upper": ["nx - force_x", "ny - force_y", "m"]}
        },
        "units": {"x": "m", "y": "m", "theta": "rad", "nx": "N", "ny": "N", "m": "N*m"},
    }
    return filled(file, keys)


def turned(angle: Array, x: Array | float, y: Array | float) -> Array:
    """Return a vector, turned by an angle."""
    return np.array([x * np.cos(angle) - y * np.sin(angle), x * np.sin(angle) + y * np.cos(angle)])
