"""Finds parameters that a free scale or offset of the states makes up for.

With `x: -a*x + b*u` and `y: c*x`, only b·c shows. A fit that allows for errors in the equations
gives those errors a size in the state's unit, and so seems to know the scale. This asks the
equations themselves.
"""

from __future__ import annotations

import casadi as ca
import numpy as np
from scipy.linalg import null_space, orth

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.model.batch import Batch
from ferro_learn_ros.model.machine import Machine

_POINTS = 48
_EXACT = 1e-9


def free_directions(
    machine: Machine, logged: list[int], states: Array, inputs: Array, values: Array, scale: Array
) -> Array:
    """Return such changes as columns, in units of `scale`, given the logged measurements."""
    x, u, p = machine.symbols()
    rates, seen = machine.system.dynamics(x, u, p, 0), machine.measure(x, u, p)[logged]
    both = ca.vertcat(rates, seen)
    by_state = ca.jacobian(both, x)
    scaled = by_state @ ca.diag(x) - ca.vertcat(ca.diag(rates), ca.SX(seen.numel(), x.numel()))
    table = ca.densify(ca.horzcat(ca.jacobian(both, p) @ ca.diag(ca.DM(scale)), scaled, by_state).T)
    some = slice(None, None, 1 + len(states) // _POINTS)
    (rows,) = Batch(ca.Function("symmetry", [x, u, p], [table]))(states[some], inputs[some], values)
    rows = np.nan_to_num(rows, posinf=0, neginf=0).reshape(len(rows), both.numel(), -1)
    rows = (rows / (np.abs(rows).max(axis=(0, 2), keepdims=True) + 1e-300)).reshape(
        -1, rows.shape[2]
    )
    lengths = np.linalg.norm(rows, axis=0)
    lengths[lengths < _EXACT] = 1.0
    moves = null_space(np.linalg.qr(rows / lengths, mode="r"), _EXACT)[: len(values)]
    moves = moves[:, np.linalg.norm(moves, axis=0) > 1e-6] / lengths[: len(values), None]
    return np.asarray(orth(moves, 1e-6)) if moves.size else moves
