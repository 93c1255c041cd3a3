"""The one error that users are meant to read."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A refused input. The message names the file, the field and the mend."""


def suggest(name: str, valid: Iterable[str]) -> str:
    """Return a sentence that names the nearest valid name, or else lists them all."""
    names = sorted(valid)
    nearest = difflib.get_close_matches(name, names, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(names)}."
