"""The commands on their way to the wheels, and where they will take the robot."""

from __future__ import annotations

import math
from collections import deque

import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.templates.bases import Base

_KNOWN_FOR = 0.5
"""s after the last command, beyond which nobody knows what drives the wheels."""
_INSTANT = 1e-6
"""s. A shorter time is only rounding."""


class CommandHistory:
    """Recent commands, each of which acts from `delay` after it was sent."""

    def __init__(self, base: Base) -> None:
        self._step = Kernel(base.step)
        self.kernels = [self._step]
        """Those that another version of the model replaces."""
        self._idle = np.zeros(len(base.system.inputs))
        self._commands: deque[tuple[float, Array]] = deque(maxlen=512)
        self.delay = 0.0

    def add(self, time: float, command: Array) -> None:
        """Note a command that was sent at `time`."""
        while self._commands and self._commands[-1][0] >= time:
            self._commands.pop()
        self._commands.append((time, command))

    @property
    def last(self) -> Array:
        """The newest command; zeros if there is none."""
        return self._commands[-1][1] if self._commands else self._idle

    def clear(self) -> None:
        """Forget every command."""
        self._commands.clear()

    def covers(self, start: float, end: float) -> bool:
        """Say whether the command is known throughout."""
        if not self._commands:
            return False
        first, last = self._commands[0][0] + self.delay, self._commands[-1][0] + self.delay
        return first <= start and end < last + _KNOWN_FOR

    def mean(self, start: float, end: float) -> Array:
        """Return the mean command, or NaN if it is not known."""
        if end <= start or not self.covers(start, end):
            return self._idle + math.nan
        pieces = self._pieces(start, end)
        if len(pieces) < 2:
            return (pieces[0][1] if pieces else self.last).copy()
        durations, commands = zip(*pieces, strict=True)
        mean: Array = np.array(durations).dot(commands) / (end - start)
        return mean

    def sent(self, start: float, end: float) -> Array:
        """Return the mean of what was sent between the two times, whenever it acts."""
        return self.mean(start + self.delay, end + self.delay)

    def integrals(self, times: Array) -> Array | None:
        """Return the integral of what was sent up to each time. Before the first, it is zero."""
        earliest, recent = float(times.min()), []
        for each in reversed(self._commands):
            recent.append(each)
            if each[0] <= earliest:
                break
        if not recent or times.max() > recent[0][0] + _KNOWN_FOR:
            return None
        knots, commands = (np.array(each) for each in zip(*reversed(recent), strict=True))
        sums = np.zeros(commands.shape)
        np.cumsum((knots[1:] - knots[:-1])[:, None] * commands[:-1], axis=0, out=sums[1:])
        times = np.maximum(times, knots[0])
        acting = knots.searchsorted(times, "right") - 1
        partly = (times - knots[acting])[..., None] * commands.take(acting, axis=0)
        return np.asarray(sums.take(acting, axis=0) + partly)

    def predict(self, state: Array, start: float, end: float, model: Array) -> Array:
        """Carry the state at `start` to `end`."""
        for dt, command in reversed(self._pieces(start, end)):
            (state,) = self._step(state, command, model, dt)
        return state

    def _pieces(self, start: float, end: float) -> list[tuple[float, Array]]:
        """Return how long each command acts between the two times, the latest first."""
        pieces: list[tuple[float, Array]] = []
        for sent, command in reversed(self._commands):
            if (time := sent + self.delay) <= start:
                return [*pieces, (end - start, command)] if end - start > _INSTANT else pieces
            if end - time > _INSTANT:
                pieces.append((end - time, command))
            end = min(end, time)
        return [*pieces, (end - start, self._idle)] if end > start else pieces
