"""Tells a bump or a push: an acceleration that the wheels do not explain."""

from __future__ import annotations

import math

from ferro_learn_ros.core.physics import GRAVITY, blend
from ferro_learn_ros.estimate.motion_filter import MotionFilter
from ferro_learn_ros.estimate.motion_model import GYRO_BIAS, VX
from ferro_learn_ros.estimate.traction import Traction
from ferro_learn_ros.estimate.vertical_motion import Vertical

_PUSH = 0.6
"""m/s² that torque does not explain. Bearings and gentle slopes stay below it."""
_MASS_DOUBT = 0.5
"""The share of the driving force that a new payload may leave unexplained."""
_WALL = 1.5
"""m/s² that torque does not explain, for however long."""
_BUMP = 4.0
"""m/s² of sudden change that counts as a contact when no torque is known."""
_SHOVE = 2.0
"""m/s² sideways, beyond what losing grip in the present turn would give."""
_VIBRATION_SHARE = 0.7
"""How much of a vertical jolt friction may turn sideways."""
_SHAKE_PEAK = 3.0
"""The peaks of lasting level shaking, as when tyres chatter in a turn, over its mean."""
_HOLD = 0.1
"""s. A contact is reported for at least this long, so that slower listeners see it."""


class ContactDetector:
    """Compares the unexplained acceleration with its own recent level."""

    def __init__(self, motion: MotionFilter, vertical: Vertical) -> None:
        self._motion, self._vertical = motion, vertical
        self._usual = (0.0, 0.0)
        self._last_force = self._pushed = self._left = self._shake = 0.0
        self.acceleration = (0.0, 0.0)
        """The contact's, m/s² in the robot's frame."""

    def update(self, dt: float, traction: Traction | None) -> bool:
        """Say whether the robot is in contact."""
        vx, _, yaw_rate, ax, ay = self._motion.mean[VX:GYRO_BIAS].tolist()
        noise = 4 * self._motion.accel_noise.std + _VIBRATION_SHARE * self._vertical.vibration
        noise = max(noise, _SHAKE_PEAK * self._shake)
        force, limit = 0.0, _BUMP
        if traction:
            force = GRAVITY * traction.forward
            limit = _PUSH + _MASS_DOUBT * abs(force) + GRAVITY * abs(traction.forward_spin_up)
            limit += abs(force - self._last_force)  # the torque and the IMU may be a sample apart
        self._last_force = force

        x, y = ax - force - self._usual[0], ay - yaw_rate * vx - self._usual[1]
        strength = max(abs(x) / (limit + noise), abs(y) / (_SHOVE + abs(yaw_rate * vx) + noise))
        if traction:
            # Pressing on a wall soon becomes the usual, but no payload or slope takes this much.
            lost = force - float(self._motion.force[0])
            strength = max(strength, abs(lost) / (limit + noise + _WALL - _PUSH))
        share = blend(dt, 2.0 if strength > 1 else 0.5)
        self._usual = (self._usual[0] + share * x, self._usual[1] + share * y)

        self._shake += blend(dt, 2.0) * (min(math.hypot(x, y), noise) - self._shake)

        if any(jolt := self._motion.jolts.take()):  # The filter's acceleration leaves it out.
            x, y, strength = x + jolt[0], y + jolt[1], math.inf
        # A weak push must last two readings; a hard knock may be over in one.
        self._pushed = self._pushed + dt if strength > 1 else 0.0
        self._left -= dt
        if strength > 2 or self._pushed > dt:
            self._left = _HOLD
            if math.hypot(x, y) > math.hypot(*self.acceleration) / 2:
                self.acceleration = (x, y)
        elif self._left <= 0:
            self.acceleration = (0.0, 0.0)
        return self._left > 0
