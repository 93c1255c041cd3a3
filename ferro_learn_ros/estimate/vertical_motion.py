"""Follows the vertical axis, which the planar filter ignores: vibration, lifting and falling."""

from __future__ import annotations

import math
from collections import deque

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import GRAVITY, blend
from ferro_learn_ros.estimate.motion_filter import MotionFilter
from ferro_learn_ros.estimate.motion_model import TILT_X, TILT_Y, VX

_FALL_TIME = 0.08
"""s of weightlessness. Hops on a rough floor are shorter."""
_LIFT_SPEED = 0.15
"""m/s along the robot's own vertical, which is zero on any ground."""
_LIFT_SPEED_PER_VIBRATION = 0.4
"""√s. Jolts add up to a false speed, and the more so the longer each reading stands for."""
_STEEPENING = 0.15
"""rad by which the ground may rise or fall away before the robot pitches with it."""
_PAUSE = 0.3
"""s without vertical speed that end a lift or a descent."""
_CATCHING_SPEED = 0.7
"""m/s. A faster robot that rises has hit a bump; nobody picked it up."""
_SWAY = 0.15
"""rad/s of roll and pitch, kept up for longer than a bump lasts."""
_UNSTEADY, _UNEVEN, _ROUGH = 0.025, 0.1, 0.08
"""rad/s of lasting sway that the ground explains: at rest, for each m/s of tread, and for each
m/s² of rattle. A real Husky stays below on all but rutted soil, and hands hardly ever do."""
_SWAY_TIME, _LEVEL_TIME = 0.7, 5.0
"""s over which that sway is averaged, and the gyro's bias in roll and pitch."""


class Vertical:
    """What the accelerometer's z axis says."""

    def __init__(self, motion: MotionFilter) -> None:
        self._motion = motion
        self.vibration = 0.0
        """The peak jolt of the last second or so, m/s²."""
        self.roughness = 0.0
        """The same over the last ten: the floor stays rough while the robot pauses on it."""
        self._jolts = deque([0.0], maxlen=4)
        self._gravity: float | None = None
        self._climb = self._falling = self._roll_rate = self._pitch_rate = 0.0
        self._paused = math.inf
        self._level, self._sway, self._heard = 0j, 0.0, 0.0
        self.raised = False
        """Whether its last move off the ground began upwards."""

    @property
    def swaying(self) -> bool:
        """Whether the robot rolls or pitches, as it does in someone's hands."""
        return math.hypot(self._roll_rate, self._pitch_rate) > _SWAY

    @property
    def unsteady(self) -> bool:
        """Whether it sways more than driving explains. That tells even of a gentle lift."""
        return self._sway > _UNSTEADY + _ROUGH * self._motion.accel_noise.std

    @property
    def off_ground(self) -> bool:
        """Whether the robot is falling or being lifted."""
        return self._paused == 0

    def add(self, gyro: Array, accel: Array, dt: float) -> None:
        """Take an IMU reading, `dt` after the last."""
        mean, up = self._motion.mean.tolist(), float(accel[2])
        if self._gravity is None:
            self._gravity = GRAVITY if up > GRAVITY / 2 else 0.0
        jolt = up + (mean[TILT_X] ** 2 + mean[TILT_Y] ** 2) / (2 * GRAVITY) - self._gravity
        self._gravity += blend(dt, 2.0) * max(-1.0, min(jolt, 1.0))

        # Taken a little late, or a knock would raise the very threshold that should catch it.
        self._jolts.append(abs(jolt))
        self.vibration = max(self._jolts[0], self.vibration * math.exp(-dt))
        rising = self.vibration > self.roughness
        self.roughness += blend(dt, 0.3 if rising else 10.0) * (self.vibration - self.roughness)

        roll_rate, pitch_rate, _ = gyro.tolist()
        share = blend(dt, 0.2)
        self._roll_rate += share * (roll_rate - self._roll_rate)
        self._pitch_rate += share * (pitch_rate - self._pitch_rate)
        self._heard = min(self._heard + dt, _LEVEL_TIME)
        rates = complex(roll_rate, pitch_rate)
        self._level += dt / (self._heard or 1.0) * (rates - self._level)
        if self._heard > _SWAY_TIME:  # until then the smoothed rates have not reached the bias
            sway = abs(complex(self._roll_rate, self._pitch_rate) - self._level)
            sway -= _UNEVEN * max(map(abs, self._motion.wheels.treads.tolist()))
            self._sway += blend(dt, _SWAY_TIME) * (sway - self._sway)

        # Pitching onto a ramp turns forward speed upwards, and is no lift.
        self._climb += dt * (jolt + pitch_rate * mean[VX]) - blend(dt, 0.3) * self._climb
        weightless = self._gravity > GRAVITY / 2 and up < 0.3 * GRAVITY
        self._falling = self._falling + dt if weightless else 0.0
        self._paused += dt
        shaken = _LIFT_SPEED_PER_VIBRATION * math.sqrt(dt) * self.vibration
        lifted = abs(self._climb) > _LIFT_SPEED + shaken + _STEEPENING * abs(mean[VX])
        if lifted or self._falling > _FALL_TIME:
            if self._paused > _PAUSE:
                self.raised = self._climb > 0 and abs(mean[VX]) < _CATCHING_SPEED
            self._paused = 0.0
