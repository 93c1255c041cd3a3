"""`ferro-learn fit --robot`."""

from __future__ import annotations

from pathlib import Path
from shlex import quote

from ferro_learn_ros.cli.common import (
    print_json,
    print_summary,
    print_tables,
    progress_bar,
    require,
    results,
)
from ferro_learn_ros.core.errors import listing
from ferro_learn_ros.core.robot_file import load_settings
from ferro_learn_ros.logs import open_log
from ferro_learn_ros.store.folder import check_destination, save_model
from ferro_learn_ros.store.versions import with_promoted
from ferro_learn_ros.workflows.robot.fit import RobotFit, fit, robot_learner


def fit_robot(
    logs: list[Path], robot: Path, learner: str | None, out: Path | None, seed: int, as_json: bool
) -> bool:
    """Fit, save and print. Return whether the result is good."""
    settings = with_promoted(load_settings(robot))
    chosen = robot_learner(learner, settings)
    if chosen.needs_jax:
        require("learn")
    logs = list(chosen.log_paths(logs))
    with progress_bar("Reading the logs") as progress:
        opened = []
        for done, path in enumerate(logs):
            progress("Reading the logs", done / len(logs))
            opened.append(open_log(path, settings))
        result = fit(opened, settings, learner=learner, seed=seed, progress=progress)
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
        print_tables(result.sections)
        if saved:
            learned = f", with {listing(summary['parts'])}" if summary["parts"] else ""
            how = f"set control.model to {saved}"
            if settings.store.folder:
                how = f"run: ferro-learn models promote {saved} ANOTHER_LOG --robot {robot}"
            text = f"\nSaved the calibrated model{learned}. To use it, {how}"
            results.print(f"{text}\nReport: {saved / 'report.html'}", soft_wrap=True)
        elif result.bundle:
            results.print("\nNothing was saved. To keep the model, add --out MODEL.")
    return result.good


def _write_report(path: Path, result: RobotFit, robot: Path) -> None:
    from ferro_learn_ros.report.run_page import write_report

    names = listing(result.bundle.manifest.origin.logs if result.bundle else ())
    subtitle = (
        f"With {robot.name}. The table holds the fit to all of the driving; the plots show how the "
        "online estimates got there."
    )
    model, cards = quote(str(path.parent)), {}
    steps = [
        f"Check it on another log:\nferro-learn evaluate {model} LOG",
        f"Calibrate the base:\nferro-learn export {model} --to ros2-control --out base.yaml",
        f"Give Nav2 its limits and delay:\nferro-learn export {model} --to nav2 --out nav2.yaml",
    ]
    if drift := result.odometry_drift:
        before = f"{drift['nominal']:.2f}% on the file's values"
        cards["Drift of the calibrated wheels"] = [f"{drift['calibrated']:.2f}%", before]
    title, runs = f"Fit to {names}", [result.recording]
    write_report(path, title, runs, result.findings, subtitle, result.sections, steps, cards)
