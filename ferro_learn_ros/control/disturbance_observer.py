"""Estimates the force and moment that the model lacks, so that the MPC can cancel them."""

from __future__ import annotations

import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import GRAVITY, blend, clamp
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.templates.bases import Base
from ferro_learn_ros.templates.vehicle import TWIST, VELOCITY

_TIME_CONSTANT = 0.1
"""s. Faster, and the filter's noise reaches the torques."""
_DELAY_DOUBT, _LEAST_PACE = 0.12, 0.2
"""s of doubt that halve the observer's pace, and the share of it that is always left."""
_OFFSET_SHARE, _LEAST_OFFSET = 0.15, 0.05
"""The share of a wished speed that an offset may reach, and m/s more for a dead band."""
_OFFSET_RATE = 0.15
"""m/s² of tread at which it may change. A larger miss is a step that the base answers late."""
_SETTLING = 0.3
"""m/s² of tread below which a base has about reached what a command gives."""
_SCRUB_HASTE = 3.0
"""Times both, for the turns of tyres that scrub: those stick and let go abruptly."""


class DisturbanceObserver:
    """Integrates the momentum by which predictions miss.

    Only momentum along the ways that the robot can roll is counted. The stiff tyre forces cancel
    there, so noise in the estimated slip does not wind the estimate up. A base that takes
    velocity has offsets to its twist in place of the forces.
    """

    def __init__(self, base: Base) -> None:
        self._momentum = Kernel(base.impulse)
        self._limit = GRAVITY * np.array([each.scale for each in base.system.disturbances])
        self.wrench = np.zeros(len(self._limit))
        self._pace = 1.0
        self._speed: float | None = None
        turning = base.vehicle.size / 2 / (_SCRUB_HASTE if base.vehicle.drive.scrubs else 1)
        self._metres, self._recent = np.array([1, 1, turning]), np.zeros(3)

    def heed(self, speed: float | None, delay_doubt: float) -> None:
        """Take the m/s that a velocity base is commanded; None for any other base or reference.

        A twist is corrected at once, so there the observer closes the quickest loop. It slows down
        while the delay may be wrong by `delay_doubt` s: a late answer is no disturbance.
        """
        doubt = 0.0 if speed is None else delay_doubt
        self._pace = max(1 / (1 + (doubt / _DELAY_DOUBT) ** 2), _LEAST_PACE)
        self._speed = speed
        if speed is not None:  # motors that are off would wind it up
            largest = _OFFSET_SHARE * speed + _LEAST_OFFSET
            self.wrench[:2] = clamp(self.wrench[:2], largest)

    def update(self, predicted: Array, actual: Array, dt: float, values: Array) -> None:
        """Compare a state with its prediction from `dt` before, made with `wrench`."""
        (missed,) = self._momentum(actual[VELOCITY] - predicted[VELOCITY], values)
        share = blend(dt, _TIME_CONSTANT)
        change = share * self._pace / dt * missed
        if self._speed is not None:
            # A base that is still on its way may only be keeping to an acceleration limit.
            self._recent += share * (actual[TWIST] - self._recent)
            acceleration = self._metres * (actual[TWIST] - self._recent) / _TIME_CONSTANT
            most = dt * _OFFSET_RATE / self._metres / (1 + (acceleration / _SETTLING) ** 4)
            change = clamp(change, most)
        self.wrench = clamp(self.wrench + change, self._limit)

    def fade(self, dt: float) -> None:
        """Let go, when what acts on the robot is nothing to push against."""
        self.wrench = self.wrench * (1 - blend(dt, _TIME_CONSTANT))
