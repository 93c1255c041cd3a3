"""Sums up each half minute of driving: the robot's own condition, and what it drove under."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ferro_learn_ros.calibrate.prediction_error import distance
from ferro_learn_ros.calibrate.samples import Segment
from ferro_learn_ros.core.messages import Array, Calibration
from ferro_learn_ros.core.physics import GRAVITY
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.templates.vehicle import TWIST, WHEELS

LENGTH = 29.0
"""s from the first motion. The flight recorder still holds all of it then."""
ERROR, IMBALANCE, RESISTANCE = "prediction_error", "tyre_imbalance", "resistance"
ALIKE = {"mass": 0.08, "friction": 0.25}
"""The shares by which these conditions may differ, and be the same load and the same ground."""

_OWN = ("wheel_separation", "command_gain", "command_turn_gain", "command_lag", "dead_band")
"""Parameters of the robot itself, which are taken as adaptation gives them."""
_LEAST_DRIVING, _SETTLING = 15.0, 5.0
"""s of a segment in which the robot must move, and in which adaptation may find a new load."""
_LEAST_SPEED = 0.05
"""m/s of tread."""
_RADIUS_STD, _RESISTANCE_STD, _ERROR_STD = 0.003, 0.15, 0.25
"""Shares by which the manner of driving alone moves them."""
_CRUISE = 1.5
"""Wheel separations a second: the speed at which the resistance is given."""
_SPEED_CELL, _TURN_CELL = 0.25, 0.25
"""Wheel separations a second, and rad/s: the grid on which variety is counted."""


@dataclass(frozen=True)
class DrivingSegment:
    """Half a minute under one load and on one ground; or the mean of several."""

    driven: float
    """s for which the robot had driven, in its whole life, by the end."""
    signs: Mapping[str, tuple[float, float]]
    """The value and the standard deviation of all that wear can change. `ERROR` is a logarithm."""
    conditions: Mapping[str, float]
    """The mass, the friction, and the share of the time on each terrain that has a name."""
    variety: int = 0
    """How many different pairs of speed and yaw rate it has."""

    def differs(self, other: DrivingSegment) -> set[str]:
        """Return the conditions in which the two are not alike."""
        ours, theirs = self.conditions, other.conditions
        return {
            name
            for name in {*ours, *theirs}
            if not _alike(name, ours.get(name, 0.0), theirs.get(name, 0.0))
        }


def _alike(name: str, one: float, other: float) -> bool:
    if name in ALIKE:
        return math.isclose(one, other, rel_tol=ALIKE[name])
    return abs(one - other) < 0.5


def mean_of(segments: Sequence[DrivingSegment]) -> DrivingSegment:
    """Return one that stands for several."""
    signs, conditions = defaultdict(list), defaultdict[str, float](float)
    for segment in segments:
        for name, sign in segment.signs.items():
            signs[name].append(sign)
        for name, value in segment.conditions.items():
            conditions[name] += value / len(segments)
    means = {name: tuple(np.mean(each, axis=0).tolist()) for name, each in signs.items()}
    return DrivingSegment(segments[-1].driven, means, dict(conditions))


class DrivingSummariser:
    """Cuts driving into segments. It reads what `control` and `adapt` tell each other anyway."""

    def __init__(self, settings: Settings, driven: float = 0.0) -> None:
        self.driven = driven
        self.start = math.inf
        """When the segment that is under way began, on the loop's clock."""
        self._settings = settings
        self._conditions: dict[str, float] = {}
        self._motion: list[list[float]] = []
        self._found: list[Calibration] = []
        self._conditions_met: list[dict[str, float]] = []

    def add(self, piece: Segment) -> None:
        """Take a piece of driving, or of standing."""
        state = piece.states.mean(axis=0)
        (speed, _, turn), treads = state[TWIST], state[WHEELS] * piece.radius
        if not (np.isfinite(state).all() and np.abs(treads).mean() > _LEAST_SPEED):
            return
        self.start = min(self.start, piece.time - piece.duration)
        self.driven += piece.duration
        left, right = treads.reshape(2, -1).mean(axis=1)
        rolls = piece.gripping and piece.gyro
        self._motion.append([piece.duration, piece.radius, speed, turn, left, right, rolls])

    def note(self, found: Calibration) -> DrivingSegment | None:
        """Take what adaptation has found, and return the segment that ends with it, if any."""
        for name in ALIKE:
            estimate = found.parameters.get(name)
            if estimate and (estimate.identified or name not in self._conditions):
                self._conditions[name] = estimate.value
        elapsed = found.time - self.start
        if elapsed > _SETTLING:
            self._found.append(found)
            terrain = {f"terrain {found.terrain}": 1.0} if found.terrain else {}
            self._conditions_met.append({**self._conditions, **terrain})
        if self.start == math.inf or -LENGTH < elapsed < LENGTH:  # Or the clock was set back.
            return None
        segment = self._segment() if self._found else None
        self.start, self._motion, self._found, self._conditions_met = math.inf, [], [], []
        return segment

    def fitted(self, found: Calibration) -> dict[str, tuple[float, float]]:
        """In place of `note`: take one fit to all of the driving, and return what it hides."""
        self._found = [found]
        return self._derived_signs() if self._motion else {}

    def _derived_signs(self) -> dict[str, tuple[float, float]]:
        """Return the signs of wear that no one parameter shows."""
        _, radii, _, turns, left, right, rolls = np.array(self._motion).T
        veering = np.column_stack([right - left, right + left, turns])[rolls > 0]
        return self._resistance(float(np.median(radii))) | _imbalance(veering)

    def _segment(self) -> DrivingSegment | None:
        durations, radii, speeds, turns, *_ = np.array(self._motion).T
        moments = [DrivingSegment(0.0, {}, each) for each in self._conditions_met]
        conditions = mean_of(moments)
        unlike = np.mean([bool(each.differs(conditions)) for each in moments])
        if durations.sum() < _LEAST_DRIVING or unlike > _SETTLING / LENGTH:
            return None
        radius = float(np.median(radii))
        signs = {"wheel_radius": (radius, _RADIUS_STD * radius), **self._estimated()}
        signs |= self._derived_signs() | self._error()
        cell = _SPEED_CELL * self._settings.robot.wheel_separation
        cells = set(zip(np.round(speeds / cell), np.round(turns / _TURN_CELL), strict=True))
        finite = {name: sign for name, sign in signs.items() if math.isfinite(sum(sign))}
        return DrivingSegment(self.driven, finite, conditions.conditions, len(cells))

    def _estimated(self) -> dict[str, tuple[float, float]]:
        signs = {}
        for name in _OWN:
            estimates = filter(None, (each.parameters.get(name) for each in self._found))
            known = [(each.value, each.std) for each in estimates if each.identified]
            if len(known) > len(self._found) / 2:
                signs[name] = tuple(np.median(known, axis=0).tolist())
        return signs

    def _resistance(self, radius: float) -> dict[str, tuple[float, float]]:
        """Add up the losses at cruising speed: driving shows their sum, and seldom each."""
        names = ("mass", "rolling_resistance", "joint_friction", "joint_damping")
        whole = [each.parameters for each in self._found if each.parameters.keys() >= set(names)]
        if not whole:
            return {}
        mass, rolling, dry, damping = np.array([[p[n].value for n in names] for p in whole]).T
        speed = _CRUISE * self._settings.robot.wheel_separation
        wheel = (dry + damping * speed / radius) / radius
        count = len(self._settings.robot.wheel_names)
        force = float(np.median(rolling * mass * GRAVITY + count * wheel))
        return {RESISTANCE: (force, _RESISTANCE_STD * force)}

    def _error(self) -> dict[str, tuple[float, float]]:
        errors = filter(None, (each.prediction_error for each in self._found))
        misses = {each.time: distance(each) for each in errors if each.time > self.start}
        if len(misses) < _SETTLING or not (typical := float(np.median([*misses.values()]))) > 0:
            return {}
        return {ERROR: (math.log(typical), _ERROR_STD)}


def _imbalance(rows: Array) -> dict[str, tuple[float, float]]:
    """Return the share by which the right tyres are larger than the left, from how it veers.

    A row is the sides' difference and sum, and the yaw rate. A soft tyre makes the sum turn too.
    """
    if len(rows) < 3:
        return {}
    weights, squares, rank, _ = np.linalg.lstsq(rows[:, :2], rows[:, 2], rcond=None)
    if rank < 2 or weights[0] <= 0:
        return {}
    covariance = np.linalg.inv(rows[:, :2].T @ rows[:, :2]) * squares[0] / (len(rows) - 2)
    share = 2 * weights[1] / weights[0]
    noise = math.sqrt(abs(np.array([-share, 2]) @ covariance @ np.array([-share, 2]))) / weights[0]
    return {IMBALANCE: (float(share), math.hypot(noise, _RADIUS_STD))}
