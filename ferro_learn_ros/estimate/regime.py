"""Tells on every tick how the robot meets the ground."""

from __future__ import annotations

import math

import numpy as np

from ferro_learn_ros.core.names import Regime
from ferro_learn_ros.estimate.contact import ContactDetector
from ferro_learn_ros.estimate.motion import MotionFilter
from ferro_learn_ros.estimate.slip import SlipDetector
from ferro_learn_ros.estimate.traction import Traction
from ferro_learn_ros.estimate.vertical import Vertical
from ferro_learn_ros.templates.vehicle import TWIST, Vehicle

_STILL_SPEED = 0.05
"""m/s."""
_STALL_FORCE = 0.25
"""Share of the weight. Pushing this hard without moving is being stuck, not holding a slope."""
_STUCK_TIME = 0.3
"""s. Every start on ice looks like being stuck for a moment."""

_FREE_FORCE = 0.025
"""Share of the weight. Even wet ice gives a spinning wheel more."""
_FREE_TIME = 0.15
_AIRBORNE_HOLD = 0.3
"""s for which the robot is taken to be in the air after the last sign of it."""


class RegimeDetector:
    """Ranks the signs: airborne, then stuck, contact, slip and grip."""

    def __init__(self, motion: MotionFilter, vehicle: Vehicle) -> None:
        self._motion, self._size = motion, vehicle.size
        self.vertical = Vertical(motion)
        self.slip = SlipDetector(motion, self.vertical, vehicle)
        self.contact = ContactDetector(motion, self.vertical)
        self.regime = Regime.UNKNOWN
        self._unloaded = self._held = self._airborne_left = 0.0

    def update(self, dt: float, traction: Traction | None, separation_std: float) -> Regime:
        """Judge the newest state. `traction` is None when no torque is known."""
        self.slip.update(separation_std)
        signs = {
            Regime.AIRBORNE: self._is_airborne(dt, traction),
            Regime.STUCK: self._is_stuck(dt, traction),
            Regime.CONTACT: self.contact.update(dt, traction),
            Regime.SLIP: any(self.slip.slipping),
        }
        self.slip.check_force(dt, traction, excused=self._held > 0 or signs[Regime.AIRBORNE])
        self.regime = next((regime for regime, seen in signs.items() if seen), Regime.GRIP)
        return self.regime

    def _is_stuck(self, dt: float, traction: Traction | None) -> bool:
        vx, vy, yaw_rate = self._motion.mean[TWIST].tolist()
        still = math.hypot(vx, vy, yaw_rate * self._size / 2) < _STILL_SPEED
        stalled = traction is not None and abs(traction.forward) > _STALL_FORCE
        self._held = self._held + dt if still and (stalled or self.slip.sliding) else 0.0
        return self._held > _STUCK_TIME

    def _is_airborne(self, dt: float, traction: Traction | None) -> bool:
        free = (
            traction is not None
            and self.slip.sliding
            and np.all(np.abs(traction.force) < _FREE_FORCE + 0.3 * np.abs(traction.spin_up))
        )
        self._unloaded = self._unloaded + dt if free else 0.0
        self._airborne_left -= dt
        aloft = self._airborne_left > 0 and any(self.slip.slipping) and (free or traction is None)
        if aloft or self.vertical.off_ground or self._unloaded > _FREE_TIME:
            self._airborne_left = _AIRBORNE_HOLD
        return self._airborne_left > 0
