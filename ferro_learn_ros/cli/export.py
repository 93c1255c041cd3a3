"""`ferro-learn export`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from ferro_learn_ros.cli.common import Json, print_json, results
from ferro_learn_ros.core.errors import InputError, suggest
from ferro_learn_ros.workflows.output import check_new_file, write_new

_FORMATS = ("ros2-control",)


def export(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A folder from `fit --out`.")],
    to: Annotated[str, typer.Option(metavar="FORMAT", help="Choose from: ros2-control.")],
    out: Annotated[Path, typer.Option(metavar="PATH", help="The new file.")],
    controller: Annotated[
        str, typer.Option(metavar="NAME", help="The name of the robot's diff_drive_controller.")
    ] = "diff_drive_controller",
    as_json: Json = False,
) -> None:
    """Write a fitted model in a form that other software takes."""
    from ferro_learn_ros.export.ros2_control import diff_drive_parameters, overlay
    from ferro_learn_ros.store import load_model

    if to not in _FORMATS:
        raise InputError(f"--to: there is no '{to}'. {suggest(to, _FORMATS)}")
    check_new_file(out)
    parameters = diff_drive_parameters(load_model(model), str(model))
    text = overlay(parameters, controller)
    write_new(out, text)
    if as_json:
        print_json({"path": out, "controller": controller, "values": parameters})
    else:
        results.print(f"{text}\nWrote {out}.", soft_wrap=True)
