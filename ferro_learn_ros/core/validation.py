"""Turns pydantic's complaints about a user's file into one plain sentence."""

from __future__ import annotations

import reprlib

from pydantic import ValidationError
from pydantic_core import ErrorDetails

_FIXES = {
    "tuple_type": "It must be a list, such as [a, b]",
    "dict_type": "It must hold indented 'key: value' lines",
    "model_type": "It must hold 'key: value' pairs",
    "float_parsing": "It must be a number, with a decimal point and no unit",
    "float_type": "It must be a number, with a decimal point and no unit",
}


def explain(failure: ValidationError, file: str, depth: int = 3) -> str:
    """Name the first bad key, down to `depth` levels, and its fix."""

    def key_of(error: ErrorDetails) -> str:
        return ".".join(str(part)[:80] for part in error["loc"][:depth])

    errors = failure.errors()
    if missing := [key_of(error) for error in errors if error["type"] == "missing"]:
        return f"add {', '.join(missing)}, which {file} must give."
    error = errors[0]
    key, given = key_of(error), error["input"]
    if error["type"] == "value_error":
        return f"{key + ': ' if key else ''}{str(error['ctx']['error']).rstrip('.')}."
    if given is None:
        return f"{key} has no value. Give it one, or remove the line."
    fix = error["msg"].replace("Input should", "It must").replace("Tuple should", "It must")
    fix = _FIXES.get(error["type"], fix.replace(" after validation", ""))
    return f"{key} is {reprlib.repr(given)}. {fix}."
