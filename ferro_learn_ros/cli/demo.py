"""`ferro-learn demo`."""

from __future__ import annotations

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.table import Table

from ferro_learn_ros.cli.common import Json, console, print_json, print_summary, require, results
from ferro_learn_ros.report import wording
from ferro_learn_ros.workflows.output import new_folder

if TYPE_CHECKING:
    from ferro_learn_ros.report.recording import Recording
    from ferro_learn_ros.workflows.robot.demo import Demo, Progress

_SHOWN = ("mass", "friction")
_LINE_PERIOD = 2.0
"""s between lines of status where the output is no terminal."""


def demo(
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="Leave the bag and the report in this folder.")
    ] = Path("demo"),
    as_json: Json = False,
) -> None:
    """Watch a simulated robot adapt to a payload and to ice."""
    require("ros", "sim")
    from ferro_learn_ros.nodes.bringup.process_group import require_messages

    require_messages()
    from ferro_learn_ros.workflows.robot.demo import Demo, DemoError

    run = Demo(new_folder(out))
    with console.status("Compiling the solver; the next run finds it cached"):
        run.prepare()
    try:
        live = _watch(run)
    except DemoError as error:
        console.print(str(error), soft_wrap=True)
        raise typer.Exit(1) from None
    with console.status("Driving the course again without adaptation"):
        fixed = run.compare(live)
    if as_json:
        files = {"report": run.report, "bag": run.bag, "robot": run.robot_file}
        findings = [asdict(finding) for finding in run.findings]
        extra = {"without_adaptation": fixed.summary(), "findings": findings}
        print_json({**live.summary(), **extra, **files})
    else:
        print_summary(live.summary(), run.findings)
        with_it, without = (100 * each.summary()["tracking_rms"] for each in (live, fixed))
        results.print(f"\nTracking error: {with_it:.1f} cm with adaptation, {without:.1f} without.")
        results.print(f"Report: {run.report}", soft_wrap=True)
        command = ["ferro-learn", "replay", str(run.bag), "--robot", str(run.robot_file)]
        results.print(f"Next:   {shlex.join(command)}", soft_wrap=True)
    if any(finding.severity == "error" for finding in run.findings):
        raise typer.Exit(1)


def _watch(run: Demo) -> Recording:
    from rich.live import Live

    next_line = 0.0

    def show(progress: Progress) -> None:
        nonlocal next_line
        rows = _rows(run, progress)
        if console.is_terminal:
            table = Table.grid(padding=(0, 2))
            for title, text in rows.items():
                table.add_row(title, text)
            display.update(table, refresh=True)
        elif progress.elapsed >= next_line:
            next_line += _LINE_PERIOD
            console.print(" | ".join(f"{k} {v}" for k, v in rows.items()), soft_wrap=True)

    console.print("Starting control, adapt, watchdog and sim. All ROS traffic stays on loopback.")
    with Live(
        console=console, auto_refresh=False, transient=True, redirect_stdout=False
    ) as display:
        return run.run_live(show)


def _rows(run: Demo, progress: Progress) -> dict[str, str]:
    frame = progress.frame
    events = [label for when, label in run.events if when <= progress.elapsed]
    rows = {
        "time": f"{progress.elapsed:4.1f} of {run.course.duration:.0f} s",
        "scene": "; ".join(events) or "dry floor",
        "mode": f"{progress.mode}, {frame.regime}",
        "error": f"{100 * frame.tracking_error:.1f} cm",
    }
    for name in _SHOWN:
        if name in frame.parameters and frame.true_parameters:
            estimate = wording.estimate_text(asdict(frame.parameters[name]))
            rows[name] = f"{estimate} (truly {frame.true_parameters[name]:.3g})"
    return rows
