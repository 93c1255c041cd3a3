"""`ferro-learn replay`."""

from __future__ import annotations

import math
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ferro_learn_ros.cli.common import (
    Json,
    MaybeRobot,
    MaybeSystem,
    console,
    print_json,
    print_summary,
    print_tables,
    progress_bar,
    results,
)
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.report import wording
from ferro_learn_ros.workflows.output import check_outside, new_folder

if TYPE_CHECKING:
    from ferro_learn_ros.workflows.robot.replay import ReplayResult

_SIGNALS = "For every signal in full, open signals/signals.mcap in PlotJuggler or Foxglove."
_TIE = 1e-3
"""The share within which two scores are the same."""


def replay(
    log: Annotated[
        Path,
        typer.Argument(metavar="LOG", help="A bag, a CSV or HDF5 file, or a folder of CSV files."),
    ],
    robot: MaybeRobot = None,
    system: MaybeSystem = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write a report and a bag of signals here.")
    ] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="KEY=VALUE",
            help="Override a setting. Several values, as in adapt.window=2,5, are compared.",
        ),
    ] = None,
    start: Annotated[
        float, typer.Option(metavar="S", min=0, help="Start at this many seconds into the log.")
    ] = 0.0,
    end: Annotated[
        float | None,
        typer.Option(metavar="S", min=0, help="End at this many seconds into the log."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Run the online estimator over a log, and plot the results."""
    check_outside(out, log)
    if robot and not system:
        span = (start, math.inf if end is None else end)
        good = _replay_robot(log, robot, assignments or [], span, out, as_json)
    elif system and not robot:
        from ferro_learn_ros.cli.replay_system import replay_system

        if assignments:
            raise InputError("--set goes with --robot. Edit the system file instead.")
        if start or end is not None:
            raise InputError("--start and --end go with --robot. Cut the log instead.")
        good = replay_system(log, system, out, as_json)
    else:
        raise InputError("Give either --robot, for a wheeled robot, or --system, for equations.")
    if not good:
        raise typer.Exit(1)


def _replay_robot(
    log: Path,
    robot: Path,
    assignments: list[str],
    span: tuple[float, float],
    out: Path | None,
    as_json: bool,
) -> bool:
    from ferro_learn_ros.workflows.robot import replay as workflow

    trials = workflow.plan_trials(robot, assignments)
    with console.status("Reading the log"):
        pairs = list(zip(workflow.open_logs(log, trials), trials, strict=True))
        pairs[0][0].between(*span)  # A bad span is refused before any folder is made.
    folder = new_folder(out) if out else None
    with progress_bar("Replaying") as progress:
        runs = [workflow.replay(*pair, progress, span) for pair in pairs if len(pairs) > 1]
        first = min(range(len(runs)), key=lambda index: runs[index].score, default=0)
        if folder or not runs:  # Only the best run's signals are written.
            signals = folder and folder / "signals"
            runs[first : first + 1] = [workflow.replay(*pairs[first], progress, span, signals)]
    ranked = sorted(runs, key=lambda result: result.score)
    best, files = ranked[0], {}
    if len(ranked) > 1 and math.isclose(best.score, ranked[-1].score, rel_tol=_TIE):
        message = "These settings predict this log equally well, or not at all, so none is best."
        best.findings.insert(0, Finding("settings_tied", "warning", message))
    if folder:
        files = {"report": folder / "report.html", "signals": folder / "signals"}
        _write_report(files["report"], ranked, log, robot)
    if as_json:
        summary = best.summary()
        if len(ranked) > 1:
            summary["comparison"] = [{"set": run.trial.changes, **run.summary()} for run in ranked]
        print_json(summary | files)
    else:
        _print(ranked, files)
    return all(finding.severity != "error" for finding in best.findings)


def _write_report(path: Path, ranked: Sequence[ReplayResult], log: Path, robot: Path) -> None:
    from ferro_learn_ros.report.run_page import write_report

    best = ranked[0]
    changes = "".join(f", {key}={value}" for key, value in best.trial.changes.items())
    fit = shlex.join(["ferro-learn", "fit", str(log), "--robot", str(robot), "--out", "model"])
    steps = [
        f"Fit one model to all of the driving:\n{fit}",
        _SIGNALS,
    ]
    title, runs = f"Replay of {log.resolve().name}", [result.recording for result in ranked]
    write_report(path, title, runs, best.findings, f"With {robot.name}{changes}", steps=steps)


def _print(ranked: Sequence[ReplayResult], files: Mapping[str, Path]) -> None:
    from ferro_learn_ros.core.charts import Section

    best = ranked[0]
    if len(ranked) > 1:
        tied = any(finding.code == "settings_tied" for finding in best.findings)
        table = wording.comparison({run.trial.name: run.summary() for run in ranked})
        print_tables([Section("No difference" if tied else "Best first", table=table)])
        results.print(f"\nWith {best.trial.name}:")
    print_summary(best.summary(), best.findings)
    if files:
        results.print(f"\nReport: {files['report']}\nSignals: {files['signals']}", soft_wrap=True)
