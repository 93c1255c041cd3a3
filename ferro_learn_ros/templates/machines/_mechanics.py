"""What the mechanical templates share. Each writes only its inverse dynamics.

The forward dynamics follow, for efforts are linear in the accelerations. So does a first guess
that needs no simulation: the parameters that best balance the efforts along the logged motion.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import casadi as ca
import numpy as np

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.system_file import SystemFile
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.model.machine import Machine, build_machine, namespace
from ferro_learn_ros.templates.machines import filled

Laws = Callable[[Mapping[str, ca.SX], ca.SX], tuple[ca.SX, ca.SX]]
"""(every name's value, the velocities' rates) -> the pose's rates, and the efforts needed."""

TWIST = {"u": "m/s", "v": "m/s", "w": "m/s", "p": "rad/s", "q": "rad/s", "r": "rad/s"}
WRENCH = {"fx": "N", "fy": "N", "fz": "N", "tx": "N*m", "ty": "N*m", "tz": "N*m"}

_SMOOTHED = 21
"""Samples through which a cubic is laid, for a value and its rates."""
_MOST_POINTS = 400
_MOST_STEPS = 40
_PRIOR_WEIGHT = 0.3
"""A first doubt costs as much as this share of one point's error: enough to settle what the
motion does not show, and too little to bias what it does."""


@dataclass(frozen=True)
class Mechanism:
    """A machine whose states are its pose, and then one velocity for each effort."""

    file: SystemFile
    efforts: Sequence[str]
    laws: Laws

    @staticmethod
    def of(
        file: SystemFile, defaults: Mapping[str, Any], efforts: Mapping[str, str], laws: Laws
    ) -> Mechanism:
        """Fill a file in. An effort, given with its unit, is an input unless the file sets it."""
        given = {*file.constants, *file.parameters, *file.definitions}
        inputs = file.inputs or [name for name in efforts if name not in given]
        if missing := [name for name in efforts if name not in {*given, *inputs}]:
            raise InputError(
                f"inputs: {missing[0]} is missing. List it there, or give it a value under "
                "constants or definitions."
            )
        units = defaults["units"] | {name: efforts[name] for name in inputs if name in efforts}
        whole = filled(file, {**defaults, "inputs": inputs, "units": units})
        return Mechanism(whole, list(efforts), laws)

    def machine(self) -> Machine:
        """Return the forward dynamics."""
        balance = self._balance()
        x, u, p, accelerations = balance.sx_in()
        pose_rates, lacking = balance(x, u, p, accelerations)
        mass = ca.triu2symm(ca.triu(ca.jacobian(lacking, accelerations)))
        _, bias = balance(x, u, p, ca.SX.zeros(len(self.efforts)))
        rates = ca.vertcat(pose_rates, ca.ldl_solve(-bias, *ca.ldl(mass)))
        return build_machine(self.file, ca.Function("rates", [x, u, p], [rates], {"cse": True}))

    def first_guess(self, machine: Machine, runs: Sequence[Run]) -> Array:
        """Return the parameters that best balance the efforts, if the logs show the whole state."""
        from scipy.optimize import least_squares

        start, parameters = machine.system.values(), machine.system.parameters
        points = np.concatenate([_motion(machine, run, len(self.efforts)) for run in runs])
        points = points[np.isfinite(points).all(axis=1)]
        points = points[:: 1 + len(points) // _MOST_POINTS]
        if not 0 < 2 * len(start) < len(points) * len(self.efforts):
            return start
        balance = self._balance()
        x, u, p, accelerations = balance.sx_in()
        lacking, known = balance(x, u, p, accelerations)[1], [ca.vertcat(x, u, accelerations), p]
        errors, slopes = (
            Kernel(ca.Function("balance", known, [ca.densify(each)]).map(len(points)))
            for each in (lacking, ca.vec(ca.jacobian(lacking, p).T))
        )
        doubt = np.array([each.std for each in parameters])
        bounds = [each.lower for each in parameters], [each.upper for each in parameters]

        def misfit(values: Array, sizes: Array) -> Array:
            scaled = errors(points, values)[0] / sizes
            return np.append(scaled, _PRIOR_WEIGHT * (values - start) / doubt)

        def jacobian(values: Array, sizes: Array) -> Array:
            rows = slopes(points, values)[0].reshape(len(points), len(sizes), -1) / sizes[:, None]
            return np.vstack([rows.reshape(-1, len(values)), np.diag(_PRIOR_WEIGHT / doubt)])

        values = start
        for _ in range(3):  # Each effort is weighed by what the last round left of its error.
            sizes = np.median(np.abs(errors(points, values)[0]), axis=0) / 0.6745 + 1e-9
            if not np.isfinite(misfit(values, sizes)).all():
                return start
            values = least_squares(
                misfit,
                values,
                jacobian,
                bounds,
                x_scale=doubt,
                loss="soft_l1",
                ftol=1e-3,
                max_nfev=_MOST_STEPS,
                args=(sizes,),
            ).x
        return values

    def _balance(self) -> ca.Function:
        """Return (state, input, parameters, accelerations) -> pose rates, and effort lacking."""
        file = self.file
        kinds = (file.states, file.inputs, file.parameters, self.efforts)
        x, u, p, accelerations = (ca.SX.sym("each", len(kind)) for kind in kinds)
        names = namespace(file, x, u, p)
        pose_rates, needed = self.laws(names, accelerations)
        lacking = needed - ca.vertcat(*(names[name] for name in self.efforts))
        return ca.Function("balance", [x, u, p, accelerations], [pose_rates, lacking])


def _motion(machine: Machine, run: Run, velocities: int) -> Array:
    """Return rows of the smoothed state, input and accelerations; NaN where the log lacks one."""
    from scipy.signal import savgol_filter

    file = machine.file
    states = np.full((2, len(file.states), len(run.time)), np.nan)  # Values, then rates.
    time, period = np.linspace(0, run.duration, len(run.time), retstep=True)
    if len(time) <= _SMOOTHED:
        return np.zeros((0, len(file.states) + len(file.inputs) + velocities))

    def smoothed(values: Array, order: int) -> Array:
        return np.asarray(savgol_filter(values, _SMOOTHED, 3, deriv=order, delta=period))

    for column, readings in zip(machine.measured, run.measured.T, strict=True):
        name, seen = file.measurements.get(column, column).strip(), np.isfinite(readings)
        if name in file.states and seen.any():
            values = np.unwrap(readings[seen]) if name in file.angles else readings[seen]
            values = np.interp(time, run.time[seen], values)
            states[:, file.states.index(name)] = smoothed(values, 0), smoothed(values, 1)
    for position, velocity in machine.velocities.items():
        if np.isnan(states[0, velocity, 0]) and np.isfinite(states[1, position, 0]):
            states[:, velocity] = states[1, position], smoothed(states[1, position], 1)
    for index in set(range(len(file.states))) - _acting(machine, velocities):
        states[0, index] = 0.0
    late = period / 2 * file.hold  # A held input acts half a step after its stamp, on average.
    inputs = [smoothed(np.interp(time - late, run.time, each), 0) for each in run.inputs.T]
    rows: Array = np.vstack([states[0], *inputs, states[1, -velocities:]]).T
    return rows[_SMOOTHED // 2 : -_SMOOTHED // 2]


def _acting(machine: Machine, velocities: int) -> set[int]:
    """Return the states on which the accelerations depend."""
    rows, columns = machine.system.dynamics.jac_sparsity(0, 0).get_triplet()
    first = len(machine.file.states) - velocities
    return {column for row, column in zip(rows, columns, strict=True) if row >= first}
