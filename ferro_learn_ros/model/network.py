"""The one multilayer perceptron: tanh layers, and a linear last one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.model.approximators import Approximator, Scales

Layer = tuple[Any, Any]
"""Weights (inputs, outputs) and biases (1, outputs), in any back end."""
_LINEAR_GAIN = 10.0
"""Keeps a linear path's weights small, so that weight decay falls on the network alone."""


def forward(xp: Any, layers: Sequence[Layer], row: Any) -> Any:
    """Evaluate a tanh network with a linear last layer. `xp` is NumPy, jax.numpy or CasADi."""
    for weights, biases in layers[:-1]:
        row = xp.tanh(row @ weights + biases)
    weights, biases = layers[-1]
    return row @ weights + biases


@dataclass(frozen=True)
class Network(Approximator):
    """Its arrays are each layer's weights and then its biases."""

    @classmethod
    def of(cls, layers: Sequence[Layer]) -> Network:
        """Return the network of these layers, with no further scaling."""
        features, outputs = len(layers[0][0]), layers[-1][0].shape[1]
        scales = Scales(np.zeros(features), np.ones(features), np.ones(outputs))
        return Network(tuple(each for layer in layers for each in layer), scales)

    @classmethod
    def start(cls, scales: Scales, hidden: Sequence[int], seed: int) -> Network:
        """Return a random network whose outputs are near zero."""
        rng, arrays = np.random.default_rng(seed), []
        for before, after in pairwise((len(scales.centre), *hidden, len(scales.size))):
            spread = 0.7 / math.sqrt(before)  # Keeps each tanh off its flat ends.
            arrays += [rng.normal(0, spread, (before, after)), rng.normal(0, 0.5, (1, after))]
        return Network((*arrays[:-2], 0.1 * arrays[-2], 0 * arrays[-1]), scales)

    @property
    def layers(self) -> tuple[tuple[Array, Array], ...]:
        """They act on scaled features. Those of `folded` act on the features themselves."""
        return tuple(zip(self.arrays[::2], self.arrays[1::2], strict=True))

    @property
    def bound(self) -> Array:
        """What no output can exceed, for any input: |tanh| ≤ 1, so |yⱼ| ≤ Σᵢ|Wᵢⱼ| + |bⱼ|."""
        bound: Array = np.abs(np.vstack(self.layers[-1])).sum(axis=0) * self.scales.size
        return bound

    @property
    def last_layer(self) -> Array:
        """The tail of `weights` that belongs to the last layer."""
        return np.vstack(self.layers[-1]).ravel()

    def with_last_layer(self, flat: Array) -> Network:
        """Return a copy with another `last_layer`."""
        return self.with_weights(np.append(self.weights[: -len(flat)], flat))

    def folded(self) -> Network:
        """Return the same function, with the scales folded into the first and last layers."""
        arrays, scales = list(self.arrays), self.scales
        arrays[0] = arrays[0] / scales.spread[:, None]
        arrays[1] = arrays[1] - scales.centre @ arrays[0]
        arrays[-2:] = [each * scales.size for each in arrays[-2:]]
        return Network.of(Network(tuple(arrays), scales).layers)

    def _scaled(self, xp: Any, arrays: Sequence[Any], rows: Any) -> Any:
        return forward(xp, list(zip(arrays[::2], arrays[1::2], strict=True)), rows)


@dataclass(frozen=True)
class WithLinearPath(Approximator):
    """A network beside a linear map, its last array. Away from the data it goes on straight.

    Its other arrays are added to a random network's. Weight decay thus leads to a linear function
    with every unit alive, where a decay to zero would leave no gradient to recover by.
    """

    origin: tuple[Array, ...]

    @classmethod
    def around(cls, network: Network) -> WithLinearPath:
        """Return zero, with the hidden layers of this network."""
        scales, zeros = network.scales, tuple(0 * each for each in network.arrays)
        linear = np.zeros((len(scales.centre), len(scales.size)))
        return cls((*zeros, linear), scales, (*network.arrays[:-2], *zeros[-2:]))

    def _scaled(self, xp: Any, arrays: Sequence[Any], rows: Any) -> Any:
        own = [change + first for change, first in zip(arrays, self.origin, strict=False)]
        layers = list(zip(own[::2], own[1::2], strict=True))
        return forward(xp, layers, rows) + rows @ arrays[-1] * _LINEAR_GAIN
