"""`ferro-learn fit --system`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from ferro_learn_ros.cli.common import (
    print_json,
    print_summary,
    print_tables,
    progress_bar,
    require,
    results,
)
from ferro_learn_ros.core.system_file import read_system_file
from ferro_learn_ros.learn.result import Job
from ferro_learn_ros.store.folder import check_destination
from ferro_learn_ros.templates.machines import is_field
from ferro_learn_ros.workflows.system import fit as workflow


def fit_system(
    logs: list[Path], system: Path, job: Job, learner: str | None, out: Path | None, as_json: bool
) -> bool:
    """Fit, save and print. Return whether the result is good."""
    file = read_system_file(system)
    with workflow.naming(str(system)):
        if job.method == "pinn" or job.search or is_field(file):
            require("learn")
    with progress_bar("Reading the logs") as progress:
        job = replace(job, progress=progress)
        result = workflow.fit_system(logs, file, str(system), job, learner)
    outcome, bundle = result.outcome, result.bundle
    folder = check_destination(out) if out else None
    report = result.save(folder) if folder else None
    if as_json:
        print_json({**result.summary(), "model": folder if bundle else None})
        return result.good
    print_summary(result.summary(), outcome.findings)
    print_tables(outcome.sections)
    if folder:
        saved = f"Saved the model in {folder}" if bundle else "No model was saved."
        results.print(f"\n{saved}\nReport: {report}", soft_wrap=True)
    elif bundle:
        results.print("\nNothing was saved. To keep the model, add --out MODEL.")
    return result.good
