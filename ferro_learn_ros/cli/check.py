"""`ferro-learn check`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ferro_learn_ros.cli.common import (
    Json,
    Robot,
    console,
    print_json,
    print_summary,
    require,
    results,
)
from ferro_learn_ros.core.errors import InputError

if TYPE_CHECKING:
    from ferro_learn_ros.workflows.robot.check import Check


def check(
    robot: Robot,
    log: Annotated[
        Path | None,
        typer.Argument(
            metavar="LOG", help="A bag, CSV or HDF5 log. Leave it out to check the live robot."
        ),
    ] = None,
    seconds: Annotated[
        float,
        typer.Option(metavar="S", min=1, max=3600, help="Seconds to listen to the live robot."),
    ] = 10.0,
    namespace: Annotated[
        str, typer.Option(metavar="NAME", help="The live robot's ROS namespace.")
    ] = "/",
    drive: Annotated[
        bool, typer.Option("--drive", help="MOVE the armed robot through a calibration drive.")
    ] = False,
    space: Annotated[
        float | None,
        typer.Option(
            metavar="M",
            min=0.2,
            max=100,
            help="With --drive: the metres that its centre may move in any direction.",
        ),
    ] = None,
    speed: Annotated[
        float | None,
        typer.Option(metavar="M/S", min=0.05, max=30, help="With --drive: its highest speed."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Find wrong units, signs and clocks in a log or a live robot."""
    from ferro_learn_ros.core.robot_file import load_settings
    from ferro_learn_ros.workflows.robot.check import check_live, check_log

    if drive and log:
        raise InputError("--drive moves the live robot. Leave out the log.")
    if not (drive == (space is not None) == (speed is not None)):
        raise InputError("A calibration drive needs all of --drive, --space and --speed.")
    settings = load_settings(robot)
    if log:
        with console.status("Checking the log"):
            found = check_log(log, settings)
    else:
        require("ros")
        limits = None if space is None or speed is None else (space, speed)
        found = check_live(settings, namespace, seconds, limits, console.print)
    if as_json:
        print_json(found.summary())
    else:
        _print(found)
    if found.count("error"):
        raise typer.Exit(1)


def _print(found: Check) -> None:
    order = ("error", "warning", "info")
    print_summary(found.summary(), sorted(found.findings, key=lambda f: order.index(f.severity)))
    counts = [f"{n} {each}{'s' * (n > 1)}" for each in order[:2] if (n := found.count(each))]
    results.print(f"\n{' and '.join(counts) or 'Nothing is wrong'}.")
