"""Trains a mechanism's network, with its friction and its actuators."""

from __future__ import annotations

from dataclasses import replace

import casadi as ca
import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.system_file import Section
from ferro_learn_ros.learn.dataset import Lesson
from ferro_learn_ros.learn.learners._residual import Layers, check_size
from ferro_learn_ros.learn.sparsity import matters, without
from ferro_learn_ros.learn.training import Trained
from ferro_learn_ros.model.approximators import Scales, TanhNetwork, magnitude
from ferro_learn_ros.model.learned import Part
from ferro_learn_ros.model.learned._mechanism import Mechanism, coordinates, position_features
from ferro_learn_ros.model.machine import Machine
from ferro_learn_ros.model.mechanics import output_count


class Options(Section):
    """The `learning` section."""

    hidden: Layers = (24,)
    friction: bool = True
    """Whether there may be any. Friction that the logs do not show is left out anyway."""


def fit_mechanism(name: str, kind: type[Mechanism], lesson: Lesson, options: Options) -> Part:
    """Train one, and return it as a bundle's part."""
    model, trained = train_mechanism(kind, lesson, options)
    return model.part(name, trained.weights)


def train_mechanism(
    kind: type[Mechanism], lesson: Lesson, options: Options
) -> tuple[Trainee, Trained]:
    """Match rates and then trajectories; settle the friction; and match them once more."""
    model = Trainee(kind, lesson, options)
    free = options.friction | ~(model.viscous | model.dry)
    velocities = coordinates(lesson.machine)[1]
    trained = lesson.match_rates(model.rates, velocities, model.start, 80, free=free)
    trained = lesson.match_trajectories(model.rates, trained, 30, free=free)
    if options.friction:
        trained = replace(trained, unknowns=model.passive(trained))
        free = ~(model.viscous | model.dry)
        trained = lesson.match_trajectories(model.rates, trained, 8, free=free, stage="Settling")
    return model, trained


class Trainee:
    """Its weights are the network's, then the damping's triangle, dry friction and actuation."""

    def __init__(self, kind: type[Mechanism], lesson: Lesson, options: Options) -> None:
        machine, motion = lesson.machine, lesson.motion
        positions, velocities = coordinates(machine)
        count, states = len(positions), motion.joined("states")
        self._speeds = magnitude(states[:, velocities])
        rows = position_features(machine)(states[:, positions].T).full().T
        self._seen = rows[:: 1 + len(rows) // 100]
        self._network = TanhNetwork.start(
            _scales(lesson.machine, rows), options.hidden, lesson.job.seed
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
        rates = mechanism.rates(x, u, ca.SX(lesson.values))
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
