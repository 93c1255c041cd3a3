"""Linear models, blended by triangular memberships over one scheduling variable."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from pydantic import Field

from ferro_learn_ros.core.charts import Section
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.learn.dataset import Learned, Lesson
from ferro_learn_ros.learn.learners._residual import Residual
from ferro_learn_ros.learn.result import Job, Outcome
from ferro_learn_ros.learn.training import minimise
from ferro_learn_ros.learn.validation import study
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.approximators import Blend
from ferro_learn_ros.model.learned._residual import Wiring
from ferro_learn_ros.model.machine import Machine

_COUNTS = (2, 3, 5, 9, 17)
"""Of models. Each halves the spacing. The third is used to compare scheduling variables."""
_MOST_WEIGHTS = 700
"""Among those counts, so that a machine with many states still trains quickly."""


class Options(Wiring):
    """The `learning` section. What it leaves out, the data choose."""

    schedule: str = ""
    models: int | None = Field(None, ge=2, le=100)


def train(machine: Machine, runs: Sequence[Run], job: Job) -> Outcome:
    options = machine.file.section("learning", Options)
    wiring = options.completed(machine)
    if options.schedule and options.schedule not in wiring.features:
        wiring = wiring.model_copy(update={"features": (*wiring.features, options.schedule)})

    def learn(lesson: Lesson) -> Learned:
        residual = Residual(lesson, wiring)
        blend = _chosen(lesson, residual, options)
        rates = residual.rates(blend)
        start = lesson.match_rates(rates, residual.learned, blend.weights, 25)
        trained = lesson.match_trajectories(rates, start, 20)
        schedule, knots = wiring.features[blend.schedule], blend.knots
        row = (schedule, str(len(knots)), f"{knots[0]:.4g}", f"{knots[-1]:.4g}")
        return Learned(
            residual.part("local_linear", blend.with_weights(trained.weights)),
            {"schedule": schedule, "knots": knots.tolist()},
            [Section("Linear models", table=[("Scheduled by", "Models", "From", "To"), row])],
        )

    return study("local_linear", machine, runs, job, learn)


def _chosen(lesson: Lesson, residual: Residual, options: Options) -> Blend:
    """Choose the scheduling variable, and then the number of models."""
    features, names = residual.features, residual.wiring.features
    varied = np.flatnonzero(np.ptp(features, axis=0) > 1e-6 * residual.scales.spread)
    schedules = [int(i) for i in varied if options.schedule in ("", names[i])]
    if not schedules:
        raise InputError("learning.schedule: is constant in the logs. Name something that varies.")

    def blend(schedule: int, count: int) -> Blend:
        column = features[:, schedule]
        return Blend.start(
            residual.scales, schedule, np.linspace(column.min(), column.max(), count)
        )

    def best(blends: list[Blend]) -> Blend:
        if len(blends) == 1:
            return blends[0]
        fits = []
        for done, each in enumerate(blends):
            lesson.job.progress("Choosing the linear models", done / len(blends))
            problem = lesson.rate_problem(residual.rates(each), residual.learned)
            fits.append(minimise(problem, each.weights, 3).last)
        count = max(fit.count for fit in fits)
        # Akaike's criterion.
        scores = [count * math.log(fit.misfit + 1e-12) + len(fit.gradient) for fit in fits]
        return blends[int(np.argmin(scores))]

    def small(blends: list[Blend]) -> list[Blend]:
        return [each for each in blends if len(each.weights) <= _MOST_WEIGHTS] or blends[:1]

    trial = len(small([blend(schedules[0], count) for count in _COUNTS[:3]])[-1].knots)
    schedule = best([blend(each, trial) for each in schedules]).schedule
    counts = (options.models,) if options.models else _COUNTS
    return best(small([blend(schedule, count) for count in counts]))
