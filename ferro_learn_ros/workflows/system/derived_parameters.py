"""Reports the definitions that depend on the parameters alone, such as a body's inertia."""

from __future__ import annotations

from dataclasses import asdict, replace

import casadi as ca
import numpy as np

from ferro_learn_ros.calibrate.tuning import IDENTIFIED_SHARE
from ferro_learn_ros.core.charts import Section
from ferro_learn_ros.core.messages import Estimate
from ferro_learn_ros.learn.inference.uncertainty import PRECISE
from ferro_learn_ros.learn.result import Outcome
from ferro_learn_ros.model.machine import Machine, namespace
from ferro_learn_ros.report.wording import estimate_text

_PINNED = 1e-3
"""Of its prior's standard deviation. With less, even a value of zero is known."""


def with_derived(machine: Machine, outcome: Outcome) -> Outcome:
    """Add their values, and the uncertainty that the parameters' covariance gives them."""
    file, (x, u, p) = machine.file, machine.symbols()
    every, moving = namespace(file, x, u, p), ca.vertcat(x, u)
    names = [
        name
        for name in file.definitions
        if ca.depends_on(every[name], p) and not ca.depends_on(every[name], moving)
    ]
    if not names or outcome.covariance is None:
        return outcome
    defined = ca.vertcat(*(every[name] for name in names))
    function = ca.Function("derived", [p], [defined, ca.jacobian(defined, p)])
    fitted = [outcome.parameters[name].value for name in file.parameters]
    values, slopes = (each.full() for each in function(fitted))
    stds = np.sqrt(np.maximum(np.sum(slopes @ outcome.covariance * slopes, axis=1), 0))
    priors = np.linalg.norm(slopes * [each.std for each in machine.system.parameters], axis=1)
    precise = (stds < PRECISE * np.abs(values.ravel())) | (stds < _PINNED * priors)
    trusted = outcome.converged & (stds < IDENTIFIED_SHARE * priors) & precise
    derived = {
        name: asdict(Estimate(float(value), float(std), file.units.get(name, ""), bool(known)))
        for name, value, std, known in zip(names, values.ravel(), stds, trusted, strict=True)
    }
    rows = [(name, estimate_text(each)) for name, each in derived.items() if each["identified"]]
    table = [Section("Derived values", table=[("Name", "Value (95%)"), *rows])] if rows else []
    details = {**outcome.details, "derived": derived}
    return replace(outcome, details=details, sections=[*table, *outcome.sections])
