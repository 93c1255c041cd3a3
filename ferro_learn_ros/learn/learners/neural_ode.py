"""A tanh network trained through the integrator, so that its trajectories match the logs."""

from __future__ import annotations

from ferro_learn_ros.learn.dataset import Iterations
from ferro_learn_ros.learn.learners.mlp import Mlp


class NeuralOde(Mlp):
    """Regression gives the start, and rollouts remove its bias."""

    iterations = Iterations(rates=60, rollouts=50)


LEARNER = NeuralOde
