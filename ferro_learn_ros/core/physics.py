"""Constants and small formulas that every layer needs."""

from __future__ import annotations

import math

GRAVITY = 9.81
"""m/s²."""


def wrap(angle: float) -> float:
    """Return the same angle between -π and π."""
    return (angle + math.pi) % math.tau - math.pi


def blend(dt: float, time_constant: float) -> float:
    """Return the share of the way that a first-order lag covers in `dt`."""
    return -math.expm1(-dt / time_constant)
