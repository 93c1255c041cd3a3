"""A tanh network on physics-guided features, trained on the states' rates."""

from __future__ import annotations

from ferro_learn_ros.learn.dataset import Dataset, Iterations
from ferro_learn_ros.learn.learners._residual import Layers, ResidualLearner
from ferro_learn_ros.model.approximators import Approximator
from ferro_learn_ros.model.learned._residual import Wiring
from ferro_learn_ros.model.network import Network, WithLinearPath


class NetworkOptions(Wiring):
    """The `learning` section of `mlp` and `neural_ode`."""

    hidden: Layers = (16, 16)
    """An MPC differentiates the network at every step. Two layers of 32 would double its time."""


class Mlp(ResidualLearner):
    """Regression alone, which is quick where every state is measured well."""

    iterations = Iterations(rates=150)
    options = NetworkOptions

    def start(self, data: Dataset, options: NetworkOptions) -> Approximator:
        network = Network.start(data.scales, options.hidden, data.seed)
        return WithLinearPath.around(network) if data.starts_linear else network


LEARNER = Mlp
