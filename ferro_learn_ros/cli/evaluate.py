"""`ferro-learn evaluate`."""

from __future__ import annotations

import math
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from ferro_learn_ros.cli.common import (
    Json,
    print_findings,
    print_json,
    print_tables,
    progress_bar,
    results,
)
from ferro_learn_ros.core.errors import InputError


def _checked(horizon: float | None) -> float | None:
    if horizon is not None and not 0 < horizon < math.inf:
        raise InputError("--horizon: give a number of seconds above zero.")
    return horizon


Horizon = Annotated[
    float | None,
    typer.Option(
        metavar="SECONDS",
        help="How far ahead to predict. Not for a wheeled robot.",
        callback=_checked,
    ),
]


def evaluate(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="The model folder that `fit --out` wrote.")
    ],
    logs: Annotated[
        list[Path], typer.Argument(metavar="LOG", help="Logs that the model was not fitted to.")
    ],
    horizon: Horizon = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write a report with plots here.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Test a fitted model's predictions on other logs."""
    from ferro_learn_ros.store.bundle import name_of
    from ferro_learn_ros.store.folder import load_model
    from ferro_learn_ros.store.machine import MachineBundle
    from ferro_learn_ros.workflows.output import check_outside, new_folder

    check_outside(out, *logs)
    bundle = load_model(model)
    with progress_bar("Reading the logs") as progress:
        if isinstance(bundle, MachineBundle):
            from ferro_learn_ros.workflows.system.evaluate import evaluate_system

            result = evaluate_system(bundle, logs, horizon, progress)
        else:
            from ferro_learn_ros.workflows.robot.evaluate import evaluate_robot

            if horizon:
                raise InputError("--horizon goes with a system's model, not a robot's. Remove it.")
            result = evaluate_robot(bundle, logs, progress)

    findings, names = result.findings, list(map(name_of, logs))
    report = new_folder(out) / "report.html" if out else None
    if report:
        from ferro_learn_ros.report.sections import write_sections

        subtitle = f"On {', '.join(names[:3])}{' and more' * (len(names) > 3)}."
        title = f"Evaluation of {name_of(model)}"
        write_sections(report, title, subtitle, result.sections, findings)
    if as_json:
        print_json({**result.summary, "findings": list(map(asdict, findings)), "report": report})
    else:
        print_tables(result.sections)
        print_findings(findings)
        results.print(
            f"\nReport: {report}" if report else "\nFor plots, add --out DIR.", soft_wrap=True
        )
    if any(each.severity == "error" for each in findings):
        raise typer.Exit(1)
