"""A step, and an MPC step if asked, as one C file that needs only libm, and no heap."""

from __future__ import annotations

import re

import casadi as ca

from ferro_learn_ros.control.ilqr import Problem, build_iteration
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.export.request import STEP_OPTIONS, Export, Request
from ferro_learn_ros.export.source import fill
from ferro_learn_ros.export.step import Step
from ferro_learn_ros.model.system import Variable

SUFFIX = ".c"
OPTIONS = (*STEP_OPTIONS, "mpc", "float32")


def export(request: Request) -> Export:
    if request.mpc and request.interpolate:
        raise InputError("--mpc holds each input for a step. Leave --interpolate out.")
    return request.of_step(lambda step: render(step, request.mpc, float32=request.float32))


def render(step: Step, horizon: int = 0, *, float32: bool = False) -> bytes:
    """Return the file, with an MPC over `horizon` steps unless that is zero."""
    if horizon and not step.inputs:
        raise InputError("--mpc: this model has no input to control. Leave --mpc out.")
    real = "float" if float32 else "double"
    generator = ca.CodeGenerator("model.c", {"casadi_real": real, "with_export": False})
    functions = {"step": _named("ferro_step", step.function)}
    if horizon:
        functions["mpc"] = _named("ferro_mpc", _tracking(step, horizon))
    for function in functions.values():
        generator.add(function)
    return fill(
        "model.c.jinja",
        real=real,
        dt=step.dt,
        horizon=horizon,
        states=list(map(_comment, step.states)),
        inputs=list(map(_comment, step.inputs)),
        generated=generator.dump(),
        **functions,
    )


def _tracking(step: Step, horizon: int) -> ca.Function:
    """Return (state, plan, reference, weights, lower, upper) -> (plan, cost)."""
    n, m = len(step.states), len(step.inputs)
    x, u, after = ca.SX.sym("x", n), ca.SX.sym("u", m), ca.SX.sym("after", n)
    wished, weights = ca.SX.sym("wished", n + m), ca.SX.sym("weights", n + m)
    errors = weights * (ca.vertcat(after, u) - wished)
    problem = Problem(
        ca.Function("step", [x, u, wished, weights], [step.function(x, u)]),
        ca.Function("residual", [x, u, after, wished, weights], [errors]),
        horizon,
    )
    return build_iteration(problem)


def _named(name: str, function: ca.Function) -> ca.Function:
    arguments = function.sx_in() if function.is_a("SXFunction") else function.mx_in()
    return ca.Function(name, arguments, [ca.densify(each) for each in function.call(arguments)])


def _comment(variable: Variable) -> str:
    """Spell a name and a unit so that neither can end the comment in which they stand."""
    text = f"{variable.name}, {variable.unit}" if variable.unit else variable.name
    return re.sub(r"[^\w ,./^()·-]", "_", text)
