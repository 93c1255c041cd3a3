"""The twin's sensors: as frequent, as late and as noisy as those in the log."""

from __future__ import annotations

import cmath
import heapq
import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ferro_learn_ros.core.messages import Array, Imu, Joints, Pose, Reading
from ferro_learn_ros.core.physics import GRAVITY
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.solve.noise import differences
from ferro_learn_ros.templates.vehicle import POSE, TWIST, WHEELS

_ORDER = 3
_DIFFERENCED = math.sqrt(70 / 20)
"""What third differences show of white noise that was differenced once already."""
_OUTLIERS = 99.0
"""The percentile at which differences are clipped. A median would miss an encoder's steps."""


@dataclass(frozen=True)
class Channel:
    """One sensor's timing, and the standard deviation of each of its values."""

    period: float
    latency: float
    noise: Array

    @classmethod
    def of(cls, rows: Array) -> Channel | None:
        """Measure rows of arrival, stamp and values, taken while the robot drove."""
        rows = rows[np.unique(rows[:, 1], return_index=True)[1]] if len(rows) else rows
        if len(rows) <= _ORDER + 1:
            return None
        arrivals, stamps, *columns = np.nan_to_num(rows).T
        rough = np.abs([differences(stamps, each, _ORDER) for each in columns])
        rough = np.minimum(rough, np.percentile(rough, _OUTLIERS, axis=1, keepdims=True))
        period, latency = np.median(np.diff(stamps)), max(np.median(arrivals - stamps), 0.0)
        return cls(float(period), float(latency), np.sqrt(np.mean(rough**2, axis=1)))


@dataclass(frozen=True)
class SensorSet:
    """What a log has. The values are wheel speeds; gyro and accelerometer; x, y and yaw."""

    wheels: Channel
    imu: Channel | None
    pose: Channel | None
    effort: bool


class TwinSensors:
    """Turns the twin's states into messages, by the equations of `templates.sensor_model`."""

    def __init__(
        self,
        sensors: SensorSet,
        settings: Settings,
        values: Mapping[str, float],
        rng: np.random.Generator,
    ) -> None:
        names = settings.robot.wheel_names
        self._gravity = GRAVITY * (not settings.imu.gravity_removed)
        self._set, self._names, self._values, self._rng = sensors, names, values, rng
        sides = np.array([values["left_wheel_radius"], values["right_wheel_radius"]])
        self._gearing = np.repeat(sides.mean() / sides, len(names) // 2)
        self._angles, self._reported = np.zeros((2, len(names)))
        self._lever, self._imu_velocity = complex(values["imu_x"], values["imu_y"]), 0j
        self._channels = [
            (channel, read)
            for channel, read in (
                (sensors.wheels, self._joints),
                (sensors.imu, self._imu),
                (sensors.pose, self._pose),
            )
            if channel
        ]
        self._last, self._due = np.zeros((2, len(self._channels))).tolist()
        self._torques: Array | None = None
        self._in_transit: list[tuple[float, int, Reading]] = []
        self._order = itertools.count()

    def sample(self, time: float, dt: float, state: Array, torques: Array | None) -> None:
        """Take the state at the end of a step, and read the sensors that are due."""
        self._angles = self._angles + dt * self._gearing * state[WHEELS]
        self._torques = torques if self._set.effort else None
        for index, (channel, read) in enumerate(self._channels):
            if time + dt / 2 > self._due[index]:
                period = time - self._last[index]
                self._last[index], self._due[index] = time, self._due[index] + channel.period
                # A sensor that is faster than the twin is averaged.
                noise = channel.noise * math.sqrt(min(channel.period / dt, 1.0))
                message = read(time, period, state, self._rng.normal(0.0, noise))
                arrival = max(message.time + channel.latency, time) - dt / 2
                heapq.heappush(self._in_transit, (arrival, next(self._order), message))

    def arrived(self, now: float) -> list[Reading]:
        """Return the messages that have arrived since the last call."""
        messages = []
        while self._in_transit and self._in_transit[0][0] <= now:
            messages.append(heapq.heappop(self._in_transit)[2])
        return messages

    def _joints(self, time: float, period: float, _state: Array, noise: Array) -> Reading:
        """An encoder's noise is in its angle, and its speed is the difference of two of those."""
        last = self._reported
        self._reported = self._angles + noise * self._set.wheels.period / _DIFFERENCED
        speeds = (self._reported - last) / period
        return Joints(time, self._names, self._reported, speeds, self._torques)

    def _imu(self, time: float, period: float, state: Array, noise: Array) -> Reading:
        values, (vx, vy, yaw_rate) = self._values, state[TWIST].tolist()
        heading, last = cmath.rect(1.0, state[2]), self._imu_velocity
        self._imu_velocity = (complex(vx, vy) + 1j * yaw_rate * self._lever) * heading
        force = (self._imu_velocity - last) / period / heading
        gyro = noise[:3] + np.array([0, 0, values["gyro_scale"] * yaw_rate + values["gyro_bias"]])
        # A gyro alone comes with zeros for the accelerometer, which have no noise.
        accel = noise[3:] + noise[3:].any() * np.array([force.real, force.imag, self._gravity])
        return Imu(time + values["imu_delay"], gyro, accel)

    def _pose(self, time: float, _period: float, state: Array, noise: Array) -> Reading:
        x, y, yaw = (state[POSE] + noise).tolist()
        return Pose(time, x, y, math.remainder(yaw, math.tau))
