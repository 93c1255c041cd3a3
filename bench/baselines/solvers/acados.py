"""The real-time iteration of acados, with Gauss-Newton Hessians."""

from __future__ import annotations

import contextlib
import sys
import tempfile
from pathlib import Path

import casadi as ca
import numpy as np
from acados_template import AcadosOcp, AcadosOcpSolver, get_acados_path

from bench.baselines.solvers import Tick, shifted
from ferro_learn_ros.control.ilqr import Problem
from ferro_learn_ros.core.messages import Array

TUNINGS = {
    "HPIPM": {"hpipm_mode": "SPEED_ABS", "qp_solver_tol_comp": 1e-4, "qp_solver_mu0": 0.01},
    "DAQP": {"qp_solver": "FULL_CONDENSING_DAQP"},
}
"""The fastest found. Partial condensing and QP warm starts gained nothing; damping and shorter
steps raised the median cost. DAQP needs acados built with it."""
if not (Path(get_acados_path()) / "lib" / "libdaqp.so").exists():
    del TUNINGS["DAQP"]


class Acados:
    """Our cost also reads the next state, which a stage of acados cannot.

    Putting the dynamics in the cost would double its work. So the errors that read the next state
    are charged a stage later, and the state carries the few old values that they also read.
    """

    def __init__(self, problem: Problem, **options: object) -> None:
        self._horizon, self._states = problem.horizon, problem.step.size1_in(0)
        ocp, self._carried = _formulate(problem)
        settings = {
            "N_horizon": problem.horizon,
            "tf": 1.0,
            "cost_scaling": np.ones(problem.horizon + 1),
            "integrator_type": "DISCRETE",
            "nlp_solver_type": "SQP_RTI",
            "hessian_approx": "GAUSS_NEWTON",
        }
        for name, value in (settings | options).items():
            setattr(ocp.solver_options, name, value)
        ocp.code_gen_opts.ext_fun_compile_flags = (
            "-O2 -march=native -fno-math-errno -fno-semantic-interposition"
        )
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
            ocp.code_gen_opts.code_export_directory = folder
            ocp.code_gen_opts.json_file = f"{folder}/ocp.json"
            self._solver = AcadosOcpSolver(ocp, verbose=False)
        self.solve = self._solver.solve

    def prepare(self, tick: Tick, first: bool) -> None:
        solver = self._solver
        if first:
            states, inputs = tick.guess()
        else:
            states, inputs = (shifted(part, tick.shift) for part in self.answer())
        states[0] = tick.state
        states = np.hstack([states, np.vstack([tick.state, states[:-1]])[:, self._carried]])
        solver.set_flat("x", states.ravel())
        solver.set_flat("u", inputs.ravel())
        for k in range(self._horizon + 1):
            now = min(k, self._horizon - 1)
            parts = tick.data[now], tick.data[k - 1], tick.shared
            solver.set(k, "p", np.concatenate(parts))
            if k < self._horizon:
                solver.set(k, "lbu", tick.lower)
                solver.set(k, "ubu", tick.upper)
        solver.set(0, "lbx", states[0])
        solver.set(0, "ubx", states[0])

    def answer(self) -> tuple[Array, Array]:
        states = self._solver.get_flat("x").reshape(self._horizon + 1, -1)
        return states[:, : self._states], self._solver.get_flat("u").reshape(self._horizon, -1)


def _formulate(problem: Problem) -> tuple[AcadosOcp, list[int]]:
    x, u, data, shared = problem.step.sx_in()
    n, m = x.numel(), u.numel()
    after, last_data = ca.SX.sym("after", n), ca.SX.sym("last_data", data.numel())
    errors = ca.vertsplit(problem.residual(x, u, after, data, shared))
    late = ca.vertcat(*(error for error in errors if ca.depends_on(error, after)))
    prompt = ca.vertcat(*(error for error in errors if not ca.depends_on(error, after)))
    if ca.depends_on(late, u):
        raise ValueError("An error reads both the input and the next state; carry the input too.")
    carried = [i for i in range(n) if ca.depends_on(late, x[i])]
    old = ca.SX.sym("old", len(carried))
    (late,) = ca.substitute([late], [x[carried], after, data], [old, x, last_data])

    ocp = AcadosOcp()
    model, cost, bounds = ocp.model, ocp.cost, ocp.constraints
    model.name = "tracking"
    model.x, model.u = ca.vertcat(x, old), u
    model.p = ca.vertcat(data, last_data, shared)
    model.disc_dyn_expr = ca.cse(ca.vertcat(problem.step(x, u, data, shared), x[carried]))
    ocp.parameter_values = np.ones(model.p.numel())
    for stage, residual in {"_0": prompt, "": ca.vertcat(late, prompt), "_e": late}.items():
        setattr(model, f"cost_y_expr{stage}", residual)
        setattr(cost, f"cost_type{stage}", "NONLINEAR_LS")
        setattr(cost, f"W{stage}", np.eye(residual.numel()))
        setattr(cost, f"yref{stage}", np.zeros(residual.numel()))
    bounds.x0 = np.zeros(model.x.numel())
    bounds.idxbu, bounds.lbu, bounds.ubu = np.arange(m), -np.ones(m), np.ones(m)
    return ocp, carried
