"""A step, and an MPC step if asked, as one C file that needs only libm, and no heap."""

from __future__ import annotations

import math
import re

import casadi as ca

from ferro_learn_ros.control.ilqr import Problem, build_iteration
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.export.request import STEP_OPTIONS, Export, Request
from ferro_learn_ros.export.source import fill
from ferro_learn_ros.export.step import Step
from ferro_learn_ros.model.contact.machine import ContactMachine
from ferro_learn_ros.model.system import Parameter, Variable
from ferro_learn_ros.store.machine import MachineBundle

SUFFIX = ".c"
OPTIONS = (*STEP_OPTIONS, "mpc", "float32")


def export(request: Request) -> Export:
    if request.mpc and request.interpolate:
        raise InputError("--mpc holds each input for a step. Leave --interpolate out.")
    bundle = request.bundle
    adaptive = bundle if request.mpc and isinstance(bundle, MachineBundle) else None
    if adaptive and isinstance(adaptive.machine, ContactMachine):
        adaptive = None
    return request.of_step(
        lambda step: render(step, request.mpc, adaptive, float32=request.float32)
    )


def render(
    step: Step, horizon: int = 0, adaptive: MachineBundle | None = None, *, float32: bool = False
) -> bytes:
    """Return the file, with an MPC over `horizon` steps unless that is zero.

    With `adaptive`, the bundle that the step came from, the MPC also takes its parameters.
    """
    if horizon and not step.inputs:
        raise InputError("--mpc: this model has no input to control. Leave --mpc out.")
    real = "float" if float32 else "double"
    generator = ca.CodeGenerator("model.c", {"casadi_real": real, "with_export": False})
    functions = {"step": _named("ferro_step", step.function)}
    if horizon:
        functions["mpc"] = _named("ferro_mpc", _tracking(step, horizon, adaptive))
    for function in functions.values():
        generator.add(function)
    return fill(
        "model.c.jinja",
        real=real,
        dt=step.dt,
        horizon=horizon,
        states=list(map(_comment, step.states)),
        inputs=list(map(_comment, step.inputs)),
        parameters=list(map(_comment, adaptive.system.parameters if adaptive else ())),
        fitted=adaptive.values.tolist() if adaptive else [],
        generated=generator.dump(),
        **functions,
    )


def _tracking(step: Step, horizon: int, adaptive: MachineBundle | None) -> ca.Function:
    """Return (state, plan, reference, weights, lower, upper, parameters) -> (plan, cost)."""
    n, m = len(step.states), len(step.inputs)
    x, u, after = ca.SX.sym("x", n), ca.SX.sym("u", m), ca.SX.sym("after", n)
    desired, weights = ca.SX.sym("desired", n + m), ca.SX.sym("weights", n + m)
    errors = weights * (ca.vertcat(after, u) - desired)
    values, end = ca.SX(0, 1), step.function(x, u)
    if adaptive:
        values, end = ca.SX.sym("values", len(adaptive.values)), x
        for _ in range(parts := max(1, math.ceil(step.dt / adaptive.longest_step - 1e-9))):
            end = adaptive.system.step(end, u, values, 0, step.dt / parts)
    shared = ca.vertcat(weights, values)
    problem = Problem(
        ca.Function("step", [x, u, desired, shared], [end]),
        ca.Function("residual", [x, u, after, desired, shared], [errors]),
        horizon,
    )
    iteration = build_iteration(problem)
    start, plan, reference, _, lower, upper = iteration.mx_in()
    both = ca.MX.sym("weights", n + m), ca.MX.sym("values", values.numel())
    results = iteration(start, plan, reference, ca.vertcat(*both), lower, upper)
    return ca.Function("mpc", [start, plan, reference, both[0], lower, upper, both[1]], results)


def _named(name: str, function: ca.Function) -> ca.Function:
    arguments = function.sx_in() if function.is_a("SXFunction") else function.mx_in()
    return ca.Function(name, arguments, [ca.densify(each) for each in function.call(arguments)])


def _comment(variable: Variable | Parameter) -> str:
    """Spell a name and a unit so that neither can end the comment in which they stand."""
    text = f"{variable.name}, {variable.unit}" if variable.unit else variable.name
    return re.sub(r"[^\w ,./^()·-]", "_", text)
