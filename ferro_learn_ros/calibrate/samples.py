"""The stream from the tick to adaptation: rows of numbers, cut into short segments."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ferro_learn_ros.calibrate.tuning import HOLD_OFF, LONGEST_GAP, SEGMENT_TIME
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.names import Regime
from ferro_learn_ros.estimate.tuning import tuning
from ferro_learn_ros.templates.vehicle import WHEELS

POINTS = 6
"""The evenly spaced states that stand for one segment."""

_SHARES = np.linspace(0, 1, POINTS)
_REGIMES = list(Regime)
_TIME, _REGIME, _GYRO, _SPEED_STD, _VIBRATION, _RADIUS, _SLOPE = range(7)
_SLIDING_SPEED, _SEPARATION, _SEPARATION_STD, _BOUNCING, _STATE = range(7, 12)

_EXCLUDED = {Regime.STUCK, Regime.CONTACT, Regime.AIRBORNE, Regime.UNKNOWN}


@dataclass(slots=True)
class Sample:
    """What one tick knew."""

    time: float
    regime: Regime
    gyro: bool
    """Whether the IMU was alive, so that the yaw rate is independent of the wheels."""
    speed_std: float
    vibration: float
    radius: float
    slope: float
    """rad uphill."""
    state: Array
    inputs: Array
    """The mean since the last sample; NaN when unknown."""
    commands: Array
    """Likewise, of the velocity commands as they were sent. Empty if the base takes torque."""
    sliding_speed: float = tuning.sliding_speed
    """m/s beyond which a contact patch slides, rather than creeps."""
    separation: float = math.nan
    separation_std: float = math.inf
    bouncing: float = 0.0
    """The mean vertical m/s². `vibration` is their peak, which one jolt raises for a second."""

    def row(self) -> Array:
        """Return the sample as `Segmenter.add` takes it."""
        code = _REGIMES.index(self.regime)
        head = [self.time, code, self.gyro, self.speed_std, self.vibration, self.radius, self.slope]
        head += self.sliding_speed, self.separation, self.separation_std, self.bouncing
        return np.array(head + self.state.tolist() + self.inputs.tolist() + self.commands.tolist())


@dataclass(frozen=True)
class Segment:
    """About a tenth of a second of undisturbed driving."""

    time: float
    """Its end."""
    duration: float
    states: Array
    """`POINTS` rows."""
    inputs: Array
    """The mean between each state and the next."""
    commands: Array
    gripping: bool
    """Whether no wheel slipped, here or just before."""
    gyro: bool
    speed_std: float
    vibration: float
    radius: float
    slope: float
    follows: bool
    """Whether it starts where the last segment ended."""
    sliding_speed: float = tuning.sliding_speed
    separation: float = math.nan
    separation_std: float = math.inf
    bouncing: float = 0.0


class Segmenter:
    """Cuts rows into segments, and leaves out bumps, lifts and gaps, and the time after them."""

    def __init__(self, states: int) -> None:
        self._inputs, self._wheels = _STATE + states, len(range(states)[WHEELS])
        self._rows: list[Array] = []
        self._follows = False
        self._undisturbed_for = self._gripping = 0.0

    def add(self, row: Array) -> Segment | None:
        """Take the next row, and return the segment that it completes, if any."""
        regime = _REGIMES[int(row[_REGIME])]
        dt = row[_TIME] - self._rows[-1][_TIME] if self._rows else 0.0
        if regime in _EXCLUDED or not 0 <= dt <= LONGEST_GAP:
            self._undisturbed_for = 0.0 if regime is not Regime.UNKNOWN else HOLD_OFF / 2
            dt = 0.0
        self._undisturbed_for += dt
        self._gripping = self._gripping + dt if regime is Regime.GRIP else 0.0
        if self._undisturbed_for < HOLD_OFF:
            self._rows, self._follows = [row], False
            return None
        self._rows.append(row)
        if row[_TIME] - self._rows[0][_TIME] < 0.95 * SEGMENT_TIME:
            return None
        segment = self._segment(np.array(self._rows))
        self._rows, self._follows = [row], True
        return segment

    def _segment(self, rows: Array) -> Segment:
        times = rows[:, _TIME] - rows[0, _TIME]
        duration = float(times[-1])
        counted = np.arange(len(rows))
        places = np.interp(duration * _SHARES, times, counted)
        weights = np.maximum(1 - np.abs(places[:, None] - counted), 0.0)
        steps = (times[1:] - times[:-1])[:, None] * rows[1:, self._inputs :]
        impulses = weights[:, 1:] @ steps.cumsum(axis=0)
        means = (impulses[1:] - impulses[:-1]) * ((POINTS - 1) / duration)
        most, last = rows[:, :_STATE].max(axis=0).tolist(), rows[-1].tolist()
        return Segment(
            time=last[_TIME],
            duration=duration,
            states=weights @ rows[:, _STATE : self._inputs],
            inputs=means[:, : self._wheels],
            commands=means[:, self._wheels :],
            gripping=self._gripping > duration + HOLD_OFF / 2,
            gyro=bool(rows[:, _GYRO].all()),
            speed_std=most[_SPEED_STD],
            vibration=most[_VIBRATION],
            radius=last[_RADIUS],
            slope=float(rows[:, _SLOPE].sum()) / len(rows),
            follows=self._follows,
            sliding_speed=most[_SLIDING_SPEED],
            separation=last[_SEPARATION],
            separation_std=last[_SEPARATION_STD],
            bouncing=most[_BOUNCING],
        )
