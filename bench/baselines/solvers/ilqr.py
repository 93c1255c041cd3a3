"""Our solver, exactly as the loop ran it."""

from __future__ import annotations

import casadi as ca

from bench.baselines.solvers import Tick
from ferro_learn_ros.control.ilqr import Problem, build_iteration
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.model.codegen import compile_function
from ferro_learn_ros.model.kernel import Kernel


def compiled(function: ca.Function) -> ca.Function:
    result = compile_function(function)
    if result is None:
        raise SystemExit("This benchmark needs a C compiler.")
    return result


class Ilqr:
    """One iteration a tick. Unlike the others, its time includes loading the problem."""

    def __init__(self, problem: Problem) -> None:
        self._iterate = Kernel(compiled(build_iteration(problem)))

    def prepare(self, tick: Tick, _first: bool) -> None:
        self._tick = tick

    def solve(self) -> None:
        self._plan, _ = self._iterate(*self._tick[:-1])

    def answer(self) -> tuple[Array, Array]:
        return self._tick._replace(plan=self._plan).guess()
