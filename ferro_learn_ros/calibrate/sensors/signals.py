"""A robot's raw readings as running integrals, which any delay or window can be read from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ferro_learn_ros.calibrate import tuning
from ferro_learn_ros.core.messages import Array

STEP = 0.02
"""s between the times at which the wheels and the IMU are compared."""
Spans = Sequence[tuple[float, float]]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Integral:
    """The integrals of one sensor's channels, at its own stamps."""

    times: Array
    values: Array
    """A row for each time."""

    @classmethod
    def of(cls, times: Array, rates: Array) -> Integral:
        """Integrate by the trapezoidal rule."""
        steps = np.diff(times)[:, None] * (rates[1:] + rates[:-1]) / 2
        return cls(times, np.cumsum(np.vstack([0 * rates[:1], steps]), axis=0))

    def at(self, times: Array) -> Array:
        """Return a row for each of these times."""
        return np.column_stack([np.interp(times, self.times, each) for each in self.values.T])

    @property
    def gaps(self) -> Spans:
        """When the sensor was silent, before and after its readings too."""
        edges = np.concatenate([[-np.inf], self.times, [np.inf]])
        long = np.flatnonzero(np.diff(edges) > tuning.LONGEST_GAP)
        return list(zip(edges[long].tolist(), edges[long + 1].tolist(), strict=True))


@dataclass(frozen=True)
class Track:
    """Poses in order of time. A position is x + iy, and the yaw is unwrapped."""

    times: Array
    positions: NDArray[np.complex128]
    yaws: Array

    @classmethod
    def of(cls, rows: Array) -> Track:
        """Take rows of time, x, y and yaw."""
        times, x, y, yaws = rows.reshape(-1, 4).T
        return cls(times, x + 1j * y, np.unwrap(yaws))

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: NDArray[np.intp] | Mask) -> Track:
        return Track(self.times[rows], self.positions[rows], self.yaws[rows])

    def at(self, times: Array) -> Track:
        """Return the poses at other times."""
        positions = np.interp(times, self.times, self.positions)
        return Track(times, positions, np.interp(times, self.times, self.yaws))

    def of_point(self, offset: complex, yaw: float = 0.0) -> Track:
        """Return the track of a frame that is fixed to the moving one."""
        return Track(self.times, self.positions + offset * np.exp(1j * self.yaws), self.yaws + yaw)

    def windows(self, length: float) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Return the first and the last pose of overlapping windows of about this many seconds."""
        firsts = np.unique(self.times // tuning.STRIDE, return_index=True)[1]
        lasts = np.searchsorted(self.times, self.times[firsts] + length)
        firsts, lasts = firsts[lasts < len(self)], lasts[lasts < len(self)]
        runs = np.append(0, np.cumsum(self._restarts()))
        valid = self.times[lasts] - self.times[firsts] < 2 * length
        whole = runs[firsts] == runs[lasts]
        # If hardly any window is free of restarts, those few hold the ones that were missed.
        valid &= whole & (whole.sum() > len(whole) / 5)
        return firsts[valid], lasts[valid]

    def _restarts(self) -> Mask:
        """Say which steps start the pose anew.

        They are far quicker than their neighbours. So are a localiser's corrections, but those are
        a small part of the way since the last one, and are what calibrates the wheels.
        """
        (least, ratio), steps = tuning.POSE_JUMP, np.abs(np.diff([self.positions, self.yaws]))
        rates = np.pad(steps / np.diff(self.times), ((0, 0), (1, 1)))
        sudden = rates[:, 1:-1] > ratio * np.maximum(rates[:, :-2], rates[:, 2:])
        jumps = np.asarray(sudden.any(axis=0))
        way = np.diff(np.cumsum(steps * ~jumps, axis=1)[:, jumps], prepend=0)
        jumps[jumps] = (sudden[:, jumps] & (steps[:, jumps] > np.maximum(least, way / 2))).any(
            axis=0
        )
        return jumps


@dataclass(frozen=True)
class Signals:
    """One or more logs, laid end to end on one clock."""

    wheels: Integral
    """Each wheel's angle, rad."""
    imu: Integral
    """Of the yaw rate, and of the forward and sideways specific force."""
    poses: Track
    odometry: Track
    """The base's own, as it was recorded. Nothing is fitted to it."""
    breaks: Spans
    """Where one log ends and the next begins, or the clock jumps."""

    @property
    def grid(self) -> Array:
        """Evenly spaced times that cover the wheels' readings."""
        return np.arange(self.wheels.times[0], self.wheels.times[-1] + 2.5 * STEP, STEP)


def wheel_angles(times: Array, speeds: Array, positions: Array) -> Integral:
    """Return the wheels' angles: by their positions, where those agree with their speeds.

    Positions carry no noise forward and have no lag of their own, but they wrap and are reset.
    """
    by_speed = np.diff(Integral.of(times, speeds).values, axis=0)
    miss = (np.diff(positions, axis=0) - by_speed + np.pi) % (2 * np.pi) - np.pi
    # Stamps jitter, so a step is only checked against what a gap's worth of driving could explain.
    valid = (
        np.abs(miss) <= tuning.LONGEST_GAP * (np.abs(speeds[1:]) + np.abs(speeds[:-1]) + 0.1) / 2
    )
    steps = by_speed + np.where(valid, miss, 0.0)
    travel = np.abs(by_speed).sum()
    if abs(np.abs(steps).sum() - travel) > tuning.SCALE_TOLERANCE * travel:
        steps = by_speed
    return Integral(times, np.cumsum(np.vstack([0 * speeds[:1], steps]), axis=0))


def clear_of(spans: Spans, starts: Array, ends: Array) -> Mask:
    """Say which windows overlap none of the spans."""
    begun, over = np.sort(np.reshape(spans, (-1, 2)), axis=0).T
    return np.asarray(np.searchsorted(begun, ends) == np.searchsorted(over, starts, "right"))
