"""The commands on their way to the wheels, and where they will take the robot."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator

import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.templates.bases import Base

_KNOWN_FOR = 0.5
"""s after the last command, beyond which nobody knows what drives the wheels."""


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
        pieces = list(self._pieces(start, end))
        if len(pieces) < 2:
            return pieces[0][1].copy() if pieces else self.last.copy()
        shares = [dt / (end - start) for dt, _ in pieces]
        mean: Array = np.dot(shares, [command for _, command in pieces])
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
        knots = np.array([time for time, _ in reversed(recent)] + [recent[0][0] + _KNOWN_FOR])
        areas = np.diff(knots)[:, None] * [command for _, command in reversed(recent)]
        sums = np.vstack([self._idle, np.cumsum(areas, axis=0)])
        return np.stack([np.interp(times, knots, each) for each in sums.T], axis=-1)

    def predict(self, state: Array, start: float, end: float, model: Array) -> Array:
        """Carry the state at `start` to `end`."""
        for dt, command in reversed(list(self._pieces(start, end))):
            (state,) = self._step(state, command, model, dt)
        return state

    def _pieces(self, start: float, end: float) -> Iterator[tuple[float, Array]]:
        """Yield how long each command acts between the two times, the latest first."""
        for sent, command in reversed(self._commands):
            time = sent + self.delay
            if end - max(time, start) > 1e-6:
                yield end - max(time, start), command
            end = min(end, time)
            if end <= start:
                return
        if end > start:
            yield end - start, self._idle
