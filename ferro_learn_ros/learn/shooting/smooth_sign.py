"""Replaces `sign`, as in dry friction, with a steep `tanh` for the length of a fit.

A step has no slope that shows what moving it would do, and a state that sticks at it chatters.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import casadi as ca
import numpy as np

from ferro_learn_ros.learn.shooting.initial_states import first_fit
from ferro_learn_ros.learn.shooting.problem import ShootingProblem
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.batch import Batch
from ferro_learn_ros.model.expression import CASADI, NAME, evaluate
from ferro_learn_ros.model.machine import Machine, namespace

_EDGE = 1e-3
"""Of the argument's RMS. A wider edge lets a stuck body creep, and a narrower one is stiffer."""


def with_smooth_signs(machine: Machine, runs: Sequence[Run]) -> Machine:
    """Return the machine with a steep `tanh` for each `sign` of a state in the file's equations."""
    file = machine.file
    texts = " ".join([*file.definitions.values(), *file.equations.values()])
    if file.template or "sign" not in NAME.findall(texts):
        return machine
    problem, (x, u, p) = ShootingProblem(machine, runs), machine.symbols()
    rough = first_fit(problem, machine.system.values(), np.ones(len(file.states)))

    def sign(argument: ca.SX) -> ca.SX:
        along = Batch(ca.Function("argument", [x, u, p], [ca.densify(argument)]))
        size = math.sqrt(np.mean(along(rough.states, problem.samples.inputs, rough.rows)[0] ** 2))
        if ca.depends_on(argument, x) and 0 < size < math.inf:
            return ca.tanh(argument / (_EDGE * size))
        return ca.sign(argument)

    names, functions = namespace(file, x, u, p), {**CASADI, "sign": sign}
    for name, text in file.definitions.items():
        names[name] = evaluate(text, names, f"definitions.{name}", functions)
    rates = [evaluate(file.equations[s], names, f"equations.{s}", functions) for s in file.states]
    return machine.with_rates(ca.Function("rates", [x, u, p], [ca.vertcat(*rates)], {"cse": True}))
