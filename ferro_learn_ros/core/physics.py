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
    matrix = np.eye(3)
    for axis, angle in zip(np.eye(3), (roll, pitch, yaw), strict=True):
        x, y, z = math.sin(angle / 2) * axis
        matrix = quaternion_matrix(x, y, z, math.cos(angle / 2)) @ matrix
    return matrix


def quaternion_matrix(x: float, y: float, z: float, w: float) -> Array:
    """Return the rotation of a quaternion of any length. SciPy's would cost each node 30 MB."""
    cross = np.array([[0.0, -z, y], [z, 0.0, -x], [-y, x, 0.0]])
    matrix: Array = np.eye(3) + 2 / (x * x + y * y + z * z + w * w) * (w * cross + cross @ cross)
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


def finite(values: Array) -> bool:
    """Say whether a vector's values all are. On a few numbers, NumPy takes four times as long."""
    return math.isfinite(sum(values.tolist()))


def blend(dt: float, time_constant: float) -> float:
    """Return the share of the way that a first-order lag covers in `dt`."""
    return -math.expm1(-dt / time_constant)
