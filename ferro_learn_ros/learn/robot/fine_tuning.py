"""Refits a residual's last layer to a few minutes of driving, and keeps what else it knows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.estimate.meters import Meter, meter_of
from ferro_learn_ros.estimate.samples import Stretch
from ferro_learn_ros.learn.physics import Physics, calibrate
from ferro_learn_ros.learn.robot.lesson import Lesson, Material
from ferro_learn_ros.learn.robot.residual import Split
from ferro_learn_ros.model.batch import Batch
from ferro_learn_ros.model.learned import Part
from ferro_learn_ros.model.residual import Residual
from ferro_learn_ros.store.aids import network_graph, read_network
from ferro_learn_ros.store.robot import RobotBundle
from ferro_learn_ros.templates.bases import base_of

_RIDGE = 0.3
"""Stretches that the trained weights count as. They hold where the new driving says nothing."""
_ROUNDS = 2
"""Of calibrating and refitting. The first calibration still takes some of the wear for a load."""
_RESTING_WEIGHT = 0.5
"""On the errors of made-up rows at rest, where the residual is to stay zero."""
_MOST_STRETCHES = 2000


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
    meter, network = meter_of(material.base), read_network(part)
    split = Split(meter, material.driving)
    if split.obstacle:
        return split.obstacle
    trained = tuned = Residual.of_network(network)
    tuning = _Tuning(meter, trained, split.seen[:: 1 + len(split.seen) // _MOST_STRETCHES])
    physics = before = tuning.calibrated(trained, material.physics)
    for done in range(_ROUNDS):
        material.progress(done / _ROUNDS)
        physics = tuning.calibrated(tuned, physics) if done else physics
        tuned = tuning.refitted(physics)

    model = partial(base_of, material.settings.robot, material.settings.command.interface)
    rival = model(trained, before.guesses)
    won, scores, table = split.contest(model(tuned, physics.guesses), "untuned", rival)
    if not (won and physics.converged):
        message = "On held-out driving the tuned residual is not clearly better, so the old stays."
        return Lesson({}, [Finding("residual_no_better", "error", message)], {}, [table])
    graphs = network_graph(network.with_last_layer(tuned.last_layer))
    return Lesson({"residual": replace(part, graphs=graphs)}, (), scores, [table], physics)


class _Tuning:
    def __init__(self, meter: Meter, trained: Residual, stretches: Sequence[Stretch]) -> None:
        self._meter, self._trained = meter, trained
        self._stretches = [each for each in stretches if not np.isnan(each.inputs).any()]
        features = np.array([meter.features(each) for each in self._stretches])
        self._hidden = self._basis(features)
        self._resting = self._basis(features[:, 0] * meter.resting)

    def calibrated(self, residual: Residual, earlier: Physics) -> Physics:
        """Return the physics that go with a residual. A base that takes velocity keeps its own."""
        base = self._meter.base
        if not base.takes_torque:
            return earlier
        values, added = base.system.values(), self._hidden @ residual.last
        acted = [
            self._meter.corrected(*each, values)
            for each in zip(self._stretches, added, strict=True)
        ]
        found = calibrate(base.vehicle, acted)
        known = {name: each for name, each in found.estimates.items() if name in found.guesses}
        guesses = {**earlier.guesses, **found.guesses}
        return Physics({**earlier.estimates, **known}, guesses, found.converged)

    def refitted(self, physics: Physics) -> Residual:
        """Regress on what these physics and the trained residual miss."""
        meter, trained, rows, misses = self._meter, self._trained, [], []
        for stretch, hidden in zip(self._stretches, self._hidden, strict=True):
            if meter.teaches(stretch):
                known = {**physics.guesses, "wheel_radius": stretch.radius}
                values = meter.base.system.values(known)
                rows.append(hidden.mean(axis=0))
                misses.append(meter.missed(stretch, hidden @ trained.last, values))
        seen, resting = np.array(rows), _RESTING_WEIGHT * self._resting
        normal = seen.T @ seen + resting.T @ resting + _RIDGE * np.eye(seen.shape[1])
        change = np.linalg.solve(normal, seen.T @ np.array(misses))
        return replace(trained, last=trained.last + change)

    def _basis(self, features: Array) -> Array:
        """Return what the last layer multiplies, with a 1 for its biases."""
        rows = features.reshape(-1, features.shape[-1])
        (hidden,) = Batch(self._trained.basis)(rows, self._trained.inner)
        return np.column_stack([hidden, np.ones(len(rows))]).reshape(*features.shape[:-1], -1)
