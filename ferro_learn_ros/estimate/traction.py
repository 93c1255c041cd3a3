"""What each tyre delivers, read from its own wheel's balance of torques."""

from __future__ import annotations

from dataclasses import dataclass

import casadi as ca
import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import blend
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.templates.vehicle import WHEELS, Vehicle

SLIDING_SPEED = 0.06
"""m/s. A contact patch faster than this, beyond the doubt in it, is surely at its limit."""

_LEAST_FRICTION, _MOST_FRICTION = 0.03, 2.0
_TRACKING_TIME = 0.04
"""s in which a sliding tyre's friction follows its force."""
_SHARING_TIME = 0.15
"""s in which the other tyres expect the same ground."""
_SETTLING_TIME = 1.0
"""s in which tyres that do not slide return to the calibrated friction."""


@dataclass(frozen=True)
class Traction:
    """One entry a wheel. Forces are shares of the tyre's load."""

    force: Array
    """Along the rolling direction."""
    spin_up: Array
    """What accelerating the wheel itself took, which is only as sure as its inertia."""
    direction: Array
    """The share of a sliding tyre's friction that acts along the rolling direction."""
    sliding: Array
    """m/s of the contact patch over the ground, scrub included."""


def traction_function(vehicle: Vehicle) -> ca.Function:
    """Return (state, torque, wheel acceleration, parameters) -> the fields of `Traction`."""
    acceleration = ca.SX.sym("acceleration", vehicle.wheel_count)
    full = vehicle.load * vehicle.p["wheel_radius"]
    spin_up = vehicle.p["wheel_inertia"] * acceleration / full
    sliding = ca.vertcat(*(ca.sqrt(ca.sumsqr(slip) + 1e-12) for slip in vehicle.slips))
    direction = -ca.vertcat(*(slip[0] for slip in vehicle.slips)) / sliding
    results = [vehicle.applied[3:] / full - spin_up, spin_up, direction, sliding]
    arguments = [vehicle.state, vehicle.torque, acceleration, vehicle.values]
    return vehicle.function("traction", arguments, results)


class TractionMeter:
    """Measures `Traction` between two states."""

    def __init__(self, vehicle: Vehicle) -> None:
        self._kernel = Kernel(traction_function(vehicle))

    def between(
        self, before: Array, after: Array, dt: float, torque: Array, values: Array
    ) -> Traction:
        """Return the mean traction while `torque` took the robot from one state to the next."""
        acceleration = (after[WHEELS] - before[WHEELS]) / dt
        return Traction(*self._kernel((before + after) / 2, torque, acceleration, values))


class GripTracker:
    """Follows each tyre's friction from tick to tick, so that the MPC answers ice at once.

    A sliding tyre shows its friction. One that grips only proves that it has what it uses.
    """

    def __init__(self, count: int, friction: float) -> None:
        self.friction = np.full(count, friction)
        self._force = np.zeros(count)

    def update(self, traction: Traction, dt: float, doubt: float, calibrated: float) -> None:
        """Take one measurement. `doubt` is that of the slip speeds, in m/s."""
        friction, direction = self.friction, traction.direction
        sure = np.clip(traction.sliding / (SLIDING_SPEED + 2 * doubt) - 1, 0, 1) * direction**2
        error = direction * (traction.force - friction * direction) / (direction**2 + 0.05)
        friction += blend(dt, _TRACKING_TIME) * sure * error
        if sure.any():
            friction += (
                blend(dt, _SHARING_TIME) * (sure @ friction / sure.sum() - friction) * sure.max()
            )
        friction += blend(dt, _SETTLING_TIME) * (calibrated - friction)

        self._force += blend(dt, _TRACKING_TIME) * (traction.force - self._force)
        proven = np.abs(self._force) * (traction.sliding < SLIDING_SPEED)
        np.clip(np.maximum(friction, proven), _LEAST_FRICTION, _MOST_FRICTION, out=friction)
