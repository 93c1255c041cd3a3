"""Braking from wheel speeds alone. It uses nothing learned, so the watchdog shares it."""

from __future__ import annotations

import numpy as np

from ferro_learn_ros.core.messages import Array, Numbers
from ferro_learn_ros.core.physics import GRAVITY
from ferro_learn_ros.core.settings import Settings

REST_SPEED = 0.02
"""m/s of tread below which a wheel counts as still."""

# The dry part fades out as if the robot had this time constant, s. Abrupt, it would chatter.
_FADE_TIME = 0.08


class Brake:
    """Opposes each wheel's motion with a dry and a viscous torque, so it only removes energy.

    The dry torque gives the deceleration that `safety.min_friction` promises. The viscous torque
    brakes harder at speed, and is the most that stays stable on a wheel with no grip at all.
    """

    def __init__(self, settings: Settings) -> None:
        robot = settings.robot
        deceleration = settings.safety.min_friction * GRAVITY
        lag = settings.command_delay + 2 / settings.control.rate
        self._radius = robot.wheel_radius
        self._limit = robot.max_torque or 0.0
        self._dry = robot.mass_guess * deceleration * robot.wheel_radius / len(robot.wheel_names)
        self._fade_speed = deceleration * max(_FADE_TIME, 2 * lag) / robot.wheel_radius
        self._viscous = robot.wheel_inertia_guess / lag

    def torques(self, wheel_speeds: Numbers) -> Array:
        """Return N·m for speeds in rad/s, in the same order. An unknown speed gets no torque."""
        speeds = np.nan_to_num(np.asarray(wheel_speeds, dtype=float), posinf=0.0, neginf=0.0)
        dry = self._dry * np.clip(speeds / self._fade_speed, -1, 1)
        torques: Array = -np.clip(dry + self._viscous * speeds, -self._limit, self._limit)
        return torques

    def at_rest(self, wheel_speeds: Numbers) -> bool:
        """Say whether every wheel is still."""
        return bool(np.all(np.abs(wheel_speeds) * self._radius < REST_SPEED))
