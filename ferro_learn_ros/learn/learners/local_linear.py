"""Linear models, blended by triangular memberships over one scheduling variable."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from ferro_learn_ros.core.charts import Section
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.learn.dataset import Dataset, Iterations
from ferro_learn_ros.learn.learners._residual import ResidualLearner
from ferro_learn_ros.model.approximators import Blend
from ferro_learn_ros.model.learned._residual import Wiring
from ferro_learn_ros.model.machine import Machine

_COUNTS = (2, 3, 5, 9, 17)
"""Of models. Each halves the spacing. The third is used to compare scheduling variables."""
_MOST_WEIGHTS = 700
"""Among those counts, so that a machine with many states still trains quickly."""


class BlendOptions(Wiring):
    """The `learning` section. What it leaves out, the data choose."""

    schedule: str = ""
    models: int | None = Field(None, ge=2, le=100)


class LocalLinear(ResidualLearner):
    """Chooses the scheduling variable, and then the number of models."""

    iterations = Iterations(rates=25, rollouts=20)
    options = BlendOptions
    robot_options: ClassVar[Mapping[str, Any]] = {"schedule": "vx", "models": 5}

    def wiring(self, machine: Machine, options: BlendOptions) -> Wiring:
        wiring = options.completed(machine)
        known = options.schedule in ("", *wiring.features)
        return wiring if known else wiring.with_features([options.schedule])

    def start(self, data: Dataset, options: BlendOptions) -> Blend:
        varied = np.flatnonzero(np.ptp(data.features, axis=0) > 1e-6 * data.scales.spread)
        schedules = [i for i in varied.tolist() if options.schedule in ("", data.names[i])]
        if not schedules:
            raise InputError(
                "learning.schedule: is constant in the logs. Name something that varies."
            )

        def blend(schedule: int, count: int) -> Blend:
            column = data.features[:, schedule]
            knots = np.linspace(column.min(), column.max(), count)
            return Blend.start(data.scales, schedule, knots)

        trial = len(_small([blend(schedules[0], count) for count in _COUNTS[:3]])[-1].knots)
        schedule = _best(data, [blend(each, trial) for each in schedules]).schedule
        counts = (options.models,) if options.models else _COUNTS
        return _best(data, _small([blend(schedule, count) for count in counts]))

    def describe(self, data: Dataset, blend: Blend) -> tuple[dict[str, Any], list[Section]]:
        schedule, knots = data.names[blend.schedule], blend.knots
        row = (schedule, str(len(knots)), f"{knots[0]:.4g}", f"{knots[-1]:.4g}")
        section = Section("Linear models", table=[("Scheduled by", "Models", "From", "To"), row])
        return {"schedule": schedule, "knots": knots.tolist()}, [section]


def _small(blends: list[Blend]) -> list[Blend]:
    return [each for each in blends if len(each.weights) <= _MOST_WEIGHTS] or blends[:1]


def _best(data: Dataset, blends: list[Blend]) -> Blend:
    """Choose by Akaike's criterion."""
    if len(blends) == 1:
        return blends[0]
    fits = [data.match_rates(each, 3).last for each in blends]
    count = max(fit.count for fit in fits)
    scores = [count * math.log(fit.misfit + 1e-12) + len(fit.gradient) for fit in fits]
    return blends[int(np.argmin(scores))]


LEARNER = LocalLinear
