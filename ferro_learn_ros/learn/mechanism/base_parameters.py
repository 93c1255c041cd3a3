"""An arm's base parameters: the fewest sums of its links' inertias on which its efforts depend.

No motion shows more, so these are what a fit can identify (Gautier, 1991, by QR decomposition).
"""

from __future__ import annotations

from dataclasses import asdict, replace

import casadi as ca
import numpy as np

from ferro_learn_ros.calibrate.initial_guess.inverse_dynamics_fit import InverseDynamics
from ferro_learn_ros.core.charts import Section
from ferro_learn_ros.core.messages import Estimate
from ferro_learn_ros.learn.inference.uncertainty import PRECISE
from ferro_learn_ros.learn.result import Outcome
from ferro_learn_ros.model.machine import Machine, namespace
from ferro_learn_ros.templates.machines._bodies import CENTRE, TENSOR

_INDEPENDENT = 3e-3
"""Of a column's size: what must lie beyond the columns before it. A URDF rounds its angles."""


def with_base_parameters(machine: Machine, dynamics: InverseDynamics, outcome: Outcome) -> Outcome:
    """Add them to a chain's fit, if its links' whole inertias were fitted."""
    x, u, p = machine.symbols()
    linear = _linear_parameters(machine, namespace(machine.file, x, u, p))
    if machine.file.template != "chain" or len(linear) != p.numel() or outcome.covariance is None:
        return outcome
    vector = ca.vertcat(*linear.values())
    convert = ca.Function("linear", [p], [vector, ca.jacobian(vector, p)])
    rng = np.random.default_rng(0)
    place = rng.uniform(dynamics.lower, dynamics.upper)
    points = rng.normal(size=(2 * p.numel(), 2 * x.numel()))
    rows = dynamics.rows(points, place)[:, :, 1:].reshape(-1, p.numel()) / dynamics.prior_std
    regressor = rows @ np.linalg.pinv(convert(dynamics.values(place))[1].full())
    kept: list[int] = []
    for index, column in enumerate(regressor.T):
        basis = np.linalg.qr(regressor[:, kept])[0] if kept else np.zeros((len(column), 0))
        if np.std(column - basis @ (basis.T @ column)) > _INDEPENDENT * max(np.std(column), 1.0):
            kept.append(index)
    sums = np.linalg.lstsq(regressor[:, kept], regressor, rcond=None)[0]

    fitted = [outcome.parameters[name].value for name in machine.file.parameters]
    values, slopes = (sums @ each.full() for each in convert(fitted))
    stds = np.sqrt(np.maximum(np.sum(slopes @ outcome.covariance * slopes, axis=1), 0))
    base, table = {}, [("Sum", "Value (95%)")]
    for row, value, std in zip(sums, values.ravel().tolist(), stds.tolist(), strict=True):
        terms = (f"{w:+.4g} {name}" for w, name in zip(row, linear, strict=True) if abs(w) > 1e-4)
        text = " ".join(terms).replace("+1 ", "+ ").replace("-1 ", "- ").removeprefix("+ ")
        base[text] = asdict(
            Estimate(value, std, "", outcome.converged and std < PRECISE * abs(value))
        )
        table.append((text, f"{value:.4g} ± {1.96 * std:.2g}"))
    text = "The efforts depend on the links only through these sums, in SI units."
    sections = [*outcome.sections, Section("Base parameters", text, table=table)]
    return replace(outcome, details={**outcome.details, "base_parameters": base}, sections=sections)


def _linear_parameters(machine: Machine, names: dict[str, ca.SX]) -> dict[str, ca.SX]:
    """Return those in which the efforts are linear. Inertias are about each link's origin."""
    linear, fitted = {}, machine.file.parameters
    for name in fitted:
        link = name.removesuffix("mass")
        if name.endswith("_mass") and f"{link}spread_x" in fitted and f"{link}com_x" in fitted:
            mass, centre = names[name], ca.vertcat(*(names[link + each] for each in CENTRE))
            shift = mass * (ca.sumsqr(centre) * np.eye(3) - centre @ centre.T)
            for i, j in zip(*np.triu_indices(3), strict=True):
                linear[link + TENSOR[i][j].upper()] = (
                    names[link + TENSOR[i][j]] + shift[int(i), int(j)]
                )
            linear |= {f"{link}M{axis}": mass * centre[i] for i, axis in enumerate("XYZ")}
            linear[f"{link}M"] = mass
    drives = ("_armature", "_friction", "_damping")
    return linear | {name: names[name] for name in fitted if name.endswith(drives)}
