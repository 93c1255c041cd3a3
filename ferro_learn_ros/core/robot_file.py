"""Reads a robot file into `Settings`, and says plainly what is wrong with a bad one."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.settings import Settings


def load_settings(path: str | Path, overrides: Mapping[str, Any] | None = None) -> Settings:
    """Read a robot file. `overrides` maps dotted keys, such as `adapt.window`, to values."""
    tree = yaml.safe_load(Path(path).read_text())
    tree = tree.get("/**", {}).get("ros__parameters", tree)
    return settings_from({**flatten(tree), **(overrides or {})}, str(path))


def settings_from(values: Mapping[str, Any], source: str) -> Settings:
    """Validate dotted keys and their values. `source` names their origin in errors."""
    tree: dict[str, dict[str, Any]] = {}
    for key, value in values.items():
        section, _, name = key.partition(".")
        tree.setdefault(section, {})[name] = value
    try:
        return Settings.model_validate(tree)
    except ValidationError as error:
        raise InputError(f"{source}: {error}") from None


def flatten(tree: Mapping[str, Any] | BaseModel, prefix: str = "") -> dict[str, Any]:
    """Turn nested sections, or `Settings`, into dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in dict(tree).items():
        if isinstance(value, Mapping | BaseModel):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat
