"""Training on rows of data: any errors that CasADi can write, or plain features and targets."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import casadi as ca
import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.learn.training.loop import (
    Linearised,
    error_weights,
    independent_share,
    minimise,
)
from ferro_learn_ros.learn.training.sparsity import minimise_sparsely
from ferro_learn_ros.model.approximators import Approximator
from ferro_learn_ros.model.batch import BatchedExpression

EXACT = 1e-5
"""An error this small against its data's size is rounding, and not worth another weight."""
_Kind = TypeVar("_Kind", bound=Approximator)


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


def regress(
    start: _Kind,
    features: Array,
    targets: Array,
    iterations: int = 60,
    progress: Callable[[float], None] = lambda _share: None,
) -> _Kind:
    """Fit rows of features to rows of targets. A polynomial keeps only the terms that matter."""
    function = start.function()
    (seen, weights), wanted = function.sx_in(), ca.SX.sym("targets", targets.shape[1])
    error = (function(seen, weights) - wanted) / start.scales.size
    errors = ca.Function("errors", [ca.vertcat(seen, wanted), weights], [error])
    problem = RowProblem(errors, np.hstack([features, targets]))
    loop = minimise_sparsely if start.sparse else minimise
    return start.with_weights(loop(problem, start.weights, iterations, progress=progress).unknowns)
