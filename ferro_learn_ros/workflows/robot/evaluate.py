"""Scores a robot's model on other logs: its predictions, and what it makes of the ground."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ferro_learn_ros.calibrate.prediction_error import (
    Forecast,
    integration,
    model_vector,
    moves,
    seconds,
)
from ferro_learn_ros.calibrate.residual_targets import residual_meter
from ferro_learn_ros.calibrate.samples import Segment
from ferro_learn_ros.core.charts import Chart, Section, Series
from ferro_learn_ros.core.errors import listing
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.robot_file import flatten, settings_from
from ferro_learn_ros.estimate.terrain.classifier import FAMILIAR, Autoencoder, Familiarity, Terrains
from ferro_learn_ros.learn.result import Progress
from ferro_learn_ros.learn.robot.replayed_logs import Spectra
from ferro_learn_ros.learn.robot.terrain import (
    confusion,
    confusion_section,
    terrain_of,
    worth_replaying,
)
from ferro_learn_ros.learn.system.rollout_error import MODEL, PHYSICS, UNCHANGED
from ferro_learn_ros.logs import open_log
from ferro_learn_ros.logs.fingerprint import content_of_log
from ferro_learn_ros.logs.folders import logs_below
from ferro_learn_ros.store.robot import RobotBundle
from ferro_learn_ros.templates.bases import Base, base_of
from ferro_learn_ros.templates.vehicle import TWIST
from ferro_learn_ros.workflows.robot.odometry_check import check
from ferro_learn_ros.workflows.robot.replay_samples import Replays, spectra_of
from ferro_learn_ros.workflows.system.evaluate import Evaluation, flattered

_HORIZONS = np.array([0.25, 0.5, 1.0, 1.5, 2.0])
"""s."""
_NOMINAL = "nominal"


@dataclass
class _Results:
    """An `Evaluation` in the making."""

    summary: dict[str, Any] = field(default_factory=dict)
    """For JSON."""
    sections: list[Section] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


def evaluate_robot(
    bundle: RobotBundle, paths: Sequence[Path], progress: Progress = lambda _stage, _share: None
) -> Evaluation:
    """Read the logs as those of the fit were read, and score every part of the model on them."""
    manifest, auxiliary = bundle.manifest, bundle.auxiliary
    paths = logs_below(paths) if auxiliary.terrains else paths
    values = {"command.interface": manifest.interface, **manifest.settings}
    settings = settings_from(values | flatten(manifest.robot, "robot."), "The model's robot file")
    logs, spectra = [], []
    for done, path in enumerate(paths):
        progress("Reading the logs", done / len(paths))
        logs.append(open_log(path, settings))
        spectra += [spectra_of(logs[-1], settings)] if auxiliary.reads_spectra else []
    spans = worth_replaying(spectra) if auxiliary.terrains else {log: log.duration for log in logs}
    replays = Replays(settings, sum(spans.values()), progress)
    for log, span in spans.items():
        replays.read(log, span)

    result = _Results({"duration": sum(log.duration for log in logs)})
    # A faulty log spoils a score too. The rest is advice on what to record for a fit.
    result.findings += [each for each in replays.close({}) if each.severity != "info"]
    _add_odometry(result, bundle, replays)
    _add_predictions(result, bundle, replays.driving)
    if auxiliary.terrains:
        _add_terrain(result, auxiliary.terrains, spectra)
    if auxiliary.autoencoder:
        _add_familiarity(result, auxiliary.autoencoder, spectra)
    if not result.sections:
        message = (
            f"The robot never drives for {_HORIZONS[-1]:g} s on end in these logs, so there is "
            "nothing to predict. Record a longer drive."
        )
        result.findings.append(Finding("too_little_data", "error", message))
    result.findings += flattered(bundle, map(content_of_log, logs))
    return Evaluation(result.summary, result.sections, result.findings)


def _add_odometry(result: _Results, bundle: RobotBundle, replays: Replays) -> None:
    problem = replays.sensor_problem()
    if len(problem.reckoner.signals.poses):
        sensors = problem.given(bundle.manifest.parameters, replays.excluded)
        if proof := check(
            replays, problem, sensors, (0.0, replays.recording.duration), "these logs"
        ):
            result.summary["odometry_drift"] = dict(proof.drift)
            result.sections.append(proof.section)


def _add_predictions(result: _Results, bundle: RobotBundle, driving: list[Segment]) -> None:
    manifest = bundle.manifest
    base = bundle.base(manifest.robot, manifest.interface)
    pieces = list(filter(moves, pieces_of(base, driving, _HORIZONS[-1])))
    commanded = list(filter(is_commanded, pieces))
    if not (pieces := commanded or pieces):
        return
    models = {MODEL: base}
    if bundle.residual:
        models[PHYSICS] = base_of(manifest.robot, manifest.interface, None, bundle.physics_alone)
    models[_NOMINAL] = base_of(manifest.robot, manifest.interface)
    missed = {name: misses(model, pieces, _HORIZONS) for name, model in models.items()}
    missed[UNCHANGED] = misses(base, pieces, _HORIZONS, unchanged=True)
    errors = {name: np.sqrt(np.mean(each**2, axis=0)) for name, each in missed.items()}
    result.summary |= {
        "horizons": _HORIZONS.tolist(),
        "count": len(pieces),
        "errors": {
            name: {"position": each[0].tolist(), "heading": each[1].tolist()}
            for name, each in errors.items()
        },
    }
    source = "commands" if commanded else "wheels' speeds"
    result.sections.append(_horizon_section(errors, source, len(pieces)))
    if not np.isfinite(errors[MODEL]).all():
        message = "The model's predictions diverge on these logs. Do not use it; fit it again."
        result.findings.append(Finding("rollout_diverged", "error", message))
    elif (errors[MODEL][:, -1] > errors[UNCHANGED][:, -1]).all():
        message = f"The model is worse than '{UNCHANGED}'. Fit it to logs like these."
        result.findings.append(Finding("poor_fit", "warning", message))
    elif PHYSICS in errors and (errors[MODEL][:, -1] > errors[PHYSICS][:, -1]).all():
        message = "On these logs the physics alone predict better. Add them to the fit."
        result.findings.append(Finding("residual_no_better", "warning", message))


def pieces_of(base: Base, driving: Sequence[Segment], length: float) -> list[list[Segment]]:
    """Cut driving into unbroken pieces, whose inputs are the commands as they act on this base."""
    meter, values = residual_meter(base), base.system.values()
    return list(seconds([meter.acting(segment, values) for segment in driving], length))


def is_commanded(piece: Sequence[Segment]) -> bool:
    """Say whether all of a piece's commands are known."""
    return not any(np.isnan(each.inputs).any() for each in piece)


def misses(
    base: Base,
    pieces: Sequence[list[Segment]],
    horizons: Array,
    *,
    own_radius: bool = False,
    unchanged: bool = False,
) -> Array:
    """Return the errors as (pieces, position and heading, horizons).

    The wheels' radius is the filter's, as when the robot drives, or else the model's own.
    With `unchanged`, the twist is held.
    """
    forecast, coast, errors = Forecast(base), integration(), []
    for piece in pieces:
        steps = np.array([each.duration for each in piece])
        if unchanged:
            twist = piece[0].states[0, TWIST]
            poses = coast.mapaccum(len(steps))(np.zeros(3), twist, steps[None]).full().T
        else:
            values = base.system.values({} if own_radius else {"wheel_radius": piece[0].radius})
            poses = forecast.predicted(piece, model_vector(base, values))
        dx, dy, turn = (poses - forecast.actual(piece)).T
        both = np.hypot(dx, dy), np.abs(turn)
        errors.append([np.interp(horizons, steps.cumsum(), each) for each in both])
    return np.array(errors)


def _horizon_section(errors: Mapping[str, Array], source: str, count: int) -> Section:
    shown = {name: np.array([100 * each[0], np.degrees(each[1])]) for name, each in errors.items()}
    charts = [
        Chart(title, "horizon, s", [Series(n, _HORIZONS, e[i]) for n, e in shown.items()])
        for i, title in enumerate(("Position error, cm", "Heading error, °"))
    ]
    rows = [
        [name, *(f"{at:.1f} cm, {turn:.1f}°" for at, turn in each.T)]
        for name, each in shown.items()
    ]
    return Section(
        f"Error against the horizon, from the {source}",
        f"The root mean square over {count} predictions, against the estimated motion. "
        f"'{_NOMINAL}' is the robot file alone. "
        f"'{UNCHANGED}' holds the speed and the yaw rate.",
        charts,
        [["After", *(f"{each:g} s" for each in _HORIZONS)], *rows],
    )


def _add_terrain(result: _Results, terrains: Terrains, spectra: Sequence[Spectra]) -> None:
    runs: dict[str, list[Spectra]] = {}
    for each in spectra:
        runs.setdefault(terrain_of(each.log.path), []).append(each)
    if unknown := set(runs) - set(terrains.found):
        message = (
            f"The logs in {listing(unknown)} are left out of the accuracy, as that is none of "
            f"the model's terrains: {listing(terrains.found)}."
        )
        result.findings.append(Finding("terrain_unknown", "info", message))
    counts = confusion(terrains, {name: runs[name] for name in set(runs) - unknown})
    if counts.any():
        names = list(terrains.found)
        rows = {
            n: dict(zip(names, row, strict=True))
            for n, row in zip(names, counts.tolist(), strict=True)
        }
        result.summary |= {"accuracy": counts.trace() / counts.sum(), "confusion": rows}
        result.sections.append(confusion_section(names, counts))


def _add_familiarity(result: _Results, coder: Autoencoder, spectra: Sequence[Spectra]) -> None:
    rows, shares = [], []
    for each in spectra:
        values = np.array(list(map(Familiarity(coder).add, each.times, each.rows)))
        if len(values):
            shares.append(values < FAMILIAR)
            rows.append([listing([each.log.path.name]), f"{shares[-1].mean():.0%}"])
    if rows:
        result.summary["unfamiliar"] = float(np.concatenate(shares).mean())
        text = "The share of each log's driving in which the loop would fade the residual out."
        table = [["Log", "Unfamiliar"], *rows]
        result.sections.append(Section("Unfamiliar conditions", text, table=table))
