"""Refits a residual's last layer to a few minutes of driving, and keeps what else it knows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ferro_learn_ros.calibrate.residual_targets import meter_of
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.learn.robot.dataset import Lesson, Material, bounded
from ferro_learn_ros.learn.robot.residual import JointFit, Split
from ferro_learn_ros.model.approximators import Scales, TanhNetwork, magnitude
from ferro_learn_ros.model.learned import Part
from ferro_learn_ros.model.network import Network, forward
from ferro_learn_ros.store.auxiliary_models import read_network
from ferro_learn_ros.store.robot import RobotBundle, read_residual
from ferro_learn_ros.templates.bases import base_of


def tunable(bundle: RobotBundle | None) -> Part:
    """Return the residual to start from, or refuse."""
    if bundle is None or not bundle.tunable:
        raise InputError(
            "--learner fine_tune starts from the robot's model, whose residual must be a network. "
            "Fit one with --learner mlp, and promote it or name it in control.model."
        )
    return bundle.parts["residual"]


def train(material: Material, part: Part) -> Lesson:
    """Tune the residual in `part`. It is kept only if it beats itself as it was.

    Both get physics that are calibrated anew, so another load is no gain, and goes to the mass.
    """
    base, network = material.base, read_network(part)
    split = Split(meter := meter_of(base), material.driving)
    if split.obstacle:
        return split.obstacle
    features = np.nan_to_num([meter.features(each)[0] for each in split.seen])
    scales = Scales(np.zeros(features.shape[1]), magnitude(features), meter.scale)
    start = _Change(tuple(0 * each for each in network.layers[-1]), scales, network)
    fit = JointFit(material, meter, split.seen, split.horizon)
    before = fit.resume(start)
    tuned, _ = fit.learn(part.learner, start)
    physics, earlier = fit.judged(), material.physics.guesses
    physics = replace(physics, guesses={**earlier, **physics.guesses})

    model = partial(base_of, material.settings.robot, material.settings.command.interface)
    ours = model(read_residual(tuned), physics.guesses)
    rival = model(read_residual(part), {**earlier, **before.guesses})
    won, scores, table = split.contest(ours, "untuned", rival)
    if not won:
        message = "On held-out driving the tuned residual is not clearly better, so the old stays."
        return Lesson({}, [Finding("residual_no_better", "error", message)], {}, [table])
    if base.takes_torque:
        part = replace(part, settings={"physics_alone": bounded(base, fit.alone.guesses)})
    return Lesson({"residual": replace(part, graphs=tuned.graphs)}, (), scores, [table], physics)


@dataclass(frozen=True)
class _Change(TanhNetwork):
    """Its arrays are added to the last layer, so weight decay pulls towards the trained network."""

    trained: Network

    def forward(self, xp: Any, arrays: Sequence[Any], rows: Any) -> Any:
        return forward(xp, self._layers(arrays), rows)

    def folded(self) -> Network:
        return Network(tuple(self._layers(self.arrays)))

    def _layers(self, arrays: Sequence[Any]) -> list[tuple[Any, Any]]:
        *body, (weights, biases) = self.trained.layers
        size = np.diag(self.scales.size)
        return [*body, (arrays[0] @ size + weights, arrays[1] @ size + biases)]
