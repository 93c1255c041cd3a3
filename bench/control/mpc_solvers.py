"""Solve time and cost: our iLQR step beside acados, IPOPT and do-mpc, on the same problems.

The problems are those that the loop met on the demo's course, tick after tick. Each solver starts
from its own last answer. acados and do-mpc are compared where they can be imported.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from unittest import mock

import casadi as ca
import numpy as np

from bench.baselines.solvers import Solver, Tick
from bench.baselines.solvers.ilqr import Ilqr, compiled
from bench.baselines.solvers.ipopt import Ipopt
from bench.trials import FIRST_SCORING_SEED, print_table
from ferro_learn_ros.control.ilqr import Problem
from ferro_learn_ros.control.mpc import Mpc
from ferro_learn_ros.control.reference.targets import STEPS
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.runtime import Loop
from ferro_learn_ros.sim import COURSES, ROBOTS, Robot, drive

STRETCH = 50
"""Ticks in a row that are solved. The whole course would take the slower solvers minutes."""
SETTLING = 10
"""Ticks at the start of a stretch that are not scored, while the warm start becomes its own."""


def record(robot: Robot, course: str, seed: int) -> tuple[Problem, list[Tick]]:
    """Drive a course, and return the MPC's problem and each tick's instance of it."""
    loop = Loop(robot.settings())
    loop.arm()
    problems, ticks, arguments = [], [], Mpc.arguments

    def noted(mpc: Mpc, *given: object) -> list[Array]:
        result = arguments(mpc, *given)
        problems.append(mpc.problem)
        ticks.append(Tick(*map(np.array, result), shift=1 / loop.rate / STEPS))
        return result

    with mock.patch.object(Mpc, "arguments", noted):
        drive(loop, robot, COURSES[course](robot), seed=seed, rate=loop.rate)
    return problems[0], ticks


def true_cost(problem: Problem) -> Callable[[Tick, Array, Array], float]:
    """Return the cost of following an answer in the model, so that unmet dynamics gain nothing.

    Every answer is held to its own states by the same feedback, that of our warm start. On ice,
    an open loop would magnify the small gaps that multiple shooting leaves between stages.
    """
    x, _, data, shared = problem.step.sx_in()
    n, m = x.numel(), problem.step.size1_in(1)
    planned, gain = ca.SX.sym("planned", n), ca.SX.sym("gain", m * n)
    held, lower, upper = (ca.SX.sym(name, m) for name in ("held", "lower", "upper"))
    u = ca.fmin(ca.fmax(held + gain.reshape((m, n)) @ (x - planned), lower), upper)
    after = problem.step(x, u, data, shared)
    cost = ca.sumsqr(problem.residual(x, u, after, data, shared)) / 2
    arguments = [x, planned, held, gain, data, shared, lower, upper]
    stage = ca.Function("stage", arguments, [after, cost])
    rollout = Kernel(compiled(stage.mapaccum("rollout", problem.horizon)))

    def score(tick: Tick, states: Array, inputs: Array) -> float:
        given = tick.plan[:, n + m :], tick.data, tick.shared, tick.lower, tick.upper
        total = rollout(tick.state, states[:-1], inputs, *given)[1].sum()
        return total if np.isfinite(total) else np.inf

    return score


def contenders(problem: Problem) -> Iterator[tuple[str, Solver]]:
    """Yield ours, then IPOPT run to convergence, then the others as they did best."""
    yield "Ours, one iLQR step", Ilqr(problem)
    yield "IPOPT, compiled, converged", Ipopt(problem, tol=1e-6, max_iter=100)
    yield "IPOPT, compiled, loose tolerance", Ipopt(problem, tol=1e-1, max_iter=30)
    yield "IPOPT, compiled, one iteration", Ipopt(problem, max_iter=1)
    if find_spec("acados_template"):
        from bench.baselines.solvers.acados import TUNINGS, Acados

        for name, options in TUNINGS.items():
            yield f"acados RTI, {name}", Acados(problem, **options)
    else:
        print("acados is left out: acados_template is not installed.\n")
    if find_spec("do_mpc"):
        from bench.baselines.solvers.do_mpc import DoMpc

        yield "do-mpc, loose tolerance", DoMpc(problem, tol=1e-1, max_iter=30)
    else:
        print("do-mpc is left out: it is not installed.\n")


def measure(solver: Solver, stretch: Sequence[Tick]) -> Iterator[tuple[float, tuple[Array, Array]]]:
    """Yield the CPU seconds and the answer of each tick."""
    for tick in stretch:
        solver.prepare(tick, tick is stretch[0])
        started = time.process_time()
        solver.solve()
        yield time.process_time() - started, solver.answer()


def compare(problem: Problem, stretches: Sequence[Sequence[Tick]]) -> list[list[str]]:
    solvers, score = dict(contenders(problem)), true_cost(problem)
    results: dict[str, list[tuple[float, float]]] = {name: [] for name in solvers}
    for stretch in stretches:  # Taking turns spreads any change in the machine's pace over all.
        for name, solver in solvers.items():
            answers = list(zip(stretch, measure(solver, stretch), strict=True))[SETTLING:]
            results[name] += [(took, score(tick, *answer)) for tick, (took, answer) in answers]

    seconds, costs = np.array(list(results.values())).transpose(2, 0, 1)
    best = costs.min(axis=0)  # The problem is not convex, so even a converged solver can be beaten.
    return [
        [
            name,
            f"{1e3 * np.median(took):.3f} / {1e3 * np.percentile(took, 99):.3f}",
            f"{np.median(took) / np.median(seconds[0]):.1f}",
            f"{cost.sum() / best.sum() - 1:.1%}",
            f"{np.median(cost / best) - 1:.2%}",
            f"{np.mean(cost <= 1.02 * best):.0%}",
        ]
        for name, took, cost in zip(solvers, seconds, costs, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--robot", choices=ROBOTS, default=next(iter(ROBOTS)))
    parser.add_argument("--course", choices=COURSES, default="demo")
    parser.add_argument("--seed", type=int, default=FIRST_SCORING_SEED)
    parser.add_argument("--stretches", type=int, default=20, help="spread evenly over the course")
    options = parser.parse_args()

    problem, ticks = record(ROBOTS[options.robot], options.course, options.seed)
    starts = np.linspace(0, len(ticks) - STRETCH, options.stretches + 1, dtype=int)[1:]
    rows = compare(problem, [ticks[start : start + STRETCH] for start in starts])
    print_table(
        f"{len(starts) * (STRETCH - SETTLING)} ticks of {options.robot} on {options.course}. "
        "Excess cost is over the best answer that any solver gave.",
        [
            "Solver",
            "CPU ms, median / p99",
            "Times ours",
            "Excess cost, total",
            "Excess cost, median",
            "Ticks within 2%",
        ],
        rows,
    )


if __name__ == "__main__":
    main()
