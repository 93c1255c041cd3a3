"""A rigid body's inertia, written so that no values of its parameters are impossible.

Its mass is spread about its centre with the covariance L·Lᵀ, for a lower triangular L. Every L
gives moments of inertia that are positive and meet the triangle inequalities, so plain bounds
keep a fit physically consistent.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import casadi as ca
import numpy as np

from ferro_learn_ros.core.messages import Array

CENTRE = ("com_x", "com_y", "com_z")
SHAPE = {
    "spread_x": (0, 0),
    "spread_y": (1, 1),
    "spread_z": (2, 2),
    "shear_xy": (1, 0),
    "shear_xz": (2, 0),
    "shear_yz": (2, 1),
}
"""Each parameter's place in L."""
_MOMENTS = {
    "ixx": "{0}mass * ({0}shear_xy**2 + {0}spread_y**2 + {0}shear_xz**2 + {0}shear_yz**2"
    " + {0}spread_z**2)",
    "iyy": "{0}mass * ({0}spread_x**2 + {0}shear_xz**2 + {0}shear_yz**2 + {0}spread_z**2)",
    "izz": "{0}mass * ({0}spread_x**2 + {0}shear_xy**2 + {0}spread_y**2)",
    "ixy": "-{0}mass * {0}spread_x * {0}shear_xy",
    "ixz": "-{0}mass * {0}spread_x * {0}shear_xz",
    "iyz": "-{0}mass * ({0}shear_xy * {0}shear_xz + {0}spread_y * {0}shear_yz)",
}
TENSOR = (("ixx", "ixy", "ixz"), ("ixy", "iyy", "iyz"), ("ixz", "iyz", "izz"))
_THINNEST = 1e-3
"""m. A point mass, a rod or an impossible inertia is given this much spread."""


def geometry(prefix: str, centre: Array, covariance: Array, size: float) -> dict[str, Any]:
    """Return the parameters of a body's centre and shape, which may be off by `size`."""
    variances, axes = np.linalg.eigh(covariance)
    factor = np.linalg.cholesky(axes * np.maximum(variances, _THINNEST**2) @ axes.T)
    guesses = dict(zip(CENTRE, centre, strict=True)) | {n: factor[at] for n, at in SHAPE.items()}
    return {
        prefix + name: unknown(guess, 0 if "spread" in name else guess - size, guess + size, "m")
        for name, guess in guesses.items()
    }


def unknown(guess: float, lower: float, upper: float, unit: str) -> dict[str, Any]:
    """Return a parameter as a system file holds it."""
    return {"bounds": (float(lower), float(upper)), "guess": float(guess), "unit": unit}


def moments(prefix: str) -> dict[str, str]:
    """Return the definitions of a body's inertia about its centre, named as in a URDF."""
    return {prefix + name: text.format(prefix) for name, text in _MOMENTS.items()}


def wrench(
    names: Mapping[str, ca.SX], prefix: str, spin: ca.SX, spin_rate: ca.SX, acceleration: ca.SX
) -> tuple[ca.SX, ca.SX]:
    """Return the force and the torque about its origin that move a body, in its own frame.

    `acceleration` is what an accelerometer at the origin would read.
    """
    centre = ca.vertcat(*(names[prefix + name] for name in CENTRE))
    inertia = ca.blockcat([[names[prefix + name] for name in row] for row in TENSOR])
    swing = ca.cross(spin_rate, centre) + ca.cross(spin, ca.cross(spin, centre))
    force = names[prefix + "mass"] * (acceleration + swing)
    return force, inertia @ spin_rate + ca.cross(spin, inertia @ spin) + ca.cross(centre, force)


def turn(axis: Array, angle: ca.SX) -> ca.SX:
    """Return the rotation about a unit axis."""
    along = np.outer(axis, axis)
    across = ca.SX(ca.DM(np.eye(3) - along)) * ca.cos(angle)
    return ca.SX(ca.DM(along)) + across + ca.skew(ca.SX(ca.DM(axis))) * ca.sin(angle)


def rotation_of(quaternion: ca.SX) -> ca.SX:
    """Return its rotation, whatever its length, which noise and integration disturb."""
    cross = ca.skew(quaternion[1:])
    return ca.SX.eye(3) + 2 / ca.sumsqr(quaternion) * (quaternion[0] * cross + cross @ cross)
