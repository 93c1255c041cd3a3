"""do-mpc as its manual sets it up: IPOPT with exact Hessians, not compiled."""

from __future__ import annotations

import warnings

import casadi as ca
import numpy as np

from bench.baselines.solvers import Tick
from bench.baselines.solvers.ipopt import WARM_AND_QUIET
from ferro_learn_ros.control.ilqr import Problem
from ferro_learn_ros.core.messages import Array

# do-mpc calls NumPy on CasADi values, which newer releases of CasADi warn about.
warnings.filterwarnings("ignore", category=FutureWarning, module="casadi")
with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # It warns of each optional package that it lacks.
    import do_mpc


class DoMpc:
    """It starts from its last solution and multipliers by itself."""

    def __init__(self, problem: Problem, **options: float) -> None:
        model = do_mpc.model.Model("discrete")
        kinds = {"x": "_x", "u": "_u", "stage": "_tvp", "shared": "_tvp"}
        for i, (name, kind) in enumerate(kinds.items()):
            model.set_variable(kind, name, problem.step.size_in(i))
        x, u, given = model.x["x"], model.u["u"], (model.tvp["stage"], model.tvp["shared"])
        after = problem.step(x, u, *given)
        model.set_rhs("x", after)
        model.set_expression("cost", ca.sumsqr(problem.residual(x, u, after, *given)) / 2)
        model.setup()

        self._mpc = mpc = do_mpc.controller.MPC(model)
        mpc.settings.n_horizon, mpc.settings.t_step = problem.horizon, 1.0
        mpc.settings.store_lagr_multiplier, mpc.settings.store_solver_stats = False, []
        mpc.settings.nlpsol_opts = {"print_time": False, "ipopt": WARM_AND_QUIET | options}
        mpc.set_objective(lterm=model.aux["cost"], mterm=ca.DM(0))
        mpc.set_rterm(u=0.0)
        self._given = mpc.get_tvp_template()
        mpc.set_tvp_fun(lambda _: self._given)
        mpc.setup()
        mpc.set_initial_guess()

    def prepare(self, tick: Tick, first: bool) -> None:
        mpc, self._state = self._mpc, tick.state
        for k, row in enumerate(tick.data):
            self._given["_tvp", k] = np.append(row, tick.shared)
            mpc.lb_opt_x["_u", k, 0], mpc.ub_opt_x["_u", k, 0] = tick.lower, tick.upper
        if first:
            states, inputs = tick.guess()
            for k, state in enumerate(states):
                mpc.opt_x_num["_x", k, 0, -1] = state
            for k, row in enumerate(inputs):
                mpc.opt_x_num["_u", k, 0] = row

    def solve(self) -> None:
        self._mpc.make_step(self._state)

    def answer(self) -> tuple[Array, Array]:
        found = self._mpc.opt_x_num
        return ca.hcat(found["_x", :, 0, -1]).full().T, ca.hcat(found["_u", :, 0]).full().T
