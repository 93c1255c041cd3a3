"""The one form that every learned correction to a wheeled robot takes, whoever learned it."""

from __future__ import annotations

from dataclasses import dataclass

import casadi as ca
import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.model.network import Network
from ferro_learn_ros.model.symbolic import clip


@dataclass(frozen=True)
class Residual:
    """A linear last layer over values that never leave [-1, 1].

    So every residual is bounded, and is adapted, faded or silenced through that layer alone.
    """

    basis: ca.Function
    """(features, `inner`) -> those values."""
    inner: Array
    """Weights that are arguments, so that a model with other ones needs no new solver."""
    last: Array
    """(values + 1, outputs), with the biases in its last row."""

    @classmethod
    def of_network(cls, network: Network) -> Residual:
        """Take a tanh network, whose last hidden layer is such a basis."""
        network = network.folded()
        body = Network.of(network.layers[:-1])
        function = body.function()
        arguments = function.sx_in()
        basis = ca.Function("basis", arguments, [ca.tanh(function(*arguments))])
        return cls(basis, body.weights, np.vstack(network.layers[-1]))

    @classmethod
    def clipped(cls, function: ca.Function, bound: Array) -> Residual:
        """Take any function of the features, cut off at `bound` for each output."""
        features = ca.SX.sym("features", function.size1_in(0))
        shares = clip(function(features) / bound, -1, 1)  # and NaN becomes -1
        basis = ca.Function("basis", [features, ca.SX.sym("inner", 0)], [ca.densify(shares)])
        return cls(basis, np.zeros(0), np.vstack([np.diag(bound), 0 * bound]))

    @property
    def shape(self) -> tuple[int, int]:
        """How many features and outputs it has."""
        return self.basis.size1_in(0), self.last.shape[1]

    @property
    def last_layer(self) -> Array:
        """`last` by row, which is the tail of `weights`."""
        return self.last.ravel()

    @property
    def weights(self) -> Array:
        """All that `function` takes beside the features."""
        return np.append(self.inner, self.last)

    @property
    def bound(self) -> Array:
        """What no output can exceed, for any input: |yⱼ| ≤ Σᵢ|Wᵢⱼ| + |bⱼ|."""
        bound: Array = np.abs(self.last).sum(axis=0)
        return bound

    def function(self) -> ca.Function:
        """Return (features, weights) -> output."""
        (features, inner), last = self.basis.sx_in(), ca.SX.sym("last", *self.last.T.shape)
        output = last @ ca.vertcat(self.basis(features, inner), 1)
        return ca.Function("residual", [features, ca.veccat(inner, last)], [output])
