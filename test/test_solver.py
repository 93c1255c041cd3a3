"""The iLQR iteration against SciPy, and its compiled form against its interpreted one."""

import casadi as ca
import numpy as np
import pytest
from scipy.optimize import least_squares

from ferro_learn_ros.control.ilqr import Problem, build_iteration
from ferro_learn_ros.model.codegen import cache_folder, compile_function
from ferro_learn_ros.model.kernel import Kernel

HORIZON, START = 12, np.array([1.0, -0.5])
TARGETS = np.sin(np.arange(HORIZON) / 3)


def problem(gravity):
    """A pendulum with two motors, whose cost couples a state with the next."""
    x, u, after = ca.SX.sym("x", 2), ca.SX.sym("u", 2), ca.SX.sym("after", 2)
    target, weight = ca.SX.sym("target"), ca.SX.sym("weight")
    step = x + 0.2 * ca.vertcat(x[1] + 0.3 * u[1], u[0] + u[1] - gravity * ca.sin(x[0]))
    residual = ca.vertcat(weight * (after[0] - target), after[1] - x[1], 0.2 * u)
    return Problem(
        ca.Function("step", [x, u, target, weight], [step]),
        ca.Function("residual", [x, u, after, target, weight], [residual]),
        HORIZON,
    )


def optimum(task, limit):
    inputs, state, errors = ca.SX.sym("inputs", 2, HORIZON), START, []
    for k, target in enumerate(TARGETS):
        after = task.step(state, inputs[:, k], target, 3.0)
        errors.append(task.residual(state, inputs[:, k], after, target, 3.0))
        state = after
    function = ca.Function("errors", [ca.vec(inputs)], [ca.vertcat(*errors)])
    guess, bounds = np.zeros(2 * HORIZON), (-limit, limit)
    return least_squares(lambda z: function(z).full().ravel(), guess, bounds=bounds, ftol=1e-12)


def iterate(function, limit, count):
    kernel, plan, costs = Kernel(function), np.zeros((HORIZON, 8)), []
    for _ in range(count):
        plan, cost = kernel(START, plan, TARGETS[:, None], 3.0, -limit, limit)
        costs.append(cost[0])
    return plan[:, 2:4], costs


def test_one_iteration_solves_a_linear_problem_exactly():
    inputs, costs = iterate(build_iteration(problem(0.0)), 100.0, 1)
    best = optimum(problem(0.0), 100.0)
    assert inputs.ravel() == pytest.approx(best.x, abs=1e-4)
    assert costs[0] == pytest.approx(best.cost, rel=1e-8)


@pytest.mark.parametrize("limit", [0.5, 1.5])
def test_iterations_reach_a_bounded_nonlinear_optimum_and_never_climb(limit):
    inputs, costs = iterate(build_iteration(problem(2.0)), limit, 15)
    assert np.abs(inputs).max() == pytest.approx(limit)
    assert np.all(np.diff(costs) <= 1e-12)
    assert costs[-1] == pytest.approx(optimum(problem(2.0), limit).cost, rel=0.01)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return cache_folder()


@pytest.mark.usefixtures("cache")
def test_compiled_code_gives_the_same_plan_and_is_reused_without_a_compiler(monkeypatch):
    function = build_iteration(problem(2.0))
    expected = iterate(function, 1.0, 3)[0]
    assert iterate(compile_function(function), 1.0, 3)[0] == pytest.approx(expected, abs=1e-10)
    monkeypatch.setenv("CC", "no-such-compiler")
    assert compile_function(build_iteration(problem(2.0))) is not None
    assert compile_function(build_iteration(problem(2.5))) is None


def test_a_damaged_library_is_built_again_rather_than_loaded(cache):
    function = build_iteration(problem(1.0))
    compile_function(function)
    (library,) = cache.glob("*.so")
    whole = library.read_bytes()
    library.unlink()  # It is loaded, so it must not be changed in place.
    library.write_bytes(whole[: len(whole) // 2])
    assert compile_function(function) is not None
    assert len(library.read_bytes()) == len(whole)
