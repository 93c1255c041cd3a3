"""Units as engineers write them."""

from __future__ import annotations

import re
from functools import cache
from typing import Any

SI = "SI units"
_RUN_TOGETHER = re.compile(r"\b([kmc]?N|kg)(ms|m|s)(?![a-z])")
"""To pint, Nm is a count of yarn."""
AMBIGUOUS = ("g", "lb")
"""Each is a mass too."""
_SPELLINGS = {"°": "deg", "°/s": "deg/s", "RPM": "rpm", "g": "standard_gravity", "lb": "lbf"}
"""What a log's column means by these, unless it is wanted in a unit that only pint's sense fits."""
_BASE_UNITS = re.compile(r"s|m|rad|(m|rad)/s(\^2)?|N|N\*?m|kg|A|V")
"""They need no conversion, and so spare most logs the loading of pint."""


@cache
def registry() -> Any:
    """Return pint's registry, which is slow to load."""
    import pint

    return pint.UnitRegistry()


def parse_unit(text: str) -> Any:
    """Return a pint unit, or None if the text is not one."""
    text = _RUN_TOGETHER.sub(lambda match: "*".join([match[1], *match[2]]), text.strip())
    # pint evaluates powers of numbers, so a tower of them must never reach it.
    if (
        not text
        or len(text) > 60
        or re.search(r"[\d)]\s*(\*\*|\^)\s*[-(]*\d+\W*(\*\*|\^)|\d{3}", text)
    ):
        return None
    try:
        return registry().parse_units("" if text in ("-", "1") else text)
    except Exception:  # noqa: BLE001 - pint's parser raises errors of a dozen kinds.
        return None


def conversion(unit: str, wanted: str) -> tuple[float, float] | None:
    """Return the factor and the offset that turn `unit` into `wanted`, which may be `SI`.

    None if `unit` is unknown or measures something else. In SI, °C and % stay as they are.
    """
    if unit == wanted or (wanted == SI and _BASE_UNITS.fullmatch(unit)):
        return 1.0, 0.0
    targets = [] if wanted == SI else _meanings(wanted)
    for source in _meanings(unit):
        zero, one = (registry().Quantity(value, source) for value in (0.0, 1.0))
        if not targets:
            kept = zero.to_base_units().magnitude or source == registry().percent
            return (1.0 if kept else float(one.to_base_units().magnitude)), 0.0
        for target in filter(source.is_compatible_with, targets):
            offset = float(zero.m_as(target))
            return float(one.m_as(target)) - offset, offset
    return None


def _meanings(text: str) -> list[Any]:
    text = re.sub(r"(?<=s)2$", "^2", text)
    spellings = (_SPELLINGS.get(text, text), text, text.lower())
    return [unit for each in dict.fromkeys(spellings) if (unit := parse_unit(each)) is not None]
