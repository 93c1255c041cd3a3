"""What a residual is trained on, whether it corrects a wheeled robot or a system's equations."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.learn.training.levenberg_marquardt import Trained
from ferro_learn_ros.model.approximators import Approximator, Scales

Function = TypeVar("Function", bound=Approximator)


class Iterations(NamedTuple):
    """The most that each stage of training gets."""

    rates: int
    """Regression on the rates that the physics miss. It needs no good start."""
    rollouts: int = 0
    """Matching whole predictions with the logs, through the integrator."""


class Dataset(ABC):
    """Logs as the features of a function, whose outputs add to the physics."""

    names: Sequence[str]
    """Of the features."""
    outputs: Sequence[str]
    features: Array
    """Rows that cover the logs."""
    scales: Scales
    seed: int
    zero_at_rest: Sequence[int] = ()
    """The features that are zero on a machine at rest, if the function must be zero there too."""
    starts_linear = False
    """Whether training starts from a linear model, which the function should be able to be."""
    equations: Mapping[str, str] | None = None
    """The user's own text to which the outputs add, by state. None if the physics are built in."""

    @abstractmethod
    def fit(self, start: Function, iterations: Iterations) -> Function:
        """Return the function with trained weights."""

    @abstractmethod
    def match_rates(self, start: Approximator, iterations: int) -> Trained:
        """Run the first stage alone. A few iterations are enough to choose among functions."""
