"""`ferro-learn tune`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from ferro_learn_ros.cli.common import (
    Json,
    Robot,
    Scheduler,
    Seed,
    cluster_at,
    print_findings,
    print_json,
    print_tables,
    progress_bar,
    results,
)
from ferro_learn_ros.core.errors import InputError, listing
from ferro_learn_ros.workflows.output import check_outside, new_folder

_JUDGED = (
    *("control.controller", "control.rate", "control.bandwidth", "control.smoothing"),
    *("control.estimate_disturbance", "command.delay"),
    *("adapt.enabled", "adapt.window", "adapt.memory"),
)
"""The twin follows timed routes, with the model that is fitted to it."""


def tune(
    logs: Annotated[
        list[Path],
        typer.Argument(metavar="LOG", help="About 100 s of driving, with its commands."),
    ],
    robot: Robot,
    out: Annotated[
        Path,
        typer.Option(
            metavar="DIR", help="Write the tuned robot.yaml, its model and report.html here."
        ),
    ],
    assignments: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="KEY=VALUE",
            help="Compare these values, as in control.bandwidth=4,8, in place of a search.",
        ),
    ] = None,
    trials: Annotated[
        int, typer.Option(metavar="N", min=1, max=1000, help="How many settings to try.")
    ] = 16,
    learner: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Also learn a residual model, with a learner such as mlp."
        ),
    ] = None,
    seed: Seed = 0,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Tune the controller offline, on a twin fitted to logs."""
    from ferro_learn_ros.core.robot_file import load_settings
    from ferro_learn_ros.logs import open_log
    from ferro_learn_ros.store.versions import with_promoted
    from ferro_learn_ros.workflows.robot.fit import robot_learner
    from ferro_learn_ros.workflows.robot.replay import plan_trials
    from ferro_learn_ros.workflows.tune import results as files
    from ferro_learn_ros.workflows.tune import tune as workflow

    check_outside(out, *logs)
    original = load_settings(robot)
    if original.command.interface == "none":
        raise InputError(
            f"{robot}: command.interface is none, so there is no controller to tune. Set it to "
            "what the base takes: effort, twist, twist_stamped or ackermann."
        )
    choices = (
        [each.changes for each in plan_trials(robot, assignments, _refuse)] if assignments else []
    )
    settings = with_promoted(original)
    robot_learner(learner, settings)
    with cluster_at(scheduler) as cluster, progress_bar("Reading") as progress:
        opened = [open_log(path, settings) for path in logs]
        folder = new_folder(out)
        plan = workflow.TuningPlan(
            trials, seed=seed, learner=learner, choices=choices, executor=cluster
        )
        tuning = workflow.tune(opened, settings, plan, progress)
    title = f"Tuning on {listing(path.resolve().name for path in logs)}"
    summary = files.save(tuning, original, folder, title)
    if as_json:
        print_json(summary)
    else:
        shown = files.sections(tuning, original, summary["changes"])
        print_tables(each for each in shown if choices or each.title != "Trials")
        print_findings(each for each in tuning.findings if each.severity != "info")
        wrote = [f"Wrote {summary['robot']}."] if summary["robot"] else []
        lines = ["", *wrote, *summary["steps"], f"Report: {summary['report']}"]
        results.print("\n".join(lines), soft_wrap=True)
    if not summary["robot"]:
        raise typer.Exit(1)


def _refuse(key: str) -> None:
    if key not in _JUDGED:
        raise InputError(
            f"--set {key}: the twin cannot rank this setting. It ranks {', '.join(_JUDGED)}. "
            "Compare what is estimated with `ferro-learn replay --set`."
        )
