"""Known robots, from `presets.yaml`."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.yaml_file import read_yaml


@dataclass(frozen=True)
class Preset:
    """Settings by dotted key, and the maker's files that they come from."""

    values: dict[str, Any]
    sources: list[str]


@cache
def presets() -> dict[str, Preset]:
    """Return every preset by name."""
    found: dict[str, dict[str, Any]] = {}
    for path, value in read_yaml(Path(__file__).with_suffix(".yaml")).items():
        name, _, key = path.partition(".")
        found.setdefault(name, {})[key] = value
    return {name: Preset(values, values.pop("sources")) for name, values in found.items()}


def preset(name: object, source: str) -> Preset:
    """Return one, whatever the case and punctuation. `source` names who asked, for errors."""

    def plain(text: object) -> str:
        return "".join(filter(str.isalnum, str(text).lower()))

    for known, found in presets().items():
        if plain(known) == plain(name):
            return found
    choices = ", ".join(presets())
    raise InputError(f"{source}: there is no preset {str(name)[:80]!r}. Choose from: {choices}.")
