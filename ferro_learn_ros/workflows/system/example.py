"""Writes a template's example: a system file that is known to work, and a log for it."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.templates.machines import Example, template
from ferro_learn_ros.workflows.output import check_new_file, write_new


@dataclass(frozen=True)
class Written:
    """Where an example is."""

    system: Path
    log: Path
    truth: Mapping[str, float]


def write_example(name: str, folder: Path) -> Written:
    """Write system.yaml, log.csv and any URDF. Nothing that is there is replaced."""
    module = template(name)
    if not hasattr(module, "example"):
        raise InputError(f"--template: {name} has no example. See its package's documentation.")
    system, log, urdf = (folder / each for each in ("system.yaml", "log.csv", "robot.urdf"))
    for path in (system, log):
        check_new_file(path)
    example: Example = module.example(0)
    keys, truth = _plain(example.file), _plain(example.truth)
    if "urdf" in keys:
        check_new_file(urdf)
        write_new(urdf, keys["urdf"])
        keys["urdf"] = urdf.name
    write_new(log, _table(example.log))
    made = "".join(f"#   {parameter}: {value:.6g}\n" for parameter, value in truth.items())
    text = yaml.safe_dump(keys, sort_keys=False, default_flow_style=None, allow_unicode=True)
    if text.startswith("{"):  # A file of plain values is easier to extend with one key a line.
        text = yaml.safe_dump(keys, sort_keys=False, allow_unicode=True)
    write_new(system, f"{text}\n# {log.name} was simulated with:\n{made}")
    return Written(system, log, truth)


def _plain(values: Mapping[str, Any]) -> dict[str, Any]:
    return dict(json.loads(json.dumps(dict(values), default=lambda each: each.tolist())))


def _table(columns: Mapping[str, Any]) -> str:
    text = io.StringIO()
    rows = zip(*(np.asarray(each).tolist() for each in columns.values()), strict=True)
    csv.writer(text, lineterminator="\n").writerows([list(columns), *rows])
    return text.getvalue()
