"""Estimates any machine's parameters from its logged motion, with no simulation and no good guess.

It fits the inverse dynamics, or the equations' rates where there are none. The pretrained network
of the machine's class then corrects that fit. `fit` and the online estimator refine the result.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import casadi as ca
import numpy as np

from ferro_learn_ros.calibrate.initial_guess.class_models import ClassModelInput, network_of
from ferro_learn_ros.calibrate.initial_guess.inverse_dynamics_fit import (
    FEWEST_POINTS,
    InverseDynamics,
    InverseDynamicsFit,
)
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.system_file import SystemFile
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.machine import Machine
from ferro_learn_ros.templates.machines import template
from ferro_learn_ros.templates.machines._mechanics import Mechanism

CLASSES = {
    "chain": "manipulator",
    "quadruped": "quadruped",
    "excavator": "excavator",
    "fossen": "auv",
    "soft_arm": "soft_robot",
}
"""Each template's class model."""
_FINEST = 0.005
"""s between points. A faster log is averaged."""
_MOST_POINTS, _PIECE = 1200, 150
"""Of a longer log, evenly spread pieces of so many points are read."""
_SLOPE = 9
"""Points through which a cubic is laid, for a velocity that is not logged."""


def mechanism_of(file: SystemFile) -> Mechanism | None:
    """Return the inverse dynamics of a file's template, if it is written as such."""
    module = template(file.template) if file.template else None
    return module.mechanism(file) if module and hasattr(module, "mechanism") else None


class Initialiser:
    """It needs a log of every state that the equations depend on, or of a velocity's position."""

    def __init__(self, machine: Machine, mechanism: Mechanism | None) -> None:
        x, u, p = machine.symbols()
        self._machine, self.class_model = machine, CLASSES.get(machine.file.template)
        if mechanism:
            rates = ca.SX.sym("rates", mechanism.balance.numel_in(3))
            self._driven = list(range(x.numel() - rates.numel(), x.numel()))
            errors = mechanism.balance(x, u, p, rates)[1]
        else:
            self._driven = machine.driven
            rates = ca.SX.sym("rates", len(self._driven))
            errors = rates - machine.system.dynamics(x, u, p, 0)[self._driven]
        function = ca.Function("errors", [ca.vertcat(x, u, rates), p], [errors])
        self.dynamics = InverseDynamics(function, machine.system.parameters)
        self._acting = np.array(ca.which_depends(errors, x, 1, False))

    def values(self, found: InverseDynamicsFit) -> Array:
        """Return a fit's parameters, corrected by the class model if there is one."""
        if name := self.class_model:
            return ClassModelInput(name, self.dynamics, found).corrected(network_of(name))
        return self.dynamics.values(found.place)

    def fit(self, runs: Sequence[Run], start: Array | None = None) -> InverseDynamicsFit | None:
        """Fit the runs. `start` is in prior standard deviations from the guesses."""
        return self.dynamics.fit(self.pieces(runs), start)

    def pieces(self, runs: Sequence[Run], most: int = _MOST_POINTS) -> list[Array]:
        """Return unbroken pieces of evenly spaced points, about `most` of them at most."""
        pieces = [each for run in runs for each in self._points(run)]
        if sum(map(len, pieces)) > most:
            pieces = [
                cut for each in pieces for cut in np.array_split(each, len(each) // _PIECE or 1)
            ]
            count = math.ceil(len(pieces) * most / sum(map(len, pieces)))
            pieces = [pieces[round(i)] for i in np.linspace(0, len(pieces) - 1, count)]
        return pieces

    def _points(self, run: Run) -> Iterator[Array]:
        """Yield the run's state, input and accelerations over even steps, if it has them all."""
        machine, file = self._machine, self._machine.file
        count = min(len(run.time) - 1, round(run.duration / _FINEST))
        if count < FEWEST_POINTS:
            return
        time, step = np.linspace(run.time[0], run.time[-1], count + 1, retstep=True)
        states = np.full((len(file.states), len(time)), np.nan)
        for column, readings in zip(machine.measured, run.measured.T, strict=True):
            name, seen = file.measurements.get(column, column).strip(), np.isfinite(readings)
            if name in file.states and seen.sum() > 1:
                values = np.unwrap(readings[seen]) if name in file.angles else readings[seen]
                states[file.states.index(name)] = _resampled(time, run.time[seen], values)
        for position, velocity in machine.velocities.items():
            if np.isnan(states[velocity, 0]) and np.isfinite(states[position, 0]):
                states[velocity] = _slope(states[position]) / step
        middles = np.where(self._acting[:, None], (states[:, 1:] + states[:, :-1]) / 2, 0.0)
        inputs = [_means(time, run.time, each, hold=file.hold) for each in run.inputs.T]
        points = np.vstack([middles, *inputs, np.diff(states[self._driven]) / step]).T
        if np.isfinite(points).all():
            yield points


def _slope(values: Array) -> Array:
    """Return Savitzky and Golay's derivative. SciPy's is too slow to import within a tick."""
    powers = np.vander(np.arange(_SLOPE), 4, increasing=True)
    weights = (powers[:, :3] * [1, 2, 3]) @ np.linalg.pinv(powers)[1:]
    half, middle = _SLOPE // 2, np.correlate(values, weights[_SLOPE // 2])
    return np.concatenate(
        [weights[:half] @ values[:_SLOPE], middle, weights[-half:] @ values[-_SLOPE:]]
    )


def _resampled(time: Array, stamps: Array, values: Array) -> Array:
    """Return a signal at other times; where it has several samples a step, their mean."""
    result, half = np.interp(time, stamps, values), (time[1] - time[0]) / 2
    if len(stamps) >= 2 * len(time):
        result[1:-1] = _means(time[1:] - half, stamps, values, hold=False)
    return np.asarray(result)


def _means(edges: Array, stamps: Array, values: Array, *, hold: bool) -> Array:
    """Return a signal's mean between each edge and the next."""
    levels = values[:-1] if hold else (values[:-1] + values[1:]) / 2
    area = np.append(0.0, np.cumsum(levels * np.diff(stamps)))
    return np.asarray(np.diff(np.interp(edges, stamps, area)) / np.diff(edges))
