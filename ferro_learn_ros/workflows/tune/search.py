"""Scores robot files on the twin, and searches the controller's and the adaptation's settings."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.robot_file import changed, flatten
from ferro_learn_ros.twin.closed_loop import Candidate, Drive, Twin, drive
from ferro_learn_ros.twin.motion import Route

RANGES = {
    "control.bandwidth": (2.0, 15.0),
    "control.smoothing": (1.0, 16.0),
    "adapt.window": (1.5, 8.0),
    "adapt.memory": (15.0, 300.0),
}
"""The settings that are searched, by ratio."""
SWITCHES = ("control.estimate_disturbance",)
_FIRST_TRIALS = ((1, 1), (1, 3), (1.4, 3), (1.4, 7), (1.9, 5), (1.9, 12), (0.7, 2), (1.2, 1.7))
"""Factors on the present bandwidth and smoothing, which matter most. Optuna goes on from these."""
_BATCH = 4
"""Trials that are asked for at once. It is fixed, so that any cluster gives the same result."""
_ROUGHNESS_PRICE = 3.0
"""Beyond the present roughness, 1% more of it costs as much as 3% of error."""
_AS_ROUGH = 1.03
"""Most of the commands' change is the route's own, and the ratio varies this much by route."""
_SMOOTHER = 0.95
"""The ratio of roughness that counts as a real gain."""
_LEAST_ERROR = 1e-4
"""m. It keeps a phase in which the robot rests from deciding a ratio."""


@dataclass(frozen=True)
class Score:
    """A robot file's drives, against the same drives with the present file."""

    changes: Mapping[str, Any]
    drives: Sequence[Drive]
    before: Sequence[Drive]

    @property
    def tracking(self) -> float:
        """The ratio of their errors."""
        return _mean(self._ratios("tracking"))

    @property
    def roughness(self) -> float:
        """The ratio of their commands' rates of change."""
        return _mean(self._ratios("roughness"))

    @property
    def cost(self) -> float:
        """Below 1 it is better. It charges for roughness, and for a phase that got worse."""
        rougher = max(self.roughness, 1.0) ** _ROUGHNESS_PRICE
        worst = max(*map(_mean, self._ratios("tracking").T), 1.0)
        return float(self.tracking * rougher * math.sqrt(worst))

    @property
    def better(self) -> bool:
        """Whether it tracks better, with commands that are at most 3% rougher."""
        return self.cost < 1 and self.roughness <= _AS_ROUGH

    def _ratios(self, name: str) -> Array:
        """Return a row for each route, and a column for each phase."""
        ours, theirs = (
            np.maximum([getattr(each, name) for each in drives], _LEAST_ERROR)
            for drives in (self.drives, self.before)
        )
        # Where the present file stops the robot, any that does not is judged on its own scale.
        return np.asarray(ours / np.where(np.isfinite(theirs), theirs, 1.0))


class Rig:
    """Drives candidates along the same routes, in this process or on a cluster."""

    def __init__(
        self,
        twin: Twin,
        before: Candidate,
        routes: Mapping[int, Route],
        executor: Executor | None,
        step: Callable[[], None],
    ) -> None:
        """`routes` are by the seed that each is driven with. `step` is called after each drive."""
        self._twin, self._routes, self._executor, self._step = twin, routes, executor, step
        (self._before,) = self._drive([before])

    def score(self, start: Candidate, changes: Sequence[Mapping[str, Any]]) -> list[Score]:
        """Score `start` with each of these changes."""
        candidates = [replace(start, settings=changed(start.settings, each)) for each in changes]
        drives = self._drive(candidates)
        return [Score(*each, self._before) for each in zip(changes, drives, strict=True)]

    def _drive(self, candidates: Sequence[Candidate]) -> list[list[Drive]]:
        jobs: list[Callable[[], Drive]] = [
            partial(drive, self._twin, candidate, route, seed)
            for candidate in candidates
            for seed, route in self._routes.items()
        ]
        if self._executor:
            jobs = [self._executor.submit(job).result for job in jobs]
        drives, count = [], len(self._routes)
        for job in jobs:
            drives.append(job())
            self._step()
        return [drives[first : first + count] for first in range(0, len(drives), count)]


def search(rig: Rig, start: Candidate, trials: int, seed: int) -> list[Score]:
    """Return every trial. The first keeps the settings, and so shows what the model alone gives."""
    import optuna
    from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    space: dict[str, BaseDistribution] = {
        **{key: FloatDistribution(*bounds, log=True) for key, bounds in RANGES.items()},
        **{key: CategoricalDistribution([True, False]) for key in SWITCHES},
    }
    sampler = optuna.samplers.TPESampler(n_startup_trials=len(_FIRST_TRIALS), seed=seed)
    study, present = optuna.create_study(sampler=sampler), flatten(start.settings)
    for factors in _FIRST_TRIALS:
        first = {key: present[key] for key in SWITCHES}
        for (key, (low, high)), factor in zip(RANGES.items(), (*factors, 1, 1), strict=True):
            first[key] = min(max(factor * present[key], low), high)
        study.enqueue_trial(first)
    scores: list[Score] = []
    while len(scores) < trials:
        asked = [study.ask(space) for _ in range(min(_BATCH, trials - len(scores)))]
        scores += rig.score(start, [_rounded(each.params) for each in asked])
        for trial, score in zip(asked, scores[-len(asked) :], strict=True):
            study.tell(trial, score.cost)
    return scores


def finalists(ranked: Sequence[Score]) -> list[Mapping[str, Any]]:
    """Return the changes of the best trial, of the best that is clearly smoother, and none."""
    found = [ranked[0]]
    for each in ranked:
        if each.roughness < _SMOOTHER * found[-1].roughness:
            found.append(each)
    return [each.changes for each in found[:2]] + [{}]


def _rounded(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: float(f"{each:.2g}") if key in RANGES else each for key, each in values.items()}


def _mean(ratios: Array) -> float:
    return float(np.exp(np.log(ratios).mean()))
