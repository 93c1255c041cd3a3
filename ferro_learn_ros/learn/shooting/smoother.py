"""Solves the linearised problem for the states, at a cost that is linear in the samples.

The equations keep each defect's multiplier as an unknown, so they stay well conditioned as the
defects' variance goes to zero, and for chaotic or unstable dynamics. They form a band matrix.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy.linalg.lapack import dgbtrf, dgbtrs

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.learn.shooting.problem import LOSS, Errors, Fit, ShootingProblem, Slopes

_START_STD = 30.0
"""Of a state's size: how far one step may move a run's start that the data do not show."""
_PROBES = 6
"""Random draws, from which the traces of the smoother are estimated."""


class Smoother:
    """A fit's weights and slopes, factorised. Its `rows` are misses and then defects, weighed."""

    def __init__(self, problem: ShootingProblem, fit: Fit, errors: Errors, slopes: Slopes) -> None:
        self.problem, self.fit, self.errors, self.slopes = problem, fit, errors, slopes
        samples, (count, size) = problem.samples, fit.states.shape
        self.defect_std = problem.defect_std(fit)
        noise = fit.noise * fit.noise_scale
        self.weights = fit.used * np.sqrt(LOSS.weight((errors.misses / noise) ** 2)) / noise
        sizes = problem.sizes(fit)
        self._unit = sizes * np.min((fit.noise / samples.spread)[samples.seen.any(axis=0)])
        self._seen = slopes.misses_by_state * self.weights[:, :, None] * self._unit
        self._width = width = 2 * size - 1
        # LAPACK's band storage, transposed: (sample, column of its block, diagonal).
        band = np.zeros((count, 2 * size, 3 * width + 1))
        i, j = np.indices((size, size))
        own = np.swapaxes(self._seen, 1, 2) @ self._seen
        own[~np.roll(samples.linked, 1)] += np.diag((self._unit / sizes / _START_STD) ** 2)
        ratio = self._unit / self._unit[:, None]
        here, ahead = slopes.defects_by_state * ratio, slopes.defects_by_next[:-1] * ratio
        middle = 2 * width
        band[:, j, middle + i - j] = own
        band[:, j, middle + size + i - j] = band[:, size + i, middle - size + j - i] = here
        band[1:, j, middle - size + i - j] = band[:-1, size + i, middle + size + j - i] = ahead
        band[:, size:, middle] = -((self.defect_std / self._unit) ** 2)
        self._factors, self._pivots, _ = dgbtrf(
            band.reshape(2 * size * count, -1).T, width, width, overwrite_ab=True
        )

    def solve(self, misses: Array, defects: Array) -> tuple[Array, Array]:
        """Return the change of the states that best cancels these errors, and the rows left.

        All have a last axis of cases. The misses are weighed already; the defects are not.
        """
        count, size, cases = defects.shape
        unit = self._unit[:, None]
        right = np.empty((cases, count, 2 * size)).transpose(1, 2, 0)
        right[:, :size] = -np.swapaxes(self._seen, 1, 2) @ misses
        right[:, size:] = -defects / unit
        if cases:
            flat = right.transpose(2, 0, 1).reshape(cases, -1).T
            flat, _ = dgbtrs(
                self._factors, self._width, self._width, flat, self._pivots, overwrite_b=True
            )
            right = np.ascontiguousarray(flat).reshape(count, 2 * size, cases)
        change, multipliers = right[:, :size], right[:, size:]
        rows = [misses + self._seen @ change, multipliers * (self.defect_std[:, :, None] / unit)]
        return change * unit, np.concatenate(rows, axis=1)

    def fix(self, errors: Errors) -> tuple[Array, Array]:
        """`solve`, for one set of errors."""
        change, rows = self.solve(
            (errors.misses * self.weights)[:, :, None], errors.defects[:, :, None]
        )
        return change[:, :, 0], rows[:, :, 0]

    @cached_property
    def fixed(self) -> tuple[Array, Array]:
        """`fix`, for the fit's own errors."""
        return self.fix(self.errors)

    @cached_property
    def by_values(self) -> tuple[Array, Array]:
        """The derivatives of the best states, and of the rows that they leave, by the values."""
        slopes = self.slopes
        return self.solve(
            slopes.misses_by_values * self.weights[:, :, None], slopes.defects_by_values
        )

    @cached_property
    def gram(self) -> Array:
        """The information on the values, whatever the states."""
        flat = self.by_values[1].reshape(self.fixed[1].size, -1)
        return flat.T @ flat

    @property
    def residuals(self) -> Array:
        """The rows at the best states, with NaN where there is none."""
        linked = np.broadcast_to(self.problem.samples.linked[:, None], self.defect_std.shape)
        return np.where(np.hstack([self.fit.used, linked]), self.fixed[1], np.nan)

    def simulate(self, draws: int) -> tuple[Array, Array]:
        """`solve`, for errors as random as the weights assume. Each call draws the same."""
        rng = np.random.default_rng(0)
        misses, defects = (
            2.0 * rng.integers(0, 2, (*each.shape, draws), dtype=np.int8) - 1
            for each in (self.weights, self.defect_std)
        )
        defect_std = self.defect_std * self.problem.samples.linked[:, None]
        return self.solve(misses * self.fit.used[:, :, None], defects * defect_std[:, :, None])

    @cached_property
    def redundancy(self) -> Array:
        """The square that each row is expected to have: one, less what the states absorb."""
        rows = self.simulate(_PROBES)[1]
        return np.asarray(np.einsum("ijk,ijk->ij", rows, rows) / _PROBES)

    @property
    def deviance(self) -> float:
        """Twice the negative log-likelihood of the data, whatever the states: lower is better."""
        fit, linked = self.fit, self.problem.samples.linked
        pivots = np.log(np.abs(self._factors[2 * self._width])).sum()
        unlinked = 2 * np.log(self.defect_std[~linked] / self._unit).sum()
        starts = 2 * (~linked).sum() * np.log(self.problem.sizes(fit) / self._unit).sum()
        noise = 2 * np.sum(fit.used * np.log(fit.noise * fit.noise_scale))
        cost = self.problem.cost(fit, self.errors, self.defect_std)
        return float(np.nan_to_num(cost + noise + pivots - unlinked + starts, nan=np.inf))
