"""Finds a package's modules by name, so that a new template or learner is one new file."""

from __future__ import annotations

import pkgutil
from importlib import import_module
from typing import Any

from ferro_learn_ros.core.errors import InputError, suggest


def names_in(package: str) -> list[str]:
    """Return the names of a package's public modules, without importing them."""
    modules = pkgutil.iter_modules(import_module(package).__path__)
    return sorted(each.name for each in modules if not each.name.startswith("_"))


def module_in(package: str, name: str, key: str) -> Any:
    """Import one of them. A name from a user's file can reach nothing else."""
    if name not in (names := names_in(package)):
        raise InputError(f"{key}: there is no {name[:80]!r}. {suggest(name[:80], names)}")
    return import_module(f"{package}.{name}")
