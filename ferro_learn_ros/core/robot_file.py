"""Reads a robot file into `Settings`, and says plainly what is wrong with a bad one."""

from __future__ import annotations

import difflib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from ferro_learn_ros.core.errors import InputError, suggest
from ferro_learn_ros.core.presets import preset
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.core.validation import explain
from ferro_learn_ros.core.yaml_file import TYPOGRAPHY, read_yaml

SECTIONS: dict[str, Any] = {name: field.annotation for name, field in Settings.model_fields.items()}
FIELDS: dict[str, FieldInfo] = {
    f"{section}.{name}": field
    for section, model in SECTIONS.items()
    for name, field in model.model_fields.items()
}
"""Every setting, by dotted key."""

_WRAPPER = ".ros__parameters."
_PLAIN = re.compile(r"(?ai)(?!(yes|no|on|off|true|false|null|nan|inf|infinity)$)[a-z_/][\w/^]+")
"""Text that needs no quotes. ROS takes a bare `y` for true, and `1e3` for a number."""
_ROS_OWN = ("use_sim_time", "start_type_description_service", "qos_overrides")
"""Parameters that every ROS node has, and so any parameter file may hold."""


def load_settings(path: str | Path, overrides: Mapping[str, Any] | None = None) -> Settings:
    """Read a robot file. `overrides` maps dotted keys, such as `adapt.window`, to values."""
    values = _unwrap(read_yaml(Path(path)), str(path))
    if {"states", "template"} & values.keys():
        raise InputError(f"{path}: is a system file. Pass it to fit or replay with --system.")
    _refuse_decimal_commas(values, str(path))
    if not overrides:
        return settings_from(values, str(path))
    return settings_from({**values, **overrides}, f"{path}, with {', '.join(overrides)} set")


def settings_from(values: Mapping[str, Any], source: str) -> Settings:
    """Validate dotted keys and their values. `source` names their origin in errors."""
    tree: dict[str, dict[str, Any]] = {"robot": {}}
    own = {key: value for key, value in values.items() if key != "preset"}
    name = values.get("preset")
    for key, value in ({**preset(name, source).values, **own} if name else own).items():
        if key in SECTIONS and value is None:  # a section with every line commented out
            continue
        if key not in FIELDS:
            raise InputError(f"{source}: {_unknown(key)}")
        section, _, field = key.partition(".")
        # As text, or pydantic would take true for the number 1.
        tree.setdefault(section, {})[field] = str(value) if isinstance(value, bool) else value
    try:
        return Settings.model_validate(tree)
    except ValidationError as error:
        raise InputError(f"{source}: {explain(error, 'the robot file', depth=2)}") from None


def changed(settings: Settings, changes: Mapping[str, Any]) -> Settings:
    """Return a copy with new values for some dotted keys."""
    return settings_from(flatten(settings) | dict(changes), "The robot file")


def flatten(tree: Mapping[str, Any] | BaseModel, prefix: str = "") -> dict[str, Any]:
    """Turn nested sections, or `Settings`, into dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in dict(tree).items():
        if isinstance(value, Mapping | BaseModel):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def spell(value: Any) -> str:
    """Return a setting's value as a person would type it, and as YAML and ROS both read it."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(spell, value))}]"
    if isinstance(value, str) and _PLAIN.fullmatch(value):
        return value
    survives = str(value).isprintable() and str(value) == str(value).translate(TYPOGRAPHY)
    return json.dumps(value, ensure_ascii=not survives)


def dump_settings(settings: Settings) -> str:
    """Return a ROS parameter file. Nulls and empty lists, which ROS cannot type, are left out."""
    lines = ["/**:", "  ros__parameters:"]
    for section, values in settings.model_dump(mode="json").items():
        lines.append(f"    {section}:")
        lines += [
            f"      {name}: {spell(value)}"
            for name, value in values.items()
            if value not in (None, [])
        ]
    return "\n".join(lines) + "\n"


def _refuse_decimal_commas(values: Mapping[str, Any], source: str) -> None:
    """Refuse a list that would also be valid if some of its commas were decimal marks."""
    for key, value in values.items():
        if other := getattr(value, "with_decimal_commas", None):
            try:
                settings_from({**values, key: other}, source)
            except InputError:
                continue
            raise InputError(
                f"{source}: {key} may hold decimal commas. Write [{', '.join(other)}] with decimal "
                f"points, or [{', '.join(value)}] with a space after every comma."
            )


def _unwrap(values: Mapping[str, Any], source: str) -> dict[str, Any]:
    """Take off `/**: ros__parameters:`, and leave other nodes' parameters alone."""
    wrapped = any(_WRAPPER in key for key in values)
    ours: dict[str, Any] = {}
    for full_key, value in values.items():
        node, _, key = full_key.rpartition(_WRAPPER)
        section = key.partition(".")[0]
        if not node and (wrapped or "**" in section or re.search("ros_*param", key)):
            raise InputError(
                f"{source}: {full_key[:80]!r} is not under '/**:' and 'ros__parameters:'. "
                "Check their spelling (two underscores) and the indentation."
            )
        if node and not node.endswith("**"):
            if key in FIELDS or key == "preset":
                raise InputError(
                    f"{source}: {key} is under the node name {node[:80]!r}, which does not match "
                    "all of the nodes that need it. Put the settings under '/**:'."
                )
        elif key in ours:
            raise InputError(f"{source}: {key} is given for several namespaces. Keep one robot.")
        elif section not in _ROS_OWN:
            ours[key] = value
    return ours


def _unknown(key: str) -> str:
    if key in SECTIONS:
        return f"'{key}' is a section. Indent 'key: value' lines under it, with a space after ':'."
    if parent := next((k for k in (*FIELDS, "preset") if key.startswith(f"{k}.")), None):
        return f"{parent} takes a value, not keys. Check the indentation of the lines after it."
    section, _, name = key[:200].lower().rpartition(".")
    same_name = [known for known in FIELDS if known.endswith(f".{name}")]
    siblings = [known.partition(".")[2] for known in FIELDS if known.startswith(f"{section}.")]
    near = same_name or [f"{section}.{n}" for n in difflib.get_close_matches(name, siblings, n=1)]
    if near:
        hint = f"Did you mean '{near[0]}'?"
    elif siblings:
        hint = f"Choose from: {', '.join(siblings)}."
    else:
        hint = suggest(key[:200].lower().partition(".")[0], [*SECTIONS, "preset"])
    return f"{key[:80]!r} is not a setting. {hint}"
