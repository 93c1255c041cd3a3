"""What the mechanical templates share. Each writes only its inverse dynamics.

The forward dynamics follow, for efforts are linear in the accelerations. So does a first estimate
that needs no simulation: the parameters that best balance the efforts along the logged motion.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import casadi as ca

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.system_file import SystemFile
from ferro_learn_ros.model.machine import Machine, build_machine, namespace, symbols_of
from ferro_learn_ros.templates.machines import filled

Laws = Callable[[Mapping[str, ca.SX], ca.SX], tuple[ca.SX, ca.SX]]
"""(every name's value, the velocities' rates) -> the pose's rates, and the efforts needed."""
Applied = Callable[[Mapping[str, ca.SX]], ca.SX]
"""Every name's value -> the efforts that act."""

TWIST = {"u": "m/s", "v": "m/s", "w": "m/s", "p": "rad/s", "q": "rad/s", "r": "rad/s"}
WRENCH = {"fx": "N", "fy": "N", "fz": "N", "tx": "N*m", "ty": "N*m", "tz": "N*m"}


@dataclass(frozen=True)
class Mechanism:
    """A machine whose states are its pose, and then one velocity for each effort."""

    file: SystemFile
    laws: Laws
    applied: Applied

    @staticmethod
    def of(
        file: SystemFile,
        defaults: Mapping[str, Any],
        signals: Mapping[str, str],
        laws: Laws,
        applied: Applied | None = None,
    ) -> Mechanism:
        """Fill a file in. A signal, given with its unit, is an input unless the file sets it.

        Without `applied`, the signals are the efforts themselves.
        """
        given = {*file.constants, *file.parameters, *file.definitions}
        inputs = file.inputs or [name for name in signals if name not in given]
        if missing := [name for name in signals if name not in {*given, *inputs}]:
            raise InputError(
                f"inputs: {missing[0]} is missing. List it there, or give it a value under "
                "constants or definitions."
            )
        units = defaults["units"] | {name: signals[name] for name in inputs if name in signals}
        whole = filled(file, {**defaults, "inputs": inputs, "units": units})
        return Mechanism(whole, laws, applied or (lambda names: vector(names, signals)))

    @cached_property
    def balance(self) -> ca.Function:
        """(state, input, parameters, accelerations) -> the pose's rates, and the missing effort."""
        file = self.file
        x, u, p = symbols_of(file)
        names = namespace(file, x, u, p)
        applied = self.applied(names)
        accelerations = ca.SX.sym("accelerations", applied.numel())
        pose_rates, needed = self.laws(names, accelerations)
        return ca.Function("balance", [x, u, p, accelerations], [pose_rates, needed - applied])

    def machine(self) -> Machine:
        """Return the forward dynamics."""
        x, u, p, accelerations = self.balance.sx_in()
        pose_rates, imbalance = self.balance(x, u, p, accelerations)
        mass = ca.triu2symm(ca.triu(ca.jacobian(imbalance, accelerations)))
        _, bias = self.balance(x, u, p, ca.SX.zeros(accelerations.numel()))
        rates = ca.vertcat(pose_rates, ca.ldl_solve(-bias, *ca.ldl(mass)))
        return build_machine(self.file, ca.Function("rates", [x, u, p], [rates], {"cse": True}))


def vector(names: Mapping[str, ca.SX], keys: Iterable[str]) -> ca.SX:
    """Return the values of some names, as a column."""
    return ca.vertcat(*(names[key] for key in keys))


def required(file: SystemFile, reason: str, *names: str) -> list[float]:
    """Return constants, or parameters' guesses, that a template needs and that must be positive."""
    given = {name: each.start for name, each in file.parameters.items()} | file.constants
    if missing := [name for name in names if given.get(name, 0) <= 0]:
        raise InputError(f"constants: give {missing[0]} a value above zero. {reason}")
    return [given[name] for name in names]
