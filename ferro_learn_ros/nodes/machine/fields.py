"""A column such as `/cmd/data[0]` or `/joint_states/position.elbow`: a topic, and a field in it."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rclpy.node import Node

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.system_file import SystemFile, read_system_file, system_file_from

_COLUMN = re.compile(
    r"(/?(?:[A-Za-z_]\w*/)*[A-Za-z_]\w*)/([A-Za-z_]\w*(?:\.[^./\[]+|\[\d{1,3}\])*)", re.ASCII
)


def place_of(name: str, joints: Sequence[str]) -> int | None:
    """Find a joint by its name, or by that as a template spells it: with _ for any other sign."""
    if name not in joints:
        joints = [re.sub(r"\W|^(?=\d)", "_", each) for each in joints]
    return joints.index(name) if name in joints else None


@dataclass(frozen=True)
class MessageField:
    """Names as a bag's columns have them."""

    topic: str
    path: tuple[str, ...]

    @classmethod
    def of(cls, column: str) -> MessageField | None:
        """Return None for a plain name."""
        match = _COLUMN.fullmatch(column)
        return match and cls(match[1], tuple(re.findall(r"[^.\[\]]+", match[2])))

    def read(self, message: Any) -> float:
        """Return its number, or NaN if this message lacks it. Joints may take turns."""
        value, names = message, list[str]()
        try:
            for key in self.path:
                if hasattr(value, "get_fields_and_field_types"):
                    names = getattr(value, "name", None) or getattr(value, "joint_names", [])
                    value = getattr(value, key)
                else:
                    index = place_of(key, names)
                    value = value[int(key) if index is None else index]
            return float(value)
        except (AttributeError, IndexError, TypeError, ValueError):
            return math.nan

    def write(self, message: Any, number: float) -> None:
        """Set it. An array grows as needed."""
        for key in self.path[:-1]:
            message = getattr(message, key)
        if (last := self.path[-1]).isdigit():
            message.extend([0.0] * (int(last) + 1 - len(message)))
            message[int(last)] = number
        else:
            setattr(message, last, number)


def system_of(node: Node) -> Path:
    """Return the node's parameter `system`: a system file, or a fitted model's folder."""
    if not (path := node.declare_parameter("system", "").value):
        raise InputError(f"{node.get_name()}: add --ros-args -p system:=FILE.")
    return Path(path)


def file_at(path: Path) -> SystemFile:
    """Read the keys alone. The watchdog must not depend on anything that builds a model."""
    if not path.is_dir():
        return read_system_file(path)
    try:
        return system_file_from(json.loads((path / "bundle.json").read_bytes())["system"])
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(
            f"{path}: holds no model of a system. Give the folder that fit wrote."
        ) from None
