"""docs/reference.md, from the public surface."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Iterator
from typing import Any

import surface

_INTRODUCTION = """\
# Stable interfaces

Everything that this page lists keeps working in every later release. So do the keys of [the robot
file](settings.md), the [launch arguments](ros.md#launch-files), the [nodes'
parameters](ros.md#parameters), the exit statuses, and the JSON keys, finding codes and metrics
that the manual documents.

Everything else is private, and may change: other modules and members, hidden topics and their
messages, the wording of messages and reports, and the cache. Correcting a wrong result does not
count as a breaking change.
"""
_COMMANDS = """\
## Commands

`--help` explains each flag. Every command also takes `--json`, which prints one JSON object and
nothing else.

| Exit status | Meaning |
|---|---|
| 0 | The command succeeded |
| 1 | It ran, but the result is not good; or the disk or network failed (`system_error`) |
| 2 | The input was refused |

A refusal is one message on standard error. With `--json` it is also the only entry of `findings`,
usually with the code `input_refused`.
"""
_FILES = """\
## Stored files

Each carries a format version, and opens in every later release. `test/stored` keeps one of each.

| File | Format | Described in |
|---|---|---|
| A model folder | 1 | [Learned models](learning.md#the-model-folder) |
| A model store | 1 | [Model versions](deployment.md#the-stores-format) |
| A taught skill | 1 | [Skills](skills.md#teach-a-skill) |
| A sequence | 1 | [Sequences](skills.md#sequences) |
| A fleet's finished job | 1 | [Fleets](deployment.md#fleets) |
| The monitor's history | 1 | [The monitor's files](deployment.md#the-monitors-files) |
| A saved calibration | 1 | [Saved files](ros.md#saved-files) |
"""


def reference_page() -> str:
    """Return the page, as Markdown."""
    topics = [
        (f"`{name}`", way, f"`{kind}`")
        for name, (way, kind) in (surface.TOPICS | surface.NAV2_TOPICS).items()
    ]
    messages = [(f"`{name}`", _fields(name)) for name in surface.MESSAGES]
    choices = [(kind, _listed(names)) for kind, names in surface.choices().items()]
    parts = [
        _INTRODUCTION,
        _COMMANDS,
        _table(["`ferro-learn`", "Flags"], _commands()),
        "## Python\n",
        _table(["In `ferro_learn_ros.`", "Name"], _python()),
        _table(["The result of", "Has"], _results()),
        "## ROS\n",
        "The robot file names the sensor and command topics. See also [the nodes](ros.md).\n",
        _table(["Name", "Direction", "Type"], topics),
        _table(["Interface", "Fields"], messages),
        "## Names to choose from\n",
        _table(["", "Names"], choices),
        _FILES,
    ]
    return "\n".join(parts)


def _commands() -> Iterator[tuple[str, str]]:
    for name, command in surface.commands():
        places = [each for each in command.params if each.param_type_name == "argument"]
        words = [name, *map(surface.placeholder, places)]
        flags = [each.opts[0] for each in command.params if each not in places]
        yield f"`{' '.join(words)}`", _listed(flag for flag in flags if flag != "--json")


def _python() -> Iterator[tuple[str, str]]:
    last = ""
    for module, name, thing in surface.members():
        yield "" if module == last else f"`{module}`", f"`{_call(name, thing)}`"
        last = module


def _results() -> Iterator[tuple[str, str]]:
    for source in surface.RESULTS:
        members = surface.result_members(source).items()
        yield f"`{source}`", _listed(_call(*member) for member in members)


def _call(name: str, thing: Any) -> str:
    call = f"{name}{inspect.Signature(surface.arguments(thing))}" if callable(thing) else name
    return call.replace("Ellipsis", "...")


def _fields(message: str) -> str:
    lines = [line for line in surface.message_fields(message) if "=" not in line]
    return _listed(line.split()[-1] for line in lines).replace(", `---`,", ";")


def _listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _table(header: list[str], rows: Iterable[Iterable[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)
