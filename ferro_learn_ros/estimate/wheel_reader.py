"""Reads the wheels out of joint states. The loop and the watchdog both use it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferro_learn_ros.core.messages import Array, Joints
from ferro_learn_ros.core.physics import wrap
from ferro_learn_ros.core.placeholder_joints import PlaceholderFilter
from ferro_learn_ros.core.settings import Settings

MOST_JOINTS = 500
"""In one message."""
# Far beyond any wheeled robot, yet small enough that squares and sums stay finite.
LARGEST_TORQUE, _LARGEST_SPEED, _LARGEST_ANGLE = 1e7, 100.0, 1e11
_LONGEST_GAP = 1.0
"""s for which one velocity can stand."""
_UNIT_TURN, _UNIT_TOLERANCE = 3.0, 0.25
"""After this many rad, velocity and position agree within this share if the unit is right."""
_FIRST_CHANGE = 0.01
"""m/s. Until the velocities have changed by about this much, they are taken to have no lag."""


@dataclass(slots=True)
class WheelReading:
    """One entry a wheel, NaN where there was none."""

    time: float
    speeds: Array
    torques: Array
    angles: Array
    """rad, with the signs with which they were sent."""
    lag: float = 0.0
    """s by which the speeds are older than the stamp, as a mean over the last period is."""


class WheelReader:
    """Gathers the wheels by name, from one message or several."""

    def __init__(self, settings: Settings) -> None:
        robot = settings.robot
        self._index = {name: i for i, name in enumerate(robot.wheel_names)}
        self._unit = 1 / robot.wheel_radius if robot.joint_velocity_unit == "m/s" else 1.0
        self._position_scale = robot.joint_position_scale
        self._velocity_scale = robot.joint_velocity_scale
        self._placeholders = PlaceholderFilter(robot.wheel_names)
        self._largest = _LARGEST_SPEED / robot.wheel_radius
        self._pending: dict[int, tuple[float, float, float, float]] = {}
        self._positions: dict[int, tuple[float, float]] = {}
        self._radius = robot.wheel_radius
        self._signs, self._effort_scales = robot.wheel_signs, robot.effort_scales
        self._velocities: dict[int, float] = {}
        self._step = self._behind = 0.0
        self._changes = (_FIRST_CHANGE / robot.wheel_radius) ** 2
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
        """Return the readings that this message completes, or raise ValueError."""
        if len(message.names) > MOST_JOINTS:
            raise ValueError("too many joints")
        if self._placeholders.rejects(message):
            return []
        places = [place for place, name in enumerate(message.names) if name in self._index]
        found = {}
        entries = (
            _entries(message.position, places, self._position_scale),
            _entries(message.velocity, places, self._velocity_scale),
            _entries(message.effort, places),
        )
        for place, position, velocity, effort in zip(places, *entries, strict=True):
            wheel = self._index[message.names[place]]
            angle = position if position is not None and abs(position) < _LARGEST_ANGLE else None
            if (speed := self._speed(wheel, time, angle, velocity)) is not None:
                torque = self._effort(effort) * self._effort_scales[wheel]
                angle = math.nan if angle is None else angle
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
        if position is not None:
            then, before = self._positions.get(wheel, (time, position))
            self._positions[wheel] = (time, position)
            if time > then:
                turned = position - before
                wraps = max(abs(position), abs(before)) <= math.tau
                speed = (wrap(turned) if wraps else turned) / (time - then)
                # More than half a turn is a gap, or a counter being reset.
                if abs(speed) * (time - then) < math.pi and abs(velocity or 0.0) < self._largest:
                    self.turned += abs(speed) * (time - then)
                    self.reported += abs(velocity or 0.0) * min(time - then, _LONGEST_GAP)
                    self._time_velocity(
                        wheel, time - then, speed, velocity if self.has_velocity else None
                    )
        elif velocity is None:
            raise ValueError("a wheel with neither position nor velocity")
        # Some drivers fill the velocity with zeros, so it is trusted once it was anything else.
        if velocity is not None and (velocity or self.has_velocity or speed is None):
            speed = velocity * self._unit
        if speed is not None and not abs(speed) <= self._largest:
            raise ValueError("implausible wheel speed")
        self.has_velocity |= bool(velocity)
        return speed

    def _time_velocity(self, wheel: int, dt: float, mean: float, velocity: float | None) -> None:
        """Fit the velocity's lag, in periods, against the positions, which date themselves."""
        speed = mean if velocity is None else velocity * self._unit
        change, self._velocities[wheel] = speed - self._velocities.get(wheel, speed), speed
        # A spike, or a wrong unit, would outweigh all else.
        if abs(mean - speed) < 3 * abs(change) < 30 * dt / self._radius:
            self._changes += change * change
            self._behind += change * (mean - speed + change / 2)
        self._step += 0.2 * (min(dt, _LONGEST_GAP) - self._step)

    def _effort(self, effort: float | None) -> float:
        if effort is None or not abs(effort) <= LARGEST_TORQUE:
            return math.nan
        self.has_effort |= bool(effort)
        return effort if self.has_effort else math.nan

    def _finish(self) -> WheelReading:
        unread = (-math.inf, math.nan, math.nan, math.nan)
        rows = [self._pending.get(i, unread) for i in self._index.values()]
        (times, speeds, torques, angles), self._pending = zip(*rows, strict=True), {}
        lag = self._step * min(max(self._behind / self._changes, 0.0), 2.0)
        return WheelReading(max(times), np.array(speeds), np.array(torques), np.array(angles), lag)


def _entries(values: Any, places: list[int], scale: float = 1.0) -> Sequence[float | None]:
    """Return these joints' entries of an optional array."""
    if not places or values is None or not len(values):
        return [None] * len(places)
    if places[-1] >= len(values):
        raise ValueError("fewer values than names")
    return [scale * float(values[place]) for place in places]
