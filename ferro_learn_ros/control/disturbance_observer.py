"""Estimates the unmodelled force and moment, so that the MPC can cancel them."""

from __future__ import annotations

import math

import numpy as np

from ferro_learn_ros.control.reference.targets import Target
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.names import Regime
from ferro_learn_ros.core.physics import GRAVITY, blend, clamp
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.templates.bases import Base, VelocityBase
from ferro_learn_ros.templates.vehicle import TWIST, VELOCITY

_TIME_CONSTANT = 0.1
"""s. Faster, and the filter's noise reaches the torques."""
_BREAKAWAY, _SCRUB_BREAKAWAY = 1.5, 6.0
"""In the disturbances' scales: what stiction may add at a start, and what scrub may in a turn."""
_ROLLING_RATE = 2.0
"""Scales per second at which the resistance to rolling may change. An impact is far quicker."""
_DELAY_STD, _LEAST_PACE = 0.12, 0.2
"""The delay's standard deviation that halves the pace, s, and the share that is always left."""
_OFFSET_SHARE, _LEAST_OFFSET = 0.15, 0.05
"""The share of the target's speed that an offset may reach, and m/s more for a dead band."""
_OFFSET_RATE = 0.15
"""m/s² of tread at which it may change. A larger miss is a step to which the base responds late."""
_SETTLING = 0.3
"""m/s² of tread below which a base has about reached what a command gives."""
_SCRUB_FACTOR = 3.0
"""Times both, for the turns of tyres that scrub: those stick and let go abruptly."""


class DisturbanceObserver:
    """Integrates the momentum by which predictions miss.

    Only momentum along the ways that the robot can roll is counted. The stiff tyre forces cancel
    there, so noise in the estimated slip does not wind the estimate up.
    """

    regimes: tuple[Regime, ...] = (Regime.GRIP, Regime.SLIP, Regime.UNKNOWN)
    """Those in which the model should hold."""
    _TURN = 1
    """The moment's place in the wrench."""

    def __init__(self, base: Base) -> None:
        self._momentum = Kernel(base.impulse)
        self._scales = np.array([each.scale for each in base.system.disturbances])
        self.wrench = self._rolling = np.zeros(len(self._scales))
        self._time_constant = _TIME_CONSTANT
        scrubbing = np.eye(len(self._scales))[self._TURN] * base.vehicle.drive.scrubs
        self._stopped_dead = _SCRUB_BREAKAWAY * self._scales * scrubbing
        self._starting = np.maximum(_BREAKAWAY * self._scales, self._stopped_dead)

    def update(self, predicted: Array, actual: Array, dt: float, values: Array) -> None:
        """Compare a state with its prediction from `dt` before, made with `wrench`."""
        (missed,) = self._momentum(actual[VELOCITY] - predicted[VELOCITY], values)
        change = self._change(blend(dt, self._time_constant) / dt * missed, actual, dt)
        self.wrench = clamp(self.wrench + change, GRAVITY * self._scales)

    def fade(self, dt: float) -> None:
        """Fall back on the resistance to rolling, when there is nothing to push against."""
        self.wrench = self.wrench + blend(dt, _TIME_CONSTANT) * (self._rolling - self.wrench)

    def reset(self) -> None:
        """Forget the estimate."""
        self.wrench = self._rolling = 0 * self.wrench

    def bound(self, dt: float, *, stalled: bool, under_way: bool) -> None:
        """Keep it from winding up while the robot is asked to move, and is `stalled`.

        From rest, that may be stiction. A robot that was `under_way` has met an obstacle.
        """
        if stalled:
            most = self._stopped_dead if under_way else self._starting
            self.wrench = self._rolling + clamp(self.wrench - self._rolling, most)
        else:
            most = _ROLLING_RATE * dt * self._scales
            self._rolling = self._rolling + clamp(self.wrench - self._rolling, most)

    def slow_to(self, share: float) -> None:
        """Keep pace with a controller whose bandwidth is lowered to this share."""
        self._time_constant = _TIME_CONSTANT / share**2

    def set_target(self, target: Target, delay_std: float) -> None:
        """Take this tick's target, and the s by which the model's delay may be wrong."""

    def _change(self, change: Array, _actual: Array, _dt: float) -> Array:
        return change


class OffsetObserver(DisturbanceObserver):
    """For a base that takes velocity, which has offsets to its twist in place of the forces."""

    regimes = (Regime.GRIP, Regime.UNKNOWN)  # Asking slipping wheels for more speed is no cure.
    _TURN = 2

    def __init__(self, base: Base) -> None:
        super().__init__(base)
        turning = base.vehicle.size / 2 / (_SCRUB_FACTOR if base.vehicle.drive.scrubs else 1)
        self._metres, self._recent = np.array([1, 1, turning]), np.zeros(3)
        self._pace: float | None = None

    def set_target(self, target: Target, delay_std: float) -> None:
        """A twist is corrected at once, so there the observer closes the quickest loop.

        It then slows down while the delay is uncertain: a late response is no disturbance.
        """
        pace = max(1 / (1 + (delay_std / _DELAY_STD) ** 2), _LEAST_PACE)
        self._pace = None if target.holds_pose else pace
        # Motors that are off, or a safety scanner, would wind it up.
        largest = _OFFSET_SHARE * math.hypot(*target.twists[0, :2].tolist()) + _LEAST_OFFSET
        self.wrench = clamp(self.wrench, np.array([largest, largest, math.inf]))

    def _change(self, change: Array, actual: Array, dt: float) -> Array:
        if self._pace is None:
            return change
        # A base that is still on its way may only be keeping to an acceleration limit.
        self._recent += blend(dt, _TIME_CONSTANT) * (actual[TWIST] - self._recent)
        acceleration = self._metres * (actual[TWIST] - self._recent) / _TIME_CONSTANT
        most = dt * _OFFSET_RATE / self._metres / (1 + (acceleration / _SETTLING) ** 4)
        return clamp(self._pace * change, most)


def observer_for(base: Base) -> DisturbanceObserver:
    """Return the one that suits the base."""
    return (OffsetObserver if isinstance(base, VelocityBase) else DisturbanceObserver)(base)
