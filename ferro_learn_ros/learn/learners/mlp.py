"""A tanh network on physics-guided features, trained on the states' rates."""

from __future__ import annotations

from collections.abc import Sequence

from ferro_learn_ros.learn.dataset import Learned, Lesson
from ferro_learn_ros.learn.learners._residual import NetworkOptions, Residual
from ferro_learn_ros.learn.result import Job, Outcome
from ferro_learn_ros.learn.validation import study
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.approximators import TanhNetwork
from ferro_learn_ros.model.machine import Machine


def train(machine: Machine, runs: Sequence[Run], job: Job) -> Outcome:
    options = machine.file.section("learning", NetworkOptions)
    wiring = options.completed(machine)

    def learn(lesson: Lesson) -> Learned:
        residual = Residual(lesson, wiring)
        network = TanhNetwork.start(residual.scales, options.hidden, job.seed)
        trained = lesson.match_rates(
            residual.rates(network), residual.learned, network.weights, 150
        )
        return Learned(residual.part("mlp", network.with_weights(trained.weights)))

    return study("mlp", machine, runs, job, learn)
