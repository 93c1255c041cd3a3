"""The path that the wheels and the gyro give, for any values of the sensor model."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from ferro_learn_ros.calibrate.sensors.signals import STEP, Signals, Track, clear_of
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import GRAVITY
from ferro_learn_ros.model.symbolic import dense_function
from ferro_learn_ros.solve.noise import moving_mean
from ferro_learn_ros.templates.vehicle import CREEP, Vehicle

Values = Mapping[str, float]
Planar = NDArray[np.complex128]
"""Vectors in the plane, as x + iy."""
SCRUB = ("scrub_x", "scrub_y")
"""The m/s that a skid steer slips along and across itself, for each g and each rad/s of turn."""


class DeadReckoner:
    """Works on the signals' grid. Velocities and rates are the means over its cells."""

    def __init__(self, signals: Signals, vehicle: Vehicle) -> None:
        self.signals, self.times = signals, signals.grid
        self._speeds = np.diff(signals.wheels.at(self.times), axis=0) / STEP
        self._sides = vehicle.drive.sides
        self.has_gyro = clear_of(signals.imu.gaps, self.times[:-1], self.times[1:])
        """For each cell."""

        # A steered wheel runs on a wider circle, by an angle that is not measured.
        treads = vehicle.drive.treads(vehicle.twist, vehicle.p)
        self._fixed = [ca.is_linear(each, vehicle.twist) for each in ca.vertsplit(treads)]
        rolling = ca.jacobian(treads[np.flatnonzero(self._fixed).tolist()], vehicle.twist)
        function = dense_function("rolling", [vehicle.values], [rolling])
        # Which is affine in the separation.
        none, unit = (function(vehicle.system.values({"wheel_separation": s})) for s in (0.0, 1.0))
        self._rolling = none.full(), (unit - none).full()

        # A fit nudges one value at a time, and most do not change these.
        self._rolled, self._delayed_imu = lru_cache(4)(self._roll), lru_cache(4)(self._read_imu)
        nominal = {each.name: each.value for each in vehicle.system.parameters}
        twist = self.wheel_twist(nominal | {"radius_difference": 0.0})
        velocity, yaw_rate = (moving_mean(each, round(0.2 / STEP) + 1) for each in twist)
        self._speed, self._turn_rate = np.abs(velocity), np.abs(yaw_rate)
        self._force = acceleration(velocity, yaw_rate) / GRAVITY
        self._stiff_creep = CREEP / nominal["friction"]
        self.travel, self.turning = (
            np.append(0.0, np.cumsum(each)) * STEP for each in (self._speed, self._turn_rate)
        )
        """m and rad so far by the nominal wheels, whichever way, at each of `times`."""

    def wheel_twist(self, values: Values) -> tuple[Planar, Array]:
        """Return the velocity and the yaw rate at which the wheels roll."""
        return self._rolled(
            values["wheel_radius"], values["radius_difference"], values["wheel_separation"]
        )

    def imu(self, values: Values) -> tuple[Array, Planar]:
        """Return the gyro less its bias, and the specific force, on the wheels' clock."""
        if not self.has_gyro.any():
            return np.zeros(len(self._speeds)), np.zeros(len(self._speeds), complex)
        gyro, force = self._delayed_imu(values["imu_delay"] + values["body_lag"])
        return gyro - values["gyro_bias"], force

    def twist(
        self, values: Values, rolled: tuple[Planar, Array], gyro: Array
    ) -> tuple[Planar, Array]:
        """Return the body's: the wheels' less slip, and the gyro's yaw rate where there is one."""
        yaw_rate = np.where(self.has_gyro, gyro / values["gyro_scale"], rolled[1])
        # As in the vehicle's tyre law, tyres that already slide in a turn give way to any force.
        creep = self._stiff_creep + values["tyre_creep"] * self._speed
        along, across = (
            np.hypot(creep, values[name] * self._turn_rate) - self._stiff_creep for name in SCRUB
        )
        velocity = rolled[0] - along * self._force.real - 1j * across * self._force.imag
        return velocity - 1j * values["pivot_x"] * yaw_rate, yaw_rate

    def track(self, velocity: Planar, yaw_rate: Array) -> Track:
        """Integrate a twist."""
        yaws = np.append(0.0, np.cumsum(yaw_rate)) * STEP
        steps = velocity * np.exp(0.5j * (yaws[1:] + yaws[:-1])) * STEP
        return Track(self.times, np.append(0.0, np.cumsum(steps)), yaws)

    def gained(self, total: Array, starts: Array, ends: Array) -> Array:
        """Return how much `travel` or `turning` grows in each window."""
        return np.asarray(np.interp(ends, self.times, total) - np.interp(starts, self.times, total))

    def _roll(self, radius: float, difference: float, separation: float) -> tuple[Planar, Array]:
        radii = radius * (1 - self._sides * difference / 2)
        inverse = np.linalg.pinv(self._rolling[0] + separation * self._rolling[1])
        vx, vy, yaw_rate = inverse * radii[self._fixed] @ self._speeds[:, self._fixed].T
        return vx + 1j * vy, yaw_rate

    def _read_imu(self, delay: float) -> tuple[Array, Planar]:
        gyro, forward, sideways = np.diff(self.signals.imu.at(self.times + delay), axis=0).T / STEP
        return gyro, forward + 1j * sideways


def acceleration(velocity: Planar, yaw_rate: Array) -> Planar:
    """Return it in the frame that turns with the body."""
    return np.asarray(np.gradient(velocity, STEP) + 1j * yaw_rate * velocity)
