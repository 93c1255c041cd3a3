"""`ferro-learn replay --system`."""

from __future__ import annotations

from pathlib import Path

from ferro_learn_ros.calibrate.initial_guess.initialiser import mechanism_of
from ferro_learn_ros.cli.common import (
    print_json,
    print_summary,
    print_tables,
    progress_bar,
    results,
)
from ferro_learn_ros.core.system_file import read_system_file
from ferro_learn_ros.workflows.output import new_folder
from ferro_learn_ros.workflows.system import replay as workflow
from ferro_learn_ros.workflows.system.replay_report import sections


def replay_system(log: Path, system: Path, out: Path | None, as_json: bool) -> bool:
    """Replay, report and print. Return whether the result is good."""
    machine, runs, findings = workflow.open_replay(
        log, file := read_system_file(system), str(system)
    )
    report = new_folder(out) / "report.html" if out else None
    with progress_bar("Replaying") as progress:
        result = workflow.replay_system(machine, runs, findings, progress, mechanism_of(file))
    summary, parts = result.summary(), sections(result)
    if report:
        from ferro_learn_ros.report.sections import write_sections

        titles = f"Replay of {log.resolve().name}", f"With {system.name}"
        write_sections(report, *titles, parts, result.findings, result.parameters)
    if as_json:
        print_json({**summary, "report": report} if report else summary)
    else:
        print_summary(summary, result.findings)
        print_tables(parts)
        if report:
            results.print(f"\nReport: {report}", soft_wrap=True)
    return all(finding.severity != "error" for finding in result.findings)
