"""The terms of a PINN's loss: residuals at points, and their slopes."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import casadi as ca
import numpy as np
from scipy.sparse import csr_matrix

from ferro_learn_ros.core.messages import Array, Indices
from ferro_learn_ros.learn.pinn.network import Sites, WindowNetwork
from ferro_learn_ros.model.kernel import Kernel

_UNDEFINED = 30.0
"""The weighted residual where an expression has no value, as sqrt(h) has none below zero."""


class Law:
    """Residuals at a point, from the jet there, what is given there, and the parameters.

    CasADi differentiates it, so that no equation, however long, waits for a compiler.
    """

    def __init__(self, jet: ca.SX, given: ca.SX, parameters: ca.SX, residuals: ca.SX) -> None:
        everything = ca.vertcat(jet, given, parameters)
        slopes = ca.jacobian(residuals, ca.vertcat(jet, parameters))
        self.size = int(residuals.numel())
        self.last_used = max(ca.jacobian_sparsity(residuals, jet).get_col(), default=0)
        """The last element of the jet that matters."""
        self.residuals = ca.Function("residuals", [everything], [ca.densify(residuals)])
        self.slopes = ca.Function("slopes", [everything], [ca.densify(ca.vec(slopes.T))])


@dataclass
class Term:
    """A law at some sites. With `beyond`, it sees the jump from there to the next window."""

    law: Law
    sites: Sites
    given: Array
    """(sites, given values)."""
    share: Array
    """Each residual's weight before scaling; it broadcasts to (sites, residuals)."""
    beyond: Sites | None = None
    _kernels: dict[str, Kernel] = field(default_factory=dict)

    def jets(self, network: WindowNetwork, weights: Array) -> Array:
        """Return what the law sees at each site."""
        needed = self.needs(network)
        jets = needed.jets(weights, self.sites)
        if self.beyond is not None:
            jets -= needed.jets(weights, self.beyond)
        return np.pad(jets, ((0, 0), (0, len(network.orders) - len(needed.orders)), (0, 0)))

    def needs(self, network: WindowNetwork) -> WindowNetwork:
        """Return the network without derivatives, if that saves more than compiling it costs."""
        spare = len(network.orders) > 2 and self.law.last_used < network.outputs
        return replace(network, orders=network.orders[:1]) if spare else network

    def residuals(self, jets: Array, values: Array) -> Array:
        """Return (sites, residuals), in their own units."""
        return self._call(self.law.residuals, jets, values)

    def slopes(self, jets: Array, values: Array) -> tuple[Array, Array]:
        """Return the residuals' slopes to the jets, and to the parameters."""
        both = self._call(self.law.slopes, jets, values).reshape(len(jets), self.law.size, -1)
        both[~np.isfinite(both)] = 0.0
        split = jets[0].size
        return both[..., :split].reshape(*both.shape[:2], *jets.shape[1:]), both[..., split:]

    def _call(self, function: ca.Function, jets: Array, values: Array) -> Array:
        count = len(jets)
        if function.name() not in self._kernels:
            self._kernels[function.name()] = Kernel(function.map(count))
        rows = np.hstack([jets.reshape(count, -1), self.given, np.tile(values, (count, 1))])
        return self._kernels[function.name()](rows)[0].reshape(count, -1)


class Rows:
    """A term with fixed weights, made linear about the present weights and parameters."""

    def __init__(
        self, term: Term, weight: Array, network: WindowNetwork, weights: Array, values: Array
    ) -> None:
        self._term, self._network = term, network
        jets = term.jets(network, weights)
        weight = np.broadcast_to(weight, (len(jets), term.law.size))
        self._live = np.nonzero(weight)
        self._weight = weight[self._live]
        to_jets, to_values = (each[self._live] for each in term.slopes(jets, values))
        needed = term.needs(network)
        to_jets = to_jets[:, : len(needed.orders)] * self._weight[:, None, None]
        self.column: Indices = self._live[1]
        """Which of the law's residuals each row is."""
        self.start = self._weighted(jets, values)
        self.to_values = to_values * self._weight[:, None]
        self.sides: list[tuple[Indices, Array]] = []
        """Each row's window, and its slopes to that window's weights; a seam has two."""
        for sites, sign in ((term.sites, 1), (term.beyond, -1)):
            if sites is not None:
                own = sites[self._live[0]]
                self.sides.append((own.window, needed.gradients(weights, own, sign * to_jets)))

    def at(self, weights: Array, values: Array) -> Array:
        """Return the weighted residuals elsewhere."""
        return self._weighted(self._term.jets(self._network, weights), values)

    def gradient(self, residuals: Array) -> tuple[Array, Array]:
        """Return Jᵀ·residuals: for the weights, and for the parameters."""
        count = len(residuals)
        shape = (len(self._term.sites.windows), count)
        gradients = [
            csr_matrix((residuals, (window, np.arange(count))), shape) @ slopes
            for window, slopes in self.sides
        ]
        return np.sum(gradients, axis=0), residuals @ self.to_values

    def followed(self, follow: Array) -> Array:
        """Return the slopes to the parameters, when each lowers the weights by `follow`."""
        total = self.to_values.copy()
        for window, slopes in self.sides:
            for each in np.unique(window):
                total[window == each] -= slopes[window == each] @ follow[each]
        return total

    def _weighted(self, jets: Array, values: Array) -> Array:
        residuals = self._term.residuals(jets, values)[self._live] * self._weight
        return np.where(np.isfinite(residuals), residuals, _UNDEFINED)
