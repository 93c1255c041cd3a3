"""Constants and small formulas that every layer needs."""

from __future__ import annotations

import math

import numpy as np

from ferro_learn_ros.core.messages import Array

GRAVITY = 9.81
"""m/s²."""


def wrap(angle: float) -> float:
    """Return the same angle between -π and π."""
    return (angle + math.pi) % math.tau - math.pi


def rotation(roll: float, pitch: float, yaw: float) -> Array:
    """Return the matrix that takes vectors out of a frame with these URDF angles."""
    cr, cp, cy = map(math.cos, (roll, pitch, yaw))
    sr, sp, sy = map(math.sin, (roll, pitch, yaw))
    return np.array(
        [
            [cy * cp, cy * sp * sr - sy * cr, cy * sp * cr + sy * sr],
            [sy * cp, sy * sp * sr + cy * cr, sy * sp * cr - cy * sr],
            [-sp, cp * sr, cp * cr],
        ]
    )


def angles(matrix: Array) -> tuple[float, float, float]:
    """Return the roll, pitch and yaw of a `rotation`, to four decimals, as a file would hold."""
    pitch = math.asin(min(max(-matrix[2, 0], -1.0), 1.0))
    if abs(matrix[2, 0]) > 1 - 1e-8:  # roll and yaw then turn about one axis
        roll, yaw = 0.0, math.atan2(-matrix[0, 1], matrix[1, 1])
    else:
        roll, yaw = math.atan2(matrix[2, 1], matrix[2, 2]), math.atan2(matrix[1, 0], matrix[0, 0])
    roll, pitch, yaw = (round(-a if a < -3.1414 else a, 4) + 0.0 for a in (roll, pitch, yaw))
    return roll, pitch, yaw


def clamp(values: Array, largest: Array | float) -> Array:
    """Return the values within ±`largest`. On a few numbers, np.clip takes five times as long."""
    return np.minimum(np.maximum(values, -largest), largest)


def blend(dt: float, time_constant: float) -> float:
    """Return the share of the way that a first-order lag covers in `dt`."""
    return -math.expm1(-dt / time_constant)
