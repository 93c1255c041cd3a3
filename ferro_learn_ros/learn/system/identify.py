"""Fits a machine's parameters to its runs, by either method, and assesses both alike."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.learn.inference.symmetries import free_directions
from ferro_learn_ros.learn.inference.uncertainty import ParameterDiagnostics, assess_likelihood
from ferro_learn_ros.learn.inference.unit_box import Box
from ferro_learn_ros.learn.inference.well_posed import check_posed
from ferro_learn_ros.learn.result import Job, MethodSolution, Outcome, typical_of
from ferro_learn_ros.learn.shooting import diagnostics
from ferro_learn_ros.learn.shooting.continuation import relax, settle
from ferro_learn_ros.learn.shooting.gauss_newton import linearise
from ferro_learn_ros.learn.shooting.initial_states import fit_at
from ferro_learn_ros.learn.shooting.misfit_diagnosis import MILD, MisfitDiagnosis, diagnose
from ferro_learn_ros.learn.shooting.multistart import search
from ferro_learn_ros.learn.shooting.problem import ShootingProblem
from ferro_learn_ros.learn.shooting.report import sections_of
from ferro_learn_ros.learn.shooting.smooth_sign import with_smooth_signs
from ferro_learn_ros.learn.system.free_run_error import FreeRun, own_log_failure
from ferro_learn_ros.learn.system.output_error import (
    FOLLOWS,
    LEAST_GAIN,
    MOST_PARAMETERS,
    output_error_fit,
)
from ferro_learn_ros.learn.system.rollout_error import sample_interval
from ferro_learn_ros.learn.system.tracks import hidden_states
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.free_run import FittedMachine
from ferro_learn_ros.model.machine import Machine
from ferro_learn_ros.solve.comparison import compare

_MUCH_WORSE = 1.0
"""The share by which one free run must err more than another, to rule its values out."""
_REASONS = {
    "auto": "Multiple shooting was chosen: for ordinary differential equations it is as exact as "
    "the noise allows, and far quicker than a PINN.",
    "shooting": "Multiple shooting was asked for.",
    "pinn": "A physics-informed network was asked for.",
}


def identify(machine: Machine, runs: Sequence[Run], job: Job) -> Outcome:
    """Check that the problem is well posed, solve it, and assess the result."""
    findings = check_posed(machine, runs)
    with np.errstate(all="ignore"):
        machine = with_smooth_signs(machine, runs)
    problem = ShootingProblem(machine, runs)
    asked = "pinn" if job.search else job.method
    if asked == "auto":
        findings.append(Finding("method", "info", _REASONS[asked]))
    if asked == "pinn":
        from ferro_learn_ros.learn.pinn import fit_pinn

        outcome = assess_solution(problem, fit_pinn(machine, runs, job), job)
    else:
        with np.errstate(all="ignore"):  # A trial step may overflow, and is then refused.
            diagnosis, failures = _searched(problem, job)
            outcome = _outcome(diagnosis, asked, np.array(diagnosis.at.fit.history))
            findings += failures
    return replace(outcome, findings=[*findings, *outcome.findings])


def assess_solution(problem: ShootingProblem, solution: MethodSolution, job: Job) -> Outcome:
    """Assess a PINN's values as they are. Only the states and the noise are estimated anew."""
    with np.errstate(all="ignore"):
        fit = fit_at(problem, solution.values, np.concatenate(solution.states))
        diagnosis = diagnose(settle(problem, replace(fit, free=~fit.free)), job.progress)
        diagnosis = replace(diagnosis, converged=diagnosis.converged and solution.converged)
        outcome = _outcome(diagnosis, "pinn", solution.losses)
    codes = {each.code for each in outcome.findings}
    return replace(
        outcome,
        findings=[
            *outcome.findings,
            *(each for each in solution.findings if each.code not in codes),
        ],
        details={**outcome.details, **solution.details},
    )


def _searched(problem: ShootingProblem, job: Job) -> tuple[MisfitDiagnosis, list[Finding]]:
    """Search for the best fit. A driven machine with hidden states starts from its free run.

    States that are free to follow the data can lead a hidden one to where imperfect equations fit
    each step, and no longer the log. The values of the free run then stand.
    """
    near, first = None, _first_free_run(problem)

    def stands() -> tuple[MisfitDiagnosis, list[Finding]]:
        fixed = settle(problem, replace(fit, free=~fit.free))
        # A missing term is looked for step by step too, so it would mislead likewise.
        return replace(diagnose(fixed, job.progress), missing=None, converged=True), []

    if first:
        fit = fit_at(problem, first.model.values, np.concatenate(first.states))
        near = relax(linearise(problem, fit)).fit
        other = FreeRun.of(replace(first.model, values=near.values), first.runs)
        if not compare((other.relative_error, first.relative_error), _MUCH_WORSE).no_worse:
            return stands()
    diagnosis = diagnose(search(problem, job.seed, job.progress, near), job.progress)
    if not (run := _tuned_free_run(diagnosis)):
        return diagnosis, []
    if first and compare((first.relative_error, run.relative_error), LEAST_GAIN).better:
        return stands()
    if run.model.values is not diagnosis.values:
        seconds, rivals = max(r.duration for r in run.runs), [*diagnosis.rivals, diagnosis.values]
        diagnosis = replace(diagnosis, values=run.model.values, rivals=rivals, predicts=seconds)
    # Equations that nearly fit, or a template's, are only as sensitive as the machine itself.
    known = diagnosis.settled.worst < MILD or bool(problem.machine.file.template)
    return diagnosis, own_log_failure(run, sensitive_is_known=known)


def _first_free_run(problem: ShootingProblem) -> FreeRun | None:
    """Return the best one from the file's guesses, if one is needed and follows the logs."""
    machine, runs, values = problem.machine, problem.samples.runs, problem.machine.system.values()
    few = 0 < len(values) <= MOST_PARAMETERS
    if not (few and machine.file.inputs and hidden_states(machine, values, runs)):
        return None
    model = FittedMachine(machine, values, sample_interval(runs))
    run = FreeRun.of(output_error_fit(model, runs, np.ones(len(values), bool)).model, runs)
    return run if run.relative_error < FOLLOWS else None


def _tuned_free_run(diagnosis: MisfitDiagnosis) -> FreeRun | None:
    """Tune the equations for their free run, if they are imperfect."""
    problem, fit, settled = diagnosis.at.problem, diagnosis.at.fit, diagnosis.settled
    if (settled.exact and diagnosis.random) or diagnosis.wrong or diagnosis.event:
        return None
    if not 0 < fit.free.sum() <= MOST_PARAMETERS:
        return None
    samples, values = problem.samples, diagnosis.values
    runs = [
        replace(run, measured=np.where(np.isfinite(samples.despiked[rows]), run.measured, np.nan))
        for run, rows in zip(samples.runs, samples.slices, strict=True)
    ]
    step, typical = _longest_step(diagnosis), typical_of(fit.states)
    model = FittedMachine(problem.machine, values, step, None, typical)
    return output_error_fit(model, runs, fit.free)


def _longest_step(diagnosis: MisfitDiagnosis) -> float:
    problem, fit = diagnosis.at.problem, diagnosis.at.fit
    assert fit.parts is not None
    return problem.flow.longest_step(fit.states, fit.rows, fit.parts, problem.sizes(fit))


def _outcome(diagnosis: MisfitDiagnosis, asked: str, losses: Array) -> Outcome:
    problem, fit, misfit = diagnosis.at.problem, diagnosis.at.fit, diagnosis.settled.misfit
    assessment, wrong = _assess(diagnosis), diagnosis.wrong
    estimates = [
        replace(each, identified=each.identified and diagnosis.converged and not wrong)
        for each in assessment.estimates.values()
    ]
    last, logged = fit.layout[-1], np.flatnonzero(fit.used.any(axis=0))
    details = {
        "noise": {problem.machine.measured[i]: float(fit.noise[i]) for i in logged},
        "misfit": {problem.machine.measured[i]: float(misfit[i]) for i in logged},
        "terms": diagnostics.terms_of(diagnosis),
    }
    if not wrong:
        details["regimes"] = diagnostics.regimes_of(diagnosis)
    if diagnosis.event == "jump":
        details["stretches"] = diagnostics.segments_of(diagnosis, estimates)
    # What wrong equations do not show says nothing about the log.
    remarks = [each for each in assessment.findings if not wrong or each.code == "at_bound"]
    return Outcome(
        method="pinn" if asked == "pinn" else "shooting",
        parameters={
            name: estimates[index]
            for name, index in zip(problem.machine.file.parameters, last, strict=True)
        },
        converged=bool(diagnosis.converged and not wrong),
        findings=[*diagnostics.findings_of(diagnosis, estimates), *remarks],
        covariance=assessment.covariance[np.ix_(last, last)],
        longest_step=_longest_step(diagnosis),
        states=[fit.states[rows] for rows in problem.samples.slices],
        typical=typical_of(fit.states),
        details=details,
        sections=list(
            sections_of(diagnosis, estimates, assessment.covariance, losses, _REASONS[asked])
        ),
    )


def _assess(diagnosis: MisfitDiagnosis) -> ParameterDiagnostics:
    """Assess each value. Those that a parameter jumps to are told apart by a number."""
    parameters, names = [], []
    for each in diagnosis.at.problem.parameters(diagnosis.at.fit):
        names.append(each.name)
        number = names.count(each.name)
        parameters.append(replace(each, name=each.name + f" ({number})" * (number > 1)))
    problem, values, likelihood = diagnosis.at.problem, diagnosis.values, diagnosis.likelihood
    if not diagnosis.settled.white and 0 < len(values) == diagnosis.at.fit.layout.shape[1]:
        states, scale = diagnosis.at.fit.states, Box.of(parameters).scale(values)
        logged = np.flatnonzero(problem.samples.seen.any(axis=0)).tolist()
        likelihood = likelihood.without(
            free_directions(problem.machine, logged, states, problem.samples.inputs, values, scale)
        )
    return assess_likelihood(
        parameters, values, likelihood, diagnosis.alternatives, diagnosis.zeroed
    )
