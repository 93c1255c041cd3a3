"""One box-constrained iLQR iteration with a line search, as a single CasADi function.

A controller that runs far faster than its plan changes needs one iteration a tick: each starts
from the last one's answer. It has no open-ended loop, so its time is bounded.
"""

from __future__ import annotations

from dataclasses import dataclass

import casadi as ca

from ferro_learn_ros.model.symbolic import clip, dense_function

_STEP_SIZES = (1.0, 0.3, 0.03)
"""The smallest is for a robot at rest: if no step is taken, nothing changes by the next tick."""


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

    It maps (start, guess, stage data, shared data, lower, upper) to (plan, cost). A plan's
    column holds the stage's state, its input and its feedback gain. The guess is such a plan too,
    and is rolled out under its own feedback: with tyres near their limit, the same torques from a
    slightly different start lead somewhere else entirely. The cost never
    exceeds the guess's.
    """
    stage = _Stage(problem)
    horizon, n, m = problem.horizon, stage.x.numel(), stage.u.numel()
    start = ca.MX.sym("start", n)
    guess = ca.MX.sym("guess", n + m + m * n, horizon)
    data = ca.MX.sym("data", stage.data.numel(), horizon)
    shared = ca.MX.sym("shared", stage.shared.numel())
    lower, upper = ca.MX.sym("lower", m), ca.MX.sym("upper", m)

    # Stages are called in loops rather than unrolled, which keeps the C code quick to compile.
    linearise = stage.forward(jacobian=True).mapaccum(horizon)
    reached, rolled, costs, jacobians = linearise(start, guess, 0, 0, data, shared, lower, upper)

    backward = stage.backward()
    along = [each[:, ::-1] for each in (rolled, reached, jacobians, data)]
    final = ca.DM.zeros(backward.size1_in(0))
    _, changes, gains = backward.mapaccum(horizon)(final, *along, shared, lower, upper)
    changes, gains = changes[:, ::-1], gains[:, ::-1]

    given = [start, ca.vertcat(rolled, gains), changes, data, shared, lower, upper]
    best, least = _line_search(stage, given, _STEP_SIZES)(*given, rolled, ca.sum2(costs))
    arguments = [start, guess, data, shared, lower, upper]
    return ca.Function("ilqr", arguments, [ca.vertcat(best, gains), least])


def _line_search(stage: _Stage, like: list[ca.MX], sizes: tuple[float, ...]) -> ca.Function:
    """Return (*like, plan, cost) -> the first step's plan and cost that are better, else those."""
    given = [ca.MX.sym("given", each.sparsity()) for each in like]
    forward = stage.forward(jacobian=False).mapaccum(stage.problem.horizon)
    _, tried, costs = forward(*given[:3], sizes[0], *given[3:])
    old, new = [ca.MX.sym("plan", tried.sparsity()), ca.MX.sym("cost")], [tried, ca.sum2(costs)]
    better = new[1] < old[1]
    best = [ca.if_else(better, *pair) for pair in zip(new, old, strict=True)]
    if len(sizes) > 1:
        keep = ca.Function("keep", [*given, *old], old)
        go_on = ca.Function.if_else("go_on", keep, _line_search(stage, like, sizes[1:]))
        best = go_on(better, *given, *best)
    return ca.Function("search", [*given, *old], list(best))


class _Stage:
    """The three passes' work at one stage."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        sizes = [problem.step.size1_in(i) for i in range(4)]
        self.x, self.u, self.data, self.shared = (ca.SX.sym("stage", size) for size in sizes)
        self.lower, self.upper = (ca.SX.sym("bound", sizes[1]) for _ in range(2))
        self.after = problem.step(self.x, self.u, self.data, self.shared)
        self.jacobian = ca.jacobian(self.after, ca.vertcat(self.x, self.u))

    def forward(self, *, jacobian: bool) -> ca.Function:
        """Follow a plan under its feedback, with a share of a change to its inputs."""
        n, m = self.x.numel(), self.u.numel()
        planned, held = ca.SX.sym("planned", n), ca.SX.sym("held", m)
        gain, change, size = ca.SX.sym("gain", m, n), ca.SX.sym("change", m), ca.SX.sym("size")
        u = clip(held + size * change + gain @ (self.x - planned), self.lower, self.upper)
        residual = self.problem.residual(self.x, self.u, self.after, self.data, self.shared)
        results = [self.after, ca.vertcat(self.x, self.u), ca.sumsqr(residual) / 2]
        results += [_flat(self.jacobian)] if jacobian else []
        arguments = [self.x, ca.veccat(planned, held, gain), change, size, self.data, self.shared]
        results = ca.substitute(results, [self.u], [u])
        return dense_function("forward", [*arguments, self.lower, self.upper], results)

    def backward(self) -> ca.Function:
        """Carry the quadratic cost-to-go one stage back, and find that stage's policy."""
        n = self.x.numel()
        after = ca.SX.sym("after", n)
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
        q_uu, q_ux = hessian[n:, n:], hessian[n:, :n]

        change, gain = _box_qp(q_uu, gradient[n:], q_ux, self.lower - self.u, self.upper - self.u)
        new_slope = gradient[:n] + gain.T @ (gradient[n:] + q_uu @ change) + q_ux.T @ change
        new_triangle = ca.triu(ca.densify(hessian[:n, :n] + q_ux.T @ gain))
        arguments = [
            _flat(slope, triangle),
            _flat(self.x, self.u),
            after,
            _flat(jacobian),
            self.data,
        ]
        return dense_function(
            "backward",
            [*arguments, self.shared, self.lower, self.upper],
            [_flat(new_slope, new_triangle), change, ca.vec(gain)],
        )


def _box_qp(
    hessian: ca.SX, gradient: ca.SX, cross: ca.SX, lower: ca.SX, upper: ca.SX
) -> tuple[ca.SX, ca.SX]:
    """Minimise a quadratic in a box by two projected Newton steps.

    Returns the minimiser, and its gain on the state. The box holds zero, the present input.
    """

    def solve(free: ca.SX, pinned: ca.SX, more: ca.SX) -> ca.SX:
        reduced = hessian * (free @ free.T) + ca.diag(1 - free)
        right = ca.diag(free) @ ca.horzcat(gradient + hessian @ pinned, more)
        return -ca.ldl_solve(ca.densify(right), *ca.ldl(reduced, False))

    # First hold the inputs that press against a bound, then also those that would cross one.
    free = ca.if_else(gradient > 0, lower, -upper) < 0
    first = solve(free, ca.SX.zeros(free.shape), ca.SX(free.numel(), 0))
    free *= ca.logic_and(first > lower, first < upper)
    pinned = (1 - free) * clip(first, lower, upper)
    second = solve(free, pinned, cross)
    return clip(pinned + second[:, 0], lower, upper), second[:, 1:]


def _flat(*matrices: ca.SX) -> ca.SX:
    return ca.vertcat(*(entry for matrix in matrices for entry in matrix.nonzeros()))
