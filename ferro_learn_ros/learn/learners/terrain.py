"""A classifier of terrains, from logs in folders that are named for them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ferro_learn_ros.core.charts import Section
from ferro_learn_ros.core.errors import InputError, listing
from ferro_learn_ros.core.messages import Estimate
from ferro_learn_ros.estimate.terrain.classifier import REMEMBERED
from ferro_learn_ros.learn.learner import Learner
from ferro_learn_ros.learn.result import Outcome
from ferro_learn_ros.learn.robot.physics_fit import calibrate, pooled_separation, with_response
from ferro_learn_ros.learn.robot.replayed_logs import ReplayedLogs, Spectra
from ferro_learn_ros.learn.robot.terrain import (
    confusion_section,
    learn,
    terrain_of,
    worth_replaying,
)
from ferro_learn_ros.logs import Log
from ferro_learn_ros.logs.folders import logs_below
from ferro_learn_ros.store.auxiliary_models import AuxiliaryModels

_LEAST_SPECTRA = 40
"""Of each terrain: at least 4 s of driving."""


class TerrainLearner(Learner):
    """Keeps a classifier, and what each terrain showed, if it is good on held-out runs."""

    reads_spectra, spans_grounds, takes_one_log = True, True, False

    def log_paths(self, paths: Sequence[Path]) -> Sequence[Path]:
        names = set(map(terrain_of, paths := logs_below(paths)))
        if len(names) < 2 or not all(name.isprintable() for name in names):
            raise InputError(
                "--learner terrain needs logs of two terrains or more, each in a folder with its "
                f"terrain's name in plain text, as in ice/run1. The logs are in {listing(names)}."
            )
        return paths

    def replay_spans(self, _logs: Sequence[Log], spectra: Sequence[Spectra]) -> dict[Log, float]:
        return worth_replaying(spectra)

    def fit_robot(self, logs: ReplayedLogs) -> Outcome:
        runs: dict[str, list[Spectra]] = {}
        for each in sorted(logs.spectra, key=lambda each: terrain_of(each.log.path)):
            runs.setdefault(terrain_of(each.log.path), []).extend([each] * bool(len(each.times)))
        if scarce := [n for n in runs if sum(len(run.times) for run in runs[n]) < _LEAST_SPECTRA]:
            return logs.refusal(
                "too_little_data",
                f"There is too little driving with an IMU on {listing(scarce)}, so no classifier "
                "was trained. Record a few runs of a minute on each terrain.",
            )
        terrains, counts = learn(runs, logs.seed, logs.progress)
        recalls = counts.diagonal() / counts.sum(axis=1)
        scores = {"terrain": {"accuracy": counts.trace() / counts.sum(), "count": counts.sum()}}
        found = {name: _ground_parameters(logs, name) for name in runs}
        sections = [confusion_section(list(runs), counts), _memory_section(found)]
        # Halfway from guessing to knowing, with every terrain counting the same.
        if recalls.mean() < (1 + 1 / len(runs)) / 2:
            message = (
                f"On held-out runs the classifier knew only {recalls.mean():.0%} of each terrain, "
                "so it is not kept. The grounds must shake the IMU differently, at like speeds."
            )
            return logs.refusal("terrain_no_better", message, scores, sections)
        parts = AuxiliaryModels(terrains=replace(terrains, found=found)).parts()
        return logs.outcome(parts, scores, sections)


def _ground_parameters(logs: ReplayedLogs, terrain: str) -> dict[str, Estimate]:
    """Return what a terrain's own driving shows of the ground."""
    own = [each for log, each in logs.segments.items() if terrain_of(log.path) == terrain]
    fits = [each for log, each in logs.sensors.items() if terrain_of(log.path) == terrain]
    geometry = pooled_separation(fits)
    base = logs.model(None, geometry.guesses)
    segments = [segment for each in own for segment in each]
    physics = geometry | with_response(base, segments, calibrate(base.vehicle, segments))
    return {
        name: each
        for name, each in physics.estimates.items()
        if name in REMEMBERED and physics.converged and math.isfinite(each.value + each.std)
        if each.identified or each.at_least
    }


def _memory_section(found: Mapping[str, Mapping[str, Estimate]]) -> Section:
    def cell(each: Estimate | None) -> str:
        if each is None:
            return "not shown"
        return (
            f"{each.value:.3g} {each.unit}".strip()
            if each.identified
            else f"over {each.at_least:.2g}"
        )

    names = [name for name in REMEMBERED if any(name in each for each in found.values())]
    rows = [[terrain, *(cell(each.get(n)) for n in names)] for terrain, each in found.items()]
    return Section(
        "What the robot remembers",
        "It uses these as soon as it knows the terrain, and replaces them with what it then finds.",
        table=[["Terrain", *names], *rows],
    )


LEARNER = TerrainLearner
