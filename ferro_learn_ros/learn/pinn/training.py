"""Trains the networks and the parameters together, by Levenberg-Marquardt.

The loss is a χ²: each measurement counts by its noise, and each equation by the size of its own
terms times a `slack`. Noise and sizes are estimated as it goes; the caller tightens the slack.
"""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.learn.pinn.architecture import Architecture
from ferro_learn_ros.learn.pinn.network import WindowNetwork
from ferro_learn_ros.learn.pinn.normal_equations import BandedNormalEquations
from ferro_learn_ros.learn.pinn.terms import Rows, Term
from ferro_learn_ros.model.system import Parameter, bounds_of
from ferro_learn_ros.solve.least_squares import Damping, Linearisation, Tolerance, minimise
from ferro_learn_ros.solve.linear import Schur
from ferro_learn_ros.solve.losses import Huber, LogTail, Loss

OUTLIER = 3.0
"""Standard deviations. Within it the loss is squared, which keeps 99% of the information."""
_LOSSES: dict[str, Loss] = {
    "log": LogTail(OUTLIER),
    "huber": Huber(OUTLIER),
    "squared": Huber(1e100),
}
_Point = tuple[Array, Array]
"""The weights and the parameters."""
_LEAST_DAMPING = 1e-2
"""As a prior: a weight may be ten times its usual size."""
_NEGLIGIBLE = 0.05
"""χ². A parameter that is one standard deviation from its best value adds 1."""
_RETRIES = 12
_CORRECTIONS = 2
"""Of a step, with the same factors. They bend it along a curved valley, at little cost."""
_PROBES = 4
"""Random vectors that count the degrees of freedom which a sensor's residuals have lost."""


class OutOfTimeError(Exception):
    """The search's budget ended during this trial."""


def spread(residuals: Array) -> float:
    """Return the RMS of the residuals that are no outliers."""
    size = np.abs(residuals[np.isfinite(residuals)])
    if not size.size:
        return 0.0
    level = float(np.quantile(size, 0.75)) / 1.15  # Where a normal distribution has that quantile.
    for _ in range(3):
        level = float(np.sqrt(np.mean(size[size <= (OUTLIER + 1) * level] ** 2)))
    return level


def is_steady(moved: Array, std: Array, looser: Array) -> bool:
    """Say whether less slack neither moved nor sharpened an estimate: the equations are exact."""
    return bool(np.all((np.abs(moved) < 0.3 * std) & (std > 0.8 * looser)))


@dataclass
class Training:
    """The state of one PINN in training."""

    architecture: Architecture
    network: WindowNetwork
    weights: Array
    parameters: Sequence[Parameter]
    values: Array
    data: Term
    physics: Sequence[Term]
    """The equations first, then boundary conditions and seams."""
    scales: Array
    """How much each state varies. Zero until it is known."""
    noise: Array
    """Of each sensor."""
    least_noise: Array
    stiffness: float
    """How much more the hidden weights are damped than the last layer's."""
    deadline: float = math.inf
    """By the wall clock, which all of a search's workers share."""
    slack: Array = field(default_factory=lambda: np.ones(1))
    """For each window, or for all."""
    sizes: list[Array] = field(default_factory=list)
    """Of each residual in each of `physics`."""
    losses: list[float] = field(default_factory=list)
    _damping: float = 1.0

    @property
    def bounds(self) -> Array:
        """The parameters' lower bounds, and their upper ones."""
        return bounds_of(self.parameters)

    def summary(self) -> dict[str, Any]:
        """Return what was trained, as plain data for JSON."""
        return {
            **self.architecture.model_dump(),
            "windows": len(self.weights),
            "iterations": len(self.losses),
            "equation_residual": spread(self.misses()),
            "device": jax.default_backend(),
        }

    def rescale(self, reach: Array) -> None:
        """Measure the states, and the terms of each equation. `reach` is a length on each axis."""
        jets = self.physics[0].jets(self.network, self.weights)
        per_unit = np.prod(reach ** -np.array(self.network.orders, float), axis=1)[:, None]
        known = self.scales > 0
        # One poor stage must not shrink a state to nothing.
        self.scales = np.where(known, np.maximum(jets[:, 0].std(axis=0), self.scales / 2), 0.0)
        slopes: list[Array] = []
        misses: list[float] = []
        for term in (*self.physics, self.data):
            own = term.jets(self.network, self.weights)
            slopes.append(np.sqrt(np.mean(term.slopes(own, self.values)[0] ** 2, axis=0)))
            misses += map(spread, self.errors(term).T)
        self.scales = _balanced(self.scales, np.concatenate(slopes) * per_unit, np.array(misses))
        typical = np.maximum(jets.std(axis=0), self.scales * per_unit)
        sizes = [np.sqrt(np.sum((each * typical) ** 2, axis=(1, 2))) for each in slopes[:-1]]
        self.sizes = [np.where(each > 0, each, 1.0) for each in sizes]

    def misses(self, index: int = 0) -> Array:
        """Return the residuals of one of `physics`, each over the size of its terms."""
        term = self.physics[index]
        residuals = term.residuals(term.jets(self.network, self.weights), self.values)
        return np.nan_to_num(residuals / self.sizes[index], nan=1.0, posinf=1.0, neginf=1.0)

    def errors(self, term: Term | None = None) -> Array:
        """Return a term's residuals, NaN where it has none. By default the data's."""
        term = term or self.data
        errors = term.residuals(term.jets(self.network, self.weights), self.values)
        return np.where(term.share > 0, errors, np.nan)

    def descend(self, iterations: int, enough: float) -> bool:
        """Step until χ² falls by less than the share `enough`, and say whether it came to that."""

        def linearised(point: _Point) -> Linearisation[_Point]:
            if time.time() > self.deadline:
                raise OutOfTimeError
            self.weights, self.values = point
            rows = self.linearise()
            cost = sum(float(each.start @ each.start) for each in rows)
            return Linearisation(
                cost, partial(self._try, rows, BandedNormalEquations(rows, *self.weights.shape))
            )

        tolerance = Tolerance(_NEGLIGIBLE, enough, trusted_damping=1e3 * _LEAST_DAMPING)
        damping = Damping(self._damping, _LEAST_DAMPING, rise=6.0, attempts=_RETRIES)
        found = minimise(linearised, (self.weights, self.values), iterations, tolerance, damping)
        (self.weights, self.values), self._damping = found.point, found.damping
        self.losses += found.costs
        return found.converged

    def reweigh(self) -> Array:
        """Estimate each sensor's noise anew, and return the parameters' covariance."""
        rows = self.linearise()
        factor, data = self.factor(rows), rows[0]
        rng = np.random.default_rng(0)
        noise = self.noise.copy()
        for sensor, errors in enumerate(self.errors().T):
            if not (own := data.column == sensor).any():
                continue
            # Hutchinson's estimate of the trace of the hat matrix, J·(JᵀJ)⁻¹·Jᵀ.
            gradients = [
                data.gradient(own * rng.choice([-1.0, 1.0], len(own))) for _ in range(_PROBES)
            ]
            lost = -np.mean(
                [sum(map(np.vdot, (a, b), factor.step(a.ravel(), b))) for a, b in gradients]
            )
            if (free := own.sum() - lost) > 2:
                noise[sensor] = spread(errors) * math.sqrt(own.sum() / free)
        self.noise = np.maximum(noise, self.least_noise)
        return factor.covariance

    def linearise(self) -> list[Rows]:
        """Return the weighted rows of every term, the data's first."""
        squares = np.nan_to_num(self.errors() / self.noise) ** 2
        trust = np.sqrt(_LOSSES[self.architecture.loss].weight(squares))
        weights = [self.data.share * trust / self.noise]
        slack = np.broadcast_to(self.slack, len(self.weights)) / self.architecture.physics_weight
        for index, (term, size) in enumerate(zip(self.physics, self.sizes, strict=True)):
            edge = self.architecture.edge_weight if index else 1.0
            weights.append(edge * term.share / size / slack[term.sites.window, None])
        return [
            Rows(term, weight, self.network, self.weights, self.values)
            for term, weight in zip((self.data, *self.physics), weights, strict=True)
        ]

    def factor(self, rows: Sequence[Rows]) -> Schur:
        """Return the loss's curvature, with no more damping than rounding asks for."""
        normal, damping = BandedNormalEquations(rows, *self.weights.shape), _LEAST_DAMPING
        on_weights, on_values = self._metric()
        while math.isfinite(damping):
            with suppress(np.linalg.LinAlgError):
                return normal.factorised(damping * on_weights, max(damping, 1.0) * on_values)
            damping *= 10
        raise FloatingPointError("the loss has no finite curvature")

    def _metric(self) -> tuple[Array, Array]:
        """Return one over the usual size of each weight and parameter, squared."""
        last = np.tile(self.scales**-2.0, self.network.width + 1)
        on_weights = np.concatenate([np.full(self.network.hidden, self.stiffness), last])
        return on_weights, np.ptp(self.bounds, axis=0) ** -2.0

    def _try(
        self, rows: Sequence[Rows], normal: BandedNormalEquations, damping: float
    ) -> tuple[_Point, float]:
        on_weights, on_values = (damping * each for each in self._metric())
        factor = normal.factorised(on_weights, on_values)
        residuals = [each.start for each in rows]
        best = (math.inf, self.weights, self.values)
        for _ in range(1 + _CORRECTIONS):
            _, weights, values = best
            gradients = [each.gradient(own) for each, own in zip(rows, residuals, strict=True)]
            steps = factor.step(
                np.ravel(
                    sum(pull[0] for pull in gradients) + on_weights * (weights - self.weights)
                ),
                sum(pull[1] for pull in gradients) + on_values * (values - self.values),
                *(self.bounds - values),
            )
            weights = weights + steps[0].reshape(weights.shape)
            values = np.clip(values + steps[1], *self.bounds)
            residuals = [each.at(weights, values) for each in rows]
            cost = sum(float(each @ each) for each in residuals)
            gain = best[0] - cost
            if gain > 0:
                best = (cost, weights, values)
            if not gain > 0.01 * cost:
                break
        return best[1:], best[0]


def _balanced(scales: Array, slopes: Array, misses: Array) -> Array:
    """Give each state of unknown size the one that lets it balance the equations it is in.

    `slopes` is (residuals, orders, states), and `misses` is how far each residual is from zero.
    """
    scales, pull = scales.copy(), np.sqrt(np.sum(slopes**2, axis=1))
    for _ in scales:
        known = np.maximum(np.linalg.norm(pull * scales, axis=1), misses)
        for state in np.flatnonzero(scales == 0):
            if (shared := (pull[:, state] > 0) & (known > 0)).any():
                scales[state] = np.exp(np.median(np.log(known[shared] / pull[shared, state])))
    return np.where(scales > 0, scales, 1.0)
