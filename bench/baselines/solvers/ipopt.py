"""IPOPT by multiple shooting, with every function and derivative compiled."""

from __future__ import annotations

import casadi as ca
import numpy as np

from bench.baselines.solvers import Tick, shifted
from bench.baselines.solvers.ilqr import compiled
from ferro_learn_ros.control.ilqr import Problem
from ferro_learn_ros.core.messages import Array

WARM_AND_QUIET = {
    "print_level": 0,
    "sb": "yes",
    "warm_start_init_point": "yes",
    "mu_init": 1e-5,
    "warm_start_bound_push": 1e-6,
    "warm_start_mult_bound_push": 1e-6,
    "nlp_scaling_method": "none",
    "fast_step_computation": "yes",
    "mumps_pivot_order": 0,
    "mumps_permuting_scaling": 0,
    "mumps_scaling": 0,
    "mumps_mem_percent": 100,
}
"""The last five spare the linear solver work that pays only on far larger problems."""


class Ipopt:
    """The unknowns are each stage's state and input, and then the last state."""

    def __init__(self, problem: Problem, **options: float) -> None:
        nlp, *derivatives = map(compiled, _functions(problem))
        settings = dict(zip(("grad_f", "jac_g", "hess_lag"), derivatives, strict=True))
        settings |= {"print_time": False, "no_nlp_grad": True, "calc_lam_p": False}
        solver = ca.nlpsol("ipopt", "ipopt", nlp, settings | {"ipopt": WARM_AND_QUIET | options})
        self._buffer, self.solve = solver.buffer()
        self._in = {name: np.zeros(solver.nnz_in(name)) for name in solver.name_in()}
        self._out = {name: np.zeros(solver.nnz_out(name)) for name in ("x", "lam_x", "lam_g")}
        for name, array in self._in.items():
            self._buffer.set_arg(solver.index_in(name), array.data)
        for name, array in self._out.items():
            self._buffer.set_res(solver.index_out(name), array.data)
        self._horizon, self._states = problem.horizon, problem.step.size1_in(0)

    def prepare(self, tick: Tick, first: bool) -> None:
        n, given = self._states, self._in
        if first:
            states, inputs = tick.guess()
        else:
            states, inputs = (shifted(part, tick.shift) for part in self.answer())
        states[0] = tick.state
        free = np.full_like(states, np.inf)
        given["x0"][:] = _join(states, inputs)
        given["lbx"][:] = _join(-free, np.broadcast_to(tick.lower, inputs.shape))
        given["ubx"][:] = _join(free, np.broadcast_to(tick.upper, inputs.shape))
        given["lbx"][:n] = given["ubx"][:n] = tick.state
        given["p"][:] = np.append(tick.data, tick.shared)
        given["lam_x0"][:] = 0 if first else self._out["lam_x"]
        given["lam_g0"][:] = 0 if first else self._out["lam_g"]

    def answer(self) -> tuple[Array, Array]:
        n, unknowns = self._states, self._out["x"].copy()
        stages = unknowns[:-n].reshape(self._horizon, -1)
        return np.vstack([stages[:, :n], unknowns[-n:]]), stages[:, n:]


def _join(states: Array, inputs: Array) -> Array:
    return np.append(np.hstack([states[:-1], inputs]), states[-1])


def _functions(problem: Problem) -> list[ca.Function]:
    """Return the problem and its derivatives, assembled by stage so that they compile quickly."""
    horizon = problem.horizon
    x, u, data, shared = problem.step.sx_in()
    n, both = x.numel(), ca.vertcat(x, u)
    after, multiplier = problem.step(x, u, data, shared), ca.SX.sym("multiplier", n)
    count = horizon * both.numel()

    def unpack(w, p):
        stages = w[:count].reshape((-1, horizon))
        split = horizon * data.numel()
        reached = ca.horzcat(stages[:n, 1:], w[count:])
        return stages, reached, p[:split].reshape((-1, horizon)), p[split:]

    sizes = {"w": count + n, "p": horizon * data.numel() + shared.numel()}
    w, p = (ca.SX.sym(*each) for each in sizes.items())
    stages, reached, *given = unpack(w, p)
    errors = ca.vec(problem.residual.map(horizon)(stages[:n, :], stages[n:, :], reached, *given))
    slopes, cost = ca.jacobian(errors, w), ca.sumsqr(errors) / 2
    objective = ca.Function("objective", [w, p], [cost])
    gradient = ca.Function("gradient", [w, p], [cost, ca.densify(slopes.T @ errors)])
    curvature = ca.Function("curvature", [w, p], [ca.triu(slopes.T @ slopes)])

    w, p = (ca.MX.sym(*each) for each in sizes.items())
    weight, multipliers = ca.MX.sym("weight"), ca.MX.sym("multipliers", n * horizon)
    stages, reached, *given = unpack(w, p)

    def each_stage(name, *results, multiplied=0):
        stage = ca.Function(name, [both, data, shared, multiplier], results, {"cse": True})
        return stage.map(horizon).call([stages, *given, multiplied])

    def diagonal(blocks, padding):
        return ca.diagcat(*ca.horzsplit_n(blocks, horizon), ca.MX(padding, n))

    (stepped,) = each_stage("step", after)
    also_stepped, blocks = each_stage("linearise", after, ca.jacobian(after, both))
    picks = ca.evalf(ca.jacobian(ca.vec(reached), w))
    # Without the dynamics' curvature, IPOPT is slower and often fails to converge on ice.
    bend = ca.triu(ca.hessian(ca.dot(multiplier, after), both)[0])
    (bends,) = each_stage("bend", bend, multiplied=multipliers.reshape((n, horizon)))
    hessian = weight * curvature(w, p) + diagonal(bends, n)
    jacobian = [ca.vec(also_stepped - reached), diagonal(blocks, 0) - picks]
    values = [objective(w, p), ca.vec(stepped - reached)]
    return [
        ca.Function("nlp", [w, p], values, ["x", "p"], ["f", "g"]),
        gradient,
        ca.Function("jacobian", [w, p], jacobian),
        ca.Function("hessian", [w, p, weight, multipliers], [hessian]),
    ]
