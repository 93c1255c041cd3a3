"""Brakes each wheel from its speed alone. It uses nothing learned, so the watchdog shares it.

Speeds are the treads', in m/s. Efforts are in m/s²: what the nominal robot would gain if every
wheel gave as much. So the same numbers suit a robot of any size.
"""

from __future__ import annotations

import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import GRAVITY, clamp
from ferro_learn_ros.core.settings import Settings

REST_SPEED = 0.02
"""m/s below which a wheel counts as still."""

_QUICKEST, _LAGS = 0.06, 2.2
"""The brake fades out with a time constant of at least this many s, and this many lags."""
_BUILD_UP = 80.0
"""m/s² more that a wheel is braked for each m/s that it has lost."""
_STEP = 2.5
"""m/s² that may be added within one lag, and so beyond the grip before a locked wheel shows."""
_AFTER_THROW = 0.1
"""The share of that, once a wheel has been thrown into reverse."""
_LONGEST_THROW = 0.1
"""s for which a wheel in reverse may gain speed, before the robot is taken to roll that way."""
_SPINNING_UP = 1.0
"""m/s². Even ice brings a wheel back faster, once the brake has thrown it into reverse."""
_LONGEST_RECOVERY = 0.35
"""s for which it may stay in reverse at all."""
_SWING, _SOFTER, _SLOWEST = 0.08, 1.8, 0.5
"""Each swing of this many m/s slows the brake by this factor, to this time constant."""


def guaranteed_deceleration(settings: Settings) -> float:
    """Return the m/s² that `safety.min_friction` guarantees in any direction."""
    # Along a diagonal, two of four mecanum wheels run free on their rollers.
    share = 0.5 if settings.robot.drive == "mecanum" else 1.0
    return share * settings.safety.min_friction * GRAVITY


def time_constant(lag: float) -> float:
    """Return the quickest fade that is stable with a feedback delay of `lag` s."""
    return max(_QUICKEST, _LAGS * lag)


def unlocked(speeds: Array, ground: Array) -> Array:
    """Return the speeds to brake against. `ground` has the sign in which each wheel should roll.

    On ice the brake can throw a light wheel into reverse, where it already gives all its grip.
    Braking that spin would push the robot on, so such a wheel counts as still.
    """
    return np.where(speeds * ground < 0, 0.0, speeds)


class Brake:
    """An anti-lock brake for one stop.

    It starts at what `safety.min_friction` guarantees, and builds up as the wheels are seen to
    slow. So it finds the grip that there is, and stays gentle while its effect is late or wrong.
    """

    def __init__(self, settings: Settings) -> None:
        self._sure = settings.safety.min_friction * GRAVITY
        count = len(settings.robot.wheel_names)
        self._direction, self._reversed_for, self._fastest, self._last = np.zeros((4, count))
        self._unlocked_for, self._opposed_for, self._swings = np.zeros((3, count))
        self.thrown = np.zeros(count, dtype=bool)
        """Which wheels it has thrown into reverse, while the robot still goes the same way."""
        self.turned = np.zeros(count, dtype=bool)
        """Which wheels have just begun to roll the other way."""

    @property
    def swings(self) -> int:
        """How often a wheel has been braked through rest, and on the other way."""
        return int(self._swings.max())

    def time_constant(self, lag: float) -> float:
        """Return the s in which it fades. Swinging to and fro shows that `lag` is too short."""
        quickest = time_constant(lag)
        softer = _SOFTER ** min(self.swings, 9)
        return max(quickest, min(float(quickest * softer), _SLOWEST))

    def skip(self) -> None:
        """Take a gap in the readings, after which the wheels may roll either way."""
        self._direction, self._fastest = np.zeros((2, len(self.thrown)))
        self.thrown[:] = False

    def rolling(self, speeds: Array, dt: float, lag: float) -> Array:
        """Take the wheels' speeds, and return them without those that the brake has thrown."""
        sizes, opposed = np.abs(speeds), speeds * self._direction < 0
        recovering = sizes < self._last - _SPINNING_UP * dt
        self._reversed_for = (self._reversed_for + dt) * (opposed & ~recovering)
        self.thrown |= opposed & (sizes > _SWING)
        pace = np.where(self.thrown, _AFTER_THROW, 1.0)
        self._unlocked_for, self._last = (self._unlocked_for + pace * dt) * ~opposed, sizes
        self._opposed_for = (self._opposed_for + dt) * opposed
        gaining = self._reversed_for > min(2 * lag, _LONGEST_THROW)
        self.turned = gaining | (self._opposed_for > _LONGEST_RECOVERY)
        if self.turned.any():
            self._swings += self.turned & (np.minimum(self._fastest, sizes) > _SWING)
            self._fastest[self.turned], self.thrown[self.turned] = 0.0, False
        fresh = self.turned | (self._direction == 0)
        self._direction = np.where(fresh, np.sign(speeds), self._direction)
        rolling = unlocked(speeds, self._direction)
        self._fastest = np.maximum(self._fastest, np.abs(rolling))
        return rolling

    def efforts(self, speeds: Array, holding: Array, lag: float) -> Array:
        """Return the effort against each wheel's motion. Tyres that are `holding` have grip."""
        lost = np.maximum(self._fastest - np.abs(speeds), 0.0)
        more = np.minimum(_BUILD_UP * lost, _STEP * self._unlocked_for / lag) * (not self.swings)
        return -clamp(speeds / self.time_constant(lag), self._sure + 2 * np.abs(holding) + more)
