"""`ferro-learn teach`."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Annotated, Any

import typer

from ferro_learn_ros.cli.common import (
    Json,
    Robot,
    console,
    print_findings,
    print_json,
    require,
    results,
)
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.findings import Finding


def teach(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="The new skill's name, such as dock.")
    ],
    robot: Robot,
    log: Annotated[
        Path | None,
        typer.Argument(
            metavar="LOG",
            help="A log, or a CSV of time, x, y and yaw. Leave it out to record the live robot "
            "while you drive it.",
        ),
    ] = None,
    start: Annotated[
        float, typer.Option(metavar="S", help="Start at this many seconds into the log.")
    ] = 0.0,
    end: Annotated[
        float | None, typer.Option(metavar="S", help="End at this many seconds into the log.")
    ] = None,
    relative: Annotated[
        bool,
        typer.Option(
            "--relative",
            help="Repeat the move from wherever the robot is, and not to the same place.",
        ),
    ] = False,
    replace: Annotated[
        bool, typer.Option("--replace", help="Overwrite an existing skill of that name.")
    ] = False,
    namespace: Annotated[
        str, typer.Option(metavar="NAME", help="The live robot's ROS namespace.")
    ] = "/",
    as_json: Json = False,
) -> None:
    """Teach a skill, such as docking, from one demonstration."""
    from ferro_learn_ros.core.robot_file import load_settings
    from ferro_learn_ros.workflows.robot import demonstration
    from ferro_learn_ros.workflows.robot import teach as workflow

    end = math.inf if end is None else end
    if not 0 <= start < end:
        raise InputError("--start must be zero or more, and come before --end.")
    settings = load_settings(robot)
    file = workflow.file_for(name, settings, replace=replace)
    if log:
        with console.status("Reading the log"):
            shown = demonstration.read_demonstration(log, settings, end)
    else:
        require("ros")
        shown = demonstration.hear_demonstration(settings, namespace, end, console.print)
    shown = shown.motion(start, end, settings.robot.wheel_separation / 2)
    teaching = workflow.teach(shown, settings, file, relative=relative)
    teaching.save(replace=replace)
    (print_json if as_json else _print)(teaching.summary())


def _print(summary: dict[str, Any]) -> None:
    goal, backwards = summary["goal"], round(summary["reversing"], 2)
    lines = [
        "Taught {name} from {start:.1f} s to {end:.1f} s: {length:.2f} m".format(**summary)
        + (f", {backwards:.2f} m of it in reverse." if backwards else "."),
        f"It replays within {100 * summary['error']:.1f} cm of what was shown.",
        "Without a goal, it "
        + (
            "goes to x {:.3f}, y {:.3f}, yaw {:.3f}.".format(*goal)
            if goal
            else "makes the same move from wherever the robot is."
        ),
        f"Skill: {summary['file']}",
        f"Plot: {summary['plot']}",
    ]
    results.print("\n".join(lines), soft_wrap=True)
    print_findings(Finding(**finding) for finding in summary["findings"])
