"""A few terms that add to the rates."""

from ferro_learn_ros.model.learned._residual import attach

__all__ = ["attach"]
