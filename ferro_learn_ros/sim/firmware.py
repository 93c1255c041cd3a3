"""The motor board of a base that takes velocity: late, out of scale, and deaf to small wishes."""

from __future__ import annotations

import math

import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.sim.robots import Firmware, Robot

_LOOP_GAIN = 80.0  # 1/s on a wheel in the air; just stable when run at 100 Hz
_INTEGRAL_RATE = 6.0  # 1/s


class WheelLoops:
    """Turns commands into wheel speeds by the drawn dimensions, and holds those by PI loops."""

    def __init__(self, robot: Robot, firmware: Firmware) -> None:
        self._robot, self._firmware = robot, firmware
        self._x, self._y = np.array(list(robot.wheels.values())).T
        self._wanted, self._setpoint, self._integral = np.zeros((3, len(self._x)))
        self.steering = np.zeros(len(self._x))
        """rad at which each wheel should point."""

    def command(self, values: Array) -> None:
        """Take (vx, vy, yaw rate), or for a car (speed, steering angle)."""
        robot, firmware, x, y = self._robot, self._firmware, self._x, self._y

        def deadened(speed: Array) -> Array:
            return np.sign(speed) * np.maximum(np.abs(speed) - firmware.dead_band, 0)

        if robot.drive == "ackermann":
            lock = robot.max_steering_angle
            curvature = math.tan(min(max(values[1], -lock), lock)) / robot.wheelbase
            self.steering = np.arctan2(curvature * x, 1 - curvature * y)
            treads = deadened(values[:1]) * np.hypot(curvature * x, 1 - curvature * y)
        else:
            vx, vy, yaw_rate = values
            treads = deadened(vx - yaw_rate * y + np.array(robot.rollers) * (vy + yaw_rate * x))
        self._wanted = firmware.gain * treads / robot.wheel_radius

    def torques(self, speeds: Array, dt: float) -> Array:
        """Return what the motors give for the next `dt`."""
        limit = self._robot.max_torque
        share = -math.expm1(-dt / self._firmware.smoothing)
        self._setpoint = self._setpoint + share * (self._wanted - self._setpoint)
        pull = _LOOP_GAIN * self._robot.wheel_inertia * (self._setpoint - speeds)
        self._integral = np.clip(self._integral + _INTEGRAL_RATE * dt * pull, -limit, limit)
        torques: Array = np.clip(pull + self._integral, -limit, limit)
        return torques
