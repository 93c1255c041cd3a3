"""Reads a hand-typed YAML file, into dotted keys or nested mappings.

Scalars stay text, for the reader knows each key's type and YAML only guesses: it takes `1e-5`
for text, `010` for eight, and a joint named `no` for false.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import count, pairwise
from pathlib import Path
from typing import Any

import yaml

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.text import decoded

MAX_BYTES = 2**18
"""Ten times the parameter file of a whole navigation stack."""
MAX_NODES = 20_000
"""Values after aliases are expanded; a few nested aliases can stand for billions."""

TYPOGRAPHY = str.maketrans("\u00a0\u2212\u2013", " --", "\u200b\x1a")
"""What a word processor or a web page puts in place of plain characters."""
_CURLY_QUOTED = re.compile(
    r"""(?<!\w)(?:"(?:\\.|[^"\\\n])*"|'[^'\n]*'|[“”](.*?)[“”]|[‘’](.*?)[‘’])"""
)
"""A quoted value. Within straight quotes, or inside a word, a curly one is part of a name."""


class Items(list[Any]):
    """A list that also knows how else its commas could be meant."""

    with_decimal_commas: list[str] | None = None
    """For `[1,5, 2,5]`: 1.5 and 2.5."""


def read_yaml(path: Path, *, dotted: bool = True) -> dict[str, Any]:
    """Return the file's values, each text, None or a list, by dotted key or else nested."""
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path}: is not a file. Name the YAML file itself.")
        with path.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}. Check the path.") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path}: is over {MAX_BYTES // 1024} kB. Is it the right file?")
    values = parse_yaml(decoded(data).unicode_markup or "", str(path), dotted)
    if not isinstance(values, dict):
        raise InputError(f"{path}: holds no settings. It needs lines such as 'key: value'.")
    return values


def parse_yaml(text: str, source: str, dotted: bool = True) -> Any:
    """Parse one document or one value. `source` names it in errors."""
    lines = re.split(r"\r\n?|\n", _CURLY_QUOTED.sub(_straightened, text.translate(TYPOGRAPHY)))
    for number, line in enumerate(lines, start=1):
        if re.match(r" *\t\s*[^\s#]", line):
            raise InputError(f"{source}, line {number}: is indented with a tab. Use spaces.")
    try:
        root = yaml.compose("\n".join(lines).replace("\t", " "), Loader=yaml.SafeLoader)
        return _value(root, source, count(), dotted) if root else None
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        where = f"{source}, line {mark.line + 1}" if mark else source
        if error.context_mark and mark and error.context_mark.line < mark.line:
            where += f" (from line {error.context_mark.line + 1})"
        raise InputError(
            f"{where}: is not valid YAML: {error.problem}. Check the indentation, quotes and "
            "brackets, and that a space follows each colon."
        ) from None
    except (yaml.YAMLError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"{source}: is not plain text. Is it the right file?") from None
    except RecursionError:
        raise InputError(f"{source}: nests too deeply. Write its values out plainly.") from None


def _straightened(quoted: re.Match[str]) -> str:
    double, single = quoted.groups()
    return f'"{double}"' if double is not None else quoted[0] if single is None else f"'{single}'"


def _with_decimal_commas(items: list[yaml.Node]) -> list[str] | None:
    if not (items and all(isinstance(item, yaml.ScalarNode) for item in items)):
        return None
    numbers = [items[0].value]
    for before, item in pairwise(items):
        if item.start_mark.index == before.end_mark.index + 1:
            numbers[-1] += f".{item.value}"
        else:
            numbers.append(item.value)
    fitting = all(re.fullmatch(r"[+-]?\d+(\.\d+)?", number) for number in numbers)
    return numbers if fitting and 1 < len(numbers) < len(items) else None


def _value(node: yaml.Node, source: str, visits: Iterator[int], dotted: bool) -> Any:
    if next(visits) > MAX_NODES:
        raise InputError(f"{source}: expands to over {MAX_NODES} values. Remove its aliases.")
    if isinstance(node, yaml.ScalarNode):
        return None if node.tag.endswith(":null") else node.value
    if isinstance(node, yaml.SequenceNode):
        items = Items(_value(item, source, visits, dotted) for item in node.value)
        items.with_decimal_commas = _with_decimal_commas(node.value)
        return items
    merged: dict[str, Any] = {}
    own: dict[str, Any] = {}
    names: set[str] = set()
    for key, item in node.value:
        where = f"{source}, line {key.start_mark.line + 1}"
        if not isinstance(key, yaml.ScalarNode):
            raise InputError(f"{where}: a key must be a plain name.")
        value = _value(item, source, visits, dotted)
        if key.value == "<<" and isinstance(value, dict):
            merged |= value
            continue
        entries = {key.value: value}
        if dotted and isinstance(value, dict):
            entries = {f"{key.value}.{name}": inner for name, inner in value.items()}
        if twice := ({key.value} & names) or (entries.keys() & own.keys()):
            raise InputError(f"{where}: {min(twice)[:80]!r} is given twice. Keep one.")
        names.add(key.value)
        own |= entries
    return merged | own
