"""What the learners share that add a function to some states' rates."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated

import casadi as ca
import numpy as np
from pydantic import Field

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.learn.dataset import Lesson
from ferro_learn_ros.model.approximators import Approximator, Scales
from ferro_learn_ros.model.batch import Batch
from ferro_learn_ros.model.learned import Part
from ferro_learn_ros.model.learned._residual import Wiring

Layers = Annotated[
    tuple[Annotated[int, Field(ge=1, le=64)], ...], Field(min_length=1, max_length=3)
]
"""The units of each hidden layer."""
MOST_WEIGHTS = 3000
"""A Gauss-Newton step grows with their cube."""


class NetworkOptions(Wiring):
    """The `learning` section of `mlp` and `neural_ode`."""

    hidden: Layers = (16, 16)


class Residual:
    """A wiring on the training data."""

    def __init__(self, lesson: Lesson, wiring: Wiring) -> None:
        machine, motion = lesson.machine, lesson.motion
        self._lesson, self.wiring = lesson, wiring
        self.learned: Sequence[int] = list(map(machine.file.states.index, wiring.learned))
        if not wiring.features:
            raise InputError("learning: nothing is left for the learner to see. List features.")
        x, u, _ = machine.symbols()
        rate = ca.SX.sym("rate", x.numel())
        features, turn = wiring.seen(machine)(x, u, lesson.values)
        missed = turn.T @ (rate - machine.system.dynamics(x, u, lesson.values, 0))[self.learned]
        # Differences of the smoothed states, for noise would swell the scale.
        rates = [np.diff(t.states, axis=0) / np.diff(t.time)[:, None] for t in motion.tracks]
        self.features, targets = Batch(ca.Function("rows", [x, u, rate], [features, missed]))(
            motion.joined("middles"), motion.joined("inputs"), np.concatenate(rates)
        )
        if not (finite := np.isfinite(self.features).all(axis=0)).all():
            text = wiring.features[finite.argmin()][:80]
            raise InputError(f"learning: {text!r} is not finite all over the logs. Change it.")
        self.scales = Scales.of(self.features, targets)

    def rates(self, approximator: Approximator) -> ca.Function:
        """Return (state, input, weights) -> rate."""
        check_size(approximator)
        machine, function = self._lesson.machine, approximator.function()
        (x, u, _), weights = machine.symbols(), function.sx_in(1)
        values = ca.SX(self._lesson.values)
        rates = self.wiring.rates(machine, lambda seen: function(seen, weights), x, u, values)
        return ca.Function("rates", [x, u, weights], [rates], {"cse": True})

    def part(self, learner: str, approximator: Approximator) -> Part:
        """Return what the bundle holds."""
        settings = self.wiring.model_dump(mode="json", exclude_defaults=True)
        return Part(learner, settings, {"function": approximator.graph()})


def check_size(approximator: Approximator) -> None:
    """Refuse a model that would take very long to train."""
    if (size := len(approximator.weights)) > MOST_WEIGHTS:
        raise InputError(
            f"learning: the model would have {size} weights, and the most is {MOST_WEIGHTS}. "
            "Make it smaller, or list fewer features or learned states."
        )
