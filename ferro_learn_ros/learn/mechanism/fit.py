"""Fits a mechanism: by inverse dynamics first, and then by shooting where that can do better.

Shooting takes the inputs as exact and the states as noisy. A real arm is the other way round, with
fine encoders and rough torques, and there the inverse dynamics are the better estimator.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ferro_learn_ros.calibrate.initial_guess.initialiser import Initialiser, mechanism_of
from ferro_learn_ros.calibrate.initial_guess.inverse_dynamics_fit import InverseDynamicsFit
from ferro_learn_ros.calibrate.machine.sensor_noise import Signals
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.system_file import SystemFile
from ferro_learn_ros.learn.mechanism.base_parameters import with_base_parameters
from ferro_learn_ros.learn.mechanism.couplings import with_coupling
from ferro_learn_ros.learn.mechanism.direct_fit import direct_outcome
from ferro_learn_ros.learn.result import Job, Outcome
from ferro_learn_ros.learn.system.identify import identify
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.machine import Machine
from ferro_learn_ros.solve.comparison import compare
from ferro_learn_ros.templates.machines import machine_of

_ROUGH = 3.0
"""Times what the states' noise explains. With more error, it is the efforts that are rough."""
_QUICK, _TOO_SLOW = 5e6, 2e8
"""Operations times states times samples: shooting takes seconds, or takes many minutes."""
_MARGIN = 0.1
"""By which refining may raise the efforts' error, for the first estimate minimises just that."""
_EVENTS = ("parameter_jump", "external_force")


@dataclass(frozen=True)
class FirstEstimate:
    """Where a fit starts."""

    file: SystemFile
    machine: Machine
    """With the estimate as its values."""
    initialiser: Initialiser | None = None
    fit: InverseDynamicsFit | None = None


@np.errstate(all="ignore")  # A trial step may overflow, and is then refused.
def first_estimate(file: SystemFile, machine: Machine, runs: Sequence[Run]) -> FirstEstimate:
    """Return it. The file's guesses stay unless the logs show all states that forces depend on."""
    if not (machine.system.parameters and (mechanism := mechanism_of(file))):
        return FirstEstimate(file, machine)
    initialiser = Initialiser(machine, mechanism)
    if not (found := initialiser.fit(runs)):
        return FirstEstimate(file, machine)
    return FirstEstimate(file, machine.starting_at(initialiser.values(found)), initialiser, found)


def refine(first: FirstEstimate, runs: Sequence[Run], job: Job) -> tuple[FirstEstimate, Outcome]:
    """Fit the parameters. Also return the start, whose file may have gained a coupling."""
    if not (first.initialiser and first.fit):
        return first, identify(first.machine, runs, job)
    rough, findings = _efforts_are_rough(first, runs), []
    if rough and (coupled := with_coupling(first.file, first.machine, first.fit)):
        findings.append(coupled[1])
        first = first_estimate(coupled[0], machine_of(coupled[0]), runs)
    machine, initialiser, found = first.machine, first.initialiser, first.fit
    if not (initialiser and found):
        return first, identify(machine, runs, job)
    work = machine.system.dynamics.n_instructions() * len(machine.file.states)
    work *= sum(len(run.time) for run in runs)
    outcome, auto = None, job.method == "auto" and not job.search
    if job.method == "inverse_dynamics":
        outcome = direct_outcome(machine, initialiser, runs, found, corrected=not rough)
    elif not auto or work < (_QUICK if rough else _TOO_SLOW):
        outcome = identify(machine, runs, job)
    if outcome is None or (auto and rough and _is_worse(outcome, first)):
        outcome = direct_outcome(machine, initialiser, runs, found)
    details = dict(outcome.details)
    if name := initialiser.class_model:
        message = (
            f"The fit started from the first estimate of the {name} class model, which was "
            "trained in simulation. The values and their intervals come from the logs."
        )
        findings.append(Finding("class_model", "info", message))
        details["first_estimate"] = {each.name: each.value for each in machine.system.parameters}
    outcome = replace(outcome, findings=[*findings, *outcome.findings], details=details)
    return first, with_base_parameters(machine, initialiser.dynamics, outcome)


def _errors(first: FirstEstimate, values: Array, points: Array | None = None) -> Array:
    assert first.initialiser is not None
    assert first.fit is not None
    errors = first.initialiser.dynamics.errors(
        first.fit.points if points is None else points, values
    )
    return first.fit.averaged(errors)


def _efforts_are_rough(first: FirstEstimate, runs: Sequence[Run]) -> bool:
    """Add the measurements' noise to them once more, to see what it does to the efforts."""
    assert first.initialiser
    rng, values = np.random.default_rng(0), first.machine.system.values()
    noise = Signals.of(first.machine, runs).noise
    assert noise is not None
    noisier = [replace(run, measured=rng.normal(run.measured, noise)) for run in runs]
    errors = _errors(first, values)
    added = _errors(first, values, np.concatenate(first.initialiser.pieces(noisier))) - errors
    ratios = np.linalg.norm(errors, axis=0) / (np.linalg.norm(added, axis=0) + 1e-300)
    return bool(np.median(ratios) > _ROUGH)


def _is_worse(outcome: Outcome, first: FirstEstimate) -> bool:
    if any(each.code in _EVENTS for each in outcome.findings):  # One set of values cannot fit it.
        return False
    refined = np.array([outcome.parameters[name].value for name in first.machine.file.parameters])
    after, before = (_errors(first, each) for each in (refined, first.machine.system.values()))
    scale = np.linalg.norm(before, axis=0) + 1e-300
    return not (outcome.converged and compare((after / scale, before / scale), _MARGIN).no_worse)
