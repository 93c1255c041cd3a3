"""Validates messages, and undoes the units, signs and mountings that the robot file states.

What gets past here is finite, plausible, in SI units and in the robot's frame.
"""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ferro_learn_ros.core.messages import Array, Command, Imu, Joints, Numbers, Pose, Reading
from ferro_learn_ros.core.physics import GRAVITY, rotation
from ferro_learn_ros.core.settings import ImuSettings, Settings
from ferro_learn_ros.estimate.wheel_reader import LARGEST_TORQUE, WheelReader, WheelReading

# Far beyond any wheeled robot, yet small enough that squares and sums stay finite.
LARGEST_DISTANCE, LARGEST_TIME = 1e8, 1e11
_LARGEST_GYRO, _LARGEST_ACCEL = 70.0, 2000.0

_OLDEST, EARLIEST = 1.0, 0.1
"""s by which a reading's stamp may lag, or lead, the tick that takes it."""
_MOST_WAITING = 256
"""Readings kept between ticks. Under a flood, the oldest are dropped."""


@dataclass(slots=True)
class ImuReading:
    """A checked IMU reading, in the robot's frame."""

    time: float
    gyro: Array
    accel: Array


CheckedReading = ImuReading | WheelReading | Pose | Command
_ORDER = {Command: 0, ImuReading: 1, WheelReading: 2, Pose: 3}


def numbers(values: Any, largest: float, size: int | None = None) -> Array:
    """Return a flat array, or raise ValueError unless all its values are within `largest`."""
    array = np.array(values, dtype=float)
    if array.ndim != 1 or not len(array) or size not in (None, len(array)):
        raise ValueError("too few or too many values")
    # On a reading's few numbers, the first test is the quicker and nearly always enough.
    if not (math.hypot(*array.tolist()) <= largest or np.abs(array).max() <= largest):
        raise ValueError("implausible values")
    return array


class InputValidator:
    """Checks readings, counts those it drops, and hands the rest over in the order of time."""

    def __init__(self, settings: Settings) -> None:
        self.wheels = WheelReader(settings)
        self._imu = ImuReader(settings.imu)
        self._command_scales = np.array(settings.command_scales)
        self._command_order = np.argsort(settings.command_order)
        self._waiting: list[CheckedReading] = []
        self._newest: dict[type, float] = {}
        self.dropped: Counter[str] = Counter()

    def add(self, message: Reading) -> None:
        """Take a reading."""
        try:
            self._waiting += self._check(message)
        except (ValueError, TypeError, OverflowError):
            self.drop(message)
        if len(self._waiting) > _MOST_WAITING:
            self.drop(self._waiting.pop(0))

    def drop(self, message: object) -> None:
        """Count a message as dropped."""
        kinds: dict[type, str] = {ImuReading: "imu", WheelReading: "joints"}
        self.dropped[kinds.get(type(message), type(message).__name__.lower())] += 1

    def take(self, now: float) -> list[CheckedReading]:
        """Return the waiting readings that are current, and newer than their sensor's last."""
        waiting, self._waiting = self._waiting, []
        waiting.sort(key=lambda reading: (reading.time, _ORDER[type(reading)]))
        taken = []
        for reading in waiting:
            newest = max(self._newest.get(type(reading), -math.inf), now - _OLDEST)
            if newest < reading.time <= now + EARLIEST:
                self._newest[type(reading)] = reading.time
                # Nothing comes from the future: that sensor's clock runs a little ahead.
                taken.append(replace(reading, time=now) if reading.time > now else reading)
            elif reading.time != newest:  # a repeat does no harm
                self.drop(reading)
        return taken

    def restart(self) -> None:
        """Forget the clock."""
        self._newest.clear()

    def _check(self, message: Reading) -> list[CheckedReading]:
        time = float(message.time)
        if not abs(time) < LARGEST_TIME:
            raise ValueError("implausible stamp")
        if isinstance(message, Joints):
            return [*self.wheels.read(time, message)]
        if isinstance(message, Imu):
            gyro, accel = self._imu.read(message)
            gyro = numbers(gyro, _LARGEST_GYRO, 3)
            return [ImuReading(time, gyro, numbers(accel, _LARGEST_ACCEL, 3))]
        if isinstance(message, Pose):
            pose = numbers([message.x, message.y, message.yaw], LARGEST_DISTANCE)
            (x, y, yaw), std = pose.tolist(), message.std
            return [
                Pose(time, x, y, yaw, None if std is None else numbers(std, LARGEST_DISTANCE, 3))
            ]
        values = numbers(message.values, LARGEST_TORQUE, len(self._command_order))
        return [Command(time, values[self._command_order] * self._command_scales)]


class ImuReader:
    """Turns an IMU's readings into the robot's frame and SI units, with gravity in them."""

    def __init__(self, imu: ImuSettings) -> None:
        self._plain = imu == ImuSettings()
        self._gyro = rotation(*imu.rpy) * (math.pi / 180 if imu.gyro_unit == "deg/s" else 1.0)
        self._accel = rotation(*imu.rpy) * (GRAVITY if imu.accel_unit == "g" else 1.0)
        self._gravity = np.array([0.0, 0.0, GRAVITY * imu.gravity_removed])

    def read(self, message: Imu) -> tuple[Numbers, Numbers]:
        """Return the angular velocity and the specific force, or raise ValueError."""
        if self._plain:
            return message.gyro, message.accel
        gyro, accel = (numbers(each, LARGEST_DISTANCE, 3) for each in (message.gyro, message.accel))
        return self.convert(gyro, accel)

    def convert(self, gyro: Array, accel: Array) -> tuple[Array, Array]:
        """Convert one reading, or rows of them."""
        return gyro @ self._gyro.T, accel @ self._accel.T + self._gravity
