"""Tunes a controller's gains by differentiating through its rollout in a plant's model."""

from __future__ import annotations

import math
from collections.abc import Callable

import casadi as ca
import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.learn.training.levenberg_marquardt import Linearised, minimise
from ferro_learn_ros.model.kernel import Kernel

_ITERATIONS = 15
_RESTRAINT = 1e-3
"""The share of the first cost that a gain pays for going most of its way. So one without effect
stays where it is."""


def tune(
    errors: ca.Function, start: Array, widest: float, progress: Callable[[float], None]
) -> Array:
    """Return the gains that minimise |errors(gains)|², each within a factor `widest` of `start`."""
    free = ca.MX.sym("free", len(start))
    gains = start * ca.exp(math.log(widest) * ca.tanh(free))
    size = math.sqrt(_RESTRAINT) * float(ca.norm_fro(errors(start)))
    misses = ca.vertcat(ca.vec(errors(gains)), size * free)
    values = Kernel(ca.Function("values", [free], [misses]))
    slopes = ca.densify(ca.jtimes(misses, free, ca.DM.eye(len(start)), False))
    both = Kernel(ca.Function("both", [free], [misses, slopes]))

    def problem(point: Array) -> Linearised:
        here, jacobian = both(point)
        return Linearised(
            hessian=jacobian @ jacobian.T,
            gradient=jacobian @ here,
            cost=float(here @ here),
            count=len(here),
            misfit=float(np.sqrt(np.mean(here**2))),
            cost_at=lambda other: float(np.sum(values(other)[0] ** 2)),
        )

    found = minimise(problem, np.zeros(len(start)), _ITERATIONS, decay=0, progress=progress)
    tuned: Array = start * widest ** np.tanh(found.unknowns)
    return tuned
