"""Assesses and reports a fit of the inverse dynamics, where that is the final one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ferro_learn_ros.calibrate.initial_guess.initialiser import Initialiser
from ferro_learn_ros.calibrate.initial_guess.inverse_dynamics_fit import InverseDynamicsFit
from ferro_learn_ros.core.charts import Chart, Section, Series
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.learn.inference.uncertainty import assess_parameters
from ferro_learn_ros.learn.result import Outcome, typical_of
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.machine import Machine
from ferro_learn_ros.model.propagation import Propagator

_MOST_POINTS = 6000
_WRONG = 0.5
"""Of the efforts' size. A real arm's friction leaves a tenth."""
_METHOD = (
    "The efforts were fitted along the measured motion, by inverse dynamics. That suits rough "
    "efforts and long logs. `--method shooting` simulates the motion instead."
)


def direct_outcome(
    machine: Machine,
    initialiser: Initialiser,
    runs: Sequence[Run],
    first: InverseDynamicsFit,
    *,
    corrected: bool = False,
) -> Outcome:
    """Fit more of the logs than the `first` fit did, and assess the result.

    The class model may have `corrected` the values, for the bias that noisy states give them.
    """
    dynamics, file = initialiser.dynamics, machine.file
    found = dynamics.fit(initialiser.pieces(runs, _MOST_POINTS), first.place) or first
    values = initialiser.values(found) if corrected else dynamics.values(found.place)
    rows = found.weighted()
    assessment = assess_parameters(
        machine.system.parameters, values, rows[:, :, 1:] / dynamics.prior_std, rows[:, :, 0]
    )
    states, unforced = found.points[:, : len(file.states)], found.points.copy()
    unforced[:, len(file.states) : len(file.states) + len(file.inputs)] = 0.0
    needed, errors = (
        found.averaged(dynamics.errors(each, values)) for each in (unforced, found.points)
    )
    names, sizes = file.states[-errors.shape[1] :], np.sqrt(np.mean(errors**2, axis=0))
    findings = [Finding("method", "info", _METHOD), *assessment.findings]
    if wrong := bool(np.linalg.norm(errors) > _WRONG * np.linalg.norm(needed)):
        message = (
            "The equations miss the efforts by over half their size, so no model is saved. Check "
            "the columns' order, signs and units, and that the efforts are those at the joints."
        )
        findings = [Finding("poor_fit", "error", message)]
    estimates = {
        n: replace(e, identified=e.identified and not wrong)
        for n, e in assessment.estimates.items()
    }
    return Outcome(
        "inverse_dynamics",
        estimates,
        not wrong,
        findings,
        assessment.covariance,
        longest_step=_longest_step(machine, found.points, values),
        typical=typical_of(states),
        details={"effort_error": dict(zip(names, sizes.tolist(), strict=True))},
        sections=[_section(names, needed, errors, sizes)],
    )


def _longest_step(machine: Machine, points: Array, values: Array) -> float:
    """Return a step that is stable near these poses, at rest, where friction is stiffest."""
    propagator, n = Propagator(machine), len(machine.file.states)
    model = np.append(np.zeros(len(propagator.driven)), values)
    for point in points[:: 1 + len(points) // 20].copy():
        point[list(machine.velocities.values())] = 0.0
        propagator.linearise(point[:n], point[n : n + len(machine.file.inputs)], model)
    return min(1 / max(propagator.rate, 1e-9), 0.01)


def _section(names: Sequence[str], needed: Array, errors: Array, sizes: Array) -> Section:
    windows = np.arange(float(len(errors)))
    charts = [
        Chart(
            f"Effort on {name}",
            "window",
            [Series("equations", windows, own), Series("log", windows, own - error, "dots")],
        )
        for name, own, error in zip(names, needed.T, errors.T, strict=True)
    ]
    table = [
        ("Effort on", "RMS error"),
        *((n, f"{s:.3g}") for n, s in zip(names, sizes, strict=True)),
    ]
    return Section("Efforts", "Each is the mean over a short window of the log.", charts, table)
