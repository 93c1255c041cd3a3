"""The motor board of a base that takes velocity: late, out of scale, and with a dead band."""

from __future__ import annotations

import math

import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.sim.robots import Firmware, Robot


class WheelLoops:
    """Turns commands into wheel speeds by the nominal dimensions, and holds those by PI loops."""

    def __init__(self, robot: Robot, firmware: Firmware) -> None:
        self._robot, self._firmware = robot, firmware
        self._x, self._y = np.array(list(robot.wheels.values())).T
        self._y /= robot.separation_scale
        self._setpoint, self._integral = np.zeros((2, len(self._x)))
        self._asked, self._allowed = np.zeros((2, 3))
        rising, turning = firmware.max_acceleration, firmware.max_yaw_acceleration
        self._rising = np.array([rising, rising, turning])
        self._falling = np.array([firmware.max_deceleration or rising] * 2 + [turning])
        # Each wheel's tread speed for a unit of vx, of vy and of yaw rate.
        rollers = np.array(robot.rollers)
        self._treads = np.array([np.ones(len(rollers)), rollers, rollers * self._x - self._y])
        self._circles = np.ones(len(rollers))
        """Each wheel's speed over the rear axle's, on a car."""
        self.steering = np.zeros(len(self._x))
        """rad at which each wheel should point."""

    def command(self, values: Array) -> None:
        """Take (vx, vy, yaw rate), or for a car (speed, steering angle)."""
        robot, x, y = self._robot, self._x, self._y
        if robot.drive == "ackermann":
            lock = robot.max_steering_angle
            curvature = math.tan(min(max(values[1], -lock), lock)) / robot.wheelbase
            self.steering = np.arctan2(curvature * x, 1 - curvature * y)
            self._circles = np.hypot(curvature * x, 1 - curvature * y)
            values = np.array([values[0], 0.0, 0.0])
        self._asked = values

    def setpoints(self, dt: float) -> Array:
        """Return the rad/s that the wheels are to hold for the next `dt`."""
        firmware = self._firmware
        braking = (self._asked - self._allowed) * self._allowed < 0
        most = dt * np.where(braking, self._falling, self._rising)
        self._allowed = np.clip(self._asked, self._allowed - most, self._allowed + most)
        treads = self._allowed @ self._treads
        treads -= np.clip(treads, -firmware.dead_band, firmware.dead_band)
        wanted = firmware.gain * treads * self._circles / self._robot.wheel_radius
        share = -math.expm1(-dt / firmware.smoothing)
        self._setpoint = self._setpoint + share * (wanted - self._setpoint)
        return np.asarray(self._setpoint)

    def torques(self, speeds: Array, dt: float) -> Array:
        """Return what the motors give for the next `dt`, to hold those."""
        firmware, limit = self._firmware, self._robot.max_torque
        pull = firmware.loop_gain * self._robot.wheel_inertia * (self.setpoints(dt) - speeds)
        self._integral = (self._integral + firmware.integral_rate * dt * pull).clip(-limit, limit)
        torques: Array = np.clip(pull + self._integral, -limit, limit)
        return torques
