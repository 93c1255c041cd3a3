"""Arithmetic from users' files. It is parsed and walked against an allow-list, never run."""

from __future__ import annotations

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

import casadi as ca

from ferro_learn_ros.core.errors import InputError, suggest

MAX_LENGTH = 20_000
"""Characters."""
NAME = re.compile(r"(?<![\w.])[^\W\d]\w*")

Functions = Mapping[str, Callable[..., Any]]
"""A back end: each function by name, and `number`, which wraps a literal."""
CASADI: Functions = {
    **{name: getattr(ca, name) for name in ("sin", "cos", "tan", "atan", "atan2", "tanh")},
    **{name: getattr(ca, name) for name in ("exp", "log", "sqrt", "sign")},
    "abs": ca.fabs,
    "min": ca.fmin,
    "max": ca.fmax,
    "number": ca.SX,  # So 1/0 and 9**9**9 are infinite, and neither raise nor hang.
}
FUNCTIONS = frozenset(CASADI) - {"number"}
_TWO_ARGUMENTS = ("atan2", "min", "max")
_OPERATORS: Mapping[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: lambda value: value,
}


def names_in(text: str) -> set[str]:
    """Return the names that an expression uses, other than its functions."""
    return set(NAME.findall(text)) - FUNCTIONS


def evaluate(text: str, values: Mapping[str, Any], key: str, functions: Functions = CASADI) -> Any:
    """Return an expression's value in some back end. `key` names it in errors."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"{key}: is over {MAX_LENGTH} characters. Split it into definitions.")
    # Names become placeholders, so that Python's keywords, such as `lambda`, are names too.
    names = list(dict.fromkeys(NAME.findall(text)))
    places = {name: f"_{index}" for index, name in enumerate(names)}
    source = NAME.sub(lambda match: places[match[0]], " ".join(text.split()))
    walker = _Walker(names, values, functions)
    try:
        return walker.value(ast.parse(source, mode="eval").body)
    except InputError as error:
        problem = str(error)
    except (SyntaxError, ValueError, OverflowError):
        problem = f"cannot read {text[:80]!r}. Check its brackets, and write every product with *."
    except (RecursionError, MemoryError):
        problem = "nests too deeply. Split it into definitions."
    raise InputError(f"{key}: {problem}")


class _Walker:
    def __init__(self, names: list[str], values: Mapping[str, Any], functions: Functions) -> None:
        self._names, self._values, self._functions = names, values, functions

    def value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=int() | float() as number):
                return self._functions["number"](float(number))
            case ast.Name():
                return self._variable(self._name(node))
            case ast.BinOp(op=ast.BitXor()):
                raise InputError("^ is no power here. Write **.")
            case ast.BinOp() if type(node.op) in _OPERATORS:
                return _OPERATORS[type(node.op)](self.value(node.left), self.value(node.right))
            case ast.UnaryOp() if type(node.op) in _OPERATORS:
                return _OPERATORS[type(node.op)](self.value(node.operand))
            case ast.Call(func=ast.Name() as function, keywords=[]):
                return self._call(self._name(function), node.args)
            case ast.Tuple():
                raise InputError("has a stray comma. Write numbers with a decimal point.")
        allowed = ", ".join(sorted(FUNCTIONS))
        raise InputError(f"may hold only numbers, names, + - * / ** and {allowed}.")

    def _name(self, node: ast.Name) -> str:
        return self._names[int(node.id[1:])]

    def _variable(self, name: str) -> Any:
        if name in self._values:
            return self._values[name]
        if name == "pi":
            return self._functions["number"](math.pi)
        raise InputError(
            f"'{name[:80]}' is no state, input, parameter, constant or earlier definition. "
            + suggest(name[:80], [*self._values, "pi"])
            + " To use the log's time, list its column under inputs." * (name in ("t", "time"))
        )

    def _call(self, name: str, arguments: list[ast.expr]) -> Any:
        if name not in FUNCTIONS:
            hint = "Write the product with *." if name in self._values else suggest(name, FUNCTIONS)
            raise InputError(f"there is no function '{name[:80]}'. {hint}")
        if len(arguments) != 1 + (name in _TWO_ARGUMENTS):
            takes = "two arguments" if name in _TWO_ARGUMENTS else "one argument"
            raise InputError(f"{name} takes {takes}.")
        return self._functions[name](*map(self.value, arguments))
