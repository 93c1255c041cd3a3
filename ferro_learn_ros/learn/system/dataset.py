"""A system's logs as a residual's dataset."""

from __future__ import annotations

import casadi as ca
import numpy as np

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.learn.dataset import Dataset, Function, Iterations
from ferro_learn_ros.learn.system.trainer import LONG, Trainer, check_size
from ferro_learn_ros.learn.training.loop import Trained
from ferro_learn_ros.model.approximators import Approximator, Polynomial, Scales, monomials
from ferro_learn_ros.model.batch import Batch
from ferro_learn_ros.model.learned import Part
from ferro_learn_ros.model.learned._residual import Wiring

_STAGES = (("Matching trajectories", 1, 0.6), ("Matching long trajectories", LONG, 0.4))
"""Each with its periods in a window, and its share of the iterations."""
_LINEAR_ITERATIONS, _HIDDEN_ITERATIONS = 15, 50


class SystemDataset(Dataset):
    """Its features are the user's expressions, and its outputs add to some states' rates."""

    def __init__(self, trainer: Trainer, wiring: Wiring) -> None:
        file = trainer.machine.file
        if not wiring.features:
            raise InputError("learning: nothing is left for the learner to see. List features.")
        self._trainer, self._wiring, self.seed = trainer, wiring, trainer.job.seed
        self.names, self.outputs = wiring.features, wiring.learned
        self._learned = list(map(file.states.index, wiring.learned))
        if not file.template:
            self.equations = {name: file.equations.get(name, "") for name in file.states}
        self._measure()
        if set(trainer.motion.hidden) & set(trainer.machine.unknown):
            self._settle_hidden_states()

    def _measure(self) -> None:
        """Set the features and the scales."""
        trainer, wiring = self._trainer, self._wiring
        machine, motion, file = trainer.machine, trainer.motion, trainer.machine.file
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

    def _settle_hidden_states(self) -> None:
        """Replace the encoder's noisy states with those of the best linear model."""
        terms = monomials(len(self.names), 1)
        linear = Polynomial((np.zeros((len(terms), len(self.outputs))),), self.scales, tuple(terms))
        rates = self._rates(linear)
        trained = self._trainer.match_rates(rates, self._learned, linear.weights, 5)
        for periods in (1, 1, LONG):
            trained = self._trainer.match_rollouts(
                rates, trained, _LINEAR_ITERATIONS, periods=periods, stage="Fitting a linear model"
            )
        self._measure()

    def fit(self, start: Function, iterations: Iterations) -> Function:
        trained, rates = self.match_rates(start, iterations.rates), self._rates(start)
        # Only rollouts can show what hidden states do.
        total = iterations.rollouts or _HIDDEN_ITERATIONS * bool(self._trainer.motion.hidden)
        for stage, periods, share in _STAGES if total else ():
            trained = self._trainer.match_rollouts(
                rates,
                trained,
                round(share * total),
                periods=periods,
                sparse=start.sparse,
                stage=stage,
            )
        return start.with_weights(trained.weights)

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
