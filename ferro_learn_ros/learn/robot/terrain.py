"""Learns to tell terrains by their textures, from logs in folders that are named for them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise, takewhile
from pathlib import Path

import numpy as np

from ferro_learn_ros.core.charts import Section
from ferro_learn_ros.core.errors import InputError, listing
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Array, Estimate
from ferro_learn_ros.estimate.terrain.classifier import REMEMBERED, Recogniser, Terrains
from ferro_learn_ros.estimate.terrain.vibration_spectrum import TURN
from ferro_learn_ros.learn.robot.dataset import Felt, Lesson, Material
from ferro_learn_ros.learn.robot.physics_fit import calibrate, with_response
from ferro_learn_ros.logs import Log
from ferro_learn_ros.model.approximators import Scales, TanhNetwork
from ferro_learn_ros.model.network import Network
from ferro_learn_ros.store.auxiliary_models import AuxiliaryModels
from ferro_learn_ros.templates.bases import base_of

REPLAYED = 60.0
"""s of each terrain that go through the whole loop, for its friction and separation."""
_LEAST_TEXTURES = 40
"""Of each terrain: at least 4 s of driving."""
_HELD_EVERY = 4
_HIDDEN, _DECAY = (32,), 5e-4
_LINEAR_SHARE, _SHRINKAGE = 0.2, 0.05
"""A linear discriminant's say. It errs on other runs than a network does, which knows few well."""
_LINEAR_REACH = 1e-3
"""Scores times this stay where tanh is a straight line, so hidden units can pass them on."""
_HASTES, _MORE_FLICKER = (2.0, 4.0, 8.0, 16.0), 1.2
"""Factors on the evidence, for grounds that are plain to tell; and the false changes allowed."""
_TURNING = 0.05
"""m/s by which the treads differ from their mean in a turn that shows the separation."""


def terrain_of(path: Path) -> str:
    """Return the terrain of a log, which is its folder's name."""
    return path.absolute().parent.name


def check_names(paths: Sequence[Path]) -> None:
    """Refuse logs that cannot teach a classifier."""
    names = set(map(terrain_of, paths))
    if len(names) < 2 or not all(name.isprintable() for name in names):
        raise InputError(
            "--learner terrain needs logs of two terrains or more, each in a folder with its "
            f"terrain's name in plain text, as in ice/run1. The logs are in {listing(names)}."
        )


def worth_replaying(felt: Sequence[Felt]) -> dict[Log, float]:
    """Return how many seconds to replay of which logs: first of those that turn the most."""
    left = dict.fromkeys((terrain_of(each.log.path) for each in felt), REPLAYED)
    chosen = {}
    for each in sorted(felt, key=_turning, reverse=True):
        if left[name := terrain_of(each.log.path)] > 0:
            chosen[each.log] = min(each.log.duration, REPLAYED)
            left[name] -= each.log.duration
    return chosen


def train(material: Material) -> Lesson:
    """Keep a classifier, and what each terrain showed, if it is good on held-out runs."""
    runs: dict[str, list[Felt]] = {}
    for each in sorted(material.felt, key=lambda each: terrain_of(each.log.path)):
        runs.setdefault(terrain_of(each.log.path), []).extend([each] * bool(len(each.times)))
    if scarce := [n for n in runs if sum(len(each.times) for each in runs[n]) < _LEAST_TEXTURES]:
        return Lesson.refused(
            "too_little_data",
            f"There is too little driving with an IMU on {listing(scarce)}, so no classifier was "
            "trained. Record a few runs of a minute on each terrain.",
        )
    terrains, counts = learn(runs, material.seed, material.progress)
    recalls = counts.diagonal() / counts.sum(axis=1)
    scores = {"terrain": {"accuracy": counts.trace() / counts.sum(), "count": counts.sum()}}
    found = {name: _found(material, name) for name in runs}
    sections = [confusion_section(list(runs), counts), _memory_section(found)]
    # Halfway from guessing to knowing, with every terrain counting the same.
    if recalls.mean() < (1 + 1 / len(runs)) / 2:
        message = (
            f"On held-out runs the classifier knew only {recalls.mean():.0%} of each terrain, so "
            "it is not kept. The grounds must shake the IMU differently, at like speeds."
        )
        return Lesson({}, [Finding("terrain_no_better", "error", message)], scores, sections)
    return Lesson(
        AuxiliaryModels(terrains=replace(terrains, found=found)).parts(), (), scores, sections
    )


def learn(
    runs: Mapping[str, Sequence[Felt]], seed: int, progress: Callable[[float], None]
) -> tuple[Terrains, Array]:
    """Return a classifier of all the runs, and the `confusion` of one that saw only most."""
    seen, held = ({name: _split(each)[part] for name, each in runs.items()} for part in (0, 1))
    trial = _classifier(seen, seed)
    progress(0.5)
    haste = _safe_haste(trial, held)
    return _hastened(_classifier(runs, seed), haste), confusion(_hastened(trial, haste), held)


def _classifier(runs: Mapping[str, Sequence[Felt]], seed: int) -> Terrains:
    """Train on the runs of each terrain. Every terrain counts the same, however long its runs."""
    from optax import softmax_cross_entropy

    from ferro_learn_ros.learn.robot.descent import descend

    groups = [np.vstack([run.textures for run in each]) for each in runs.values()]
    rows, sizes = np.vstack(groups), np.array([len(each) for each in groups])
    labels = np.repeat(np.eye(len(groups)), sizes, axis=0)
    scales = replace(Scales.of(rows, labels), size=np.ones(len(groups)))
    start, chances = TanhNetwork.start(scales, _HIDDEN, seed), labels @ (1 / sizes / len(sizes))
    trained = descend(start, softmax_cross_entropy, (rows, labels), _DECAY, seed, chances)

    scaled = (rows - scales.centre) / scales.spread
    means = labels.T @ scaled / sizes[:, None]
    within = np.cov((scaled - labels @ means).T) + _SHRINKAGE * np.eye(rows.shape[1])
    slopes = np.linalg.solve(within, means.T)
    offsets = -np.sum(means.T * slopes, axis=0, keepdims=True) / 2
    first, biases, last, constant = trained.arrays
    share, passed = 1 - _LINEAR_SHARE, np.eye(len(groups)) * _LINEAR_SHARE / _LINEAR_REACH
    arrays = (
        np.hstack([first, _LINEAR_REACH * slopes]),
        np.hstack([biases, _LINEAR_REACH * offsets]),
        np.vstack([share * last, passed]),
        share * constant,
    )
    network: Network = replace(trained, arrays=arrays).folded()
    return Terrains(network, {name: {} for name in runs})


def confusion(terrains: Terrains, runs: Mapping[str, Sequence[Felt]]) -> Array:
    """Count what the loop would report at each texture: a row for each true terrain."""
    names = list(terrains.found)
    counts = np.zeros((len(names), len(names)))
    for name, each in runs.items():
        for run in each:
            recogniser = Recogniser(terrains)
            for told in map(recogniser.add, run.times, run.textures):
                counts[names.index(name), names.index(told)] += 1
    return counts


def confusion_section(names: Sequence[str], counts: Array) -> Section:
    """Return `confusion` as a table."""
    rows = [
        [name, *(f"{share:.0%}" for share in row / row.sum())]
        for name, row in zip(names, counts, strict=True)
        if row.any()
    ]
    return Section(
        f"Terrain on held-out driving: {counts.trace() / counts.sum():.1%} right",
        "The share of the driving on each terrain that is taken for each, from the past alone.",
        table=[["On", *names], *rows],
    )


def _safe_haste(terrains: Terrains, held: Mapping[str, Sequence[Felt]]) -> float:
    """Return how much sooner the filter may believe these textures, without flickering more."""

    def changes(haste: float) -> int:
        hastened, count = _hastened(terrains, haste), 0
        for run in (run for runs in held.values() for run in runs):
            told = list(map(Recogniser(hastened).add, run.times, run.textures))
            count += sum(before != after for before, after in pairwise(told))
        return count

    allowed = _MORE_FLICKER * changes(1.0) + 1
    return max(takewhile(lambda haste: changes(haste) <= allowed, _HASTES), default=1.0)


def _hastened(terrains: Terrains, haste: float) -> Terrains:
    network = terrains.network
    return replace(terrains, network=network.with_last_layer(haste * network.last_layer))


def _split(runs: Sequence[Felt]) -> tuple[list[Felt], list[Felt]]:
    """Hold out every fourth run, but never the longest; or of a lone one, its last quarter."""
    runs = sorted(runs, key=lambda run: len(run.times), reverse=True)
    if len(runs) > 1:
        held = list(runs[1::_HELD_EVERY])
        return [run for i, run in enumerate(runs) if i % _HELD_EVERY != 1], held
    (run,) = runs
    cut = len(run.times) * (_HELD_EVERY - 1) // _HELD_EVERY
    first, second = (
        Felt(run.log, run.times[part], run.textures[part])
        for part in (slice(cut), slice(cut, None))
    )
    return [first], [second]


def _turning(felt: Felt) -> float:
    early = felt.times < felt.log.start + REPLAYED
    return float(np.sum(felt.textures[early, TURN] > _TURNING))


def _found(material: Material, terrain: str) -> dict[str, Estimate]:
    """Return what a terrain's own driving shows of the ground."""
    logs = [log for log in material.stretches if terrain_of(log.path) == terrain]
    stretches = [each for log in logs for each in material.stretches[log]]
    base = base_of(material.settings.robot, material.settings.command.interface)
    physics = with_response(base, stretches, calibrate(base.vehicle, stretches))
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
