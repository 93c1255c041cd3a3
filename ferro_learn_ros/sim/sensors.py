"""Encoders, an IMU and a localiser: noisy, biased, quantised and late."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ferro_learn_ros.core.messages import Imu, Joints, Pose, Reading
from ferro_learn_ros.sim.mjcf import TIMESTEP
from ferro_learn_ros.sim.world import World


@dataclass(frozen=True)
class Sensors:
    """Rates are in Hz, and 0 removes a sensor. Noises are standard deviations per sample.

    A message bears the time it was sampled at, and arrives after its latency.
    Each axis's bias is drawn once per run, with the standard deviation given here.
    """

    joint_rate: float = 100.0
    joint_latency: float = 0.0
    encoder_counts: int = 16384
    """Per turn of the wheel."""
    effort_noise: float = 0.003
    """As a share of the greatest torque."""
    imu_rate: float = 100.0
    imu_latency: float = 0.0
    gyro_noise: float = 0.004
    gyro_bias: float = 0.005
    accel_noise: float = 0.05
    accel_bias: float = 0.08
    pose_rate: float = 20.0
    pose_latency: float = 0.03
    position_noise: float = 0.003
    yaw_noise: float = 0.003


TYPICAL = Sensors()


@dataclass
class _Channel:
    read: Callable[[float, float], Reading]
    """Takes the stamp, and the time since the last reading."""
    rate: float
    latency: float
    count: int = 0

    def step(self, number: int) -> int:
        """Return the physics step at which a sample is taken."""
        return round(number / self.rate / TIMESTEP)


class Instruments:
    """Reads a world's sensors when they are due.

    Like real drivers, they give wheel speed and acceleration as means since the last sample.
    """

    def __init__(self, world: World, sensors: Sensors, rng: np.random.Generator) -> None:
        self._world, self._sensors = world, sensors
        # A stream each, so that removing one sensor leaves the others' noise as it was.
        self._joint_rng, self._imu_rng, self._pose_rng = map(
            np.random.default_rng, rng.integers(2**63, size=3)
        )
        self.gyro_bias = rng.normal(0, sensors.gyro_bias, 3)
        self.accel_bias = rng.normal(0, sensors.accel_bias, 3)
        self._names = tuple(world.robot.wheels)
        self._count_angle = 2 * math.pi / sensors.encoder_counts
        self._last_counts = np.floor(world.wheel_angles / self._count_angle)
        self._last_velocity = world.velocity.copy()
        channels = (
            _Channel(self._joints, sensors.joint_rate, sensors.joint_latency),
            _Channel(self._imu, sensors.imu_rate, sensors.imu_latency),
            _Channel(self._pose, sensors.pose_rate, sensors.pose_latency),
        )
        if any(channel.rate > 1 / TIMESTEP for channel in channels):
            raise ValueError(f"a simulated sensor runs at {1 / TIMESTEP:g} Hz at most")
        self._channels = [channel for channel in channels if channel.rate > 0]

    def due_steps(self) -> list[int]:
        """Return the physics step of each sensor's next sample."""
        return [channel.step(channel.count + 1) for channel in self._channels]

    def read(self, stamp: float) -> list[tuple[float, Reading]]:
        """Sample the sensors that are due, and return each latency and message."""
        readings = []
        for channel, due in zip(self._channels, self.due_steps(), strict=True):
            if due == self._world.steps:
                period = (due - channel.step(channel.count)) * TIMESTEP
                channel.count += 1
                readings.append((channel.latency, channel.read(stamp, period)))
        return readings

    def _joints(self, stamp: float, period: float) -> Joints:
        world = self._world
        counts = np.floor(world.wheel_angles / self._count_angle)
        velocity = (counts - self._last_counts) * (self._count_angle / period)
        self._last_counts = counts
        noise = self._sensors.effort_noise * world.robot.max_torque
        effort = world.torques + self._joint_rng.normal(0, noise, len(counts))
        reported = None if world.robot.firmware else effort
        return Joints(stamp, self._names, counts * self._count_angle, velocity, reported)

    def _imu(self, stamp: float, period: float) -> Imu:
        world, sensors = self._world, self._sensors
        force = ((world.velocity - self._last_velocity) / period - world.gravity) @ world.rotation
        self._last_velocity = world.velocity.copy()
        gyro_noise, accel_noise = self._imu_rng.standard_normal((2, 3))
        return Imu(
            stamp,
            gyro=world.angular_velocity + self.gyro_bias + sensors.gyro_noise * gyro_noise,
            accel=force + self.accel_bias + sensors.accel_noise * accel_noise,
        )

    def _pose(self, stamp: float, _period: float) -> Pose:
        sensors = self._sensors
        noise = (sensors.position_noise, sensors.position_noise, sensors.yaw_noise)
        x, y, yaw = self._pose_rng.normal(self._world.pose, noise).tolist()
        return Pose(stamp, x, y, math.remainder(yaw, math.tau))
