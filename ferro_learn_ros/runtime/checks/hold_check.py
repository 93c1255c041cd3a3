"""Detects that something holds the robot back, and that it is released again.

All speeds are in m/s, and a turn counts by what the wheels travel.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from ferro_learn_ros.core.names import Regime
from ferro_learn_ros.runtime.checks.blocked_check import Vector, dot

STILL = 0.02
"""A robot stands still below this speed."""
_SLOWED_SHARE, _SLOWED_SPARE, _GAINING = 0.6, 0.03, 0.05
"""It is held back below this share of the asked speed, less this, unless it is gaining this."""
_CRAWLING = 0.14
"""The share of the asked speed below which a robot that is held back has been stopped."""
_LEFT_SHARE, _IMPACT_TIME = 0.2, 0.5
"""It has hit something if only this share is left of the speed that it had these s ago."""
_SETTLING_TIME = 0.5
"""s after such a stop, by which the estimated speed has settled."""
_STALL_TIME = 0.1
"""s for which it must stand. It passes through rest sooner."""
_SURGE_TIME = 0.4
"""s for which wheel loops surge once the robot is let go."""


class Tracking(NamedTuple):
    """How the robot follows its target in one tick."""

    asked: Vector
    made: Vector
    progress: float
    """Its speed along the way that is asked."""
    pushing: bool
    """Whether it is asked to move at all."""
    carries_on: bool
    """Whether that is the same motion as in the last tick."""
    response: float
    """s within which it responds to a command."""


class HoldCheck:
    """Call `update` on every tick that has a target."""

    def __init__(self) -> None:
        self.under_way = False
        """Whether the robot has gone the way that it is asked to."""
        self.stalled = self.held = False
        """While it is asked to move: it stands; it keeps far too slow."""
        self.stopped_dead = self._hit = False
        """Whether something has stopped it on its way."""
        self._free_for = math.inf
        self._asked_for = self._stalled_for = self._held_for = self._stopped_for = 0.0
        self._slowest = self._fastest = self._standstill = 0.0

    @property
    def just_released(self) -> bool:
        """Whether a base's own wheel loops may be giving back what they wound up."""
        return self._free_for < _SURGE_TIME

    def update(self, dt: float, tracking: Tracking, regime: Regime, *, blocked: bool) -> None:
        """Take a tick. A robot that is `blocked` is held too, whatever its wheels say."""
        asked, made, progress, pushing, carries_on, response = tracking
        size, speed = math.hypot(*asked), math.hypot(*asked[:2])
        ahead = speed > abs(asked[2])  # A turn that slows may only be sticking, as scrub does.
        sets_off = pushing and progress > max(min(_GAINING, size / 2), STILL)
        self.under_way = carries_on and (self.under_way or sets_off)
        stuck = regime is Regime.STUCK
        still = pushing and (stuck or math.hypot(*made) < min(STILL, size / 2))
        self._stalled_for = self._stalled_for + dt if still else 0.0
        self.stalled = self._stalled_for > _STALL_TIME
        slowed = dot(made, (*asked[:2], 0.0)) < speed * (_SLOWED_SHARE * speed - _SLOWED_SPARE)
        self._slowest = min(self._slowest, progress)
        self._asked_for = (self._asked_for + dt) * (pushing and carries_on)
        fastest = max(progress, self._fastest * math.exp(-dt / _IMPACT_TIME))
        # Until then, it may be slowing down for an earlier command.
        self._fastest = min(fastest, speed) if self._asked_for > response else 0.0
        freed = self._moves_again(dt, progress)
        gaining = freed if self.stopped_dead else progress > self._slowest + _GAINING
        if not (still or (slowed and speed > _GAINING)) or gaining:
            self._held_for, self._slowest, self._hit = 0.0, progress, False
        else:  # A slow IMU misses the impact.
            lost = ahead and max(math.hypot(*made), STILL) < _LEFT_SHARE * self._fastest
            self._hit |= regime is Regime.CONTACT or lost
        self._held_for += dt
        spinning = regime is Regime.SLIP and self._held_for > 2 * _STALL_TIME
        # Tyres that creep on the spot pass for some speed.
        crawling = self.under_way and ahead and progress < _CRAWLING * size and not freed
        self.stopped_dead = (self.held and (spinning or stuck or crawling)) or (
            self.under_way and (self.stalled or spinning or self._hit)
        )
        self.held = self._held_for > response or self.stopped_dead or blocked
        self._free_for = 0.0 if self.held or self.stalled else self._free_for + dt

    def _moves_again(self, dt: float, progress: float) -> bool:
        """Say whether a stopped robot gains speed. It is sent too little to do more than crawl."""
        self._stopped_for = (self._stopped_for + dt) * self.stopped_dead
        settled = self._stopped_for > _SETTLING_TIME
        self._standstill = min(self._standstill, progress) if settled else progress
        return progress > self._standstill + STILL
