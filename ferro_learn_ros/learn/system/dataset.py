"""A system's logs as a residual's dataset."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import replace

import casadi as ca
import numpy as np

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.learn.dataset import Dataset, Function, Iterations
from ferro_learn_ros.learn.system.hidden_states import standardised
from ferro_learn_ros.learn.system.tracks import MOST_STEPS
from ferro_learn_ros.learn.system.trainer import LONG, MOST_MISFIT, Trainer, check_size
from ferro_learn_ros.learn.training.levenberg_marquardt import Trained
from ferro_learn_ros.model.approximators import (
    Approximator,
    Polynomial,
    Scales,
    magnitude,
    monomials,
)
from ferro_learn_ros.model.batch import Batch
from ferro_learn_ros.model.learned import Part
from ferro_learn_ros.model.learned._residual import Wiring

_STAGES, _STAGES_FROM_LINEAR = [(1, 0.6), (3, 0.2), (LONG, 0.2)], [(LONG, 0.5), (LONG, 0.5)]
"""The periods in each stage's windows, and its share of the iterations on rollouts."""
_LINEAR_ATTEMPTS = (((LONG, LONG), 3.0), ((1, 3, LONG, LONG), MOST_MISFIT))
"""The periods of each stage, and the error that it may start from. Long windows come first, for
an unstable model can fit short ones. But a lightly damped one may be found only through those."""
_LINEAR_ITERATIONS = 10
_LINEAR_FOLLOWS = 0.35
"""Of the columns' spread. A linear model that errs by less over long windows is the best start."""
_HIDDEN_ITERATIONS = 35, 80
"""On rollouts, from the shortest logs to the longest. More would fit a short log's accidents."""
_LAST_ITERATIONS = 10
_PRIOR_VARIANCE = 0.5
"""Of a weight, on long windows."""


class SystemDataset(Dataset):
    """Its features are the user's expressions, and its outputs add to some states' rates."""

    def __init__(self, trainer: Trainer, wiring: Wiring) -> None:
        machine, motion, file = trainer.machine, trainer.motion, trainer.machine.file
        if not wiring.features:
            raise InputError("learning: nothing is left for the learner to see. List features.")
        self._trainer, self._wiring, self.seed = trainer, wiring, trainer.job.seed
        self.names, self.outputs = wiring.features, wiring.learned
        self._learned = list(map(file.states.index, wiring.learned))
        self.starts_linear = not motion.is_whole
        if not file.template:
            self.equations = {name: file.equations.get(name, "") for name in file.states}

        (x, u, _), rate = machine.symbols(), ca.SX.sym("rate", len(file.states))
        features, turn = wiring.seen(machine)(x, u, trainer.values)
        missed = turn.T @ (rate - machine.system.dynamics(x, u, trainer.values, 0))[self._learned]
        # Differences of the smoothed states, for noise would swell the scale.
        rates = [np.diff(t.states, axis=0) / np.diff(t.time)[:, None] for t in motion.tracks]
        self.features, targets = Batch(ca.Function("rows", [x, u, rate], [features, missed]))(
            motion.joined("middles"), motion.joined("inputs"), np.concatenate(rates)
        )
        if not (finite := np.isfinite(self.features).all(axis=0)).all():
            text = wiring.features[finite.argmin()][:80]
            raise InputError(f"learning: {text!r} is not finite all over the logs. Change it.")
        self.scales = Scales.of(self.features, targets)
        if motion.hidden:  # They were made to obey the equations, which hides what those miss.
            whole = magnitude(np.concatenate(rates)[:, self._learned])
            self.scales = replace(self.scales, size=np.maximum(self.scales.size, whole))

    def fit(self, start: Function, iterations: Iterations) -> Function:
        trainer, rates, total = self._trainer, self._rates(start), iterations.rollouts
        if trainer.motion.hidden:  # Only rollouts can show what those do.
            share = sum(map(len, trainer.motion.tracks)) / MOST_STEPS
            total = int(np.interp(share, (0.2, 1), _HIDDEN_ITERATIONS))
        linear = self._linear_start(start) if total and self.starts_linear else None
        trained = self.match_rates(start, 5 if linear else iterations.rates)
        if linear:
            stages, trained = _STAGES_FROM_LINEAR, replace(trained, decay=_decay(linear))
        elif self.starts_linear:
            stages, trained = _STAGES, replace(trained, decay=min(trained.decay, _decay(trained)))
        else:  # With every state measured, short windows show all that long ones would.
            stages = [(1, 1.0)]
        for stage, (periods, share) in enumerate(stages if total else ()):
            trained = trainer.match_rollouts(
                rates,
                trained,
                round(share * total),
                periods=periods,
                try_spline=not stage,
                sparse=start.sparse,
            )
            if periods == 1:
                trained = replace(trained, decay=_decay(trained) * (not start.sparse))
        self._trained = trained
        return start.with_weights(trained.weights)

    def _linear_start(self, start: Approximator) -> Trained | None:
        """Fit a linear model, and put its states in the tracks. None if it follows too poorly.

        Differentiated or encoded states are noisy, and a function that is fitted to their rates
        seldom follows a log for long. A linear model is quick to fit, and its states are exact.
        """
        trainer, terms = self._trainer, tuple(monomials(len(self.names), 1))
        encoded = sorted({*trainer.motion.hidden} & {*trainer.machine.unknown})
        if not encoded and start.sparse:  # Few terms follow a log as they are.
            return None
        linear = Polynomial((np.zeros((len(terms), len(self.outputs))),), self.scales, terms)
        rates, before = self._rates(linear), trainer.motion
        first = trainer.match_rates(rates, self._learned, linear.weights, 5)
        for schedule, most_misfit in _LINEAR_ATTEMPTS:
            trained, trainer.motion = replace(first, decay=1 / _PRIOR_VARIANCE), deepcopy(before)
            for periods in schedule:
                trained = trainer.match_rollouts(
                    rates,
                    trained,
                    _LINEAR_ITERATIONS,
                    periods=periods,
                    most_misfit=most_misfit,
                    stage="Fitting a linear model",
                )
            if trainer.follows and trained.last.misfit < _LINEAR_FOLLOWS + before.noise:
                trainer.motion = standardised(trainer.motion, encoded)
                return trained
        trainer.motion = standardised(trainer.motion, encoded) if encoded else before
        return None

    def finish(self, function: Function, trainer: Trainer) -> Function:
        """Go on from the end of `fit`, on another trainer's data."""
        free = function.weights != 0
        trained = trainer.match_rollouts(
            self._rates(function), self._trained, _LAST_ITERATIONS, periods=LONG, free=free
        )
        return function.with_weights(trained.weights)

    def match_rates(self, start: Approximator, iterations: int) -> Trained:
        return self._trainer.match_rates(
            self._rates(start), self._learned, start.weights, iterations, sparse=start.sparse
        )

    def part(self, learner: str, function: Approximator) -> Part:
        """Return what the bundle holds."""
        settings = self._wiring.model_dump(mode="json", exclude_defaults=True)
        return Part(learner, settings, {"function": function.graph()})

    def _rates(self, approximator: Approximator) -> ca.Function:
        """Return (state, input, weights) -> rate."""
        check_size(approximator)
        machine, function = self._trainer.machine, approximator.function()
        (x, u, _), weights = machine.symbols(), function.sx_in(1)
        values = ca.SX(self._trainer.values)
        rates = self._wiring.rates(machine, lambda seen: function(seen, weights), x, u, values)
        return ca.Function("rates", [x, u, weights], [rates], {"cse": True})


def _decay(trained: Trained) -> float:
    """Return the weight decay of the prior, against errors that are as alike as these."""
    return trained.last.cost / trained.last.count / _PRIOR_VARIANCE
