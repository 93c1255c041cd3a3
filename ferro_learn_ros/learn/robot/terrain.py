"""Trains a classifier of terrains on their spectra, and counts its mistakes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise, takewhile
from pathlib import Path

import numpy as np

from ferro_learn_ros.core.charts import Section
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.estimate.terrain.classifier import Recogniser, Terrains
from ferro_learn_ros.estimate.terrain.vibration_spectrum import MIRROR, TURN
from ferro_learn_ros.learn.robot.replayed_logs import Spectra
from ferro_learn_ros.learn.training.adam import adam, cross_entropy
from ferro_learn_ros.logs import Log
from ferro_learn_ros.model.approximators import Scales
from ferro_learn_ros.model.network import Network

REPLAYED = 60.0
"""s of each terrain that go through the whole loop, for its friction and separation."""
_HELD_EVERY = 4
_HIDDEN, _DECAY = (32,), 5e-4
_LINEAR_SHARE, _SHRINKAGE = 0.2, 0.05
"""A linear discriminant's weight. It errs on other runs than a network does, which knows few
well."""
_LINEAR_REACH = 1e-3
"""Scores times this stay where tanh is a straight line, so hidden units can pass them on."""
_GAINS, _MORE_FLICKER = (2.0, 4.0, 8.0, 16.0), 1.2
"""Factors on the evidence, for grounds that are plain to tell; and the false changes allowed."""
_TURNING = 0.05
"""m/s by which the treads differ from their mean in a turn that shows the separation."""


def terrain_of(path: Path) -> str:
    """Return the terrain of a log, which is its folder's name."""
    return path.absolute().parent.name


def worth_replaying(spectra: Sequence[Spectra]) -> dict[Log, float]:
    """Return how many seconds to replay of which logs: first of those that turn the most."""
    left = dict.fromkeys((terrain_of(each.log.path) for each in spectra), REPLAYED)
    chosen = {}
    for each in sorted(spectra, key=_turning, reverse=True):
        if left[name := terrain_of(each.log.path)] > 0:
            chosen[each.log] = min(each.log.duration, REPLAYED)
            left[name] -= each.log.duration
    return chosen


def learn(
    runs: Mapping[str, Sequence[Spectra]], seed: int, progress: Callable[[float], None]
) -> tuple[Terrains, Array]:
    """Return a classifier of all the runs, and the `confusion` of one that saw only most."""
    seen, held = ({name: _split(each)[part] for name, each in runs.items()} for part in (0, 1))
    trial = _classifier(seen, seed)
    progress(0.5)
    gain = _evidence_gain(trial, held)
    return _with_gain(_classifier(runs, seed), gain), confusion(_with_gain(trial, gain), held)


def _classifier(runs: Mapping[str, Sequence[Spectra]], seed: int) -> Terrains:
    """Train on the runs of each terrain. Every terrain counts the same, however long its runs.

    Each run also counts as its mirror image, or the side to which it turned would name its terrain.
    """
    groups = [np.vstack([r.rows * s for r in each for s in (1, MIRROR)]) for each in runs.values()]
    rows, sizes = np.vstack(groups), np.array([len(each) for each in groups])
    labels = np.repeat(np.eye(len(groups)), sizes, axis=0)
    scales = replace(Scales.of(rows, labels), size=np.ones(len(groups)))
    start, shares = Network.start(scales, _HIDDEN, seed), labels @ (1 / sizes / len(sizes))
    rng = np.random.default_rng(seed)
    trained = adam(start, rows, labels, rng, slope=cross_entropy, decay=_DECAY, shares=shares)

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


def confusion(terrains: Terrains, runs: Mapping[str, Sequence[Spectra]]) -> Array:
    """Count what the loop would report at each spectrum: a row for each true terrain."""
    names = list(terrains.found)
    counts = np.zeros((len(names), len(names)))
    for name, each in runs.items():
        for run in each:
            recogniser = Recogniser(terrains)
            for predicted in map(recogniser.add, run.times, run.rows):
                counts[names.index(name), names.index(predicted)] += 1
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


def _evidence_gain(terrains: Terrains, held: Mapping[str, Sequence[Spectra]]) -> float:
    """Return how much sooner the filter may believe these spectra, without flickering more."""

    def changes(gain: float) -> int:
        sharper, count = _with_gain(terrains, gain), 0
        for run in (run for runs in held.values() for run in runs):
            predicted = list(map(Recogniser(sharper).add, run.times, run.rows))
            count += sum(before != after for before, after in pairwise(predicted))
        return count

    allowed = _MORE_FLICKER * changes(1.0) + 1
    return max(takewhile(lambda gain: changes(gain) <= allowed, _GAINS), default=1.0)


def _with_gain(terrains: Terrains, gain: float) -> Terrains:
    network = terrains.network
    return replace(terrains, network=network.with_last_layer(gain * network.last_layer))


def _split(runs: Sequence[Spectra]) -> tuple[list[Spectra], list[Spectra]]:
    """Hold out every fourth run, but never the longest; or of a lone one, its last quarter."""
    runs = sorted(runs, key=lambda run: len(run.times), reverse=True)
    if len(runs) > 1:
        held = list(runs[1::_HELD_EVERY])
        return [run for i, run in enumerate(runs) if i % _HELD_EVERY != 1], held
    (run,) = runs
    cut = len(run.times) * (_HELD_EVERY - 1) // _HELD_EVERY
    first, second = (
        Spectra(run.log, run.times[part], run.rows[part]) for part in (slice(cut), slice(cut, None))
    )
    return [first], [second]


def _turning(spectra: Spectra) -> float:
    early = spectra.times < spectra.log.start + REPLAYED
    return float(np.sum(spectra.rows[early, TURN] > _TURNING))
