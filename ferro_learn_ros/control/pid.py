"""The fallback: Kanayama's steering law over a PI loop on each wheel, on the nominal model."""

from __future__ import annotations

import math

import numpy as np

from ferro_learn_ros.control.references import Target
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import wrap
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.templates.vehicle import POSE, WHEELS, Vehicle

# Gentle gains, which hold with a mass that is wrong by a factor of two: 1/s, 1/m² and 1/s.
_ALONG_GAIN, _ACROSS_GAIN, _HEADING_GAIN = 2.0, 6.0, 4.0
_WHEEL_GAIN, _WHEEL_INTEGRAL_GAIN = 10.0, 40.0
_LARGEST_ERROR = 0.25
"""m."""


class Pid:
    """Uses nothing that was learned."""

    def __init__(self, vehicle: Vehicle) -> None:
        treads = vehicle.drive.treads(vehicle.twist, vehicle.p)
        self._treads = Kernel(vehicle.function("treads", [vehicle.twist, vehicle.values], [treads]))
        self._nominal = vehicle.system.values()
        self._scale = np.array([each.scale for each in vehicle.system.inputs])
        self._integral = np.zeros(len(self._scale))

    def reset(self) -> None:
        """Forget the integral."""
        self._integral[:] = 0.0

    def command(self, dt: float, state: Array, target: Target, settings: Settings) -> Array:
        """Return torques that head for the target's first row."""
        dx, dy, turn = (target.poses[0] - state[POSE]).tolist()
        cos, sin, turn = math.cos(state[2]), math.sin(state[2]), wrap(turn)
        along, across = np.clip(
            [cos * dx + sin * dy, cos * dy - sin * dx], -_LARGEST_ERROR, _LARGEST_ERROR
        )
        speed, _, yaw_rate = target.twists[0]
        twist = [
            speed * math.cos(turn) + _ALONG_GAIN * along,
            0.0,
            yaw_rate + _ACROSS_GAIN * speed * across + _HEADING_GAIN * turn,
        ]
        limits = np.array([settings.safety.max_speed, 0.0, settings.safety.max_yaw_rate])
        (treads,) = self._treads(np.clip(twist, -limits, limits), self._nominal)
        error = treads - settings.robot.wheel_radius * state[WHEELS]

        limit = settings.robot.max_torque or 0.0
        growth = self._scale * _WHEEL_INTEGRAL_GAIN * error * dt
        self._integral = np.clip(self._integral + growth, -limit, limit)
        torques: Array = np.clip(self._scale * _WHEEL_GAIN * error + self._integral, -limit, limit)
        return torques
