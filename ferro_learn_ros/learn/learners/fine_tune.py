"""Refits a residual's last layer to a few minutes of driving, and keeps what else it knows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.learn.learner import Learner, find_learner
from ferro_learn_ros.learn.learners._residual import ResidualLearner
from ferro_learn_ros.learn.learners.mlp import Mlp
from ferro_learn_ros.learn.result import Outcome
from ferro_learn_ros.learn.robot.replayed_logs import ReplayedLogs
from ferro_learn_ros.learn.robot.validation import Split
from ferro_learn_ros.model.network import Network, forward
from ferro_learn_ros.store.auxiliary_models import read_network
from ferro_learn_ros.store.folder import own_model
from ferro_learn_ros.store.robot import read_residual


class FineTune(Learner):
    """The tuned residual is kept only if it beats itself as it was.

    Both get physics that are calibrated anew, so another load is no gain, and goes to the mass.
    """

    @property
    def replaces(self) -> Sequence[str]:
        return ()

    def check(self, settings: Settings) -> None:
        model = own_model(settings)
        if not (model and model.suits(settings.command.interface) and model.tunable):
            raise InputError(
                "--learner fine_tune starts from the robot's model, whose residual must be a "
                "network. Fit one with --learner mlp, and promote it or name it in control.model."
            )

    def fit_robot(self, logs: ReplayedLogs) -> Outcome:
        if (split := Split(logs, logs.base)).refusal:
            return split.refusal
        part, data, earlier = logs.earlier_parts["residual"], split.dataset(), logs.physics.guesses
        network, first = read_network(part), find_learner(part.learner, "robot")
        start = _LastLayerChange(tuple(0 * a for a in network.arrays[-2:]), data.scales, network)
        baseline = logs.model(
            read_residual(part), {**earlier, **data.calibrate_with(start).guesses}
        )
        iterations = (first if isinstance(first, ResidualLearner) else Mlp).iterations
        tuned = data.part(part.learner, data.fit(start, iterations))
        physics = data.widened_physics()
        physics = replace(physics, guesses={**earlier, **physics.guesses})

        ours = logs.model(read_residual(tuned), physics.guesses)
        won, scores, table = split.against(ours, "untuned", baseline)
        if not won:
            message = (
                "On held-out driving the tuned residual is not clearly better, so the old stays."
            )
            return logs.refusal("residual_no_better", message, sections=[table])
        parts = {"residual": replace(part, graphs=tuned.graphs)}
        if logs.base.takes_torque:
            parts = split.parts(data, tuned)
        return logs.outcome(parts, scores, [table], physics=physics)


@dataclass(frozen=True)
class _LastLayerChange(Network):
    """Its arrays are added to the last layer, so weight decay pulls towards the trained network."""

    trained: Network

    def forward(self, xp: Any, arrays: Sequence[Any], rows: Any) -> Any:
        return forward(xp, self._layers(arrays), rows)

    def folded(self) -> Network:
        return Network.of(self._layers(self.arrays))

    def _layers(self, arrays: Sequence[Any]) -> list[tuple[Any, Any]]:
        *body, (weights, biases) = self.trained.layers
        size = np.diag(self.scales.size)
        return [*body, (arrays[0] @ size + weights, arrays[1] @ size + biases)]


LEARNER = FineTune
