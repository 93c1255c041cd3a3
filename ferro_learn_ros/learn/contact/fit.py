"""Fits a contact machine's parameters: a smoothed cost first, and then the exact one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import casadi as ca
import numpy as np

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.learn.contact.data import ROUNDS, Data
from ferro_learn_ros.learn.contact.diagnostics import assess, widened
from ferro_learn_ros.learn.contact.matching import Matching
from ferro_learn_ros.learn.result import DivergedError, Job, Outcome
from ferro_learn_ros.learn.shooting.windows import RolloutWindows
from ferro_learn_ros.learn.training.levenberg_marquardt import minimise
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.contact.batch import Steps
from ferro_learn_ros.model.contact.machine import ContactMachine
from ferro_learn_ros.model.contact.smoothing import anneal, cloud_size
from ferro_learn_ros.solve.comparison import compare

_SMOOTHED_STEPS, _EXACT_STEPS = 1000, 12_000
"""The most that one evaluation of each cost takes. Longer logs are sampled."""
_ITERATIONS = 30
_HORIZON, _HORIZON_STEPS, _HORIZON_ROUNDS = 1.5, 40_000, 3
"""The same for whole rollouts, which last about this many s at most."""
_FEWEST_ROLLOUTS = 10
_FINER = 3
"""Steps that may replace one. They tell apart the impacts of a clatter."""
_CLEAR_GAIN = 2.0
"""Standard errors, between rollouts."""


@np.errstate(all="ignore")
def fit_contact(
    machine: ContactMachine, runs: Sequence[Run], job: Job, learner: str | None = None
) -> Outcome:
    """Fit the machine, and assess the result."""
    if job.method == "pinn" or job.search:
        raise InputError("a PINN is smooth, and cannot follow an impact. Leave --method out.")
    if machine.unknown and not learner:
        name = machine.file.states[machine.unknown[0]]
        raise InputError(f"equations: '{name}' has none. Add it, or pass --learner lagrangian.")
    try:
        if not learner:
            return _fit_parameters(machine, runs, job)
        from ferro_learn_ros.learn.contact.networks import learn_through_contact

        return learn_through_contact(machine, runs, job, learner)
    except (DivergedError, np.linalg.LinAlgError):
        message = (
            "The fit met numbers that are not finite. Check that the equations and the gaps are "
            "defined wherever the logs go, and that the logs have no wild values."
        )
        return Outcome(learner or "shooting", {}, False, [Finding("diverged", "error", message)])


def _fit_parameters(machine: ContactMachine, runs: Sequence[Run], job: Job) -> Outcome:
    data, rng = Data.of(machine, runs), np.random.default_rng(job.seed)
    windows, values = data.windows().within(_EXACT_STEPS), machine.system.values()
    smoothing = ROUNDS * cloud_size(len(values)) * min(windows.steps, _SMOOTHED_STEPS)
    steps = Steps(machine.mechanism, (smoothing, _ITERATIONS // 2 * windows.steps))
    windows = replace(windows, stepper=steps)

    job.progress("Searching a smoothed cost", 0.0)
    values = data.searched(windows.within(_SMOOTHED_STEPS), values, rng)
    matching = Matching(windows, data.states[windows.first], values, data.bounds)
    stage = partial(job.progress, "Matching trajectories")
    minimise(matching, 0 * values, _ITERATIONS, decay=0, progress=stage)
    outcome = assess("shooting", matching)
    if outcome.converged and matching.beyond_noise.any() and outcome.covariance is not None:
        job.progress("Matching whole rollouts", 0.0)
        # As widely as single windows disagree.
        spread = np.sqrt(np.diag(outcome.covariance) * len(windows.first))
        spread *= [each.identified for each in outcome.parameters.values()]
        values, longest = _for_rollouts(data, steps, matching.values, spread, rng)
        outcome = replace(_moved(outcome, values), longest_step=longest)
    return widened(outcome, matching)


def _for_rollouts(
    data: Data, steps: Steps, values: Array, spread: Array, rng: np.random.Generator
) -> tuple[Array, float]:
    """Return the values and the longest step that best predict the positions over whole runs.

    Where rigid contact is only near the truth, no values are right, and those that match short
    windows best need not predict best. Whole rollouts are chaotic, so only smoothing can descend.
    """
    machine, windows = data.machine, replace(data.windows(_HORIZON), stepper=steps)
    windows = windows.within(_HORIZON_STEPS)
    x, u, p = machine.symbols()
    moving = ca.which_depends(machine.measure(x, u, p), x[list(machine.mechanism.speeds)], 1, True)
    positional = ~np.array(moving) & data.samples.seen.any(axis=0)
    if len(windows.first) < _FEWEST_ROLLOUTS or not (positional.any() and spread.any()):
        return values, math.inf
    # Measurements that share a unit are one distance, so a level that barely moves has little
    # weight.
    units = np.array([machine.file.units.get(name, name) for name in machine.measured])
    groups = [positional & (units == unit) for unit in np.unique(units[positional])]

    def misses(cloud: Array, windows: RolloutWindows) -> Array:
        squares = np.nan_to_num(data.errors(windows, cloud)) ** 2
        each = [np.sqrt(squares[..., group].sum(axis=3)).sum(axis=2) for group in groups]
        return np.asarray(np.stack(each, axis=2) / windows.counts[:, None])

    finer, longest = replace(windows, parts=_FINER * windows.parts), math.inf
    (before,), (other,) = (misses(values[None], each) for each in (windows, finer))
    unit = before.std(axis=0) + 1e-12  # So a distance that is mostly chance has less weight.
    # The best values depend on the step, so that is chosen first.
    if np.sum(other / unit) < np.sum(before / unit):
        # With a little to spare, or a rounded dt would take one step more.
        longest = 1.01 * float(np.median(data.samples.steps) / finer.parts[0])
        windows, before = finer, other

    def costs(cloud: Array) -> Array:
        return np.asarray(np.sum(misses(cloud, windows) / unit, axis=(1, 2)))

    found = anneal(costs, values, data.bounds, rng, rounds=_HORIZON_ROUNDS, spread=spread)
    after, before = (np.sum(e / unit, axis=1) for e in (misses(found[None], windows)[0], before))
    return found if compare((after, before)).surely_better(_CLEAR_GAIN) else values, longest


def _moved(outcome: Outcome, values: Array) -> Outcome:
    """Return it at other values. Both ways of fitting are fair, so their gap is uncertainty too."""
    assert outcome.covariance is not None
    shift = values - [each.value for each in outcome.parameters.values()]
    covariance = outcome.covariance + np.diag(shift**2)
    each = zip(outcome.parameters.items(), values, np.sqrt(np.diag(covariance)), strict=True)
    moved = {name: replace(old, value=float(new), std=float(std)) for (name, old), new, std in each}
    return replace(outcome, parameters=moved, covariance=covariance)
