"""Reads whole logs into the arrays to which the sensor model is fitted."""

from __future__ import annotations

import math
from array import array
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ferro_learn_ros.calibrate import tuning
from ferro_learn_ros.calibrate.sensors.signals import Integral, Signals, Track, wheel_angles
from ferro_learn_ros.core.messages import Array, Imu, Joints, Pose
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.estimate.wheel_reader import WheelReader
from ferro_learn_ros.logs import Log
from ferro_learn_ros.logs.clock import JUMP_BACK, Stopwatch
from ferro_learn_ros.runtime.input_validation import LARGEST_DISTANCE, ImuReader


@dataclass(frozen=True)
class RawReadings:
    """One log's, as rows that begin with the time: the seconds since the first log's start."""

    wheels: Array
    """Each wheel's speed, and then each one's position or NaN."""
    imu: Array
    """The yaw rate less `gyro_offset`, and the forward and sideways specific force."""
    poses: Array
    odometry: Array
    """The base's own, as it was recorded."""
    breaks: list[float]
    """When the log begins, and when its clock jumps."""
    gyro_offset: float
    """What the gyro reads at rest, which differs each time that it is switched on."""

    @classmethod
    def of(cls, log: Log, settings: Settings, start: float, duration: float) -> RawReadings:
        """Read the first `duration` seconds of a log, which begins at the time `start`."""
        reader, watch = WheelReader(settings), Stopwatch(log.start)
        wheels, imu, poses = array("d"), array("d"), array("d")
        breaks, offset = [start], start - log.start
        for arrival, message in log:
            if watch.advance(arrival) > duration:
                break
            if watch.jumps >= len(breaks):
                breaks.append(start + watch.elapsed)
                offset = breaks[-1] - arrival
            if not abs(message.time - arrival) < JUMP_BACK:
                continue
            if isinstance(message, Joints):
                with suppress(ValueError):  # The loop counts what is invalid.
                    for each in reader.read(message.time, message):
                        wheels.extend([each.time + offset, *each.speeds, *each.angles])
            elif isinstance(message, Imu) and len(message.gyro) == len(message.accel) == 3:
                imu.extend([message.time + offset, *message.gyro, *message.accel])
            elif isinstance(message, Pose):
                poses.extend([message.time + offset, message.x, message.y, message.yaw])

        count = len(settings.robot.wheel_names)
        turning = _sound(np.reshape(wheels, (-1, 1 + 2 * count)), 1 + count)
        turning[:, 1 + count :] *= settings.robot.wheel_signs
        sent = _sound(np.reshape(imu, (-1, 7)), 7)
        gyro, accel = ImuReader(settings.imu).convert(sent[:, 1:4], sent[:, 4:])
        bias = _resting_bias(turning, sent[:, 0], gyro[:, 2])
        inertial = np.column_stack([sent[:, 0], gyro[:, 2] - bias, accel[:, :2]])
        # Its stamps are not in the order of arrival, so across a jump they cannot be placed.
        odometry = log.odometry[: 0 if watch.jumps else None] + np.array([offset, 0, 0, 0])
        located = _sound(np.reshape(poses, (-1, 4)), 4)
        return cls(turning, inertial, located, _sound(odometry, 4), breaks, bias)


def signals_of(logs: Sequence[RawReadings]) -> Signals:
    """Lay logs end to end."""
    wheels, imu = _joined([each.wheels for each in logs]), _joined([each.imu for each in logs])
    if not len(wheels):
        wheels = np.zeros((1, wheels.shape[1]))
    poses = _joined([each.poses for each in logs])
    # A tracker that has lost the robot repeats its last pose with fresh stamps.
    poses = poses[np.diff(poses[:, 1:], axis=0, prepend=math.nan).any(axis=1)]
    return Signals(
        wheel_angles(wheels[:, 0], *np.hsplit(wheels[:, 1:], 2)),
        Integral.of(imu[:, 0], imu[:, 1:]),
        Track.of(poses),
        Track.of(_joined([each.odometry for each in logs])),
        [(time, time) for each in logs for time in each.breaks],
    )


def _sound(rows: Array, needed: int) -> Array:
    """Return the rows whose first `needed` entries are plausible numbers."""
    return rows[(np.abs(rows[:, :needed]) < LARGEST_DISTANCE).all(axis=1)]


def _joined(tables: Sequence[Array]) -> Array:
    """Return all of their rows in order of time, each time once."""
    rows = np.vstack(tables)
    return rows[np.unique(rows[:, 0], return_index=True)[1]]


def _resting_bias(wheels: Array, times: Array, gyro: Array) -> float:
    if not len(wheels):
        return 0.0
    speeds = np.abs(np.hsplit(wheels[:, 1:], 2)[0]).max(axis=1)
    resting = np.interp(times, wheels[:, 0], speeds) == 0
    long_enough = resting.any() and np.ptp(times[resting]) > tuning.WINDOW
    return float(np.median(gyro[resting])) if long_enough else 0.0
