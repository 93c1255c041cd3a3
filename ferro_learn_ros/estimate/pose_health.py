"""Notices a localiser that has frozen, though its stamps stay fresh."""

from __future__ import annotations

import numpy as np

from ferro_learn_ros.core.messages import Pose
from ferro_learn_ros.estimate.motion_filter import MotionFilter

_STILL = 0.02
"""m/s of tread below which wheels are taken to stand, so that their noise never adds up."""
_LONGEST_ROLL = 0.02
"""m that wheels may roll under an unchanged pose: half the error that a fence allows for."""


class PoseHealth:
    """A pose that repeats to the last digit while the wheels roll is an old one."""

    def __init__(self, motion: MotionFilter) -> None:
        self._motion = motion
        self._last: Pose | None = None
        self._rolled = 0.0

    def passes(self, pose: Pose) -> bool:
        """Say whether a pose tells where the robot is now."""
        last, self._last = self._last, pose
        if last is None or (pose.x, pose.y, pose.yaw) != (last.x, last.y, last.yaw):
            self._rolled = 0.0
        elif (speed := float(np.abs(self._motion.wheels.treads).max())) > _STILL:
            self._rolled += speed * abs(pose.time - last.time)
        return self._rolled < _LONGEST_ROLL
