"""Encoders, an IMU and a localiser: noisy, biased, quantised and late."""

from __future__ import annotations

import cmath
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
    imu_xyz: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """m from the robot's frame, at axle height, to the IMU."""
    imu_tilt: tuple[float, float] = (0.0, 0.0)
    """rad of roll and pitch by which it is mounted askew; small."""
    imu_delay: float = 0.0
    """s by which its stamps are later than its samples. It arrives that much later too."""
    gyro_scale: float = 1.0
    """Reading over truth."""
    accel_scale: float = 1.0
    """With 0 there is no accelerometer, and its fields are zero."""
    vibration: float = 0.0
    """m/s² of further noise at 1 m/s of tread. It shakes the gyro too."""
    pose_xy: tuple[float, float] = (0.0, 0.0)
    """m from the robot's frame to the point that the localiser tracks."""
    pose_jump: float = 0.0
    """m by which the localiser is wrong for about 2 s at a time, about every 15 s."""


TYPICAL = Sensors()
AMCL = {
    "pose_rate": 5.0,
    "pose_latency": 0.1,
    "position_noise": 0.03,
    "yaw_noise": 0.02,
    "pose_jump": 0.2,
}
"""The fields of `Sensors` for a particle filter on a laser scan."""

_GYRO_SHAKE = 0.02  # rad/s per m/s²
_JUMP_GAP, _JUMP_LENGTH = 15.0, 2.0  # s, the means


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
        self._lever = np.cross(np.eye(3), sensors.imu_xyz).T
        """Turns an angular velocity into the velocity that it gives the IMU."""
        self._mounting = np.eye(3) + np.cross((*sensors.imu_tilt, 0.0), np.eye(3)).T
        self._last_velocity = world.velocity.copy()
        self._jump = 0j
        channels = (
            _Channel(self._joints, sensors.joint_rate, sensors.joint_latency),
            _Channel(self._imu, sensors.imu_rate, sensors.imu_latency + max(sensors.imu_delay, 0)),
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
        world, sensors, rotation = self._world, self._sensors, self._world.rotation
        velocity = world.velocity + rotation @ (self._lever @ world.angular_velocity)
        force = ((velocity - self._last_velocity) / period - world.gravity) @ rotation
        self._last_velocity = velocity
        shake = sensors.vibration * world.robot.wheel_radius * abs(world.wheel_speeds).mean()
        gyro_noise, accel_noise = self._imu_rng.standard_normal((2, 3))
        gyro = sensors.gyro_scale * world.angular_velocity @ self._mounting + self.gyro_bias
        accel = force @ self._mounting + self.accel_bias
        accel += math.hypot(sensors.accel_noise, shake) * accel_noise
        return Imu(
            stamp + sensors.imu_delay,
            gyro=gyro + math.hypot(sensors.gyro_noise, _GYRO_SHAKE * shake) * gyro_noise,
            accel=sensors.accel_scale * accel,
        )

    def _pose(self, stamp: float, period: float) -> Pose:
        sensors, rng = self._sensors, self._pose_rng
        if sensors.pose_jump and rng.random() < period / (
            _JUMP_LENGTH if self._jump else _JUMP_GAP
        ):
            direction = rng.uniform(0, math.tau)
            self._jump = 0j if self._jump else cmath.rect(sensors.pose_jump, direction)
        noise = (sensors.position_noise, sensors.position_noise, sensors.yaw_noise)
        x, y, yaw = rng.normal(self._world.pose, noise).tolist()
        shift = self._jump + complex(*sensors.pose_xy) * cmath.rect(1, self._world.pose[2])
        return Pose(stamp, x + shift.real, y + shift.imag, math.remainder(yaw, math.tau))
