"""Adam, in NumPy, for networks with too many weights or rows for Gauss-Newton steps."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import softmax

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.learn.result import DivergedError
from ferro_learn_ros.model.network import Network

Slope = Callable[[Array, Array], Array]
"""(outputs, targets) -> each row's loss, differentiated by its outputs."""

_BATCH, _RATE = 128, 0.01
_MOMENTUM, _AVERAGING = 0.9, 0.99


def squared_error(outputs: Array, targets: Array) -> Array:
    """The slope of the squared error's mean over the outputs."""
    return np.asarray(2 * (outputs - targets) / outputs.shape[1])


def cross_entropy(scores: Array, labels: Array) -> Array:
    """The slope of the cross-entropy of a softmax."""
    return np.asarray(softmax(scores, axis=1) - labels)


def adam(
    start: Network,
    features: Array,
    targets: Array,
    rng: np.random.Generator,
    *,
    slope: Slope = squared_error,
    decay: float = 0.0,
    shares: Array | None = None,
    steps: int = 1200,
) -> Network:
    """Minimise the mean loss plus decay·|weights|², on rows that are sampled by their `shares`.

    The loss sees outputs and targets in units of the network's scales. The rate falls to zero.
    """
    scales = start.scales
    rows = ((features - scales.centre) / scales.spread).astype(np.float32)
    wanted = (targets / scales.size).astype(np.float32)
    weights: Any = start.weights.astype(np.float32)
    gradient, mean, square = (0 * weights for _ in range(3))
    layers, slopes = (start.with_weights(flat).layers for flat in (weights, gradient))  # views
    for step, batch in enumerate(rng.choice(len(rows), (steps, _BATCH), p=shares), start=1):
        hidden = [rows[batch]]
        for matrix, biases in layers[:-1]:
            hidden.append(np.tanh(hidden[-1] @ matrix + biases))
        back = slope(hidden[-1] @ layers[-1][0] + layers[-1][1], wanted[batch]) / _BATCH
        for before, (matrix, _), own in zip(hidden[::-1], layers[::-1], slopes[::-1], strict=True):
            own[0][:], own[1][:] = before.T @ back + 2 * decay * matrix, back.sum(axis=0)
            back = back @ matrix.T * (1 - before**2)
        mean += max(1 - _MOMENTUM, 1 / step) * (gradient - mean)
        square += max(1 - _AVERAGING, 1 / step) * (gradient**2 - square)
        weights -= _RATE * (1 - step / steps) * mean / (np.sqrt(square) + 1e-8)
    if not np.isfinite(weights).all():
        raise DivergedError
    return start.with_weights(weights.astype(float))
