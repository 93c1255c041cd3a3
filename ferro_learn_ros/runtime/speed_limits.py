"""Limits that follow from what was learned. They can only be lower than the robot file's."""

from __future__ import annotations

import cmath
import math

import numpy as np

from ferro_learn_ros.core.physics import GRAVITY, blend
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.runtime.decision import State
from ferro_learn_ros.templates.bases import Base

_DRY_FRICTION = 0.6
"""Of the floor for which a robot's speed is usually chosen."""
_CELL, _MOST_CELLS = 0.5, 1000
"""The size in m of a place where the wheels have slipped, and how many of those are remembered."""
_PATCH, _FADING = 3.0, 10.0
"""The floor is taken to be as slippery within these m, and dry again over these m beyond."""
_DRYING = 3600.0
"""s over which a place is forgotten."""
_SMOOTHING, _PEAK_TIME = 0.08, 0.5
"""s over which the acceleration is averaged, and for which its peak is held."""


def safe_speed(settings: Settings, friction: float, mass: float) -> float:
    """Return the m/s at which the robot stops and turns in the room that it needs at its limit.

    That is on a dry floor, at the nominal mass. The room grows with the speed's square.
    """
    load = settings.robot.mass_guess / mass if settings.robot.mass else 1.0
    return settings.safety.max_speed * math.sqrt(min(1.0, load, friction / _DRY_FRICTION))


class SlipperyPlaces:
    """Remembers where the wheels have slipped, and the acceleration that the floor gave there.

    Tyres that grip can tell neither that the floor is dry again, nor that ice lies ahead.
    """

    def __init__(self, settings: Settings) -> None:
        self._lever = settings.robot.wheel_separation / 2
        self._least = settings.safety.min_friction
        self._time, self._velocity, self._turn, self._used = -math.inf, 0j, 0.0, 0.0
        self._slips: dict[tuple[int, int], tuple[float, float, float, float]] = {}
        """By cell: x, y, the friction and the time."""
        self._columns = np.empty((4, 0))

    def update(self, now: float, state: State, friction: float, *, slipping: bool) -> float:
        """Return the friction to allow for here. Until the first slip it is the model's."""
        if math.isfinite(state.x + state.y + state.yaw + state.vx + state.vy + state.yaw_rate):
            self._measure(now, state)
            if slipping:
                self._note_slip(now, state, max(self._used, self._least))
        if not self._slips:
            return friction
        x, y, frictions, times = self._columns
        beyond = np.maximum(np.hypot(x - state.x, y - state.y) - _PATCH, 0.0)
        drier = beyond / _FADING + np.abs(now - times) / _DRYING
        return float((frictions + _DRY_FRICTION * drier).min())

    def _measure(self, now: float, state: State) -> None:
        """Hold the peak of the wheels' acceleration over the ground, in g."""
        dt, self._time = abs(now - self._time), now
        change = complex(state.vx, state.vy) * cmath.rect(1, state.yaw) - self._velocity
        turn, share = state.yaw_rate - self._turn, blend(dt, _SMOOTHING)
        self._velocity, self._turn = self._velocity + share * change, self._turn + share * turn
        used = (abs(change) + self._lever * abs(turn)) / (_SMOOTHING * GRAVITY)
        self._used = max(used, self._used * (1 - blend(dt, _PEAK_TIME)))

    def _note_slip(self, now: float, state: State, friction: float) -> None:
        cell = round(state.x / _CELL), round(state.y / _CELL)
        self._slips.pop(cell, None)
        self._slips[cell] = state.x, state.y, friction, now
        if len(self._slips) > _MOST_CELLS:
            del self._slips[next(iter(self._slips))]
        self._columns = np.transpose(list(self._slips.values()))


def without_gyro(settings: Settings, base: Base, separation: float) -> Settings:
    """Return the limits for a yaw rate that is read from the wheels, by this `separation`.

    A wider separation makes a turn seem slower. The wheels may then turn the robot no faster than
    the robot file alone would let them. That holds for an identified value too, which may be
    remembered from other ground, by a bundle or from the last run.
    A velocity command is limited by the robot file's geometry in any case.
    """
    share = base.vehicle.drive.expected_separation() / separation
    if share >= 1 or not base.takes_torque:
        return settings
    limit = {"max_yaw_rate": share * settings.safety.max_yaw_rate}
    return settings.model_copy(update={"safety": settings.safety.model_copy(update=limit)})
