"""Estimates the force and moment that the model lacks, so that the MPC can cancel them."""

from __future__ import annotations

import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import GRAVITY, blend
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.templates.bases import Base
from ferro_learn_ros.templates.vehicle import VELOCITY

_TIME_CONSTANT = 0.1
"""s. Faster, and the filter's noise reaches the torques."""
_DELAY_DOUBT, _LEAST_PACE = 0.1, 0.2
"""s of doubt that halve the observer's pace, and the share of it that is always left."""
_OFFSET_SHARE, _LEAST_OFFSET = 0.15, 0.05
"""The share of a wished speed that an offset may reach, and m/s more for a dead band."""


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

    def doubt_delay(self, doubt: float) -> None:
        """Slow down while the delay may be wrong by `doubt` s: a late answer is no disturbance."""
        self._pace = max(1 / (1 + (doubt / _DELAY_DOUBT) ** 2), _LEAST_PACE)

    def update(self, predicted: Array, actual: Array, dt: float, values: Array) -> None:
        """Compare a state with its prediction from `dt` before, made with `wrench`."""
        (missed,) = self._momentum(actual[VELOCITY] - predicted[VELOCITY], values)
        wrench = self.wrench + blend(dt, _TIME_CONSTANT) * self._pace * missed / dt
        self.wrench = np.clip(wrench, -self._limit, self._limit)

    def limit_offset(self, speed: float) -> None:
        """Keep a velocity base's offset small against a wished speed, m/s.

        A base that limits its acceleration, or whose motors are off, would wind it up.
        """
        largest = _OFFSET_SHARE * speed + _LEAST_OFFSET
        self.wrench[:2] = np.clip(self.wrench[:2], -largest, largest)

    def fade(self, dt: float) -> None:
        """Let go, when what acts on the robot is nothing to push against."""
        self.wrench = self.wrench * (1 - blend(dt, _TIME_CONSTANT))
