"""Smooths one noisy signal, as much as its own samples call for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.interpolate import BSpline
from scipy.linalg import cho_solve_banded, cholesky_banded

from ferro_learn_ros.core.messages import Array

_DEGREE, _ORDER = 5, 3
"""Quintic pieces, with a penalty on the third derivative, which leaves parabolas alone."""
_PENALTIES = 10.0 ** np.arange(-6, 12)
"""From interpolation to an average over about a hundred samples."""


@dataclass(frozen=True)
class Smoothed:
    """A signal over several runs."""

    curves: Sequence[Any]
    """For each run, a function of time. A second argument asks for that derivative."""
    noise: float
    width: float
    """s over which samples were averaged."""


def smooth(series: Sequence[tuple[Array, Array]]) -> Smoothed:
    """Fit a penalised spline to each run's times and values, of which there are four or more.

    All share the penalty with the greatest marginal likelihood (Wahba, 1985).
    """
    spacing = float(np.median(np.concatenate([np.diff(time) for time, _ in series])))
    knots = [_knots(time, spacing) for time, _ in series]
    bases = [BSpline.design_matrix(t, k, _DEGREE) for (t, _), k in zip(series, knots, strict=True)]
    basis = sparse.block_diag(bases, format="csr")
    rough = sparse.block_diag([_differences(each.shape[1]) for each in bases], format="csr")
    values = np.concatenate([each for _, each in series])
    mean = values.mean()
    fit, bend, target = _bands(basis), _bands(rough), basis.T @ (values - mean)
    freedom = len(values) - _ORDER * len(series)

    def solved(penalty: float) -> tuple[float, float, float, Array]:
        factor = cholesky_banded(fit + penalty * bend)
        weights = cho_solve_banded((factor, False), target)
        cost = np.sum((basis @ weights + mean - values) ** 2)
        cost += penalty * np.sum((rough @ weights) ** 2) + 1e-300
        volume = 2 * np.log(factor[-1]).sum() - rough.shape[0] * np.log(penalty)
        return freedom * np.log(cost) + volume, penalty, cost, weights + mean

    _, penalty, cost, weights = min(map(solved, _PENALTIES), key=lambda each: each[0])
    pieces = np.split(weights, np.cumsum([each.shape[1] for each in bases])[:-1])
    curves = [BSpline(k, piece, _DEGREE) for k, piece in zip(knots, pieces, strict=True)]
    return Smoothed(curves, float(np.sqrt(cost / freedom)), spacing * penalty ** (0.5 / _ORDER))


def _knots(time: Array, spacing: float) -> Array:
    span = time[-1] - time[0]
    count = int(np.clip(round(span / spacing), 1, 4 * len(time)))
    knots: Array = time[0] + span / count * np.arange(-_DEGREE, count + _DEGREE + 1)
    knots[-_DEGREE - 1] = time[-1]  # Whatever the rounding.
    return knots


def _differences(size: int) -> Any:
    stencil = np.diff(np.eye(_ORDER + 1), _ORDER, axis=0)[0]
    return sparse.diags(list(stencil), list(range(_ORDER + 1)), (size - _ORDER, size))


def _bands(matrix: Any) -> Array:
    """Return the upper bands of its Gram matrix."""
    gram = matrix.T @ matrix
    return np.array([np.pad(gram.diagonal(k), (k, 0)) for k in range(_DEGREE, -1, -1)])
