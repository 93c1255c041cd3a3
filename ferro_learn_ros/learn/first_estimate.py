"""The values from which a mechanical template's fit starts, read off its logs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import casadi as ca
import numpy as np

from ferro_learn_ros.calibrate.initial_guess.class_models import Evidence, network_of
from ferro_learn_ros.calibrate.initial_guess.inverse_dynamics_fit import (
    FEWEST_POINTS,
    InverseDynamics,
    InverseDynamicsFit,
)
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.system_file import SystemFile
from ferro_learn_ros.learn.result import Outcome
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


@dataclass(frozen=True)
class FirstEstimate:
    """Where a fit starts."""

    machine: Machine
    """With the estimate as its values."""
    model: str | None = None
    """The class model that gave it, if one did."""

    def told(self, outcome: Outcome) -> Outcome:
        """Return a fit's outcome, with where it started."""
        if not self.model:
            return outcome
        values = {each.name: each.value for each in self.machine.system.parameters}
        message = (
            f"The fit started from the first estimate of the {self.model} class model, which was "
            "trained in simulation. The values and their intervals come from the logs."
        )
        findings = [Finding("class_model", "info", message), *outcome.findings]
        details = {**outcome.details, "first_estimate": values}
        return replace(outcome, findings=findings, details=details)


def first_estimate(file: SystemFile, machine: Machine, runs: Sequence[Run]) -> FirstEstimate:
    """Return it. The file's guesses stay unless the logs show all states that forces depend on."""
    module = template(file.template) if file.template else None
    if not (module and hasattr(module, "mechanism") and machine.system.parameters):
        return FirstEstimate(machine)
    reader, name = MotionReader(module.mechanism(file), machine), CLASSES.get(file.template)
    with np.errstate(all="ignore"):  # A trial step may overflow, and is then refused.
        if not (found := reader.balanced(runs)):
            return FirstEstimate(machine)
        values = reader.balance.values(found.place)
        if name:
            values = Evidence(name, reader.balance, found).corrected(network_of(name))
    return FirstEstimate(starting_at(machine, values), name)


def starting_at(machine: Machine, values: Array) -> Machine:
    """Return the machine with other first guesses."""
    guesses = zip(machine.system.parameters, values, strict=True)
    parameters = tuple(replace(each, value=float(value)) for each, value in guesses)
    return replace(machine, system=replace(machine.system, parameters=parameters))


class MotionReader:
    """Turns a mechanism's runs into points of its balance."""

    def __init__(self, mechanism: Mechanism, machine: Machine) -> None:
        x, u, p, accelerations = mechanism.balance.sx_in()
        lacking = mechanism.balance(x, u, p, accelerations)[1]
        function = ca.Function("lacking", [ca.vertcat(x, u, accelerations), p], [lacking])
        self.balance = InverseDynamics(function, machine.system.parameters)
        self._machine, self._velocities = machine, accelerations.numel()
        self._acting = np.array(ca.which_depends(lacking, x, 1, False))

    def balanced(self, runs: Sequence[Run]) -> InverseDynamicsFit | None:
        """Return the values that best balance the runs, if those show the motion."""
        pieces = [each for run in runs for each in self._points(run)]
        if sum(map(len, pieces)) > _MOST_POINTS:
            pieces = [
                cut for each in pieces for cut in np.array_split(each, len(each) // _PIECE or 1)
            ]
            count = math.ceil(len(pieces) * _MOST_POINTS / sum(map(len, pieces)))
            pieces = [pieces[round(i)] for i in np.linspace(0, len(pieces) - 1, count)]
        return self.balance.fit(pieces)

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
                from scipy.signal import savgol_filter  # It takes a second to import.

                states[velocity] = savgol_filter(states[position], _SLOPE, 3, deriv=1, delta=step)
        middles = np.where(self._acting[:, None], (states[:, 1:] + states[:, :-1]) / 2, 0.0)
        inputs = [_means(time, run.time, each, hold=file.hold) for each in run.inputs.T]
        points = np.vstack([middles, *inputs, np.diff(states[-self._velocities :]) / step]).T
        if np.isfinite(points).all():
            yield points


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
