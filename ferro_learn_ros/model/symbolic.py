"""Small CasADi expressions that the models, the filter and the controllers share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import casadi as ca


def dense_function(name: str, arguments: Sequence[ca.SX], results: Sequence[ca.SX]) -> ca.Function:
    """Return a function with dense results, as a `Kernel` needs."""
    return ca.Function(name, arguments, [ca.densify(each) for each in results], {"cse": True})


def clip(values: Any, lower: Any, upper: Any) -> ca.SX:
    """Return the values within the bounds. NaN becomes the lower bound."""
    return ca.fmin(ca.fmax(values, lower), upper)


def wrapped(angle: ca.SX) -> ca.SX:
    """Return the same angle between -π and π."""
    return ca.atan2(ca.sin(angle), ca.cos(angle))


def rotated(vectors: ca.SX, angles: Any) -> ca.SX:
    """Return planar vectors, one a column, rotated anticlockwise."""
    (x, y), cos, sin = ca.vertsplit(vectors), ca.cos(angles), ca.sin(angles)
    return ca.vertcat(cos * x - sin * y, sin * x + cos * y)


def in_frame(vector: ca.SX, yaw: ca.SX) -> ca.SX:
    """Return a planar vector in a frame that is rotated by `yaw`."""
    (x, y), cos, sin = ca.vertsplit(vector), ca.cos(yaw), ca.sin(yaw)
    return ca.vertcat(cos * x + sin * y, cos * y - sin * x)
