"""Says in words and plain data what a finished fit found."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from itertools import pairwise
from typing import Any

import casadi as ca
import numpy as np

from ferro_learn_ros.core.errors import listing
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Estimate
from ferro_learn_ros.learn.shooting.external_forces import contacts_of, forces_of
from ferro_learn_ros.learn.shooting.misfit_diagnosis import MILD, MisfitDiagnosis
from ferro_learn_ros.learn.shooting.parameter_jumps import edges_of
from ferro_learn_ros.learn.shooting.samples import Samples

_NOTICEABLE = 0.01
"""A misfit that real machines seldom get under."""
_ROUNDING = 1e-5
"""A misfit that is only the integrator's, in data without noise."""
_WHOLE = 0.99
"""A misfit that is no better than a constant's."""
_HINT = 0.7
"""Of the misfit: what a missing term must explain to be named."""
_OUTLIER = 5.0
"""Standard deviations."""
_STEP = 0.3
"""Of its range. An input that moves this far between two samples is likely a command."""


def findings_of(diagnosis: MisfitDiagnosis, estimates: Sequence[Estimate]) -> Iterator[Finding]:
    """Yield what the residuals and the events show. `estimates` has one for each value."""
    at, machine = diagnosis.at, diagnosis.at.problem.machine
    inputs = at.problem.samples.inputs
    steps = np.abs(np.diff(inputs, axis=0)) > _STEP * np.ptp(inputs, axis=0)
    hint = " If inputs were held between samples, as by a controller, add `hold: true`."
    for each in _misfit(diagnosis):
        yield replace(
            each, message=each.message + hint * bool(steps.any() and not machine.file.hold)
        )
    if not diagnosis.converged:
        message = (
            "The search stopped short of a minimum, so no model is saved. Narrow the bounds or "
            "give guesses, and soften any sharp step in the equations."
        )
        yield Finding("not_converged", "error", message)
    if diagnosis.event == "jump":
        yield from _jumps(diagnosis, estimates)
    if diagnosis.event == "force":
        contacts = [each for each in regimes_of(diagnosis) if each["regime"] == "contact"]
        times = ", ".join(f"{each['start']:.3g} to {each['end']:.3g} s" for each in contacts[:5])
        message = (
            f"A force that the equations lack acted from {times}"
            f"{' and later' * (len(contacts) > 5)}. The parameters come from the rest. If nothing "
            "touched the machine, a term is missing."
        )
        yield Finding("external_force", "warning", message)
    if diagnosis.zeroed:
        terms = terms_of(diagnosis)
        message = (
            f"The data show no effect of {listing(terms['inactive'])}: set to zero. "
            f"Active: {listing(terms['active'])}."
        )
        yield Finding("inactive_terms", "info", message)
    outliers = (np.abs(at.errors.misses) > _OUTLIER * at.fit.noise * at.fit.noise_scale).sum(axis=0)
    if diagnosis.settled.exact and outliers.sum() > 1e-3 * at.fit.used.sum():
        where = listing(
            name for name, count in zip(machine.measured, outliers, strict=True) if count
        )
        message = f"{outliers.sum()} values of {where} lie far from the rest, and count for little."
        yield Finding("outliers", "info", message)


def terms_of(diagnosis: MisfitDiagnosis) -> dict[str, list[str]]:
    """Return the names of the active and the inactive parameters."""
    names = [each.name for each in diagnosis.at.problem.parameters(diagnosis.at.fit)]
    active = dict.fromkeys(name for i, name in enumerate(names) if i not in diagnosis.zeroed)
    return {"active": [*active], "inactive": [n for n in dict.fromkeys(names) if n not in active]}


def segments_of(diagnosis: MisfitDiagnosis, estimates: Sequence[Estimate]) -> list[dict[str, Any]]:
    """Return the parameters that held in each segment between jumps."""
    fit, problem = diagnosis.at.fit, diagnosis.at.problem
    names, samples = list(problem.machine.file.parameters), problem.samples
    cuts = sorted({*edges_of(fit), *(run.start for run in samples.slices), len(samples.time)})
    return [
        {
            **_span(samples, first, last),
            "parameters": {
                name: asdict(estimates[index])
                for name, index in zip(names, fit.layout[first], strict=True)
            },
        }
        for first, last in pairwise(cuts)
    ]


def regimes_of(diagnosis: MisfitDiagnosis) -> list[dict[str, Any]]:
    """Return contacts of `free` motion and of `contact`, with each contact's largest force."""
    at, samples = diagnosis.at, diagnosis.at.problem.samples
    contacts = {each.start: each for each in contacts_of(at)} if diagnosis.event == "force" else {}
    ends = {each.stop for each in contacts.values()}
    cuts = sorted({*contacts, *ends, *(run.start for run in samples.slices), len(samples.time)})
    regimes = []
    for first, last in pairwise(cuts):
        regime = {**_span(samples, first, last), "regime": "free"}
        if first in contacts:
            regime |= {"regime": "contact", "peak": _peak(diagnosis, contacts[first])}
        if regime["end"] > regime["start"]:
            regimes.append(regime)
    return regimes


def _span(samples: Samples, first: int, last: int) -> dict[str, Any]:
    index = next(i for i, run in enumerate(samples.slices) if first < run.stop)
    end = samples.time[min(last, samples.slices[index].stop - 1)]
    name = {"run": samples.runs[index].name} if len(samples.runs) > 1 else {}
    return {**name, "start": float(samples.time[first]), "end": float(end)}


def _peak(diagnosis: MisfitDiagnosis, rows: slice) -> dict[str, float]:
    """Return a push at its largest: as each state's extra rate, and as the inputs that equal it."""
    at, machine = diagnosis.at, diagnosis.at.problem.machine
    driven, forces = at.problem.machine.driven, forces_of(at)
    row = rows.start + np.argmax(np.abs(forces[rows] / at.problem.sizes(at.fit))[:, driven].max(1))
    force = forces[row, driven]
    peak = {machine.file.states[i]: float(each) for i, each in zip(driven, force, strict=True)}
    if machine.file.inputs:
        x, u, p = machine.symbols()
        gain = ca.Function("gain", [x, u, p], [ca.jacobian(machine.system.dynamics(x, u, p, 0), u)])
        gains = gain(at.fit.states[row], at.problem.samples.inputs[row], at.fit.rows[row]).full()
        gains = np.nan_to_num(gains[driven])
        inputs, _, rank, _ = np.linalg.lstsq(gains, force, rcond=None)
        if rank == len(inputs) and np.allclose(gains @ inputs, force, atol=0.1 * abs(force).max()):
            peak |= dict(zip(machine.file.inputs, inputs.tolist(), strict=True))
    return peak


def _jumps(diagnosis: MisfitDiagnosis, estimates: Sequence[Estimate]) -> Iterator[Finding]:
    fit, problem = diagnosis.at.fit, diagnosis.at.problem
    for edge in edges_of(fit):
        pairs = zip(problem.machine.file.parameters, *fit.layout[edge - 1 : edge + 1], strict=True)
        changes = [
            f"{name} went from {estimates[before].value:.4g} to {estimates[after].value:.4g}"
            for name, before, after in pairs
            if before != after
        ]
        span = _span(problem.samples, edge, edge)
        place = f"{span['start']:.4g} s" + (f" of {span['run']}" if "run" in span else "")
        message = (
            f"At {place}, {' and '.join(changes)}. Each segment was fitted, and the model takes "
            "the last. If the machine did not change, a term is missing."
        )
        yield Finding("parameter_jump", "warning", message)


def _misfit(diagnosis: MisfitDiagnosis) -> Iterator[Finding]:
    settled, problem = diagnosis.settled, diagnosis.at.problem
    if settled.white or settled.misfit.max() < _ROUNDING:
        return
    worst = int(np.argmax(settled.misfit))
    share, name = settled.misfit[worst], problem.machine.measured[worst]
    amount = f"{100 * share:.2g}% of" if share < _WHOLE else "all of"
    size = f"Beyond white noise, the equations miss {name} by {amount} its spread."
    fix = "Look for a missing term or state, a wrong sign, a delay, or bounds that are too narrow."
    units = "Is time in seconds, and is each column in the unit that the equations take?"
    if diagnosis.missing and diagnosis.missing.share > _HINT:
        terms = " and ".join(
            f"{'a constant' if term == '1' else term} in the equation of {to}"
            for to, term in diagnosis.missing.terms
        )
        fix = f"A term like {terms} would explain {diagnosis.missing.share:.0%} of that."
    if diagnosis.random and settled.exact:
        message = (
            f"The errors in {name} follow one another briefly, as filtered noise does. The "
            "intervals allow for it."
        )
        yield Finding("correlated_residuals", "info" if share < MILD else "warning", message)
    elif diagnosis.random:
        message = (
            f"{size} It looks like random pushes, as from noise in an input. The fit and its "
            "intervals allow for them."
        )
        yield Finding("disturbances", "info", message)
    elif diagnosis.wrong:
        message = f"{size} They do not describe this machine, so no model is saved. {fix}"
        yield Finding("poor_fit", "error", f"{message} {units}")
    elif share >= _NOTICEABLE:
        message = f"{size} Take the values as effective ones; their intervals are widened. {fix}"
        yield Finding("poor_fit", "warning", message)
    else:
        yield Finding("correlated_residuals", "info", f"{size} The intervals allow for it.")
