"""Checks that a system can be fitted at all, before any fitting."""

from __future__ import annotations

from collections.abc import Sequence

import casadi as ca
import numpy as np

from ferro_learn_ros.core.errors import InputError, listing
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.machine import Machine


def check_posed(machine: Machine, runs: Sequence[Run]) -> list[Finding]:
    """Refuse what cannot be fitted, and return what will limit the fit."""
    file = machine.file
    if machine.unknown:
        names = [file.states[index] for index in machine.unknown]
        raise InputError(
            f"equations: {listing(names)} has none. Add its time derivative, as in "
            f"'{names[0]}: 0', or have it learned with --learner."
        )
    findings = []
    if not file.template and (file.units or any(each.unit for each in file.parameters.values())):
        from ferro_learn_ros.learn.inference.units import check_units  # pint is slow to load.

        findings += check_units(file)
    counts = sum(np.isfinite(run.measured).sum(axis=0) for run in runs)
    unknowns = len(file.parameters) + len(file.states) * len(runs)
    if np.sum(counts) <= unknowns:
        raise InputError(
            f"the logs hold {np.sum(counts)} measured values, too few for {unknowns} parameters "
            "and starting states. Log for longer, and check `segment` and the time column."
        )
    if hidden := _unobserved(machine, np.flatnonzero(counts).tolist()):
        message = (
            f"No measurement depends on {listing(hidden)}, even through other states, so the fit "
            "cannot show it. Measure it, or remove it; under measurements, name its column."
        )
        findings.append(Finding("unobserved_state", "warning", message))
    return findings


def _unobserved(machine: Machine, logged: list[int]) -> list[str]:
    x, u, p = machine.symbols()
    rates, reached = machine.system.dynamics(x, u, p, 0), machine.measure(x, u, p)[logged]
    shown: list[int] = []
    while len(more := np.flatnonzero(ca.which_depends(reached, x, 1, False)).tolist()) > len(shown):
        shown, reached = more, ca.vertcat(reached, rates[more])
    return [name for index, name in enumerate(machine.file.states) if index not in shown]
