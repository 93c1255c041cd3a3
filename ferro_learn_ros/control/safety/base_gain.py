"""Measures how fast a command makes a base go, and so bounds the commands that may be sent.

A base may run faster than it is told, and a safety scanner may slow it for a while. Neither may
lead to a command that is too fast once the base responds freely. So this keeps the highest gain
that the base has shown, which being held back cannot lower.
"""

from __future__ import annotations

import math

WIDEST_DEAD_BAND = 0.1
"""m/s."""
HIGHEST_GAIN = 1.35
"""The speed over the command that is allowed for, until the base has shown its own."""

_RESPONSE_TIME = 0.7
"""s within which a base has about reached what a command gives."""
_LEAST_SPEED = 0.06
"""m/s. Slower motion shows the dead band and the noise, and not the gain."""
_SETTLED_SHARE, _NOISE = 0.05, 0.01
"""A speed that changes by less than this share, and these m/s, has settled."""
_PLAUSIBLE_GAINS = (0.3, 1.6)
"""Outside these, the base is held back or pushed."""
_FORGETTING = 0.005
"""The share by which the highest gain fades in a second, as a slope or a battery may change it."""


class BaseGain:
    """For one size of the motion, in m/s: the speed, or the yaw rate at the treads."""

    def __init__(self) -> None:
        self._best: tuple[float, float] | None = None
        """A speed, and a command that was enough for it."""
        self._settled: tuple[float, float] = (0.0, 0.0)
        """The highest speed at which the base has settled, and a command that gave no more."""
        self.reset()

    def reset(self) -> None:
        """Forget the recent motion, and keep what it showed."""
        self._commands: list[float] = []
        self._speeds: list[float] = []
        self._elapsed, self._half = 0.0, 0

    def add(self, command: float, speed: float, dt: float, *, held: bool) -> None:
        """Take the command that was just sent, and the speed that was just measured."""
        self._commands.append(command)
        self._speeds.append(speed)
        self._elapsed += dt
        if self._elapsed < _RESPONSE_TIME / 2:
            return
        if self._half and not held:
            self._update_bounds()
        del self._commands[: self._half], self._speeds[: self._half]
        self._elapsed, self._half = 0.0, len(self._speeds)

    def enough_for(self, speed: float) -> float:
        """Return a command that is enough for a speed, while the base responds freely."""
        if self._best is None:
            return math.inf
        share = speed / self._best[0]
        return share * self._best[1] + WIDEST_DEAD_BAND * max(1 - share, 0.0)

    def not_beyond(self, speed: float) -> float:
        """Return the largest command that is sure to give no more than a speed."""
        known, command = self._settled
        tried = (
            command + (speed - known) / HIGHEST_GAIN if speed > known else command * speed / known
        )
        return min(max(tried, speed / HIGHEST_GAIN), self.enough_for(speed))

    def _update_bounds(self) -> None:
        commands, speeds = self._commands, self._speeds
        quarter = max(len(speeds) // 4, 1)
        speed, before = sum(speeds[-quarter:]) / quarter, sum(speeds[quarter:][:quarter]) / quarter
        least, most = min(commands), max(commands)
        if self._best:
            self._best = self._best[0], self._best[1] * (1 + _FORGETTING * _RESPONSE_TIME / 2)
        low, high = _PLAUSIBLE_GAINS
        if speed < _LEAST_SPEED or not low * most < speed < high * most:
            return
        settled = abs(speed - before) < _SETTLED_SHARE * speed + _NOISE
        if settled:
            most = max(commands[quarter:])
        # A base that is slowing down may still be faster than any recent command gives.
        if speed > before - _NOISE and most < self.enough_for(speed):
            self._best = speed, most
        known, command = self._settled
        if settled and least - speed / HIGHEST_GAIN > command - known / HIGHEST_GAIN:
            self._settled = speed, least
