"""A system's logs as a residual's dataset."""

from __future__ import annotations

import casadi as ca
import numpy as np

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.learn.dataset import Dataset, Function, Iterations
from ferro_learn_ros.learn.system.trainer import Trainer, check_size
from ferro_learn_ros.learn.training.loop import Trained
from ferro_learn_ros.model.approximators import Approximator, Scales
from ferro_learn_ros.model.batch import Batch
from ferro_learn_ros.model.learned import Part
from ferro_learn_ros.model.learned._residual import Wiring


class SystemDataset(Dataset):
    """Its features are the user's expressions, and its outputs add to some states' rates."""

    def __init__(self, trainer: Trainer, wiring: Wiring) -> None:
        machine, motion, file = trainer.machine, trainer.motion, trainer.machine.file
        if not wiring.features:
            raise InputError("learning: nothing is left for the learner to see. List features.")
        self._trainer, self._wiring, self.seed = trainer, wiring, trainer.job.seed
        self.names, self.outputs = wiring.features, wiring.learned
        self._learned = list(map(file.states.index, wiring.learned))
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

    def fit(self, start: Function, iterations: Iterations) -> Function:
        trained = self.match_rates(start, iterations.rates)
        if iterations.rollouts:
            trained = self._trainer.match_rollouts(
                self._rates(start), trained, iterations.rollouts, sparse=start.sparse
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
