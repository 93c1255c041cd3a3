"""docs/reference.md, from the public surface."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Iterator
from typing import Any

import surface

_INTRODUCTION = """\
# The public surface

What this page names keeps working in every later release, with the keys of [the robot
file](settings.md), the [launch arguments](install.md#launch-files), the [nodes'
parameters](ros.md#parameters), the exit statuses, and the JSON keys, finding codes and metrics
that the manual documents. All else is private, and may change: any other module or member, hidden
topics and their messages, the wording of messages and reports, and the cache. A corrected wrong
result is no break.
"""
_COMMANDS = """\
## Commands

Every command takes `--json`, which prints one JSON object and nothing else. The exit status is 0
when it is done, 1 when it ran but the result is not good, and 2 when the input was refused.
A refusal is one message on standard error, and under `--json` also the one entry of `findings`, as
a rule `input_refused`. A failing disk or network gives `system_error`, and status 1. `--help`
explains each flag.
"""
_FILES = """\
## Stored files

Each carries a format version, and opens in every later release. `test/stored` keeps one of each.

| File | Format | Described in |
|---|---|---|
| A model's folder | 1 | [Learning](learning.md#the-models-folder) |
| A model store | 1 | [Versions](versions.md) |
| A taught skill; a sequence | 1; 1 | [Skills](skills.md), [Blocks](blocks.md#sequences) |
| A fleet's finished job | 1 | [Fleets](fleet.md) |
| The monitor's history | 1 | [Wear](deployment.md#the-logs-that-it-keeps) |
| A kept calibration | 1 | [The nodes](ros.md#what-outlives-the-nodes) |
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
        "Beside these, the robot file names the sensors' topics and the command's.\n",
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
