"""Follows what the planar filter ignores: tilting, vibration, lifting and falling."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence

from ferro_learn_ros.core.physics import GRAVITY, blend
from ferro_learn_ros.estimate.cusum import Cusum
from ferro_learn_ros.estimate.tuning import tuning


class VerticalMotion:
    """What the gyro's roll and pitch, and the accelerometer's z axis, say."""

    def __init__(self) -> None:
        self.vibration = 0.0
        """The peak vertical acceleration of the last second or so, m/s²."""
        self.roughness = 0.0
        """The same over the last ten: the floor stays rough while the robot pauses on it."""
        self.bouncing = self.rocking = 0.0
        """Its mean size, which single impacts hardly raise; and the mean rad/s of quick tilting."""
        self.has_gravity = False
        """Whether the accelerometer measures gravity."""
        self.swaying = False
        """Whether the robot rolls or pitches, as it does in someone's hands."""
        self.unsteady = False
        """Whether it sways more than driving explains. That tells even of a gentle lift."""
        self.falling = self.off_ground = False
        """Whether it is in a long fall; and whether it falls at all, or is being lifted."""
        self.raised = False
        """Whether its last move off the ground began upwards."""
        self._peaks = deque([0.0], maxlen=4)
        self._gravity: float | None = None
        self._falling, self._moving = Cusum(0.25, 0.0), Cusum(0.0, 0.3)
        self._rates = self._bias = 0j
        self._climb = self._sway = self._span = 0.0

    def add(
        self,
        gyro: Sequence[float],
        accel: Sequence[float],
        dt: float,
        speed: float,
        accel_std: float,
    ) -> None:
        """Take an IMU reading, the forward speed and the accelerometer's noise."""
        (roll_rate, pitch_rate, yaw_rate), up = gyro, accel[2]
        if self._gravity is None:
            self._gravity = GRAVITY if up > GRAVITY / 2 else 0.0
        has_gravity = self.has_gravity = self._gravity > GRAVITY / 2
        vertical = up - self._gravity
        self._gravity += blend(dt, 1.0) * max(-1.0, min(vertical, 1.0))

        # Taken a little late, or an impact would raise the very threshold that should catch it.
        self._peaks.append(abs(vertical))
        self.vibration = max(self._peaks[0], self.vibration * math.exp(-dt))
        rising = self.vibration > self.roughness
        self.roughness += blend(dt, 0.3 if rising else 10.0) * (self.vibration - self.roughness)

        # The gyro's bias is no sway, and nor is a turn, as seen by an IMU that sits askew.
        rates, self._span = complex(roll_rate, pitch_rate) - self._bias, min(self._span + dt, 5.0)
        self._bias += dt * rates / (self._span or 1.0)
        self.bouncing += blend(dt, 0.7) * (
            min(abs(vertical), 4 * self.bouncing + 0.5) - self.bouncing
        )
        self.rocking += blend(dt, 0.4) * (abs(rates - self._rates) - self.rocking)
        self._rates += blend(dt, 0.2) * (rates - self._rates)
        size = max(abs(self._rates) - 0.03 * abs(yaw_rate), 0.0)
        at_rest, by_speed, by_noise = tuning.steadiness
        self._sway += blend(dt, 0.7) * (size - by_speed * abs(speed) - self._sway)
        self.swaying = size > tuning.sway
        self.unsteady = self._sway > at_rest + by_noise * accel_std

        # Pitching onto a ramp turns forward speed upwards, and is no lift. Vibration adds up to a
        # false speed, and the more so the longer each reading stands for.
        self._climb += (
            dt * has_gravity * (vertical + pitch_rate * speed) - blend(dt, 0.3) * self._climb
        )
        allowance = math.sqrt(dt) * max(0.4 * self.vibration, 2 * accel_std) + 0.15 * abs(speed)
        lifted = abs(self._climb) > tuning.lift_speed + allowance and self._span > 0.5
        self.falling = self._falling.vote(has_gravity and up < 0.3 * GRAVITY, dt)
        self.off_ground = self._falling.level > 0.3 or lifted
        if self.off_ground and not self._moving.alarm:
            self.raised = self._climb > 0 and abs(speed) < tuning.catching_speed
        self._moving.vote(self.off_ground, dt)
