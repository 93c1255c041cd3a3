"""What each tyre delivers, read from its own wheel's balance of torques."""

from __future__ import annotations

import math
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
"""s in which the ground's friction follows the force of sliding tyres."""
_SETTLING_TIME = 0.5
"""s in which it returns to the calibrated friction while they grip."""
_OWN_TIME, _FORGETTING_TIME = 0.1, 0.2
"""s in which one tyre's difference from the rest is learned, and forgotten."""


@dataclass(frozen=True)
class Traction:
    """One entry a wheel. Forces are shares of the tyre's load."""

    force: Array
    """Along the rolling direction."""
    spin_up: Array
    """What accelerating the wheel itself took, which is only as sure as its inertia."""
    along: Array
    """The share of a sliding tyre's friction that acts along the rolling direction."""
    across: Array
    sliding: Array
    """m/s of the contact patch over the ground, scrub included."""


def traction_function(vehicle: Vehicle) -> ca.Function:
    """Return (state, torque, wheel acceleration, parameters) -> the fields of `Traction`."""
    acceleration = ca.SX.sym("acceleration", vehicle.wheel_count)
    full = vehicle.load * vehicle.p["wheel_radius"]
    spin_up = vehicle.p["wheel_inertia"] * acceleration / full
    sliding = ca.vertcat(*(ca.sqrt(ca.sumsqr(slip) + 1e-12) for slip in vehicle.slips))
    along, across = (-ca.vertcat(*(slip[i] for slip in vehicle.slips)) / sliding for i in (0, 1))
    results = [vehicle.applied[3:] / full - spin_up, spin_up, along, across, sliding]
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
    """Follows the tyres' friction from tick to tick, so that the MPC answers ice at once.

    A sliding tyre shows its friction. One that grips only proves that it has what it uses. A tyre
    that slides alone may merely have lost its load, so the ground is judged by all together, and
    each tyre's own difference is soon forgotten.
    """

    def __init__(self, count: int, friction: float) -> None:
        self.ground = friction
        self._own = np.zeros(count)
        self._used = 0.0

    @property
    def friction(self) -> Array:
        """Each tyre's."""
        return np.maximum(self.ground + self._own, _LEAST_FRICTION)

    def reset(self, friction: float) -> None:
        """Forget what the tyres have shown."""
        self.ground = friction
        self._own[:] = 0.0

    def update(
        self, traction: Traction, sideways: float, dt: float, doubt: float, calibrated: float
    ) -> None:
        """Take one measurement.

        `sideways` is the body's acceleration in g, and `doubt` that of the slip speeds in m/s.
        """
        along, across = traction.along, float(traction.across.mean())
        sliding = np.minimum(np.maximum(traction.sliding / (SLIDING_SPEED + 2 * doubt) - 0.7, 0), 1)
        share = float(sliding.mean())
        force = float(np.abs(traction.force).mean())
        # The total force does not depend on how the load is shared.
        lengthwise = float(np.abs(along).mean())
        pushing = float(traction.force @ np.sign(along)) / len(along)
        error = lengthwise * (pushing - self.ground * lengthwise) + across * (
            sideways - self.ground * across
        )
        weight = share**2 / (lengthwise**2 + across**2 + 0.05)
        self.ground += blend(dt, _TRACKING_TIME) * weight * error
        self.ground += blend(dt, _SETTLING_TIME) * (1 - share) * (calibrated - self.ground)
        self._used += blend(dt, _TRACKING_TIME) * (math.hypot(force, sideways) - self._used)
        self.ground = min(
            max(self.ground, self._used * (1 - share), _LEAST_FRICTION), _MOST_FRICTION
        )

        errors = along * (traction.force - (self.ground + self._own) * along)
        self._own += (
            blend(dt, _OWN_TIME) * sliding * errors - blend(dt, _FORGETTING_TIME) * self._own
        )
