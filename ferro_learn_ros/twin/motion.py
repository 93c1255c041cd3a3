"""A log's commands and twists on an even grid, and the routes that are cut from them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.integrate import cumulative_trapezoid
from scipy.ndimage import distance_transform_edt, gaussian_filter1d

from ferro_learn_ros.core.messages import Array, Trajectory
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.templates.drives import drive_of

STEP = 0.02
"""s between rows."""
_MOVING = 0.02
"""m/s of tread."""
_LONGEST_REST = 1.0
"""s. A route leaves out the rest of a longer pause."""
_TAPER = 2.0
"""s over which a route comes to rest at each cut."""
_SMOOTHING = 0.25
"""s. The estimate's noise and a joystick's jerks are no part of a planned route."""
_HEADROOM = 0.8
"""The share of the safety limits that a route may use."""


@dataclass(frozen=True)
class LoggedMotion:
    """One log's driving. Row i is at i·`STEP` s."""

    twists: Array
    commands: Array
    """The mean until the next row, as sent and in the model's order."""
    usable: NDArray[np.bool_]
    """Whether the robot drove freely then, with its commands and its motion known."""
    delayed: bool
    """False where the commands are the torques that the joints report, which act at once."""

    def moving(self, size: float) -> NDArray[np.bool_]:
        """Say when it was driving usably. `size` is the wheel separation."""
        return np.asarray(self.usable & (tread_speeds(self.twists, size) > _MOVING))


@dataclass(frozen=True)
class Route:
    """Twists to drive, each with the disturbance that the robot met there."""

    twists: Array
    disturbances: Array

    @classmethod
    def of(cls, pieces: Sequence[tuple[LoggedMotion, Array]], settings: Settings) -> Route:
        """Join these motions and their disturbances, within the safety limits."""
        twists, disturbances, size = [], [], settings.robot.wheel_separation
        for motion, measured in pieces:
            moving = motion.moving(size)
            kept = moving.any() & (distance_transform_edt(~moving) * STEP < _LONGEST_REST / 2)
            taper = _taper(motion.usable)
            smooth = gaussian_filter1d(motion.twists, _SMOOTHING / STEP, axis=0)
            twists.append((taper * smooth)[kept])
            disturbances.append((taper * measured)[kept])
        joined = np.vstack(twists) * (1, drive_of(settings.robot).sideways, 1)
        safety = settings.safety
        speed, yaw_rate = np.hypot(*joined[:, :2].T).max(), np.abs(joined[:, 2]).max()
        excess = max(speed / safety.max_speed, yaw_rate / safety.max_yaw_rate) / _HEADROOM
        return cls(joined / max(excess, 1.0), np.vstack(disturbances))

    def part(self, start: float, seconds: float) -> Route:
        """Return a drive from rest to rest, from that share of the way in. It wraps at the end."""
        rows = (round(start * len(self.twists)) + np.arange(round(seconds / STEP))) % len(
            self.twists
        )
        taper = _taper(np.arange(len(rows)) * STEP >= _LONGEST_REST)
        return Route(taper * self.twists[rows], taper * self.disturbances[rows])

    @property
    def trajectory(self) -> Trajectory:
        """From the origin, at time 0."""
        time = STEP * np.arange(len(self.twists), dtype=np.float64)
        vx, vy, yaw_rate = self.twists.T
        yaw = cumulative_trapezoid(yaw_rate, time, initial=0)
        place = cumulative_trapezoid((vx + 1j * vy) * np.exp(1j * yaw), time, initial=0)
        return Trajectory(time, place.real, place.imag, np.angle(np.exp(1j * yaw)))

    @property
    def peak_acceleration(self) -> float:
        """m/s², sideways included."""
        velocity = self.twists[:, 0] + 1j * self.twists[:, 1]
        return float(abs(np.gradient(velocity, STEP) + 1j * self.twists[:, 2] * velocity).max())


def tread_speeds(twists: Array, size: float) -> Array:
    """Return each twist's size in m/s, with a turn counted at the wheels."""
    return np.asarray(np.linalg.norm(twists * (1, 1, size / 2), axis=-1))


def _taper(inside: NDArray[np.bool_]) -> Array:
    """Return a column that rises smoothly from 0 to 1, away from both ends and all that is out."""
    depth = distance_transform_edt(np.pad(inside, 1))[1:-1, None] * STEP
    return np.asarray(np.sin(math.pi / 2 * np.minimum(depth / _TAPER, 1)) ** 2)
