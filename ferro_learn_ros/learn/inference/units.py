"""Checks the equations' units, as far as the file gives them.

A name without a unit, and a bare number, may have any. So only a certain mistake is refused.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.system_file import SystemFile
from ferro_learn_ros.core.units import parse_unit, registry
from ferro_learn_ros.model.expression import Functions, evaluate


@dataclass(frozen=True)
class _Value:
    """An expression's unit, if that is known; and its number, if it is a literal."""

    unit: Any = None
    number: float | None = None

    def __add__(self, other: _Value) -> _Value:
        if not _agree(self.unit, other.unit):
            raise InputError(
                f"joins {_format(self.unit)} with {_format(other.unit)}. Fix the term, or the unit."
            )
        return _Value(other.unit if self.unit is None else self.unit)

    __sub__ = __add__

    def __mul__(self, other: _Value) -> _Value:
        return _Value(None if self.unit is None or other.unit is None else self.unit * other.unit)

    def __truediv__(self, other: _Value) -> _Value:
        return self * other ** _Value(number=-1.0)

    def __pow__(self, other: _Value) -> _Value:
        power = _pure(other).number
        usable = self.unit is not None and power is not None and abs(power) < 100
        return _Value(self.unit**power if usable else None)

    def __neg__(self) -> _Value:
        return _Value(self.unit, None if self.number is None else -self.number)


def check_units(file: SystemFile) -> list[Finding]:
    """Refuse equations whose units cannot agree. Return a finding for each unreadable unit."""
    texts = {**{name: each.unit for name, each in file.parameters.items()}, **file.units}
    names = [*file.states, *file.inputs, *file.parameters, *file.constants]
    values, findings = dict.fromkeys(names, _Value()), []
    for name, text in texts.items():
        values[name] = _Value(unit := parse_unit(text))
        if text and unit is None:
            message = (
                f"The unit of {name}, {text[:40]!r}, is not known, so it was not checked. Write it "
                "like kg, N*s/m or 1/s**2."
            )
            findings.append(Finding("unknown_unit", "warning", message))
    for name, text in file.definitions.items():
        found = evaluate(text, values, f"definitions.{name}", _FUNCTIONS)
        values[name] = found if found.unit is not None else values.get(name, found)
    for name, text in file.measurements.items():
        evaluate(text, values, f"measurements.{name}", _FUNCTIONS)
    for name, text in file.equations.items():
        found = evaluate(text, values, f"equations.{name}", _FUNCTIONS).unit
        wanted = (values[name] / _Value(registry().second)).unit
        if not _agree(found, wanted):
            raise InputError(
                f"equations.{name}: is in {_format(found)}, but the rate of {name} is in "
                f"{_format(wanted)}. Fix the equation, or the units."
            )
    return findings


def _agree(first: Any, second: Any) -> bool:
    if first is None or second is None:
        return True
    ratio = first / second
    return bool(ratio.dimensionless and math.isclose(registry().get_root_units(ratio)[0], 1))


def _format(unit: Any) -> str:
    return f"{unit:~P}" or "a pure number"


def _pure(value: _Value) -> _Value:
    if not _agree(value.unit, registry().dimensionless):
        raise InputError(
            f"takes a function or a power of {_format(value.unit)}, where a pure number or radians "
            "must stand. Divide it by a constant in that unit."
        )
    return value


def _of_pure(value: _Value) -> _Value:
    _pure(value)
    return _Value(registry().dimensionless)


_FUNCTIONS: Functions = {
    **dict.fromkeys(("sin", "cos", "tan", "atan", "tanh", "exp", "log"), _of_pure),
    "atan2": lambda a, b: _of_pure((a + b) * _Value()),
    "sign": lambda _: _of_pure(_Value()),
    "sqrt": lambda a: a ** _Value(number=0.5),
    "abs": lambda a: _Value(a.unit),
    "min": _Value.__add__,
    "max": _Value.__add__,
    "number": lambda number: _Value(number=number),
}
