"""The commands on their way to the wheels, and where they will take the robot."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator

import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.templates.vehicle import Vehicle

_KNOWN_FOR = 0.5
"""s after the last command, beyond which nobody knows what drives the wheels."""


class CommandHistory:
    """Recent commands, each from the time at which it acts."""

    def __init__(self, vehicle: Vehicle) -> None:
        self._step = Kernel(vehicle.step)
        self._idle = np.zeros(len(vehicle.system.inputs))
        self._commands: deque[tuple[float, Array]] = deque(maxlen=256)

    def add(self, time: float, command: Array) -> None:
        """Note a command that acts from `time`."""
        while self._commands and self._commands[-1][0] >= time:
            self._commands.pop()
        self._commands.append((time, command))

    def clear(self) -> None:
        """Forget every command."""
        self._commands.clear()

    def covers(self, start: float, end: float) -> bool:
        """Say whether the command is known throughout."""
        commands = self._commands
        return bool(commands) and commands[0][0] <= start and end < commands[-1][0] + _KNOWN_FOR

    def mean(self, start: float, end: float) -> Array:
        """Return the mean command, or NaN if it is not known."""
        if end <= start or not self.covers(start, end):
            return self._idle + math.nan
        return sum((dt * command for dt, command in self._pieces(start, end)), self._idle) / (
            end - start
        )

    def predict(self, state: Array, start: float, end: float, model: Array) -> Array:
        """Carry the state at `start` to `end`."""
        for dt, command in reversed(list(self._pieces(start, end))):
            (state,) = self._step(state, command, model, dt)
        return state

    def _pieces(self, start: float, end: float) -> Iterator[tuple[float, Array]]:
        """Yield how long each command acts between the two times, the latest first."""
        for time, command in reversed(self._commands):
            if end - max(time, start) > 1e-6:
                yield end - max(time, start), command
            end = min(end, time)
            if end <= start:
                return
        if end > start:
            yield end - start, self._idle
