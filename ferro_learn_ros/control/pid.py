"""The fallback: Kanayama's steering law on the nominal model, over a PI loop if need be."""

from __future__ import annotations

import math

import numpy as np

from ferro_learn_ros.control.references import Target
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import wrap
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.templates.bases import Base
from ferro_learn_ros.templates.vehicle import POSE, WHEELS

# Gentle gains, which hold with a mass that is wrong by a factor of two: 1/s, 1/m² and 1/s.
_ALONG_GAIN, _ACROSS_GAIN, _HEADING_GAIN = 2.0, 6.0, 4.0
_WHEEL_GAIN, _WHEEL_INTEGRAL_GAIN = 10.0, 40.0
_LARGEST_ERROR = 0.25
"""m."""
_BASE_CAUTION = 0.4
"""The share of the steering gains that stays stable behind a slow base's lag and delay."""


class Pid:
    """Gives torques. It uses nothing that was learned."""

    def __init__(self, base: Base) -> None:
        vehicle = base.vehicle
        treads = vehicle.drive.treads(vehicle.twist, vehicle.p)
        self._treads = Kernel(vehicle.function("treads", [vehicle.twist, vehicle.values], [treads]))
        self._sideways = vehicle.drive.sideways
        self._nominal = vehicle.system.values()
        self._scale = np.array([each.scale for each in vehicle.system.inputs])
        self._integral = np.zeros(len(self._scale))

    def reset(self) -> None:
        """Forget the integral."""
        self._integral[:] = 0.0

    def command(self, dt: float, state: Array, target: Target, settings: Settings) -> Array:
        """Return torques that head for the target's first row."""
        twist = _steer(state, target, settings, 1.0, sideways=self._sideways)
        (treads,) = self._treads(twist, self._nominal)
        error = treads - settings.robot.wheel_radius * state[WHEELS]

        limit = settings.robot.max_torque or 0.0
        growth = self._scale * _WHEEL_INTEGRAL_GAIN * error * dt
        self._integral = np.clip(self._integral + growth, -limit, limit)
        torques: Array = np.clip(self._scale * _WHEEL_GAIN * error + self._integral, -limit, limit)
        return torques


class Kanayama:
    """Gives velocity commands. It uses nothing that was learned."""

    def __init__(self, base: Base) -> None:
        vehicle = base.vehicle
        self._drive, self._nominal = vehicle.drive, base.system.values()
        command = vehicle.drive.command(vehicle.twist, vehicle.p)
        arguments = [vehicle.twist, vehicle.values]
        self._command = Kernel(vehicle.function("command", arguments, [command]))

    def reset(self) -> None:
        """It has no memory."""

    def command(self, _dt: float, state: Array, target: Target, settings: Settings) -> Array:
        """Return a command that heads for the target's first row."""
        twist = _steer(state, target, settings, _BASE_CAUTION, sideways=self._drive.sideways)
        limits = np.array(self._drive.command_limits(settings.safety))
        command: Array = np.clip(self._command(twist, self._nominal)[0], -limits, limits)
        return command


def _steer(
    state: Array, target: Target, settings: Settings, caution: float, *, sideways: bool
) -> Array:
    """Return the twist that closes the gap to the target's first row."""
    dx, dy, turn = (target.poses[0] - state[POSE]).tolist()
    cos, sin, turn = math.cos(state[2]), math.sin(state[2]), wrap(turn)
    along, across = caution * np.clip(
        [cos * dx + sin * dy, cos * dy - sin * dx], -_LARGEST_ERROR, _LARGEST_ERROR
    )
    speed, side_speed, yaw_rate = target.twists[0]
    twist = [
        speed * math.cos(turn) + _ALONG_GAIN * along,
        side_speed + _ALONG_GAIN * across,
        yaw_rate + _ACROSS_GAIN * speed * across * (not sideways) + caution * _HEADING_GAIN * turn,
    ]
    safety = settings.safety
    limits = np.array([safety.max_speed, safety.max_speed * sideways, safety.max_yaw_rate])
    limited: Array = np.clip(twist, -limits, limits)
    return limited
