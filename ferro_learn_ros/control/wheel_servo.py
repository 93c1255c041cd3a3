"""Turns each wheel at a speed of its own, for what no motion of the body describes."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from ferro_learn_ros.control.reference.targets import HorizonStart, Target
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import clamp
from ferro_learn_ros.core.settings import Settings

_SPEED_GAIN, _ANGLE_GAIN, _SUM_GAIN = 0.6, 0.3, 0.045
"""Each per lag, and on top of the last. Stable from a wheel in the air to one that carries
twelve times its own inertia."""


@dataclass(slots=True)
class Torques(Target):
    """A target that needs no controller. It still passes the safety filter."""

    torques: Array = field(kw_only=True)


class WheelServo:
    """A PID on each wheel's angle. As a reference, it asks for the torques of its last `update`."""

    def __init__(self, wheel_inertia: float, settings: Settings) -> None:
        lag = settings.command_delay + 2 / settings.control.rate
        self._damping = _SPEED_GAIN * wheel_inertia / lag
        self._stiffness = _ANGLE_GAIN * self._damping / lag
        self._summing = _SUM_GAIN * self._stiffness / lag
        self._limit = settings.robot.max_torque or 0.0
        self.torques, self._behind, self._sum = np.zeros((3, len(settings.robot.wheel_names)))

    def update(self, wanted: Array, speeds: Array, dt: float) -> None:
        """Take the rad/s at which each wheel should turn, and does."""
        error, limit = wanted - speeds, self._limit
        self._behind = clamp(self._behind + dt * error, limit / self._stiffness)
        # What it took to break a tyre loose would carry the wheel on past its goal.
        kept = self._sum * (self._sum * self._behind > 0)
        self._sum = clamp(kept + dt * self._summing * self._behind, limit)
        spring = self._stiffness * self._behind + self._sum
        self.torques = clamp(self._damping * error + spring, limit)

    def target(self, horizon: HorizonStart) -> Torques:
        """Return the torques. Where the body goes is left open."""
        poses = Target.standing(horizon.pose).poses
        return Torques(poses, 0 * poses, holds_pose=False, torques=self.torques)
