"""Tells a gyro that drifts from wheels that slip, by asking a third witness how the robot turns."""

from __future__ import annotations

import math

from ferro_learn_ros.core.messages import Pose
from ferro_learn_ros.core.physics import blend, wrap
from ferro_learn_ros.estimate.motion_filter import MotionFilter
from ferro_learn_ros.estimate.motion_model import GYRO_BIAS, VX

_SMOOTHING, _BASELINE_TIME = 0.25, 3.0
"""s over which yaw rates are compared, and over which tilt and separation are followed."""
_LEAST_GAP, _GAP_SHARE = 0.08, 0.1
"""Gyro and wheels may differ by this many rad/s, and by this share of the wheels' turn."""
_AGREEMENT = 0.35
"""A witness sides with the wheels if it differs from them by less than this share of the gap."""
_LEAST_SWAY, _SWAY_PER_VIBRATION = 0.05, 0.15
"""m/s² that the gap must be worth for the accelerometer to tell; more on a floor that shakes."""
_POSE_TIMEOUT = 0.5
_VERDICT_TIME = 0.7
"""s of such evidence that isolate the gyro, and of agreement that bring it back."""
_LEAST_SHIFT, _SHIFT_TIME = 0.01, 2.0
"""rad/s and s. A standing robot whose gyro is this far off, steadily for this long, has a bias."""


class GyroDrift:
    """The witness is the localiser's heading, or else the centripetal acceleration."""

    def __init__(self, motion: MotionFilter) -> None:
        self._motion = motion
        self.drifting = False
        self.gyro = self.sideways = 0.0
        """The IMU's newest yaw rate and y acceleration, isolated or not."""
        self._gap = self._turn = self._sway = self._tilt = self._pose_turn = 0.0
        self._separation = self._evidence = self._steady = self._steady_gap = 0.0
        self._pose = Pose(-math.inf, 0.0, 0.0, 0.0)

    @property
    def suspect(self) -> bool:
        """Whether there is any evidence against the gyro."""
        return self._evidence > 0

    def add_pose(self, pose: Pose) -> None:
        """Take a localiser's pose."""
        last, self._pose = self._pose, pose
        if 0 < (dt := pose.time - last.time) < _POSE_TIMEOUT:
            rate = wrap(pose.yaw - last.yaw) / dt
            self._pose_turn += blend(dt, _SMOOTHING) * (rate - self._pose_turn)

    def update(self, time: float, dt: float, vibration: float, separation: float) -> None:
        """Compare the gyro with a reading of all the wheels, on the ground."""
        motion, share = self._motion, blend(dt, _SMOOTHING)
        # Calibration soon explains a drift away as another separation, so an older one is used.
        self._separation = self._separation or separation
        speed, turn = float(motion.mean[VX]), motion.wheels.yaw_rate * separation / self._separation
        self._gap += share * (self.gyro - float(motion.mean[GYRO_BIAS]) - turn - self._gap)
        self._turn += share * (turn - self._turn)
        self._sway += share * (self.sideways - speed * turn - self._sway)
        gap, allowed = abs(self._gap), _LEAST_GAP + _GAP_SHARE * abs(self._turn)
        if gap < _LEAST_GAP / 2:
            share = blend(dt, _BASELINE_TIME)
            self._tilt += share * (self._sway - self._tilt)
            self._separation += share * (separation - self._separation)

        if gap < allowed / 2:
            self._evidence = max(self._evidence - dt, 0.0)
        elif gap > allowed and not motion.idle and self._refuted(time, gap, speed, vibration):
            self._evidence = min(self._evidence + dt, _VERDICT_TIME)
        elif not self.drifting:
            self._evidence = max(self._evidence - dt, 0.0)
        self.drifting = self._evidence > 0 if self.drifting else self._evidence >= _VERDICT_TIME
        self._rezero(dt)

    def _refuted(self, time: float, gap: float, speed: float, vibration: float) -> bool:
        if time - self._pose.time < _POSE_TIMEOUT:
            return abs(self._pose_turn - self._turn) < _AGREEMENT * gap
        worth = gap * abs(speed)
        telling = worth > _LEAST_SWAY + _SWAY_PER_VIBRATION * vibration
        return telling and abs(self._sway - self._tilt) < _AGREEMENT * worth

    def _rezero(self, dt: float) -> None:
        steady = abs(self._gap - self._steady_gap) < _LEAST_SHIFT / 2 + 0.1 * abs(self._gap)
        if not (self._motion.idle and steady and abs(self._gap) > _LEAST_SHIFT):
            self._steady, self._steady_gap = 0.0, self._gap
            return
        self._steady += dt
        if self._steady > _SHIFT_TIME:
            self._motion.shift_gyro_bias(self._gap)
            self._gap = 0.0
