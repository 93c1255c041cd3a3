"""`ferro-learn replay`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.table import Table

from ferro_learn_ros.cli.common import (
    Json,
    MaybeRobot,
    MaybeSystem,
    console,
    print_json,
    print_summary,
    progress_bar,
    results,
)
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.report import wording
from ferro_learn_ros.workflows.output import check_outside, new_folder

if TYPE_CHECKING:
    from ferro_learn_ros.logs import Log
    from ferro_learn_ros.workflows.robot.replay import Result, Trial


def replay(
    log: Annotated[
        Path,
        typer.Argument(metavar="LOG", help="A bag, a CSV or HDF5 file, or a folder of CSV files."),
    ],
    robot: MaybeRobot = None,
    system: MaybeSystem = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write an HTML report in this folder.")
    ] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="KEY=VALUE",
            help="Override a setting. Several values, as in adapt.window=2,5, are compared.",
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Run the online loop over a log. Needs no ROS, and never commands a robot."""
    check_outside(out, log)
    if robot and not system:
        good = _replay_robot(log, robot, assignments or [], out, as_json)
    elif system and not robot:
        from ferro_learn_ros.cli.replay_system import replay_system

        if assignments:
            raise InputError("--set goes with --robot. Edit the system file instead.")
        good = replay_system(log, system, out, as_json)
    else:
        raise InputError("Give either --robot, for a wheeled robot, or --system, for equations.")
    if not good:
        raise typer.Exit(1)


def _replay_robot(
    log: Path, robot: Path, assignments: list[str], out: Path | None, as_json: bool
) -> bool:
    from ferro_learn_ros.workflows.robot.replay import open_logs, plan_trials

    trials = plan_trials(robot, assignments)
    with console.status("Reading the log"):
        logs = open_logs(log, trials)
    report = new_folder(out) / "report.html" if out else None
    ranked = sorted(_replay_all(logs, trials), key=lambda result: result.score)
    best = ranked[0]
    if report:
        from ferro_learn_ros.report.run_page import write_report

        changes = "".join(f", {key}={value}" for key, value in best.trial.changes.items())
        runs = [result.recording for result in ranked]
        title = f"Replay of {log.resolve().name}"
        write_report(report, title, runs, best.findings, f"With {robot.name}{changes}")
    if as_json:
        summary = best.summary()
        if len(ranked) > 1:
            summary["comparison"] = [{"set": run.trial.changes, **run.summary()} for run in ranked]
        print_json({**summary, "report": report} if report else summary)
    else:
        if len(ranked) > 1:
            _print_comparison(ranked)
        print_summary(best.summary(), best.findings)
        if report:
            results.print(f"\nReport: {report}", soft_wrap=True)
    return all(finding.severity != "error" for finding in best.findings)


def _replay_all(logs: Sequence[Log], trials: Sequence[Trial]) -> list[Result]:
    from ferro_learn_ros.workflows.robot.replay import replay as replay_log

    with progress_bar("Replaying") as progress:
        return [replay_log(log, trial, progress) for log, trial in zip(logs, trials, strict=True)]


def _print_comparison(ranked: Sequence[Result]) -> None:
    scores = [wording.scores(result.summary()) for result in ranked]
    if not scores[0]:
        results.print("This log gives no prediction to compare the settings by.")
    else:
        table = Table("Best first", *scores[0], box=None, pad_edge=False)
        for result, row in zip(ranked, scores, strict=True):
            table.add_row(result.trial.name, *(row.get(title, "none") for title in scores[0]))
        results.print(table)
    results.print(f"\nWith {ranked[0].trial.name}:")
