"""Replays a CasADi function's instructions in another back end: PyTorch, ONNX or source code."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import casadi as ca

Operations = Mapping[str, Callable[..., Any]]
"""A back end: the elementwise functions that `array_operations` names, and `constant`."""

_NAMES = {getattr(ca, name): name[3:].lower() for name in dir(ca) if name.startswith("OP_")}
_SAME_NAME = "sin cos tan tanh sinh cosh exp log log1p expm1 sqrt sign floor ceil hypot"


def replay(function: ca.Function, arguments: Sequence[Any], ops: Operations) -> list[list[Any]]:
    """Return each result's elements, by column. `arguments[i][k]` is element k of argument i."""
    work: dict[int, Any] = {}
    results = [[ops["constant"](0.0)] * function.numel_out(i) for i in range(function.n_out())]
    places = [function.sparsity_out(i).find() for i in range(function.n_out())]
    for k in range(function.n_instructions()):
        name = _NAMES[function.instruction_id(k)]
        sources, targets = function.instruction_input(k), function.instruction_output(k)
        if name == "output":
            results[targets[0]][places[targets[0]][targets[1]]] = work[sources[0]]
        elif name == "input":
            work[targets[0]] = arguments[sources[0]][sources[1]]
        elif name == "const":
            work[targets[0]] = ops["constant"](function.instruction_constant(k))
        elif name in ops:
            work[targets[0]] = ops[name](*(work[source] for source in sources))
        else:
            raise NotImplementedError(f"CasADi's operation '{name}' has no counterpart here.")
    return results


def array_operations(xp: Any, constant: Callable[[float], Any] = float) -> Operations:
    """Return the operations of a module that has NumPy's names."""
    one, zero = constant(1.0), constant(0.0)

    def truth(test: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *values: xp.where(test(*values), one, zero)

    return {
        **{name: getattr(xp, name) for name in _SAME_NAME.split()},
        **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "pow")},
        **{name: truth(getattr(operator, name)) for name in ("lt", "le", "eq", "ne")},
        **{name: getattr(xp, f"arc{name[1:]}") for name in ("asin", "acos", "atan", "atan2")},
        "constant": constant,
        "assign": lambda a: a,
        "div": operator.truediv,
        "constpow": operator.pow,
        "sq": lambda a: a * a,
        "twice": lambda a: a + a,
        "inv": lambda a: one / a,
        "fabs": xp.abs,
        "fmin": xp.minimum,
        "fmax": xp.maximum,
        "not": truth(lambda a: a == zero),
        "and": truth(lambda a, b: (a != zero) & (b != zero)),
        "or": truth(lambda a, b: (a != zero) | (b != zero)),
        "if_else_zero": lambda test, a: xp.where(test != zero, a, zero),
    }
