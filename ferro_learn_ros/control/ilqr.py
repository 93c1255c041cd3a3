"""One box-constrained iLQR iteration with a line search, as a single CasADi function.

A controller that runs far faster than its plan changes needs one iteration a tick: each starts
from the last one's answer. The function has no branches, so it always takes the same time.
"""

from __future__ import annotations

from dataclasses import dataclass

import casadi as ca

_STEP_SIZES = (1.0, 0.3)


@dataclass(frozen=True)
class Problem:
    """Minimise the sum of |residual|² / 2 over the horizon, with each input inside its bounds."""

    step: ca.Function
    """(state, input, stage data, shared data) -> next state."""
    residual: ca.Function
    """(state, input, next state, stage data, shared data) -> weighted errors."""
    horizon: int


def build_iteration(problem: Problem) -> ca.Function:
    """Return the iteration, which takes and gives one column a stage.

    It maps (start, inputs, stage data, shared data, lower, upper, damping) to (inputs, states,
    cost). `damping` penalises each input's change from its guess. The cost never rises.
    """
    stage = _Stage(problem)
    horizon = problem.horizon
    start = ca.MX.sym("start", stage.x.numel())
    guess = ca.MX.sym("guess", stage.u.numel(), horizon)
    data = ca.MX.sym("data", stage.data.numel(), horizon)
    shared = ca.MX.sym("shared", stage.shared.numel())
    lower, upper, damping = (ca.MX.sym(name, stage.u.numel()) for name in ("lo", "hi", "damping"))

    # Stages are called in loops rather than unrolled, which keeps the C code quick to compile.
    linearise = stage.linearise().mapaccum(horizon)
    reached, inputs, jacobians, costs = linearise(start, guess, data, shared, lower, upper)
    states = ca.horzcat(start, reached[:, :-1])

    backward = stage.backward()
    along = [each[:, ::-1] for each in (states, inputs, reached, jacobians, data)]
    final = ca.DM.zeros(backward.size1_in(0))
    _, policy = backward.mapaccum(horizon)(final, *along, shared, lower, upper, damping)
    policy = policy[:, ::-1]

    best = [inputs, reached, ca.sum2(costs)]
    forward = stage.forward().mapaccum(horizon)
    for size in _STEP_SIZES:
        ahead, tried, costs = forward(
            start, states, inputs, policy, data, shared, lower, upper, size
        )
        better = ca.sum2(costs) < best[2]
        trial = [tried, ahead, ca.sum2(costs)]
        best = [ca.if_else(better, new, old) for new, old in zip(trial, best, strict=True)]
    return ca.Function("ilqr", [start, guess, data, shared, lower, upper, damping], best)


class _Stage:
    """The three passes' work at one stage."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        sizes = [problem.step.size1_in(i) for i in range(4)]
        self.x, self.u, self.data, self.shared = (ca.SX.sym("stage", size) for size in sizes)
        self.lower, self.upper = (ca.SX.sym("bound", sizes[1]) for _ in range(2))
        self.after = problem.step(self.x, self.u, self.data, self.shared)
        self.jacobian = ca.jacobian(self.after, ca.vertcat(self.x, self.u))

    def linearise(self) -> ca.Function:
        """Roll the guess out, and keep the dynamics' Jacobian."""
        guess = ca.SX.sym("guess", self.u.numel())
        results = [self.after, self.u, ca.vertcat(*self.jacobian.nonzeros())]
        results.append(self._cost(self.u, self.after))
        results = ca.substitute(results, [self.u], [self._clip(guess)])
        arguments = [self.x, guess, self.data, self.shared, self.lower, self.upper]
        return _function("linearise", arguments, results)

    def backward(self) -> ca.Function:
        """Carry the quadratic cost-to-go one stage back, and find that stage's policy."""
        n, m = self.x.numel(), self.u.numel()
        after, damping = ca.SX.sym("after", n), ca.SX.sym("damping", m)
        jacobian = ca.SX.sym("jacobian", self.jacobian.sparsity())
        slope, triangle = ca.SX.sym("slope", n), ca.SX.sym("curvature", ca.Sparsity.upper(n))

        # Gauss-Newton in (x, u, after), then the chain rule through after = step(x, u).
        residual = self.problem.residual(self.x, self.u, after, self.data, self.shared)
        direct = ca.jacobian(residual, ca.vertcat(self.x, self.u))
        onward = ca.jacobian(residual, after)
        curvature = ca.triu2symm(triangle) + onward.T @ onward
        cross = (direct.T @ onward) @ jacobian
        gradient = direct.T @ residual + jacobian.T @ (slope + onward.T @ residual)
        hessian = direct.T @ direct + cross + cross.T + jacobian.T @ (curvature @ jacobian)
        hessian = ca.triu2symm(ca.triu(hessian))
        q_uu, q_ux = hessian[n:, n:] + ca.diag(damping), hessian[n:, :n]

        change, gain = _box_qp(q_uu, gradient[n:], q_ux, self.lower - self.u, self.upper - self.u)
        new_slope = gradient[:n] + gain.T @ (gradient[n:] + q_uu @ change) + q_ux.T @ change
        new_triangle = ca.triu(ca.densify(hessian[:n, :n] + q_ux.T @ gain))
        arguments = [_flat(slope, triangle), self.x, self.u, after, _flat(jacobian), self.data]
        return _function(
            "backward",
            [*arguments, self.shared, self.lower, self.upper, damping],
            [_flat(new_slope, new_triangle), ca.veccat(change, gain)],
        )

    def forward(self) -> ca.Function:
        """Apply the policy, with a given share of its open-loop change."""
        n, m = self.x.numel(), self.u.numel()
        planned, size = ca.SX.sym("planned", n), ca.SX.sym("size")
        change, gain = ca.SX.sym("change", m), ca.SX.sym("gain", m, n)
        u = self._clip(self.u + size * change + gain @ (self.x - planned))
        after = self.problem.step(self.x, u, self.data, self.shared)
        arguments = [self.x, planned, self.u, ca.veccat(change, gain), self.data, self.shared]
        return _function(
            "forward", [*arguments, self.lower, self.upper, size], [after, u, self._cost(u, after)]
        )

    def _clip(self, u: ca.SX) -> ca.SX:
        return ca.fmin(ca.fmax(u, self.lower), self.upper)

    def _cost(self, u: ca.SX, after: ca.SX) -> ca.SX:
        return ca.sumsqr(self.problem.residual(self.x, u, after, self.data, self.shared)) / 2


def _box_qp(
    hessian: ca.SX, gradient: ca.SX, cross: ca.SX, lower: ca.SX, upper: ca.SX
) -> tuple[ca.SX, ca.SX]:
    """Minimise a quadratic in a box: pin the inputs that leave it, and solve again for the rest.

    Returns the minimiser, and its gain on the state.
    """
    unbounded = -ca.ldl_solve(gradient, *ca.ldl(hessian, False))
    free = ca.logic_and(unbounded > lower, unbounded < upper)
    pinned = (1 - free) * ca.fmin(ca.fmax(unbounded, lower), upper)
    reduced = hessian * (free @ free.T) + ca.diag(1 - free)
    right = ca.diag(free) @ ca.horzcat(gradient + hessian @ pinned, cross)
    solution = -ca.ldl_solve(ca.densify(right), *ca.ldl(reduced, False))
    return ca.fmin(ca.fmax(pinned + solution[:, 0], lower), upper), solution[:, 1:]


def _flat(*matrices: ca.SX) -> ca.SX:
    return ca.vertcat(*(entry for matrix in matrices for entry in matrix.nonzeros()))


def _function(name: str, arguments: list[ca.SX], results: list[ca.SX]) -> ca.Function:
    return ca.Function(name, arguments, [ca.densify(each) for each in results], {"cse": True})
