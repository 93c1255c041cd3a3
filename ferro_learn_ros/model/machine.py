"""Any machine: its `System`, and how a log's columns see it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import casadi as ca
import numpy as np

from ferro_learn_ros.core.errors import InputError, suggest
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.system_file import SystemFile
from ferro_learn_ros.model.expression import FUNCTIONS, NAME, evaluate
from ferro_learn_ros.model.integration import runge_kutta
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.model.system import Parameter, System, Variable

_MOST_PARTS = 10_000
"""Into which one step is split."""


@dataclass(frozen=True)
class Machine:
    """A system file, built. Its system has one disturbance a state, which adds to that rate."""

    file: SystemFile
    """With all that a template filled in."""
    system: System
    measured: tuple[str, ...]
    measure: ca.Function
    """(state, input, parameters) -> each of `measured`."""
    unknown: tuple[int, ...]
    """The states that have no equation. Their rate is zero until a learner supplies it."""
    velocities: Mapping[int, int]
    """For each state whose rate is another state, that state."""
    own_step: bool = field(default=False, kw_only=True)
    """Whether `system.step` is other than Runge-Kutta on `system.dynamics`."""

    @property
    def angles(self) -> tuple[int, ...]:
        """The states that wrap."""
        return tuple(map(self.file.states.index, self.file.angles))

    @property
    def driven(self) -> list[int]:
        """The states on which a force can act: all but those with an equation like `x: v`."""
        return [i for i in range(len(self.file.states)) if i not in self.velocities]

    def symbols(self) -> tuple[ca.SX, ca.SX, ca.SX]:
        """Return a new symbolic state, input and parameter vector."""
        return symbols_of(self.file)

    def starting_at(self, values: Array) -> Machine:
        """Return it with other first guesses."""
        guesses = zip(self.system.parameters, values.tolist(), strict=True)
        parameters = tuple(replace(each, value=value) for each, value in guesses)
        return replace(self, system=replace(self.system, parameters=parameters))

    def with_rates(self, rates: ca.Function) -> Machine:
        """Return it with other dynamics, (state, input, parameters) -> rate, all of them known."""
        return replace(self, system=_system(self.file, rates), unknown=(), own_step=False)

    def stepper(self, values: Array, dt: float, longest_step: float = math.inf) -> ca.Function:
        """Return (state, input) -> the state after `dt`, in equal steps of at most the longest."""
        parts = max(1, math.ceil(dt / longest_step - 1e-9))
        if parts > _MOST_PARTS:
            raise InputError(f"dt must be under {_MOST_PARTS * longest_step:g} s for this model.")
        start, held, _ = self.symbols()
        state = start
        for _ in range(parts):
            state = self.system.step(state, held, values, 0, dt / parts)
        return ca.Function(
            "step", [start, held], [ca.densify(state)], ["state", "input"], ["next_state"]
        )

    def flat_stepper(self, values: Array, dt: float, longest_step: float = math.inf) -> ca.Function:
        """Return `stepper` as scalar operations without a branch, which exports need."""
        return self.stepper(values, dt, longest_step)

    def rollout(
        self, start: Array, inputs: Array, dt: float, values: Array, longest_step: float = math.inf
    ) -> Array:
        """Hold each row of `inputs` for `dt`, and return the states, `start` first."""
        step, states = Kernel(self.stepper(values, dt, longest_step)), [start]
        for held in inputs:
            states += step(states[-1], held)
        return np.array(states)


def build_machine(file: SystemFile, rates: ca.Function | None = None) -> Machine:
    """Build the file's equations, or take a template's (state, input, parameters) -> rate."""
    _check_names(file)
    x, u, p = symbols_of(file)
    names = namespace(file, x, u, p)
    if rates is None:
        each = [evaluate(file.equations.get(s, "0"), names, f"equations.{s}") for s in file.states]
        rates = ca.Function("rates", [x, u, p], [ca.vertcat(*each)], {"cse": True})
        unknown = tuple(i for i, name in enumerate(file.states) if name not in file.equations)
    else:
        unknown = ()
    measurements = file.measurements or {name: name for name in file.states}
    _check_among("columns", file.columns, [*file.inputs, *measurements])
    seen = [evaluate(text, names, f"measurements.{name}") for name, text in measurements.items()]
    measure = ca.Function("measure", [x, u, p], [ca.densify(ca.vertcat(*seen))])
    rate = rates(x, u, p)
    places = {x[i].element_hash(): i for i in range(x.numel())}
    velocities = {
        i: places[rate[i].element_hash()]
        for i in range(x.numel())
        if rate[i].is_symbolic() and places.get(rate[i].element_hash(), i) != i
    }
    return Machine(file, _system(file, rates), tuple(measurements), measure, unknown, velocities)


def direct_columns(machine: Machine, values: Array) -> dict[int, tuple[int, float, float]]:
    """Return, for each column that is gain·state + offset, that state, the gain and the offset."""
    x, u, _ = machine.symbols()
    measured, found = machine.measure(x, u, values), {}
    for column in range(measured.numel()):
        slope = ca.jacobian(measured[column], ca.vertcat(x, u))
        if slope.nnz() == 1 and slope.is_constant():
            (state,), gain = slope.sparsity().get_col(), float(ca.evalf(ca.sum2(slope)))
            if state < x.numel() and gain:
                found[column] = state, gain, float(machine.measure(0, 0, values)[column])
    return found


def wrapping(machine: Machine) -> list[int]:
    """Return the measurements that turn with an angle: itself, with an offset, or less another."""
    x, u, p = machine.symbols()
    slopes = ca.jacobian(machine.measure(x, u, p), x)
    return [
        row
        for row in range(len(machine.measured))
        if any(slopes[row, i].is_one() or slopes[row, i].is_minus_one() for i in machine.angles)
    ]


def namespace(file: SystemFile, x: ca.SX, u: ca.SX, p: ca.SX) -> dict[str, ca.SX]:
    """Return the value of every name that the file's expressions may use."""
    names = {name: ca.SX(value) for name, value in file.constants.items()}
    for keys, vector in ((file.states, x), (file.inputs, u), (file.parameters, p)):
        names |= {name: vector[index] for index, name in enumerate(keys)}
    for name, text in file.definitions.items():
        names[name] = evaluate(text, names, f"definitions.{name}")
    return names


def symbols_of(file: SystemFile) -> tuple[ca.SX, ca.SX, ca.SX]:
    """Return a new symbolic state, input and parameter vector for a file."""
    x, u = ca.SX.sym("x", len(file.states)), ca.SX.sym("u", len(file.inputs))
    return x, u, ca.SX.sym("p", len(file.parameters))


def _system(file: SystemFile, rates: ca.Function) -> System:
    x, u, p = symbols_of(file)
    d, dt = ca.SX.sym("d", x.numel()), ca.SX.sym("dt")
    dynamics = ca.Function("dynamics", [x, u, p, d], [ca.densify(rates(x, u, p) + d)])
    after = runge_kutta(lambda state, _: dynamics(state, u, p, d), x, dt)
    step = ca.Function("step", [x, u, p, d, dt], [after])

    def variables(names: Sequence[str]) -> tuple[Variable, ...]:
        return tuple(Variable(name, file.units.get(name, "")) for name in names)

    parameters = tuple(
        # The standard deviation is that of a uniform spread between the bounds.
        Parameter(name, each.unit, each.start, np.ptp(each.bounds) / math.sqrt(12), *each.bounds)
        for name, each in file.parameters.items()
    )
    states = variables(file.states)
    pushes = tuple(Variable(each.name, each.unit and f"({each.unit})/s") for each in states)
    return System(states, variables(file.inputs), parameters, pushes, dynamics, step)


def _check_names(file: SystemFile) -> None:
    if not file.states:
        raise InputError("add states, as in 'states: [x, v]', or name a template.")
    kinds: dict[str, str] = {}
    for kind in ("states", "inputs", "parameters", "constants", "definitions"):
        for name in getattr(file, kind):
            if not NAME.fullmatch(name) or name in FUNCTIONS:
                raise InputError(
                    f"{kind}: {name[:80]!r} cannot be a name. Use letters, digits and _, and no "
                    "function's name; `columns` maps a name to any log column."
                )
            if name in kinds:
                raise InputError(f"{kind}: '{name}' is under {kinds[name]} already. Rename one.")
            kinds[name] = kind
    _check_among("equations", file.equations, file.states)
    _check_among("angles", file.angles, file.states)
    _check_among("units", file.units, list(kinds))


def _check_among(key: str, names: Sequence[str] | Mapping[str, str], valid: Sequence[str]) -> None:
    for name in names:
        if name not in valid:
            raise InputError(f"{key}: {name[:80]!r} is not known here. {suggest(name[:80], valid)}")
