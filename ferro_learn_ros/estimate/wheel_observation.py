"""What the wheels say about the body's motion, slip and scrub included.

The tyres' forces must add up to what the accelerometer feels. Each tyre pushes against its own
slip, no harder for slipping more, so that balance is a weighted mean of the wheels in which a
spinning one hardly counts. With grip it is plain odometry; in a skid steer's turn it finds the
drift; when all wheels spin it says next to nothing, and says so.
"""

from __future__ import annotations

from dataclasses import dataclass

import casadi as ca
import numpy as np

from ferro_learn_ros.core.messages import Array, Numbers
from ferro_learn_ros.core.physics import GRAVITY
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.templates.vehicle import WHEELS, Vehicle

_CREEP = 0.012
"""m/s of slip at which a stiff tyre gives most of its force."""
_SHARING_DOUBT = 0.05
"""Share of the friction by which the balance errs, as the load is not shared evenly."""
_DEMAND_DOUBT = 0.3
"""Share of the measured force by which it errs, as the friction is not known exactly."""
_SOFTNESS = 0.001
"""Share of its speed by which a soft tyre may creep, for each m/s² that it transmits."""
_LEAST_FRICTION = 0.1
"""A lower estimate must not excuse any amount of slip."""
_UNREAD_SHARE = 1e-4
"""The weight of a wheel that was not read: next to none, but the balance keeps a solution."""


@dataclass(frozen=True)
class Rolling:
    """One reading of the wheels, against the twist that was expected."""

    error: Array
    """The twist that the wheels imply, less the expected one."""
    doubt: Array
    """How wrong the tyre model may make that twist."""
    sensitivity: Array
    """That twist's variance for each unit of variance in a tread's speed."""
    treads: Array
    """m/s of each wheel; one that was not read is taken to roll."""
    slip: Array
    """m/s by which each tread outruns the ground, beyond scrub."""
    turning: Array
    """How much each tread's speed depends on the separation, 1/s."""
    tread_map: Array
    """How much it depends on the twist: a row for each of vx, vy and yaw rate."""
    side_slip: float
    scrub: float
    """m/s at which the tyres must slide to turn as they do."""
    arm: float
    """m/s of tread for each rad/s of yaw rate, RMS over the wheels."""

    @property
    def yaw_rate(self) -> float:
        """The yaw rate by the wheels alone."""
        turn = self.tread_map[2]
        return float(turn @ self.treads / (turn @ turn))

    def plain_twist(self) -> Array:
        """Return the twist of plain wheel odometry, which knows no slip."""
        return np.asarray(np.linalg.lstsq(self.tread_map.T, self.treads, rcond=None)[0])


class Odometer:
    """Turns wheel speeds into a measurement of the twist."""

    def __init__(self, vehicle: Vehicle) -> None:
        self._kernel = Kernel(_rolling(vehicle))

    def read(self, twist: Numbers, force: Array, treads: Array, values: Array) -> Rolling:
        """Compare tread speeds, NaN where unread, with a twist under a specific force (x, y)."""
        body, wheels, rest = self._kernel(twist, force, treads, values)
        return Rolling(
            body[0], body[1], body[2], wheels[0], wheels[1], wheels[2], wheels[3:], *rest.tolist()
        )


def _rolling(vehicle: Vehicle) -> ca.Function:
    drive, p, twist, count = vehicle.drive, vehicle.p, vehicle.twist, vehicle.wheel_count
    force, measured = ca.SX.sym("force", 2), ca.SX.sym("measured", count)
    expected = drive.treads(twist, p)
    read = ca.fabs(measured) < ca.inf
    treads = ca.if_else(read, measured, expected)
    slips = ca.substitute(vehicle.slips, [vehicle.state[WHEELS]], [treads / p["wheel_radius"]])

    demand = force / ca.fmax(GRAVITY * ca.fmax(vehicle.ground, _LEAST_FRICTION), ca.norm_2(force))
    maps = [g[:, :2] for g in vehicle.slip_maps]
    shares = (read + _UNREAD_SHARE) / ca.sum1(read + _UNREAD_SHARE)
    rates = [shares[i] / ca.sqrt(ca.sumsqr(slip) + _CREEP**2) for i, slip in enumerate(slips)]
    yielding = ca.inv(sum(c * g.T @ g for c, g in zip(rates, maps, strict=True)))
    unbalanced = demand + sum(c * g.T @ s for c, g, s in zip(rates, maps, slips, strict=True))
    doubt = ca.diag(yielding) * (_SHARING_DOUBT + _DEMAND_DOUBT * ca.norm_2(demand))
    doubt += _SOFTNESS * ca.fabs(twist[0]) * ca.norm_2(force)

    tread_map = ca.jacobian(expected, twist)
    turn = tread_map[:, 2]
    error = ca.vertcat(-yielding @ unbalanced, ca.dot(turn, treads - expected) / ca.sumsqr(turn))
    sensitivity = ca.vertcat(1, 1, count / ca.sumsqr(turn)) / ca.fmax(ca.sum1(read), 1e-6)
    scrub = ca.mmax(ca.vertcat(*map(ca.norm_2, drive.slips(twist, expected, p))))
    turning = ca.jacobian(expected, p["wheel_separation"])
    results = [
        ca.horzcat(error, ca.vertcat(doubt, 0), sensitivity),
        ca.horzcat(treads, treads - expected, turning, tread_map),
        ca.vertcat(0 if drive.sideways else twist[1], scrub, ca.sqrt(ca.sumsqr(turn) / count)),
    ]
    return vehicle.function("rolling", [twist, force, measured, vehicle.values], results)
