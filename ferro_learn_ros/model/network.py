"""The neural residual: a small network that supplies what a system's equations lack."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import casadi as ca
import numpy as np

from ferro_learn_ros.core.messages import Array

Layer = tuple[Any, Any]
"""Weights (inputs, outputs) and biases (1, outputs), in any back end."""


def forward(xp: Any, layers: Sequence[Layer], row: Any) -> Any:
    """Evaluate a tanh network with a linear last layer. `xp` is NumPy, jax.numpy or CasADi."""
    for weights, biases in layers[:-1]:
        row = xp.tanh(row @ weights + biases)
    weights, biases = layers[-1]
    return row @ weights + biases


@dataclass(frozen=True)
class Network:
    """A trained network. Its input and output scaling is folded into its first and last layers."""

    layers: tuple[tuple[Array, Array], ...]

    @property
    def weights(self) -> Array:
        """Every weight in one vector: layer by layer, each matrix by row and then its biases."""
        return np.concatenate([np.vstack(layer).ravel() for layer in self.layers])

    @property
    def bound(self) -> Array:
        """What no output can exceed, for any input: |tanh| ≤ 1, so |yⱼ| ≤ Σᵢ|Wᵢⱼ| + |bⱼ|."""
        bound: Array = np.abs(np.vstack(self.layers[-1])).sum(axis=0)
        return bound

    @property
    def last_layer(self) -> Array:
        """The tail of `weights` that belongs to the last layer."""
        return np.vstack(self.layers[-1]).ravel()

    def with_last_layer(self, flat: Array) -> Network:
        """Return a copy with another `last_layer`."""
        stacked = flat.reshape(-1, self.layers[-1][0].shape[1])
        return replace(self, layers=(*self.layers[:-1], (stacked[:-1], stacked[-1:])))

    def function(self) -> ca.Function:
        """Return (features, weights) -> output. New weights then need no new solver."""
        features = ca.SX.sym("features", self.layers[0][0].shape[0])
        stacks = [ca.SX.sym("layer", w.shape[1], w.shape[0] + 1) for w, _ in self.layers]
        layers = [(stack[:, :-1].T, stack[:, -1].T) for stack in stacks]
        output = forward(ca, layers, features.T).T
        return ca.Function("network", [features, ca.veccat(*stacks)], [output])
