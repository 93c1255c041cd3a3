"""Training on rows of data, with any errors that CasADi can write."""

from __future__ import annotations

from typing import Any

import casadi as ca
import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.learn.training.levenberg_marquardt import (
    Linearised,
    error_weights,
    independent_share,
)
from ferro_learn_ros.model.batch import BatchedExpression

EXACT = 1e-5
"""An error this small against its data's size is rounding, and not worth another weight."""


class RowProblem:
    """The errors of a function (row, weights) -> errors, over rows.

    Scale each error so that 1 is as large as the data. Each then counts by its own noise, and
    outliers count less. `mix` is a sparse matrix that averages the rows' errors first.
    """

    def __init__(self, errors: ca.Function, rows: Array, mix: Any = None) -> None:
        row, weights = errors.sx_in()
        self._errors = BatchedExpression([row, weights], errors(row, weights), [weights])
        self._rows, self._mix = rows, mix

    def __call__(self, weights: Array) -> Linearised:
        errors, slopes = map(self._mixed, self._errors.with_slopes(self._rows, weights))
        factors = error_weights(errors, EXACT)
        weighted = errors * factors
        jacobian = slopes.reshape(errors.size, -1)
        jacobian *= factors.reshape(-1, 1)

        def cost_at(other: Array) -> float:
            return float(np.sum((self._mixed(self._errors(self._rows, other)) * factors) ** 2))

        return Linearised(
            hessian=jacobian.T @ jacobian,
            gradient=weighted.ravel() @ jacobian,
            cost=float(np.sum(weighted**2)),
            count=errors.size * independent_share(weighted),
            misfit=float(np.sqrt(np.mean(errors**2))),
            cost_at=cost_at,
        )

    def _mixed(self, values: Array) -> Array:
        return values if self._mix is None else self._mix @ values.reshape(len(values), -1)
