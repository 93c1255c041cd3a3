"""One pass over a log's raw readings: how often they come, and their means over short windows."""

from __future__ import annotations

import math
from array import array
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ferro_learn_ros.core.messages import Array, Command, Imu, Joints, Pose, Reading
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.logs import Log
from ferro_learn_ros.logs.clock import JUMP_AHEAD, JUMP_BACK, Stopwatch
from ferro_learn_ros.runtime.input_validation import ImuReader

WINDOW = 0.2
"""s. Long enough to average out vibration and lag, and short enough to follow a turn."""
REST_SPEED = 0.005
"""In the wheels' own unit, whichever that is."""
_MOST_READINGS = 400_000
"""Of one sensor: an hour at 100 Hz. That settles all that can be, and memory stays bounded."""
_LONGEST_REST = 60.0
"""s of one stop that are looked at."""
_LONGEST_INTERVAL = 1.1
"""s between two readings, beyond which nothing is known of the time between."""
_LARGEST = 1e11
_SHORTEST_GAP, _GAP_PERIODS = 0.25, 5
"""A gap lasts at least this many seconds, and this many of the sensor's usual periods."""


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


class Signal:
    """One sensor's readings. Times are those of the stamps, counted from the log's start."""

    def __init__(self, width: int) -> None:
        self._cells, self._width = array("d"), 1 + width
        self._latest = -math.inf

    def add(self, time: float, values: list[float]) -> None:
        """Take a reading, unless it is late, a repeat or of the wrong length."""
        fits = len(values) == self._width - 1 and len(self._cells) < _MOST_READINGS * self._width
        if fits and time > self._latest:
            self._cells.extend([time, *values])
            self._latest = time

    def column(self, index: int) -> tuple[Array, Array]:
        """Return the times and the values of the readings that have this one."""
        rows = np.frombuffer(self._cells).reshape(-1, self._width)
        usable = np.abs(rows[:, 1 + index]) < _LARGEST
        return rows[usable, 0], rows[usable, 1 + index]

    def means(self, edges: Array) -> Array:
        """Return each column's mean between each two edges; NaN where the sensor was silent."""
        found = []
        for times, values in map(self.column, range(self._width - 1)):
            areas = np.diff(times) * (values[1:] + values[:-1]) / 2
            found.append(_rates(edges, times, np.append(0.0, np.cumsum(areas))))
        return np.column_stack(found)


def _rates(edges: Array, times: Array, values: Array) -> Array:
    """Return the mean rate of change between each two edges."""
    if len(times) < 2:
        return np.full(len(edges) - 1, math.nan)
    silences = np.append(0, np.cumsum(np.diff(times) > _LONGEST_INTERVAL))
    silent = np.diff(np.interp(edges, times, silences, left=math.nan, right=math.nan)) != 0
    return np.where(silent, math.nan, np.diff(np.interp(edges, times, values)) / np.diff(edges))


@dataclass(frozen=True)
class Survey:
    """What the sensors sent, before any setting is applied.

    Arrays have one row a window, and NaN where a sensor was silent.
    """

    timing: dict[str, Timing]
    times: Array
    velocities: Array
    position_rates: Array
    efforts: Array
    gyro: Array
    accel: Array
    pose_rates: Array
    """The pose's speed over the ground, and its yaw rate."""
    commanded_speeds: Array
    counts_ticks: bool
    """Whether the wheels' positions change, and only by whole numbers."""
    from_odometry: bool

    @cached_property
    def has_velocity(self) -> bool:
        """Whether the wheels report one. Some drivers fill it with zeros."""
        return bool(np.nan_to_num(self.velocities).any())

    @property
    def has_position(self) -> bool:
        """Whether the wheels report one that changes."""
        return bool(np.nan_to_num(self.position_rates).any())

    @property
    def has_effort(self) -> bool:
        """Whether the wheels report one."""
        return bool(np.nan_to_num(self.efforts).any())

    @cached_property
    def has_imu(self) -> bool:
        """Whether the IMU was ever heard beside the wheels."""
        return bool(np.isfinite(self.gyro).all(axis=1).any())

    @property
    def speeds(self) -> Array:
        """The wheels' velocities, or else their positions' rates."""
        return self.velocities if self.has_velocity else self.position_rates

    @cached_property
    def moving(self) -> NDArray[np.intp]:
        """Which windows have a turning wheel, and the IMU's reading or, without one, the pose's."""
        return np.flatnonzero((np.abs(self.speeds).max(axis=1) > REST_SPEED) & self._sensed)

    @cached_property
    def resting(self) -> NDArray[np.intp]:
        """Which have that reading, and no turning wheel."""
        return np.flatnonzero((np.abs(self.speeds).max(axis=1) <= REST_SPEED) & self._sensed)

    def treads(self, settings: Settings) -> Array:
        """Return each wheel's forward speed in m/s, if these settings are right."""
        robot = settings.robot
        by_position = robot.joint_position_scale * robot.wheel_radius
        scale = robot.tread_per_velocity if self.has_velocity else by_position
        treads: Array = self.speeds * np.array(robot.wheel_signs) * scale
        return treads

    def imu(self, settings: Settings) -> tuple[Array, Array]:
        """Return the gyro less its bias, and the accelerometer, if these settings are right."""
        bias = np.median(self.gyro[self.resting], axis=0) if len(self.resting) else 0.0
        return ImuReader(settings.imu).convert(self.gyro - bias, self.accel)

    def rate_of(self, values: Array) -> Array:
        """Return the central difference of one value a window; NaN beside a gap."""
        span = self.times[2:] - self.times[:-2]
        rates = np.full(len(values), math.nan)
        rates[1:-1] = (values[2:] - values[:-2]) / np.where(span < 3 * WINDOW, span, np.nan)
        return rates

    @property
    def _sensed(self) -> NDArray[np.bool_]:
        witness = np.hstack([self.gyro, self.accel]) if self.has_imu else self.pose_rates
        return np.asarray(np.isfinite(witness).all(axis=1))


def survey(log: Log, settings: Settings) -> Survey:
    """Read the log once."""
    signals, watch, now = _Signals(settings), Stopwatch(log.start), log.start
    for now, message in log:
        if abs(message.time - now) <= JUMP_BACK:  # The loop counts what is stale.
            signals.add(message, watch.advance(now), message.time - now)
    timing = {name: each for name, each in signals.timing.items() if each.rate}
    for each in timing.values():
        each.close(now, watch.advance(now))
    return signals.survey(timing, from_odometry=log.from_odometry)


class _Signals:
    def __init__(self, settings: Settings) -> None:
        self.timing = {"wheels": Timing(), "imu": Timing(), "pose": Timing()}
        self._wheels = {name: Signal(3) for name in settings.robot.wheel_names}
        self._imu, self._pose, self._commands = Signal(6), Signal(3), Signal(1)
        self._takes_speed = not settings.command.takes_torque
        self._last_seen: dict[str, float] = {}
        self._moved = self._end = 0.0

    def add(self, message: Reading, elapsed: float, lead: float) -> None:
        readings: list[tuple[Signal, list[float]]] = []
        if isinstance(message, Joints):
            readings = self._wheel_readings(message, elapsed)
        elif isinstance(message, Imu):
            self.timing["imu"].add(message.time, elapsed)
            readings = [(self._imu, [*message.gyro, *message.accel])]
        elif isinstance(message, Pose):
            self.timing["pose"].add(message.time, elapsed)
            readings = [(self._pose, [message.x, message.y, message.yaw])]
        elif isinstance(message, Command) and self._takes_speed:
            readings = [(self._commands, list(message.values[:1]))]
        if elapsed - self._moved < _LONGEST_REST:
            self._end = elapsed
            for signal, values in readings:
                signal.add(elapsed + lead, values)

    def _wheel_readings(self, message: Joints, elapsed: float) -> list[tuple[Signal, list[float]]]:
        readings = []
        for place, name in enumerate(message.names):
            if name in self._wheels:
                position, velocity, _ = values = message.entries(place)
                stepped = abs(position - self._last_seen.setdefault(name, position)) > REST_SPEED
                if stepped or abs(velocity) > REST_SPEED:
                    self._moved, self._last_seen[name] = elapsed, position
                readings.append((self._wheels[name], values))
        # Wheels that come in separate messages are timed by the first.
        if next(iter(self._wheels)) in message.names:
            self.timing["wheels"].add(message.time, elapsed)
        return readings

    def survey(self, timing: dict[str, Timing], *, from_odometry: bool) -> Survey:
        edges: Array = WINDOW * np.arange(2 + int(self._end / WINDOW), dtype=np.float64)
        means = np.stack([wheel.means(edges) for wheel in self._wheels.values()], axis=2)
        positions = [wheel.column(0) for wheel in self._wheels.values()]
        rates = np.column_stack([_rates(edges, t, _unwrapped(q)) for t, q in positions])
        steps = np.concatenate([np.diff(q) for _, q in positions])
        imu = self._imu.means(edges)
        (tx, x), (ty, y), (t, yaw) = map(self._pose.column, range(3))
        speed = np.hypot(_rates(edges, tx, x), _rates(edges, ty, y))
        columns = (
            edges[:-1] + WINDOW / 2,
            means[:, 1],
            rates,
            means[:, 2],
            imu[:, :3],
            imu[:, 3:],
            np.column_stack([speed, _rates(edges, t, np.unwrap(yaw))]),
            self._commands.means(edges)[:, 0],
        )
        heard = np.isfinite(means[:, 1] if np.nan_to_num(means[:, 1]).any() else rates).all(axis=1)
        heard |= np.isfinite(means[:, 1]).all(axis=1) & (not np.nan_to_num(rates).any())
        times, velocities, rates, efforts, gyro, accel, pose, commands = (c[heard] for c in columns)
        ticks = len(np.unique(steps)) > 3 and not (steps % 1).any()
        return Survey(
            timing,
            times,
            velocities,
            rates,
            efforts,
            gyro,
            accel,
            pose,
            commands,
            ticks,
            from_odometry,
        )


def _unwrapped(positions: Array) -> Array:
    return np.unwrap(positions) if np.abs(positions).max(initial=0.0) <= math.tau else positions
