"""Judges messages, and undoes the quirks that the robot file states.

What gets past here is finite, plausible, in SI units and in the robot's frame.
"""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ferro_learn_ros.core.messages import Array, Command, Imu, Joints, Numbers, Pose, Reading
from ferro_learn_ros.core.physics import GRAVITY, rotation, wrap
from ferro_learn_ros.core.settings import ImuSettings, Settings

# Far beyond any wheeled robot, yet small enough that squares and sums stay finite.
LARGEST_DISTANCE, LARGEST_TIME = 1e8, 1e11
_LARGEST_SPEED, _LARGEST_GYRO, _LARGEST_ACCEL, _LARGEST_TORQUE = 100.0, 70.0, 2000.0, 1e7

_OLDEST, EARLIEST = 1.0, 0.1
"""s by which a reading's stamp may lag, or lead, the tick that takes it."""
_MOST_WAITING = 256
"""Readings kept between ticks. Under a flood, the oldest are dropped."""
_UNIT_TURN, _UNIT_TOLERANCE = 3.0, 0.25
"""After this many rad, velocity and position agree within this share if the unit is right."""


@dataclass(frozen=True)
class Inertial:
    """A checked IMU reading, in the robot's frame."""

    time: float
    gyro: Array
    accel: Array


@dataclass(frozen=True)
class WheelReading:
    """One entry a wheel, NaN where there was none."""

    time: float
    speeds: Array
    torques: Array
    angles: Array
    """The positions as they were sent."""


Checked = Inertial | WheelReading | Pose | Command
_ORDER = {Command: 0, Inertial: 1, WheelReading: 2, Pose: 3}


def numbers(values: Any, largest: float, size: int | None = None) -> Array:
    """Return a flat array, or raise ValueError unless all its values are within `largest`."""
    array = np.array(values, dtype=float)
    if array.ndim != 1 or size not in (None, len(array)) or not np.abs(array).max() <= largest:
        raise ValueError("implausible values")
    return array


class Intake:
    """Checks readings, counts those it drops, and hands the rest over in the order of time."""

    def __init__(self, settings: Settings) -> None:
        self.wheels = WheelReader(settings)
        self._imu = ImuReader(settings.imu)
        self._command_scales = np.array(settings.command_scales)
        self._command_order = np.argsort(settings.command_order)
        self._waiting: list[Checked] = []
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
        kinds: dict[type, str] = {Inertial: "imu", WheelReading: "joints"}
        self.dropped[kinds.get(type(message), type(message).__name__.lower())] += 1

    def take(self, now: float) -> list[Checked]:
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

    def _check(self, message: Reading) -> list[Checked]:
        time = float(message.time)
        if not abs(time) < LARGEST_TIME:
            raise ValueError("implausible stamp")
        if isinstance(message, Joints):
            return [*self.wheels.read(time, message)]
        if isinstance(message, Imu):
            gyro, accel = self._imu.read(message)
            gyro = numbers(gyro, _LARGEST_GYRO, 3)
            return [Inertial(time, gyro, numbers(accel, _LARGEST_ACCEL, 3))]
        if isinstance(message, Pose):
            pose = numbers([message.x, message.y, message.yaw], LARGEST_DISTANCE)
            return [Pose(time, *pose.tolist())]
        values = numbers(message.values, _LARGEST_TORQUE, len(self._command_order))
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


class WheelReader:
    """Gathers the wheels by name, from one message or several."""

    def __init__(self, settings: Settings) -> None:
        robot = settings.robot
        self._index = {name: i for i, name in enumerate(robot.wheel_names)}
        self._unit = 1 / robot.wheel_radius if robot.joint_velocity_unit == "m/s" else 1.0
        self._largest = _LARGEST_SPEED / robot.wheel_radius
        self._pending: dict[int, tuple[float, float, float, float]] = {}
        self._positions: dict[int, tuple[float, float]] = {}
        self._radius = robot.wheel_radius
        self._signs, self._effort_scales = robot.wheel_signs, robot.effort_scales
        self.has_velocity = self.has_effort = False
        self.turned = self.reported = 0.0
        """How far the wheels went by their positions, in rad, and by their unconverted velocity."""

    def velocity_ratio(self) -> float | None:
        """Return the velocity as sent over the position's rate, once the wheels have run."""
        return self.reported / self.turned if self.turned > _UNIT_TURN and self.reported else None

    def shown_unit(self) -> str | None:
        """Return the unit of velocity that the positions prove, once they do."""
        ratio, expected = self.velocity_ratio() or 0.0, {"rad/s": 1.0, "m/s": self._radius}
        fitting = [unit for unit in expected if abs(ratio / expected[unit] - 1) < _UNIT_TOLERANCE]
        return fitting[0] if len(fitting) == 1 else None

    def read(self, time: float, message: Joints) -> list[WheelReading]:
        """Return the readings that this message completes."""
        found = {}
        for place, name in enumerate(message.names):
            wheel = self._index.get(name)
            if wheel is not None:
                position = _at(message.position, place)
                speed = self._speed(wheel, time, position, _at(message.velocity, place))
                if speed is not None:
                    torque = self._effort(_at(message.effort, place)) * self._effort_scales[wheel]
                    angle = (
                        position
                        if position is not None and abs(position) < LARGEST_TIME
                        else math.nan
                    )
                    found[wheel] = (time, speed * self._signs[wheel], torque, angle)
        # A wheel that comes again before the others have come means that they are silent.
        readings = [self._finish()] if found.keys() & self._pending.keys() else []
        self._pending |= found
        return [*readings, self._finish()] if len(self._pending) == len(self._index) else readings

    def _speed(
        self, wheel: int, time: float, position: float | None, velocity: float | None
    ) -> float | None:
        speed = None
        if velocity is not None and math.isnan(velocity) and not self.has_velocity:
            velocity = None  # how ros2_control says that a joint has none
        if position is not None and abs(position) < LARGEST_TIME:
            then, before = self._positions.get(wheel, (time, position))
            self._positions[wheel] = (time, position)
            if time > then:
                turned = position - before
                wraps = max(abs(position), abs(before)) <= math.tau
                speed = (wrap(turned) if wraps else turned) / (time - then)
                # More than half a turn is a gap, or a counter being reset.
                if abs(speed) * (time - then) < math.pi and abs(velocity or 0.0) < self._largest:
                    self.turned += abs(speed) * (time - then)
                    self.reported += abs(velocity or 0.0) * min(time - then, _OLDEST)
        elif velocity is None:
            raise ValueError("a wheel with neither position nor velocity")
        # Some drivers fill the velocity with zeros, so it is trusted once it was anything else.
        if velocity is not None and (velocity or self.has_velocity or speed is None):
            speed = velocity * self._unit
        if speed is not None and not abs(speed) <= self._largest:
            raise ValueError("implausible wheel speed")
        self.has_velocity |= bool(velocity)
        return speed

    def _effort(self, effort: float | None) -> float:
        if effort is None or not abs(effort) <= _LARGEST_TORQUE:
            return math.nan
        self.has_effort |= bool(effort)
        return effort if self.has_effort else math.nan

    def _finish(self) -> WheelReading:
        unread = (-math.inf, math.nan, math.nan, math.nan)
        times, speeds, torques, angles = np.array(
            [self._pending.get(i, unread) for i in self._index.values()]
        ).T
        self._pending = {}
        return WheelReading(float(times.max()), speeds, torques, angles)


def _at(values: Any, place: int) -> float | None:
    """Return one joint's entry of an optional array."""
    if values is None or not len(values):
        return None
    if place >= len(values):
        raise ValueError("fewer values than names")
    return float(values[place])
