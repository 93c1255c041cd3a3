"""The machines that `template:` names: one module each, here or in another package.

A template has `build(file) -> Machine`, and `example(seed) -> Example`. One for a field has
`expand(file) -> SystemFile` in place of `build`. One that is written as inverse dynamics also has
`mechanism(file)`, from which a fit gets its first estimate.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import Any

from ferro_learn_ros.core.errors import InputError, suggest
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.plugins import module_in, names_in
from ferro_learn_ros.core.system_file import SystemFile, system_file_from
from ferro_learn_ros.model.contact.declared import declared
from ferro_learn_ros.model.machine import Machine, build_machine

__all__ = ["Example", "build_machine", "filled"]

ENTRY_POINTS = "ferro_learn_ros.templates"


@dataclass(frozen=True)
class Example:
    """A system file that is known to work, and a noisy log for it."""

    file: Mapping[str, Any]
    log: Mapping[str, Array]
    """By column."""
    truth: Mapping[str, float]
    """The parameters that made the log."""


def template(name: str) -> Any:
    """Return a template's module. Built-in ones come first."""
    if name in (own := names_in(__name__)):
        return module_in(__name__, name, "template")
    others = entry_points(group=ENTRY_POINTS)
    if name in others.names:
        return others[name].load()
    hint = suggest(name[:80], [*own, *others.names])
    raise InputError(f"template: there is no {name[:80]!r}. {hint}")


def is_field(file: SystemFile) -> bool:
    """Say whether the file's states vary over space."""
    return hasattr(template(file.template), "expand") if file.template else bool(file.coordinates)


def machine_of(file: SystemFile) -> Machine:
    """Build a system file's equations, or its template."""
    if is_field(file):
        raise InputError("this system is a field, which can be fitted but has no rollout.")
    machine: Machine = template(file.template).build(file) if file.template else build_machine(file)
    return declared(machine) if file.contact else machine


def filled(file: SystemFile, defaults: Mapping[str, Any]) -> SystemFile:
    """Return a template's keys with the user's over them.

    A parameter that the user lists under constants is not fitted, and the other way round.
    """
    for key in ("states", "equations"):
        if getattr(file, key):
            raise InputError(f"{key}: the template {file.template} supplies them. Remove {key}.")
    merged = dict(defaults)
    for key, given in file.model_dump(exclude_defaults=True).items():
        both = isinstance(given, dict) and key != "measurements"
        merged[key] = {**merged.get(key, {}), **given} if both else given
    for name, own in file.parameters.items():
        if not own.unit and name in defaults.get("parameters", {}):
            merged["parameters"][name]["unit"] = defaults["parameters"][name].get("unit", "")
    for key, other in (("parameters", file.constants), ("constants", file.parameters)):
        kept = getattr(file, key)
        merged[key] = {n: v for n, v in merged.get(key, {}).items() if n in kept or n not in other}
    return system_file_from(merged)
