"""Trains a mechanism's network, with its friction and its actuators."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import casadi as ca
import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.system_file import Section
from ferro_learn_ros.learn.learner import Learner
from ferro_learn_ros.learn.learners._residual import Layers
from ferro_learn_ros.learn.result import Job, Outcome
from ferro_learn_ros.learn.system.trainer import Learned, Trainer, check_size
from ferro_learn_ros.learn.system.validation import train_and_validate
from ferro_learn_ros.learn.training.levenberg_marquardt import Trained
from ferro_learn_ros.learn.training.sparsity import matters, without
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.approximators import Scales, magnitude
from ferro_learn_ros.model.learned import Part
from ferro_learn_ros.model.learned._mechanism import (
    LearnedMechanism,
    coordinates,
    position_features,
)
from ferro_learn_ros.model.machine import Machine
from ferro_learn_ros.model.mechanics import output_count
from ferro_learn_ros.model.network import Network


class MechanismOptions(Section):
    """The `learning` section."""

    hidden: Layers = (24,)
    friction: bool = True
    """Whether there may be any. Friction that the logs do not show is left out anyway."""


class MechanismLearner(Learner):
    """Replaces the velocities' equations with a mechanism's."""

    kind: type[LearnedMechanism] = LearnedMechanism
    step_angle = Learned.step_angle

    def fit_system(self, machine: Machine, runs: Sequence[Run], job: Job) -> Outcome:
        options = machine.file.section("learning", MechanismOptions)
        coordinates(machine)  # Refuses an unfit system before any work.

        def learn(trainer: Trainer) -> Learned:
            model, trained = train_mechanism(self.kind, trainer, options)
            return Learned(model.part(self.name, trained.weights), step_angle=self.step_angle)

        return train_and_validate(self.name, machine, runs, job, learn, may_hide=False)


def train_mechanism(
    kind: type[LearnedMechanism], trainer: Trainer, options: MechanismOptions
) -> tuple[TrainableMechanism, Trained]:
    """Match rates and then trajectories; settle the friction; and match them once more."""
    model = TrainableMechanism(kind, trainer, options)
    free = options.friction | ~(model.viscous | model.dry)
    velocities = coordinates(trainer.machine)[1]
    trained = trainer.match_rates(model.rates, velocities, model.start, 80, free=free)
    trained = trainer.match_rollouts(model.rates, trained, 30, free=free, try_spline=True)
    if options.friction:
        trained = replace(trained, unknowns=model.passive(trained))
        free = ~(model.viscous | model.dry)
        trained = trainer.match_rollouts(model.rates, trained, 8, free=free, stage="Settling")
    return model, trained


class TrainableMechanism:
    """Its weights are the network's, then the damping's triangle, dry friction and actuation."""

    def __init__(
        self, kind: type[LearnedMechanism], trainer: Trainer, options: MechanismOptions
    ) -> None:
        machine, motion = trainer.machine, trainer.motion
        positions, velocities = coordinates(machine)
        count, states = len(positions), motion.joined("states")
        self._speeds = magnitude(states[:, velocities])
        rows = position_features(machine)(states[:, positions].T).full().T
        self._seen = rows[:: 1 + len(rows) // 100]
        self._network = Network.start(
            _scales(trainer.machine, rows), options.hidden, trainer.job.seed
        )
        check_size(self._network)

        self._triangle = np.tril_indices(count)
        inputs = magnitude(motion.joined("inputs"))
        sizes = [len(self._network.weights), len(self._triangle[0]), count, count * len(inputs)]
        groups = np.repeat(np.arange(4), sizes)
        self._own, self.viscous, self.dry, _ = (groups == each for each in range(4))
        self.start = np.concatenate([self._network.weights, np.zeros(sum(sizes[1:]))])

        weights = ca.SX.sym("weights", len(groups))
        own, viscous, dry, driven = ca.vertsplit(weights, [0, *np.cumsum(sizes).tolist()])
        # A weight of 1 is the force that changes a typical speed at the motion's own pace.
        unit = ca.diag(ca.DM(motion.frequency / self._speeds))
        damping = ca.SX(count, count)
        for k, (i, j) in enumerate(zip(*self._triangle, strict=True)):
            damping[i, j] = damping[j, i] = viscous[k]
        forces = [
            unit @ damping @ np.diag(1 / self._speeds),
            unit @ dry,
            unit @ ca.reshape(driven, count, len(inputs)) @ ca.DM(np.diag(1 / inputs)),
        ]
        self._forces = ca.Function("forces", [weights], forces)
        function = self._network.function()
        seen = function.sx_in(0)
        diagonal = ca.jacobian(function(seen, own)[:count], weights)
        self._mass_slopes = ca.Function("mass_slopes", [seen, weights], [diagonal])
        mechanism = kind(machine, lambda seen: function(seen, own), self._speeds, *forces)
        x, u, _ = machine.symbols()
        rates = mechanism.rates(x, u, ca.SX(trainer.values))
        self.rates = ca.Function("rates", [x, u, weights], [rates], {"cse": True})
        self.mass = ca.Function("mass", [x, weights], [mechanism.mass(x[positions])])

    def passive(self, trained: Trained) -> Array:
        """Return the unknowns with only the friction that the logs show, none of which drives."""
        friction, driving = self.viscous | self.dry, self.dry & (trained.weights < 0)
        # Scaling all masses and forces alike changes no motion, and would seem to remove friction.
        sizes = self._mass_slopes(self._seen.T, trained.weights).full()
        sizes = sizes.reshape(len(sizes), len(self._seen), -1).mean(axis=1)
        groups = (friction, self.dry, self.viscous)
        dropped = next((each for each in groups if not matters(trained, each, sizes)), driving)
        weights = without(trained, dropped | driving, friction)
        weights[self.dry] = np.maximum(weights[self.dry], 0)
        damping = np.zeros((len(self._speeds),) * 2)
        damping[self._triangle] = weights[self.viscous]
        strengths, axes = np.linalg.eigh(damping)
        weights[self.viscous] = (axes * np.maximum(strengths, 0) @ axes.T)[self._triangle]
        return np.concatenate([weights, trained.unknowns[len(weights) :]])

    def part(self, name: str, weights: Array) -> Part:
        damping, friction, actuation = (each.full() for each in self._forces(weights))
        settings = {
            "speeds": self._speeds.tolist(),
            "damping": damping.tolist(),
            "friction": friction.ravel().tolist(),
            "actuation": actuation.tolist(),
        }
        return Part(
            name, settings, {"function": self._network.with_weights(weights[self._own]).graph()}
        )


def _scales(machine: Machine, rows: Array) -> Scales:
    positions = coordinates(machine)[0]
    scales = Scales.of(rows, np.ones((1, output_count(len(positions)))))
    # A sine and its cosine share a spread: in a small swing, one of them hardly moves.
    owners = np.repeat(positions, [1 + (each in machine.angles) for each in positions])
    shared = [np.linalg.norm(scales.spread[owners == each]) for each in owners]
    return replace(scales, spread=np.array(shared))
