"""Turns the stream of readings into spectra, in the same way for training and for driving."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable

import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.estimate.terrain.vibration_spectrum import (
    LEAST_READINGS,
    WIDTH,
    WINDOW,
    spectrum,
)
from ferro_learn_ros.estimate.wheel_reader import WheelReading
from ferro_learn_ros.runtime.input_validation import CheckedReading, ImuReading

PERIOD = 0.1
"""s between spectra, at the least."""
_LEAST_SPEED = 0.03
"""m/s of tread, all through the window. To a robot that stands, any ground seems smooth."""
_LEAST_COVER = 0.8
"""The share of the window that the readings must span."""
_NOTHING = np.full(WIDTH, math.nan)


class TerrainFeatures:
    """Keeps the last moments of the IMU's readings."""

    def __init__(self, radius: float) -> None:
        self._radius = radius
        self._imu: deque[ImuReading] = deque()
        self._wheels: WheelReading | None = None
        self._stood = self.time = -math.inf
        """Of the last spectrum."""

    def add(self, readings: Iterable[CheckedReading]) -> None:
        """Take a tick's readings."""
        imu = self._imu
        for reading in readings:
            if isinstance(reading, WheelReading):
                self._wheels = reading
            elif isinstance(reading, ImuReading):
                imu.append(reading)
                while not 0 <= reading.time - imu[0].time < WINDOW:
                    imu.popleft()

    def take(self) -> Array:
        """Return the spectrum at the newest wheel reading; all NaN if none is due or possible."""
        wheels, imu, self._wheels = self._wheels, self._imu, None
        if wheels is None:
            return _NOTHING
        left, right = (self._radius * wheels.speeds.reshape(2, -1).mean(axis=1)).tolist()
        if not abs(left) + abs(right) > 2 * _LEAST_SPEED or wheels.time < self._stood:
            self._stood = wheels.time
        due = not 0 <= wheels.time - self.time < 0.95 * PERIOD
        if not due or wheels.time - self._stood < WINDOW or len(imu) < LEAST_READINGS:
            return _NOTHING
        span = imu[-1].time - imu[0].time
        if span - abs(wheels.time - imu[-1].time) < _LEAST_COVER * WINDOW:
            return _NOTHING
        self.time = wheels.time
        rows = np.hstack([[each.gyro for each in imu], [each.accel for each in imu]])
        return spectrum(rows, span / (len(imu) - 1), left, right)


def with_spectra(rows: Array, *, had: bool, wanted: bool) -> Array:
    """Return rows of samples that end in spectra, or do not, as a version of the model wants."""
    if had == wanted or not len(rows):
        return rows
    return rows[:, :-WIDTH] if had else np.hstack([rows, np.tile(_NOTHING, (len(rows), 1))])
