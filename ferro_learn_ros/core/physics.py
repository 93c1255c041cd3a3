"""Constants and small formulas that every layer needs."""

from __future__ import annotations

import math
import warnings

import numpy as np

from ferro_learn_ros.core.messages import Array

GRAVITY = 9.81
"""m/s²."""


def wrap(angle: float) -> float:
    """Return the same angle between -π and π."""
    return (angle + math.pi) % math.tau - math.pi


def rotation(roll: float, pitch: float, yaw: float) -> Array:
    """Return the matrix that takes vectors out of a frame with these URDF angles."""
    from scipy.spatial.transform import Rotation  # Slow to import, and most nodes never need it.

    matrix: Array = Rotation.from_euler("xyz", [roll, pitch, yaw]).as_matrix()
    return matrix


def angles(matrix: Array) -> tuple[float, float, float]:
    """Return the roll, pitch and yaw of a `rotation`, to four decimals, as a file would hold."""
    from scipy.spatial.transform import Rotation

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Gimbal lock")  # Any of the equivalent angles will do.
        found = Rotation.from_matrix(matrix).as_euler("xyz").tolist()
    roll, pitch, yaw = (round(-a if a < -3.1414 else a, 4) + 0.0 for a in found)
    return roll, pitch, yaw


def moved_by(poses: Array, offset: complex) -> Array:
    """Return poses, or one, of the point that lies x + iy from them in their own frames."""
    shift = offset * np.exp(1j * poses[..., 2])
    moved: Array = poses + np.stack([shift.real, shift.imag, 0 * shift.real], axis=-1)
    return moved


def clamp(values: Array, largest: Array | float) -> Array:
    """Return the values within ±`largest`. On a few numbers, np.clip takes five times as long."""
    return np.minimum(np.maximum(values, -largest), largest)


def blend(dt: float, time_constant: float) -> float:
    """Return the share of the way that a first-order lag covers in `dt`."""
    return -math.expm1(-dt / time_constant)
