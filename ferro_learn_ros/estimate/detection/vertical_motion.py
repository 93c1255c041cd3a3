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
        """The peak jolt of the last second or so, m/s²."""
        self.roughness = 0.0
        """The same over the last ten: the floor stays rough while the robot pauses on it."""
        self.jolting = self.rocking = 0.0
        """The mean jolt, which single knocks hardly raise; and the mean rad/s of quick tilting."""
        self.weighs = False
        """Whether the accelerometer feels gravity."""
        self.swaying = False
        """Whether the robot rolls or pitches, as it does in someone's hands."""
        self.unsteady = False
        """Whether it sways more than driving explains. That tells even of a gentle lift."""
        self.falling = self.off_ground = False
        """Whether it is in a long fall; and whether it falls at all, or is being lifted."""
        self.raised = False
        """Whether its last move off the ground began upwards."""
        self._jolts = deque([0.0], maxlen=4)
        self._gravity: float | None = None
        self._falling, self._moving = Cusum(0.25, 0.0), Cusum(0.0, 0.3)
        self._rates = self._bias = 0j
        self._climb = self._sway = self._heard = 0.0

    def add(
        self, gyro: Sequence[float], accel: Sequence[float], dt: float, speed: float, rattle: float
    ) -> None:
        """Take an IMU reading, the forward speed and the accelerometer's noise."""
        (roll_rate, pitch_rate, yaw_rate), up = gyro, accel[2]
        if self._gravity is None:
            self._gravity = GRAVITY if up > GRAVITY / 2 else 0.0
        weighs = self.weighs = self._gravity > GRAVITY / 2
        jolt = up - self._gravity
        self._gravity += blend(dt, 1.0) * max(-1.0, min(jolt, 1.0))

        # Taken a little late, or a knock would raise the very threshold that should catch it.
        self._jolts.append(abs(jolt))
        self.vibration = max(self._jolts[0], self.vibration * math.exp(-dt))
        rising = self.vibration > self.roughness
        self.roughness += blend(dt, 0.3 if rising else 10.0) * (self.vibration - self.roughness)

        # The gyro's bias is no sway, and nor is a turn, as seen by an IMU that sits askew.
        rates, self._heard = complex(roll_rate, pitch_rate) - self._bias, min(self._heard + dt, 5.0)
        self._bias += dt * rates / (self._heard or 1.0)
        self.jolting += blend(dt, 0.7) * (min(abs(jolt), 4 * self.jolting + 0.5) - self.jolting)
        self.rocking += blend(dt, 0.4) * (abs(rates - self._rates) - self.rocking)
        self._rates += blend(dt, 0.2) * (rates - self._rates)
        size = max(abs(self._rates) - 0.03 * abs(yaw_rate), 0.0)
        at_rest, by_speed, by_rattle = tuning.steadiness
        self._sway += blend(dt, 0.7) * (size - by_speed * abs(speed) - self._sway)
        self.swaying = size > tuning.sway
        self.unsteady = self._sway > at_rest + by_rattle * rattle

        # Pitching onto a ramp turns forward speed upwards, and is no lift. Jolts add up to a false
        # speed, and the more so the longer each reading stands for.
        self._climb += dt * weighs * (jolt + pitch_rate * speed) - blend(dt, 0.3) * self._climb
        excused = math.sqrt(dt) * max(0.4 * self.vibration, 2 * rattle) + 0.15 * abs(speed)
        lifted = abs(self._climb) > tuning.lift_speed + excused and self._heard > 0.5
        self.falling = self._falling.vote(weighs and up < 0.3 * GRAVITY, dt)
        self.off_ground = self._falling.level > 0.3 or lifted
        if self.off_ground and not self._moving.alarm:
            self.raised = self._climb > 0 and abs(speed) < tuning.catching_speed
        self._moving.vote(self.off_ground, dt)
