"""A field's equations, read from a system file and checked before anything is trained."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import casadi as ca
import numpy as np
from scipy.optimize import linear_sum_assignment

from ferro_learn_ros.core.errors import InputError, listing, suggest
from ferro_learn_ros.core.system_file import SystemFile
from ferro_learn_ros.learn.pinn.network import Order
from ferro_learn_ros.learn.pinn.terms import Law
from ferro_learn_ros.model.expression import evaluate, names_in
from ferro_learn_ros.model.machine import build_machine
from ferro_learn_ros.model.system import Parameter

TIME = "t"
_MOST_AXES = 3
_HIGHEST_ORDER = 4
"""A beam's. Each order doubles the cost of a network's derivative."""
_SIDES = {"lower": -1.0, "upper": 1.0}


@dataclass(frozen=True)
class Edge:
    """The conditions on one face of the domain."""

    axis: int
    side: float
    """-1 or 1."""
    law: Law


@dataclass(frozen=True)
class Field:
    """Each law is given the point, and then the inputs there."""

    file: SystemFile
    parameters: Sequence[Parameter]
    axes: tuple[str, ...]
    """Time first, unless the field is steady."""
    periodic: tuple[bool, ...]
    orders: tuple[Order, ...]
    equations: Law
    edges: Sequence[Edge]
    seam: Law | None
    """What stays continuous from one window of time to the next."""
    measured: tuple[str, ...]
    sensors: Law
    """It is given the readings too, last."""
    values: Law
    """The states, less those that it is given."""

    @property
    def steady(self) -> bool:
        """Whether time plays no part."""
        return self.axes[0] != TIME


def build_field(file: SystemFile) -> Field:
    """Read the equations, and refuse those that leave the field undetermined."""
    # Names follow the rules of any machine.
    bare = {"equations": dict.fromkeys(file.equations, "0"), "measurements": {}, "columns": {}}
    bare["definitions"] = dict.fromkeys(file.definitions, "0")
    parameters = build_machine(file.model_copy(update=bare)).system.parameters
    if file.angles:
        raise InputError("angles: a field's states do not wrap. Unwrap the log, and remove angles.")
    calculus = _Calculus(file)
    laws = [
        calculus.value(f"{name}_{TIME}", "equations") - calculus.value(text, f"equations.{name}")
        for name, text in file.equations.items()
    ]
    laws += [calculus.value(text, "constraints") for text in file.constraints]
    measurements = file.measurements or {name: name for name in file.states}
    seen = [calculus.value(text, f"measurements.{name}") for name, text in measurements.items()]
    for name in file.columns:
        if name not in (valid := [*calculus.space, *file.inputs, *measurements]):
            raise InputError(
                f"columns: {name[:80]!r} is not known here. {suggest(name[:80], valid)}"
            )
    conditions = _conditions(file, calculus)
    everything = ca.vertcat(*laws, *seen, *chain(*conditions.values()))
    _check_posed(file, calculus, laws, conditions)

    in_time = calculus.highest(laws, TIME).max(axis=0)
    steady = not (in_time > 0).any()
    if steady and (TIME in file.boundary or calculus.uses_time(everything)):
        raise InputError(f"no equation has a derivative by {TIME}, so nothing else may use {TIME}.")
    axes = calculus.axes[steady:]
    lasting = [
        calculus.jet(state, (order, *[0] * len(calculus.space)))
        for state, highest in enumerate(in_time)
        for order in range(highest)
    ]
    orders = sorted({order for _, order in calculus.jets})
    jet = ca.vertcat(*(calculus.jet(i, order) for order in orders for i in range(len(file.states))))
    given = ca.vertcat(*(calculus.names[name] for name in (*axes, *file.inputs)))
    readings, targets = ca.SX.sym("readings", len(seen)), ca.SX.sym("targets", len(file.states))

    def law(residuals: Sequence[ca.SX], known: ca.SX = given) -> Law:
        return Law(jet, known, calculus.parameters, ca.vertcat(*residuals))

    return Field(
        file,
        parameters,
        axes,
        tuple(file.boundary.get(axis) == "periodic" for axis in axes),
        tuple(order[steady:] for order in orders),
        law(laws),
        [
            Edge(axes.index(axis), _SIDES[side], law(each))
            for (axis, side), each in conditions.items()
        ],
        None if steady else law(lasting),
        tuple(measurements),
        law([ca.vertcat(*seen) - readings], ca.vertcat(given, readings)),
        law([jet[: len(file.states)] - targets], targets),
    )


class _Calculus:
    """Gives `u_x`, `u_xt` and the like their meaning, for states and for definitions."""

    def __init__(self, file: SystemFile) -> None:
        self.space = tuple(name for name in file.coordinates if name != TIME)
        self.axes = (TIME, *self.space)
        self._states, self._inputs = file.states, file.inputs
        taken = (*file.states, *file.inputs, *file.parameters, *file.constants, *file.definitions)
        if not 1 <= len(self.space) <= _MOST_AXES:
            raise InputError("coordinates: give one to three axes of space, as in x: [0, 1].")
        for name, (lower, upper) in ({TIME: (0.0, 1.0)} | file.coordinates).items():
            if len(name) != 1 or not name.isalpha() or name in taken:
                raise InputError(
                    f"coordinates: {name[:80]!r} must be one letter that names nothing else, and "
                    f"{TIME} is time. `columns` maps it to any log column."
                )
            if lower >= upper:
                raise InputError(f"coordinates.{name}: write its extent as [lower, upper].")
        self.jets: dict[tuple[int, Order], ca.SX] = {}
        self.parameters = ca.SX.sym("p", len(file.parameters))
        self.names = {name: ca.SX(value) for name, value in file.constants.items()}
        self.names |= {name: ca.SX.sym(name) for name in (*self.axes, *file.inputs)}
        self.names |= {name: self.parameters[i] for i, name in enumerate(file.parameters)}
        self.names |= {
            name: self.jet(i, (0,) * len(self.axes)) for i, name in enumerate(file.states)
        }
        self._varying = list(file.states)
        for name, text in file.definitions.items():
            self.names[name] = self.value(text, f"definitions.{name}")
            self._varying.append(name)

    def jet(self, state: int, order: Order) -> ca.SX:
        """Return the symbol of a state's derivative."""
        return self.jets.setdefault((state, order), ca.SX.sym(self._states[state]))

    def value(self, text: str, key: str) -> ca.SX:
        """Return an expression. `key` names it in errors."""
        names = dict(self.names)
        for name in sorted(names_in(text) - set(names)):
            base, _, axes = name.rpartition("_")
            if base in self._varying and axes:
                if not set(axes) <= set(self.axes):
                    raise InputError(
                        f"{key}: {name[:80]} is no derivative, for the axes are "
                        f"{listing(self.axes)}. Fix it, or add the axis to coordinates."
                    )
                names[name] = names[base]
                for axis in axes:
                    names[name] = self._derivative(names[name], axis, key)
        return evaluate(text, names, key)

    def highest(self, laws: Sequence[ca.SX], axis: str) -> Any:
        """Return each law's order in each state along an axis; -1 where it lacks the state."""
        table = np.full((len(laws), len(self._states)), -1)
        for (state, order), symbol in self.jets.items():
            for row, law in enumerate(laws):
                if ca.depends_on(law, symbol):
                    table[row, state] = max(table[row, state], order[self.axes.index(axis)])
        return table

    def uses_time(self, expression: ca.SX) -> bool:
        """Say whether time, or any derivative by it, has been named."""
        rates = any(order[0] for _, order in self.jets)
        return rates or bool(ca.depends_on(expression, self.names[TIME]))

    def _derivative(self, expression: ca.SX, axis: str, key: str) -> ca.SX:
        if axis == TIME and any(ca.depends_on(expression, self.names[n]) for n in self._inputs):
            raise InputError(f"{key}: an input has no derivative by {TIME}. Log its rate too.")
        total = ca.jacobian(expression, self.names[axis])
        for (state, order), symbol in list(self.jets.items()):
            if ca.depends_on(expression, symbol):
                if sum(order) == _HIGHEST_ORDER:
                    raise InputError(
                        f"{key}: has a derivative above order {_HIGHEST_ORDER}. Make a lower one "
                        "a state."
                    )
                higher = tuple(n + (name == axis) for name, n in zip(self.axes, order, strict=True))
                total += ca.jacobian(expression, symbol) * self.jet(state, higher)
        return total


def _conditions(file: SystemFile, calculus: _Calculus) -> dict[tuple[str, str], list[ca.SX]]:
    """Return the boundary conditions, by axis and side."""
    conditions = {}
    for axis, ends in file.boundary.items():
        key = f"boundary.{axis[:80]}"
        if axis not in calculus.axes:
            raise InputError(f"{key}: is no axis. {suggest(axis[:80], calculus.axes)}")
        if ends == "open" or (ends == "periodic" and axis != TIME):
            continue
        sides = {"lower"} if axis == TIME else set(_SIDES)
        if not isinstance(ends, Mapping) or not set(ends) <= sides:
            forms = (
                "{lower: [...]}" if axis == TIME else "periodic, or {lower: [...], upper: [...]}"
            )
            raise InputError(f"{key}: write open, or {forms} with expressions that are zero there.")
        for side, texts in ends.items():
            if texts == "open":
                continue
            if not (isinstance(texts, list | tuple) and all(isinstance(t, str) for t in texts)):
                raise InputError(f"{key}.{side}: write open, or a list such as [u, v - 1].")
            each = [calculus.value(text, f"{key}.{side}") for text in texts]
            if (calculus.highest(each, axis) < 0).all(axis=1).any():
                raise InputError(
                    f"{key}.{side}: a condition names no state. For u = 1, write u - 1."
                )
            if each:
                conditions[axis, side] = each
    return conditions


def _check_posed(
    file: SystemFile,
    calculus: _Calculus,
    laws: Sequence[ca.SX],
    conditions: Mapping[tuple[str, str], Sequence[ca.SX]],
) -> None:
    if len(laws) != len(file.states):
        fix = "Add the missing ones" if len(laws) < len(file.states) else "Remove those that follow"
        raise InputError(
            f"equations and constraints: there are {len(laws)} for the {len(file.states)} states "
            f"{listing(file.states)}. {fix}: a field needs one for each state."
        )
    for axis in calculus.space:
        # Pair each law with a state. The best pairing's orders sum to the constants of integration.
        table = calculus.highest(laws, axis)
        pairs = linear_sum_assignment(np.where(table < 0, -1e3, table), maximize=True)
        if (table[pairs] < 0).any():
            lost = file.states[pairs[1][table[pairs].argmin()]]
            raise InputError(
                f"equations and constraints: none is left to determine {lost}. Add it."
            )
        ends = file.boundary.get(axis, {})
        given = sum(len(conditions.get((axis, side), ())) for side in _SIDES)
        if isinstance(ends, Mapping) and "open" not in ends.values() and given < table[pairs].sum():
            raise InputError(
                f"boundary.{axis}: the equations need {table[pairs].sum()} conditions along "
                f"{axis}, and have {given}. Add them under lower and upper, or write periodic; "
                "or write open, and the measurements stand in for them."
            )
