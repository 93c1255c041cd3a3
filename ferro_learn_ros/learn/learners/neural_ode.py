"""A tanh network trained through the integrator, so that its trajectories match the logs."""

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
        rates = residual.rates(network)
        start = lesson.match_rates(rates, residual.learned, network.weights, 60)
        trained = lesson.match_trajectories(rates, start, 50)
        return Learned(residual.part("neural_ode", network.with_weights(trained.weights)))

    return study("neural_ode", machine, runs, job, learn)
