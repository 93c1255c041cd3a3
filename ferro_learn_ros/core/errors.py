"""The one error that users are meant to read."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A refused input. The message names the file, the field and the fix."""

    code = "input_refused"
    """The finding's code under `--json`."""


def suggest(name: str, valid: Iterable[str]) -> str:
    """Return a sentence that names the nearest valid name, or else lists them all."""
    names = sorted(valid)
    nearest = difflib.get_close_matches(name, names, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(names)}."


def listing(names: Iterable[str], limit: int = 30) -> str:
    """Return the names that a file holds, sorted, printable and few enough to read."""
    shown = sorted({repr(name[:80])[1:-1] for name in names if name})
    more = f" and {len(shown) - limit} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + more or "none"
