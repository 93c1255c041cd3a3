"""What `tune` leaves: the robot file, its model, the report and the summary."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from shlex import quote
from typing import Any

import numpy as np
from scipy.stats import gmean

from ferro_learn_ros.core.charts import TIME, Chart, Section, Series
from ferro_learn_ros.core.files import write_atomically
from ferro_learn_ros.core.robot_file import changed, dump_settings, flatten, spell
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.report.sections import write_sections
from ferro_learn_ros.store.folder import save_model
from ferro_learn_ros.twin.closed_loop import MORE_DELAY, PAYLOAD, PHASES
from ferro_learn_ros.twin.dynamics import HORIZON
from ferro_learn_ros.twin.motion import STEP
from ferro_learn_ros.workflows.tune.search import Score
from ferro_learn_ros.workflows.tune.tune import HELD_OUT, LARGEST_MISS, Repetition, Tuning


def save(tuning: Tuning, original: Settings, folder: Path, title: str) -> dict[str, Any]:
    """Write the files into a folder, and return the summary. `original` is the user's file."""
    robot_file, model, changes, steps = None, None, {}, []
    taken = tuning.confirmed and tuning.confirmed.better
    if (after := tuning.after) and tuning.twin:
        settings, robot_file = after.settings, folder / "robot.yaml"
        save_model(tuning.twin.bundle, model := (folder / "model").resolve())
        if taken:
            settings = changed(settings, {"control.model": str(model)})
            if settings.store.folder:
                steps.append(
                    "A promoted version replaces control.model, so promote this one:\n"
                    f"ferro-learn models promote {quote(str(model))} ANOTHER_LOG "
                    f"--robot {quote(str(robot_file))}"
                )
        old = flatten(original)
        changes = {key: value for key, value in flatten(settings).items() if value != old[key]}
        write_atomically(robot_file, dump_settings(settings))
        steps.append(
            "Try it slowly, with an emergency stop at hand:\n"
            "ros2 launch ferro_learn_ros robot.launch.py "
            f"params_file:={quote(str(robot_file.resolve()))}"
        )
    report, confirmed = folder / "report.html", tuning.confirmed
    write_sections(
        report,
        title,
        "All figures but the twin's own error are from the twin, not from the robot.",
        sections(tuning, original, changes),
        tuning.findings,
        steps=steps,
        cards=_cards(tuning),
    )
    return {
        "robot": robot_file,
        "model": model,
        "report": report,
        "changes": changes,
        "steps": steps,
        "twin_error": tuning.repetition and tuning.repetition.miss,
        "before": confirmed and _figures(confirmed, "before"),
        "after": confirmed and _figures(confirmed, "drives" if taken else "before"),
        "comparison": [
            {"set": each.changes, **_figures(each, "drives"), "cost": each.cost}
            for each in tuning.trials
        ],
        "findings": [asdict(each) for each in tuning.findings],
    }


def sections(tuning: Tuning, original: Settings, changes: dict[str, Any]) -> list[Section]:
    """Return the parts of the report that there is something to show for."""
    old, parts = flatten(original), []
    if changes:
        rows = [(key, spell(old[key]), spell(value)) for key, value in changes.items()]
        parts.append(Section("Changes", table=[("Setting", "Before", "After"), *rows]))
    if tuning.confirmed:
        parts.append(_before_and_after(tuning.confirmed))
    if tuning.repetition:
        parts.append(_repetition(tuning.repetition))
    if tuning.trials:
        parts.append(_trials(tuning.trials))
    return parts


def _figures(score: Score, which: str) -> dict[str, float]:
    """Return the geometric means over the drives and their phases."""
    return {
        name: float(gmean([getattr(each, name) + 1e-9 for each in getattr(score, which)], None))
        for name in ("tracking", "roughness")
    }


def _cards(tuning: Tuning) -> dict[str, list[str]]:
    cards = {}
    if (score := tuning.confirmed) and score.better:
        before, after = (1e3 * _figures(score, each)["tracking"] for each in ("before", "drives"))
        cards["Tracking error"] = [f"{after:.1f} mm", f"{before:.1f} mm before"]
        cards["Roughness of the commands"] = [f"{score.roughness:.0%}", "of what it was"]
    if tuning.repetition:
        cards["The twin's own error"] = [f"{tuning.repetition.miss:.0%}", "on held-out driving"]
    return cards


def _before_and_after(score: Score) -> Section:
    runs = {"Before": score.before, "After": score.drives}
    errors = [1e3 * np.mean([each.tracking for each in drives], axis=0) for drives in runs.values()]
    rough = [np.mean([each.roughness for each in drives], axis=0) for drives in runs.values()]
    header = ("Twin", "Error before, mm", "Error after, mm", "Roughness before", "Roughness after")
    rows = [
        (name, *(f"{each[i]:.3g}" for each in (*errors, *rough))) for i, name in enumerate(PHASES)
    ]
    first = {name: drives[0] for name, drives in runs.items()}
    text = (
        "Both files drive other routes of the log, with other draws of the parameters, than those "
        f"of the search. A quarter of each drive is as fitted; then comes a "
        f"payload of {PAYLOAD:.0%}; then {MORE_DELAY[0]:.0%} and {1e3 * MORE_DELAY[1]:.0f} ms more "
        "delay, which tests the margin; then ice. Roughness is the commands' RMS rate of change."
    )
    charts = [
        Chart(
            "Tracking error, mm",
            TIME,
            [Series(k, v.times, 1e3 * v.errors) for k, v in first.items()],
        ),
        Chart(
            "First command: the speed in m/s, or a torque as m/s²",
            TIME,
            [Series(k, v.times, v.commands[:, 0]) for k, v in first.items()],
        ),
    ]
    title = "Before and after" if score.better else "Before and after the best trial, not taken"
    return Section(title, text, charts, [header, *rows])


def _repetition(repetition: Repetition) -> Section:
    times = STEP * np.arange(len(repetition.measured), dtype=np.float64)
    charts = [
        Chart(
            title,
            "Held-out driving, s",
            [
                Series("Robot", times, repetition.measured[:, axis]),
                Series("Twin", times, repetition.repeated[:, axis], "dashes"),
            ],
        )
        for title, axis in (("Speed, m/s", 0), ("Yaw rate, rad/s", 2))
    ]
    text = (
        f"The last {HELD_OUT:.0%} of the driving was not fitted. There the twin gets the logged "
        f"commands alone, and the robot's speed once every {HORIZON:g} s. It is "
        f"{repetition.miss:.0%} off, RMS; beyond {LARGEST_MISS:.0%} nothing is tuned."
    )
    return Section("How well the twin repeats the log", text, charts)


def _trials(trials: list[Score]) -> Section:
    keys = list(trials[0].changes)
    rows = [
        (
            *(spell(each.changes[key]) for key in keys),
            f"{each.tracking:.2f}",
            f"{each.roughness:.2f}",
        )
        for each in trials
    ]
    text = (
        "Best first, each with the fitted model, as ratios to the present file. Rougher commands "
        "count against a trial, and so does a quarter that got worse. With inf, it was stopped."
    )
    return Section("Trials", text, table=[(*keys, "Error", "Roughness"), *rows])
