"""Scores a system's model on logs: its free run, and its error against the horizon."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ferro_learn_ros.core.charts import Section
from ferro_learn_ros.core.errors import InputError, listing
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.learn.result import Progress
from ferro_learn_ros.learn.system.free_run_error import FreeRun
from ferro_learn_ros.learn.system.rollout_error import (
    MODEL,
    PHYSICS,
    UNCHANGED,
    HorizonErrors,
    column_spread,
    horizon_errors,
    sample_interval,
)
from ferro_learn_ros.learn.system.tracks import TooLittleDataError
from ferro_learn_ros.logs.fingerprint import Content, contents_of_runs
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.machine import Machine
from ferro_learn_ros.store.bundle import Bundle, Manifest
from ferro_learn_ros.store.machine import MachineBundle
from ferro_learn_ros.workflows.system.fit import read_all

_LONGEST = 400
"""Samples ahead, unless the user says otherwise; and never over half of the typical run."""
_MOST_COLUMNS = 4
"""That get a table each. Beyond that, one table gives all of them together."""


@dataclass(frozen=True)
class Evaluation:
    """How well a model predicts."""

    summary: Mapping[str, Any]
    """For JSON."""
    sections: Sequence[Section]
    findings: Sequence[Finding]


def evaluate_system(
    bundle: MachineBundle, logs: Sequence[Path], horizon: float | None, progress: Progress
) -> Evaluation:
    """Predict up to `horizon` seconds ahead, from starts all over the logs."""
    runs, findings = read_all(logs, bundle.machine)
    models = {PHYSICS: bundle.physics} if bundle.parts and not bundle.physics.unknown else {}
    progress("Predicting", 0.2)
    result = predictions(bundle, runs, horizon, models)
    progress("Running freely", 0.6)
    free = FreeRun.of(bundle.fitted, runs)
    summary = {
        "duration": sum(run.duration for run in runs),
        "free_run": free.summary(),
        "horizons": result.horizons.tolist(),
        "errors": {
            name: dict(zip(result.columns, result.errors(name).T.tolist(), strict=True))
            for name in result.predicted
        },
        "scores": {name: {"relative_error": result.overall(name)} for name in result.predicted},
    }
    findings += _findings(result) or _free_run_findings(free)
    findings += flattered(bundle, contents_of_runs(runs))
    return Evaluation(summary, [free.section(), *_sections(result)], findings)


def predictions(
    bundle: MachineBundle,
    runs: Sequence[Run],
    horizon: float | None,
    beside: Mapping[str, Machine] | None = None,
) -> HorizonErrors:
    """Predict with the model, and with others that have its parameters."""
    if horizon and horizon > (longest := max(run.duration for run in runs)):
        raise InputError(f"--horizon: the longest run lasts {longest:.3g} s. Give less than that.")
    others = {name: replace(bundle.fitted, machine=each) for name, each in (beside or {}).items()}
    try:
        typical = float(np.median([run.duration for run in runs]))
        horizon = horizon or min(typical / 2, _LONGEST * sample_interval(runs))
        spread = column_spread(runs)
        return horizon_errors({MODEL: bundle.fitted, **others}, runs, horizon, spread)
    except TooLittleDataError as error:
        raise InputError(f"{runs[0].name}: {error} Lower --horizon, or give longer logs.") from None


def seen_by(bundle: Bundle[Manifest], contents: Iterable[Content]) -> list[str]:
    """Return the names of the logs that a model has learned from, whatever they were called."""
    fingerprints = bundle.manifest.origin.fingerprints
    return [each.name for each in contents if any(map(each.overlaps, fingerprints))]


def flattered(
    bundle: Bundle[Manifest], contents: Iterable[Content], called: str = "It"
) -> list[Finding]:
    """Say so if there are any."""
    seen = seen_by(bundle, contents)
    message = f"{called} was fitted on the readings in {listing(seen, 3)}, so it scores too well."
    return [Finding("not_held_out", "info", message)] if seen else []


def _findings(result: HorizonErrors) -> list[Finding]:
    if count := result.diverged(MODEL):
        message = (
            f"{count} of {result.measured.shape[1]} predictions ran away within "
            f"{result.horizons[-1]:.3g} s. Fit the model to logs like these too. If only feedback "
            "keeps the machine steady, lower --horizon."
        )
        return [Finding("rollout_diverged", "error", message)]
    return [
        Finding(code, "warning", f"The model is worse than '{other}'. Fit it to logs like these.")
        for code, other in (("poor_fit", UNCHANGED), ("residual_no_better", PHYSICS))
        if other in result.predicted and not result.compared(MODEL, other).no_worse
    ]


def _free_run_findings(free: FreeRun) -> list[Finding]:
    """Only warn: a model of a machine that feedback keeps steady can still serve an MPC."""
    failure, advice = (
        free.failure(),
        "Use it for short horizons only, or fit it to logs like these.",
    )
    return [Finding(failure.code, "warning", f"{failure.message} {advice}")] if failure else []


def _sections(result: HorizonErrors) -> list[Section]:
    names, shown = list(result.predicted), _round_horizons(result.horizons)

    def table(cells: Sequence[Sequence[str]]) -> list[tuple[str, ...]]:
        rows = [(f"{result.horizons[k]:.3g} s", *(each[k] for each in cells)) for k in shown]
        return [("Horizon", *names), *rows]

    overall = Section(
        "Error against the horizon, as a share of each column's spread",
        f"The root mean square over {result.measured.shape[1]} predictions. The table gives all "
        f"columns together. '{UNCHANGED}' holds the first sample. Noise sets the floor.",
        result.error_charts(),
        table([[f"{value:.2%}" for value in result.relative(name)] for name in names]),
    )
    each = [
        Section(
            f"RMS error of {column}",
            table=table([[f"{value:.3g}" for value in result.errors(n)[:, i]] for n in names]),
        )
        for i, column in enumerate(result.columns if len(result.columns) <= _MOST_COLUMNS else ())
    ]
    example = Section(
        "A typical prediction", "Half of the others are worse.", result.example_charts()
    )
    return [overall, example, *each]


def _round_horizons(horizons: Any) -> list[int]:
    """Return the places of the last few horizons that are near 1, 2 or 5 times a power of ten."""
    top = math.floor(math.log10(horizons[-1]))
    marks = np.outer(10.0 ** np.arange(top - 2, top + 1), (1, 2, 5)).ravel()
    places = {int(np.abs(horizons - mark).argmin()) for mark in (*marks, horizons[-1])}
    return sorted(places - {0})[-6:]
