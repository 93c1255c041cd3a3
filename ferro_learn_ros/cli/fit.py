"""`ferro-learn fit`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.table import Table

from ferro_learn_ros.cli.common import (
    Json,
    Robot,
    console,
    print_json,
    print_summary,
    require,
    results,
)
from ferro_learn_ros.core.errors import InputError, suggest

if TYPE_CHECKING:
    from ferro_learn_ros.workflows.fit import Fit

_LEARNERS = ("mlp",)
_MODELS = {"physics": "Physics alone", "residual": "With the network"}


def fit(
    logs: Annotated[
        list[Path],
        typer.Argument(metavar="LOG...", help="Bags, CSV or HDF5 files, or folders of CSV files."),
    ],
    robot: Robot,
    learner: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Also learn what the physics lack. Choose from: mlp."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="Save the model and its report here.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Seeds the learner.")] = 0,
    as_json: Json = False,
) -> None:
    """Fit the robot's model to whole logs. Needs no ROS."""
    from rich.progress import BarColumn, Progress, TaskProgressColumn

    from ferro_learn_ros.core.robot_file import load_settings
    from ferro_learn_ros.logs import open_log
    from ferro_learn_ros.store.folder import check_destination, save_model
    from ferro_learn_ros.workflows.fit import fit as fit_logs

    if learner is not None:
        if learner not in _LEARNERS:
            raise InputError(f"--learner: there is no '{learner}'. {suggest(learner, _LEARNERS)}")
        require("learn")
    settings = load_settings(robot)
    with console.status("Reading the logs"):
        opened = [open_log(path, settings) for path in logs]
    paths = [log.path.resolve() for log in opened]
    if len(set(paths)) < len(paths):
        raise InputError("A log is named twice, which would count its data twice. Name it once.")
    if out and any(map(check_destination(out).is_relative_to, paths)):
        raise InputError(f"{out}: is inside a log, which is never changed. Change --out.")

    columns = ("{task.description}", BarColumn(), TaskProgressColumn())
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Replaying", total=1.0)

        def progress(stage: str, share: float) -> None:
            bar.update(task, description=stage, completed=share)

        result = fit_logs(opened, settings, mlp=learner == "mlp", seed=seed, progress=progress)
    saved = None
    if out and result.bundle:
        saved = check_destination(out)
        save_model(result.bundle, saved)
        _write_report(saved / "report.html", result, robot)

    summary = result.summary()
    if as_json:
        print_json({**summary, "model": saved})
    else:
        print_summary(summary, result.findings)
        _print_scores(summary["scores"])
        if saved:
            holds = "the physics and the network" if summary["residual"] else "the physics"
            text = f"\nSaved {holds}. To use the model, set control.model to {saved}"
            results.print(f"{text}\nReport: {saved / 'report.html'}", soft_wrap=True)
        elif result.bundle:
            results.print("\nNothing was saved. To keep the model, add --out MODEL.")
    if not result.good:
        raise typer.Exit(1)


def _write_report(path: Path, result: Fit, robot: Path) -> None:
    from ferro_learn_ros.workflows.report import write_report

    names = ", ".join(result.bundle.manifest.origin.logs) if result.bundle else ""
    subtitle = (
        f"With {robot.name}. The table holds the fit to all of the driving; the plots show how the "
        "online estimates got there."
    )
    write_report(path, f"Fit to {names}", [result.recording], result.findings, subtitle)


def _print_scores(scores: Mapping[str, Mapping[str, Any]]) -> None:
    if not scores:
        return
    table = Table("Held-out error 1 s ahead", "Position", "Heading", box=None, pad_edge=False)
    for name, score in scores.items():
        position, heading = 100 * score["position"], math.degrees(score["heading"])
        table.add_row(_MODELS[name], f"{position:.2f} cm", f"{heading:.2f}°")
    results.print("", table)
