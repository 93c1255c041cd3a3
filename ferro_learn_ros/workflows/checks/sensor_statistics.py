"""One pass over a log's raw readings: how often they come, and their means over short windows."""

from __future__ import annotations

import math
from array import array
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ferro_learn_ros.core.messages import Array, Imu, Joints, Pose
from ferro_learn_ros.core.robot_file import changed
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.estimate.wheel_reader import WheelReader, WheelReading
from ferro_learn_ros.logs import Log
from ferro_learn_ros.logs.clock import JUMP_AHEAD, JUMP_BACK, Stopwatch
from ferro_learn_ros.runtime.intake import ImuReader

WINDOW = 0.2
"""s. Long enough to average out vibration and lag, and short enough to follow a turn."""
REST_SPEED = 0.005
"""In the wheels' own unit, whichever that is."""
_MOST_WINDOWS, _MOST_AT_REST = 20_000, 1000
"""An hour of driving settles all that can be settled, and memory stays flat."""
_SHORTEST_GAP, _GAP_PERIODS = 0.25, 5
"""A gap lasts at least this many seconds, and this many of the sensor's usual periods."""
_AS_SENT = {
    "robot.joint_velocity_unit": "rad/s",
    "robot.reversed_wheels": (),
    "robot.torque_constant": 1.0,
}


class Timing:
    """The intervals between one sensor's readings."""

    def __init__(self) -> None:
        self._intervals: Counter[float] = Counter()
        self._last = math.nan
        self.longest = (0.0, 0.0)
        """The longest interval, and when in the log it ended."""

    def add(self, stamp: float, elapsed: float) -> None:
        """Take a reading's stamp, and the time since the log's start."""
        interval = stamp - self._last
        if 0 < interval < JUMP_AHEAD:
            self._intervals[float(f"{interval:.3g}")] += 1
            self.longest = max(self.longest, (interval, elapsed))
        if not -JUMP_BACK < interval <= 0:  # else it is late, or a repeat
            self._last = stamp

    def close(self, now: float, elapsed: float) -> None:
        """Take the log's end, up to which a sensor that died has left a gap."""
        if now - self._last >= self._gap:
            self.add(now, elapsed)

    @property
    def rate(self) -> float:
        """Hz, between the gaps. Zero without two readings."""
        gap = self._gap
        usual = [(each, n) for each, n in self._intervals.items() if each < gap]
        return sum(n for _, n in usual) / sum(each * n for each, n in usual) if usual else 0.0

    @property
    def gaps(self) -> int:
        """How often the sensor fell silent."""
        gap = self._gap
        return sum(count for interval, count in self._intervals.items() if interval >= gap)

    @property
    def _gap(self) -> float:
        intervals = sorted(self._intervals)
        ranks = np.cumsum([self._intervals[each] for each in intervals])
        median = intervals[int(np.searchsorted(ranks, ranks[-1] / 2))] if intervals else 0.0
        return max(_SHORTEST_GAP, _GAP_PERIODS * median)


@dataclass(frozen=True)
class Survey:
    """What the sensors sent, before any setting is applied. Arrays have one row a window."""

    timing: dict[str, Timing]
    wheels: WheelReader
    times: Array
    speeds: Array
    efforts: Array
    gyro: Array
    """NaN where the IMU was silent."""
    accel: Array

    @property
    def moving(self) -> NDArray[np.intp]:
        """Which windows have a turning wheel and an IMU reading."""
        return np.flatnonzero((np.abs(self.speeds).max(axis=1) > REST_SPEED) & self._sensed)

    @property
    def resting(self) -> NDArray[np.intp]:
        """Which have an IMU reading, and no turning wheel."""
        return np.flatnonzero((np.abs(self.speeds).max(axis=1) <= REST_SPEED) & self._sensed)

    def treads(self, settings: Settings) -> Array:
        """Return each wheel's forward speed in m/s, if these settings are right."""
        robot = settings.robot
        in_metres = robot.joint_velocity_unit == "m/s" and self.wheels.has_velocity
        scales: Array = np.array(robot.wheel_signs) * (1 if in_metres else robot.wheel_radius)
        return self.speeds * scales

    def imu(self, settings: Settings) -> tuple[Array, Array]:
        """Return the gyro less its bias, and the accelerometer, if these settings are right."""
        bias = np.median(self.gyro[self.resting], axis=0) if len(self.resting) else 0.0
        return ImuReader(settings.imu).convert(self.gyro - bias, self.accel)

    def rate_of(self, values: Array) -> Array:
        """Return the central difference of one value a window; NaN beside a gap."""
        span = self.times[2:] - self.times[:-2]
        rates = np.full(len(values), math.nan)
        rates[1:-1] = (values[2:] - values[:-2]) / np.where((span > 0) & (span < 1), span, np.nan)
        return rates

    @property
    def _sensed(self) -> NDArray[np.bool_]:
        return np.isfinite(self.gyro[:, 2])


def survey(log: Log, settings: Settings) -> Survey:
    """Read the log once."""
    wheels = WheelReader(changed(settings, _AS_SENT))
    count = len(settings.robot.wheel_names)
    windows, watch = _Windows(count), Stopwatch(log.start)
    timing = {"wheels": Timing(), "imu": Timing(), "pose": Timing()}
    now = log.start
    for now, message in log:
        elapsed = watch.advance(now)
        if isinstance(message, Joints):
            with suppress(ValueError):  # the loop counts what is invalid
                for reading in wheels.read(message.time, message):
                    timing["wheels"].add(reading.time, elapsed)
                    windows.add_wheels(reading)
        elif isinstance(message, Imu):
            timing["imu"].add(message.time, elapsed)
            windows.add_imu(message)
        elif isinstance(message, Pose):
            timing["pose"].add(message.time, elapsed)
    timing = {name: each for name, each in timing.items() if each.rate}
    for each in timing.values():
        each.close(now, watch.elapsed)
    rows = np.array(windows.rows).reshape(-1, 7 + 2 * count)
    times, *columns = np.split(rows, np.cumsum([1, count, count, 3]), axis=1)
    return Survey(timing, wheels, times[:, 0], *columns)


class _Windows:
    """Averages the readings, from one wheel reading to the first that is `WINDOW` later."""

    def __init__(self, wheels: int) -> None:
        self.rows = array("d")
        self._width, self._at_rest = 7 + 2 * wheels, 0
        self._wheels: list[WheelReading] = []
        self._imu: list[list[float]] = []

    def add_imu(self, message: Imu) -> None:
        values = [*message.gyro, *message.accel]
        # The length is bounded, lest the wheels fall silent for good.
        if self._wheels and len(self._imu) < 1000 and sum(map(abs, values)) < 1e9:
            self._imu.append(values)

    def add_wheels(self, reading: WheelReading) -> None:
        if len(self.rows) >= _MOST_WINDOWS * self._width or np.isnan(reading.speeds).any():
            return
        if self._wheels and reading.time == self._wheels[-1].time:
            return
        self._wheels.append(reading)
        span = reading.time - self._wheels[0].time
        if 0 <= span < 0.95 * WINDOW:
            return
        values = np.array([np.append(each.speeds, each.torques) for each in self._wheels])
        means = (values[1:] + values[:-1]).mean(axis=0) / 2
        at_rest = np.abs(means[: len(reading.speeds)]).max() <= REST_SPEED
        self._at_rest += at_rest
        if 0 < span < JUMP_BACK and not (at_rest and self._at_rest > _MOST_AT_REST):
            imu = np.mean(self._imu, axis=0) if self._imu else np.full(6, math.nan)
            self.rows.extend([reading.time - span / 2, *means, *imu])
        self._wheels, self._imu = [reading], []
