"""`ferro-learn fit --robot`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich.table import Table

from ferro_learn_ros.cli.common import print_json, print_summary, progress_bar, require, results
from ferro_learn_ros.core.errors import InputError, suggest
from ferro_learn_ros.core.robot_file import load_settings
from ferro_learn_ros.logs import open_log
from ferro_learn_ros.store.folder import check_destination, save_model
from ferro_learn_ros.workflows.fit import Fit, fit

_LEARNERS = ("mlp",)
_MODELS = {"physics": "Physics alone", "residual": "With the network"}


def fit_robot(
    logs: list[Path], robot: Path, learner: str | None, out: Path | None, seed: int, as_json: bool
) -> bool:
    """Fit, save and print. Return whether the result is good."""
    if learner is not None:
        if learner not in _LEARNERS:
            raise InputError(f"--learner: there is no '{learner}'. {suggest(learner, _LEARNERS)}")
        require("learn")
    settings = load_settings(robot)
    with progress_bar("Reading the logs") as progress:
        opened = [open_log(path, settings) for path in logs]
        result = fit(opened, settings, mlp=learner == "mlp", seed=seed, progress=progress)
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
    return result.good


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
