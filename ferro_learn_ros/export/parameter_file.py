"""ROS 2 parameter files in which each value says how sure it is, or why it is missing."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.export.request import Request
from ferro_learn_ros.store.robot import RobotBundle, RobotManifest

Z_95 = 1.96


@dataclass(frozen=True)
class Entry:
    """One parameter. Without a value it is left out, and its comment is the reason."""

    value: Any
    comment: str = ""

    @classmethod
    def fitted(cls, value: float, std: float, unit: str = "", note: str = "") -> Entry:
        """Return a number, with its 95% interval as the comment."""
        interval = f"± {Z_95 * std:.2g} {unit}".rstrip() + " (95%)"
        return cls(rounded(value), f"{interval}. {note}" if note else interval)

    def __neg__(self) -> Entry:
        return self if self.value is None else replace(self, value=-self.value + 0.0)


Tree = Mapping[str, "Entry | Tree"]


def rounded(value: float) -> float:
    """Return it to five digits, which is finer than any interval."""
    return float(f"{value:.5g}")


def manifest_of(request: Request) -> RobotManifest:
    """Return a wheeled robot's, or refuse any other model."""
    if not isinstance(request.bundle, RobotBundle):
        raise InputError(f"{request.source}: is no wheeled robot's model. Fit one with --robot.")
    return request.bundle.manifest


def values_of(tree: Tree) -> dict[str, Any]:
    """Return what a reader of the file gets."""
    found = {
        k: each.value if isinstance(each, Entry) else values_of(each) for k, each in tree.items()
    }
    return {key: each for key, each in found.items() if each not in (None, {})}


def render(header: Sequence[str], nodes: Mapping[str, Tree]) -> str:
    """Return the file. `header` holds paragraphs, and `nodes` each node's parameters."""
    comments = [f"# {line}" for each in header for line in textwrap.wrap(each, 98)]
    tree = {name: {"ros__parameters": each} for name, each in nodes.items()}
    return "\n".join([*comments, *_lines(tree, "")]) + "\n"


def _lines(tree: Tree, indent: str) -> Iterator[str]:
    for name, each in tree.items():
        key = name if name.isidentifier() else json.dumps(name)
        if not isinstance(each, Entry):
            # ROS rejects a file with an empty section.
            yield f"{indent}{'' if values_of(each) else '# '}{key}:"
            yield from _lines(each, f"{indent}  ")
        elif each.value is None:
            yield f"{indent}# {name} is left out: {each.comment}"
        else:
            comment = f"  # {each.comment}" if each.comment else ""
            yield f"{indent}{key}: {_spelled(each.value, indent)}{comment}"


def _spelled(value: Any, indent: str) -> str:
    if isinstance(value, list):
        items = [_spelled(each, indent) for each in value]
        rows = [", ".join(items[i : i + 15]) for i in range(0, len(items), 15)]
        return "[" + f",\n{indent}  ".join(rows) + "]"
    if isinstance(value, float):  # YAML 1.1 reads 1e-05 as text.
        return f"{value:.4e}" if "e" in repr(value) else repr(value)
    return json.dumps(value)
