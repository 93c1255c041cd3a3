"""Detects a collision or a push: an acceleration that the wheels do not explain."""

from __future__ import annotations

import math

from ferro_learn_ros.core.physics import GRAVITY, blend
from ferro_learn_ros.estimate.cusum import Cusum
from ferro_learn_ros.estimate.kalman.wheel_observation import WheelSummary
from ferro_learn_ros.estimate.traction import Traction
from ferro_learn_ros.estimate.tuning import tuning


class ContactDetector:
    """Compares the unexplained acceleration with its own recent level."""

    def __init__(self) -> None:
        # It lasts for 0.1 s at least, so that slower listeners see it.
        self._test = Cusum(0.008, 0.1)
        self._usual = self._impact = 0j
        self._last_force = self._shake = 0.0
        self.acceleration = (0.0, 0.0)
        """The contact's, m/s² in the robot's frame."""
        self.strength = 0.0
        """The residual, over its threshold."""

    def add_impact(self, acceleration: complex) -> None:
        """Take an impact that may be over before the wheels are next read."""
        self._impact = max(self._impact, acceleration, key=abs)

    def update(
        self, dt: float, body: WheelSummary, traction: Traction | None, tilt: float, noise: float
    ) -> bool:
        """Say whether the robot is in contact. `noise` is the m/s² that mean nothing."""
        noise = max(noise, 3 * self._shake)  # as when tyres chatter in a turn
        force, limit = 0.0, 2 * tuning.hard_push
        if traction:
            force = GRAVITY * traction.forward
            # A new payload may leave half of the force unexplained, and the IMU be a sample late.
            limit = tuning.push + abs(force) / 2 + abs(force - self._last_force)
            limit += GRAVITY * abs(traction.forward_spin_up)
        self._last_force, centripetal = force, body.yaw_rate * body.vx
        unexplained = complex(body.ax - force, body.ay - centripetal) - self._usual
        strength = max(
            abs(unexplained.real) / (limit + noise),
            abs(unexplained.imag) / (tuning.hard_push + abs(centripetal) + noise),
        )
        if traction:
            # Pressing on a wall soon becomes the usual, but no payload or slope takes this much.
            lost = abs(force - body.ax - tilt)
            strength = max(strength, lost / (limit + noise + tuning.hard_push / 2))
        self._usual += blend(dt, 2.0 if strength > 1 else 0.5) * unexplained
        self._shake += blend(dt, 2.0) * (min(abs(unexplained), noise) - self._shake)
        if self._impact:
            unexplained, strength, self._impact = self._impact, max(strength, 3.0), 0j

        self.strength = strength
        if not self._test.add(
            (strength + 0.5) * (strength > 1), min(dt, 0.01) if strength > 1 else dt
        ):
            self.acceleration = (0.0, 0.0)
        elif strength > 1 and abs(unexplained) > math.hypot(*self.acceleration) / 2:
            self.acceleration = (unexplained.real, unexplained.imag)
        return self._test.alarm
