"""A step as Python source that needs none of this package: an acados model, or a Drake system."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from ferro_learn_ros.export.source import fill
from ferro_learn_ros.export.step import Step
from ferro_learn_ros.model.tape import array_operations, replay

_INFIX = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "neg": "-{0}",
    "sq": "{0} * {0}",
    "twice": "2.0 * {0}",
    "inv": "1.0 / {0}",
    "assign": "{0}",
    "pow": "{0} ** {1}",
    "constpow": "{0} ** {1}",
    "lt": "1.0 * ({0} < {1})",
    "le": "1.0 * ({0} <= {1})",
    "not": "1.0 * ({0} == 0)",
    "eq": "1.0 * ({0} == {1})",
    "ne": "1.0 * ({0} != {1})",
    "and": "1.0 * ({0} * {1} != 0)",
    "or": "1.0 * (m.fabs({0}) + m.fabs({1}) != 0)",
    "if_else_zero": "m.if_else({0}, {1}, 0.0)",
}
"""All other operations are functions of a module `m`, by CasADi's names."""


def render(step: Step, consumer: str) -> bytes:
    """Return the module for `acados` or `drake`."""
    lines: list[str] = []

    def assign(name: str, *operands: str) -> str:
        call = f"m.{name}({', '.join(operands)})"
        lines.append(
            f"v{len(lines)} = {_INFIX[name].format(*operands) if name in _INFIX else call}"
        )
        return f"v{len(lines) - 1}"

    operations = {name: partial(assign, name) for name in array_operations(np)}
    vectors = {"x": step.states, "u": step.inputs}
    arguments = [[f"{name}[{i}]" for i in range(len(each))] for name, each in vectors.items()]
    (results,) = replay(step.function, arguments, {**operations, "constant": _literal})
    names = {key: ascii(value) for key, value in step.names().items()}
    return fill(f"{consumer}.py.jinja", dt=step.dt, lines=lines, results=results, **names)


def _literal(value: float) -> str:
    return f"({value!r})" if math.isfinite(value) else f"float('{value}')"
