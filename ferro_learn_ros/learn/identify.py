"""Fits a machine's parameters to its runs, by either method, and judges the result one way."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ferro_learn_ros.learn.judging.uncertainty import judge_parameters
from ferro_learn_ros.learn.outcome import Job, Outcome
from ferro_learn_ros.learn.shooting.descent import linearise
from ferro_learn_ros.learn.shooting.problem import Problem
from ferro_learn_ros.learn.shooting.search import relax, settle
from ferro_learn_ros.learn.shooting.start import first_fit, fit_at
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.machine import Machine


@np.errstate(all="ignore")
def identify(machine: Machine, runs: Sequence[Run], job: Job) -> Outcome:
    """Fit and judge."""
    problem = Problem(machine, runs)
    if job.method == "pinn" or job.search:
        from ferro_learn_ros.learn.pinn import fit_pinn

        method, solution = "pinn", fit_pinn(machine, runs, job)
        fit = fit_at(problem, solution.values, np.concatenate(solution.states))
        fit = replace(fit, free=~fit.free)
    else:
        method = "shooting"
        fit = first_fit(problem, machine.system.values(), np.full(len(machine.file.states), 0.1))
        fit = relax(linearise(problem, fit)).fit
    settled = settle(problem, fit)
    at, fit = settled.best, settled.best.fit
    present = np.hstack(
        [fit.used, np.broadcast_to(problem.samples.linked[:, None], fit.states.shape)]
    )
    rows = np.where(present, at.mended[1], np.nan)
    judged = judge_parameters(machine.system.parameters, fit.values, at.by_values[1], rows)
    return Outcome(
        method,
        judged.estimates,
        settled.converged,
        judged.findings,
        judged.covariance,
        problem.flow.longest_step(fit.states, fit.rows, fit.parts, problem.sizes(fit)),
        details={
            "misfit": float(settled.misfit.max()),
            "white": settled.white,
            "steps": len(problem.losses),
        },
    )
