"""Makes the delay of a machine's commands one more parameter for the online estimator."""

from __future__ import annotations

import math
from collections import deque
from dataclasses import replace

import casadi as ca
import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.system_file import Unknown
from ferro_learn_ros.model.machine import Machine

_SHORTER, _LONGER, _PRIOR_STD = 2.0, 6.0, 0.5
"""Periods by which the delay may differ from the stated one, and by which it is expected to."""


def with_delay(machine: Machine, stated: float, period: float) -> Machine:
    """Return it with the delay as its last parameter, and the inputs of `CommandLog.acting`.

    To first order, a longer delay than the assumed one takes that much of each input's slope away.
    """
    file, bounds = machine.file, (stated - _SHORTER * period, stated + _LONGER * period)
    inputs = (*file.inputs, *(f"slope of {name}" for name in file.inputs), "assumed delay")
    parameters = file.parameters | {"command delay": Unknown(bounds=bounds, unit="s", guess=stated)}
    wider = replace(
        machine,
        file=file.model_copy(update={"inputs": inputs, "parameters": parameters, "hold": True}),
    )
    (x, u, p), count = wider.symbols(), len(file.inputs)
    own = p[: len(file.parameters), 0]
    acting = u[:count] - (p[-1] - u[-1]) * u[count:-1]
    wider = wider.with_rates(
        ca.Function("rates", [x, u, p], [machine.system.dynamics(x, acting, own, 0)])
    )
    delay = replace(wider.system.parameters[-1], std=_PRIOR_STD * period)
    system = replace(wider.system, parameters=(*machine.system.parameters, delay))
    measure = ca.Function("measure", [x, u, p], [machine.measure(x, u[:count], own)])
    return replace(wider, system=system, measure=measure)


class CommandLog:
    """The commands that may still be acting."""

    def __init__(self, first: Array, stated: float, period: float) -> None:
        self._sent = deque([(-math.inf, first)])
        self._period, self._kept = period, stated + (_LONGER + 2) * period

    @property
    def last(self) -> Array:
        """The newest."""
        return self._sent[-1][1]

    def add(self, time: float, command: Array) -> None:
        """Take one that is sent at `time`."""
        if time < self._sent[-1][0]:  # The clock was set back.
            self._sent = deque([(-math.inf, self.last)])
        self._sent.append((time, command))
        while self._sent[1][0] < time - self._kept:
            self._sent.popleft()

    def acting(self, start: float, end: float, delay: float) -> Array:
        """Return the mean of what acts between two times, its slope, and the delay."""
        if not -math.inf < start < end:
            return np.concatenate([self.last, 0 * self.last, [delay]])
        shift = self._period / 2
        edges = np.array([*(sent for sent, _ in self._sent), math.inf]) + delay
        shifted = np.clip(edges + np.array([[0.0], [shift], [-shift]]), start, end)
        mean, earlier, later = np.diff(shifted) @ [each for _, each in self._sent] / (end - start)
        return np.concatenate([mean, (later - earlier) / (2 * shift), [delay]])
