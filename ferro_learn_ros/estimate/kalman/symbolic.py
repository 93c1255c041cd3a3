"""What the filter's CasADi models share.

Each is written for the state `x` plus an error `dx`, and is differentiated at dx = 0. Where an
error multiplies a measured signal, it multiplies the signal's `excitation` instead. Its noise
would otherwise pass for information, and calibrate a robot that stands still.
"""

from __future__ import annotations

from functools import cache
from typing import Any, TypeVar

import casadi as ca
import numpy as np

from ferro_learn_ros.estimate.kalman.state import SIZE, Signals
from ferro_learn_ros.estimate.tuning import tuning
from ferro_learn_ros.model.symbolic import clip
from ferro_learn_ros.templates.drives import Drive

_T = TypeVar("_T", bound=tuple[Any, ...])

x, dx = ca.SX.sym("x", SIZE), ca.SX.sym("dx", SIZE)


def symbols(kind: type[_T]) -> tuple[ca.SX, _T]:
    """Return a vector of symbols, and the same by their names."""
    vector = ca.SX.sym(kind.__name__, len(kind.__annotations__))
    return vector, kind(*ca.vertsplit(vector))


def value(expression: ca.SX) -> ca.SX:
    """Return an expression at dx = 0."""
    return ca.substitute(expression, dx, ca.SX.zeros(SIZE))


def jacobian(expression: ca.SX) -> ca.SX:
    """Return an expression's derivative by the state."""
    return value(ca.jacobian(expression, dx))


def excitation(signal: Any, least: Any) -> ca.SX:
    """Return a signal where it stands clear of its noise, and else zero."""
    return signal * (ca.fabs(signal) > least)


def clipped(values: ca.SX, largest: Any) -> ca.SX:
    """Return the values within ±`largest`."""
    return clip(values, -largest, largest)


def shrunk(values: ca.SX, by: Any) -> ca.SX:
    """Return the values moved towards zero: a soft threshold."""
    return values - clipped(values, by)


def left_of(vector: ca.SX) -> ca.SX:
    """Return a vector rotated by a right angle."""
    return ca.vertcat(-vector[1], vector[0])


def gained(then: Signals, now: Signals) -> ca.SX:
    """Return the velocity that was gained between two times, by the present bias and tilt.

    With those that were then believed, a late reading would correct the same error again.
    """
    integrated = ca.vertcat(now.gained_x - then.gained_x, now.gained_y - then.gained_y)
    return integrated - (now.elapsed - then.elapsed) * ca.vertcat(now.offset_x, now.offset_y)


def geometry(drive: Drive, separation: Any) -> dict[str, Any]:
    """Return the parameters that a drive's kinematics need."""
    sizes = {"track": drive.robot.wheel_separation, "wheelbase": drive.robot.wheelbase or 0.0}
    return {"wheel_separation": separation, **sizes}


def tread_map(drive: Drive, separation: Any) -> ca.SX:
    """Return how a twist moves each tread, and then the body across its wheels."""
    sizes = geometry(drive, separation)
    treads = ca.horzcat(*(drive.treads(ca.SX(unit), sizes) for unit in np.eye(3)))
    return ca.vertcat(treads, ca.horzcat(0, 0 if drive.sideways else 1, 0))


def turn_error(drive: Drive, yaw_rate: Any, speed: ca.SX, arm: ca.SX) -> ca.SX:
    """Return the rad/s by which calibrated wheels still misjudge the yaw rate."""
    always, by_speed, _ = tuning.rolling_error
    share = tuning.turn_error * drive.separation_accuracy
    return share * ca.fabs(yaw_rate) + (always + by_speed * ca.fabs(speed)) / (2 * arm)


@cache
def inverse(size: int) -> ca.Function:
    """Return a small covariance -> its inverse, far quicker than NumPy, and raising nothing."""
    matrix = ca.SX.sym("matrix", size, size)
    solved = ca.ldl_solve(ca.SX(np.eye(size)), *ca.ldl(matrix, False))
    return ca.Function("inverse", [matrix], [solved])
