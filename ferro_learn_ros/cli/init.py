"""`ferro-learn init`."""

from __future__ import annotations

import shlex
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from rich.table import Column, Table

from ferro_learn_ros.cli.common import Json, console, print_findings, print_json, require, results
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.workflows.output import check_new_file, check_outside, write_new


def init(
    out: Annotated[
        Path,
        typer.Option(metavar="ROBOT", help="The file to write, or with --template the folder."),
    ],
    log: Annotated[
        Path | None,
        typer.Argument(
            metavar="LOG", help="A log from which to take the joint names, topics, units and signs."
        ),
    ] = None,
    preset: Annotated[
        str | None, typer.Option(metavar="NAME", help="A known robot, such as turtlebot4.")
    ] = None,
    urdf: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The robot's URDF, with xacro expanded.")
    ] = None,
    wheel_radius: Annotated[
        float | None,
        typer.Option(
            metavar="M",
            min=0.005,
            max=2,
            help="The wheel radius in metres, if you have measured it.",
        ),
    ] = None,
    template: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Write an example system file and log for this template, such as chain.",
        ),
    ] = None,
    live: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            min=3,
            max=600,
            help="Listen to the live robot for this long, in place of a log.",
        ),
    ] = None,
    namespace: Annotated[
        str, typer.Option(metavar="NAME", help="The live robot's ROS namespace.")
    ] = "/",
    as_json: Json = False,
) -> None:
    """Write a robot's parameter file from a log, a URDF or a preset."""
    if template is not None:
        if log or preset or urdf or wheel_radius or live:
            raise InputError("--template writes an example, and takes only --out. Drop the rest.")
        _example(template, out, as_json)
        return

    from ferro_learn_ros.core.presets import presets
    from ferro_learn_ros.core.robot_file import flatten, spell
    from ferro_learn_ros.workflows.robot.init import draft_robot

    if log and live:
        raise InputError("Give a log or --live, not both.")
    if not (log or live or preset or urdf):
        raise InputError(
            f"Give a log, --live 10, --urdf FILE, or --preset with one of: {', '.join(presets())}."
        )
    check_new_file(out)
    check_outside(out, log)
    doing = "Listening. Drive meanwhile, so that signs and units show" if live else "Reading"
    with console.status(doing), _recording(live, namespace) if live else nullcontext(log) as source:
        draft = draft_robot(source, preset or None, urdf, wheel_radius)
    write_new(out, draft.text())
    values = {k: v for k, v in flatten(draft.settings).items() if k in draft.values and v != ()}
    if as_json:
        findings = [asdict(finding) for finding in draft.findings]
        print_json({"robot": out, "settings": values, "findings": findings})
        return
    columns = Column(no_wrap=True), Column(overflow="fold"), Column()  # Names are never cut.
    table = Table.grid(*columns, padding=(0, 2))
    for key, value in values.items():
        table.add_row(key, spell(value), draft.origins[key])
    results.print(table)
    print_findings(finding for finding in draft.findings if finding.severity != "info")
    command = shlex.join(
        ["ferro-learn", "check", *([str(log)] if log else []), "--robot", str(out)]
    )
    results.print(f"\nWrote {out}. Next: {command}", soft_wrap=True)


@contextmanager
def _recording(seconds: float, namespace: str) -> Iterator[Path]:
    require("ros")
    from ferro_learn_ros.nodes.clients.graph_recording import record_robot

    with tempfile.TemporaryDirectory() as folder:
        record_robot(bag := Path(folder, "live robot"), namespace, seconds)
        yield bag


def _example(template: str, folder: Path, as_json: bool) -> None:
    from ferro_learn_ros.workflows.system.example import write_example

    with console.status("Simulating"):
        written = write_example(template, folder)
    if as_json:
        print_json(asdict(written))
        return
    command = shlex.join(["ferro-learn", "fit", str(written.log), "--system", str(written.system)])
    results.print(f"Wrote {written.system} and {written.log}. Next: {command}", soft_wrap=True)
