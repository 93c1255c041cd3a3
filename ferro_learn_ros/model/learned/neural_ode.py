"""A tanh network that adds to the rates, trained on trajectories."""

from ferro_learn_ros.model.learned._residual import attach

__all__ = ["attach"]
