"""Assesses a field's fit: its intervals, whether the equations fit, and plots."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from ferro_learn_ros.core.charts import Chart, Map, Section, Series
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.learn.fields.training import Continuation
from ferro_learn_ros.learn.inference.uncertainty import assess_parameters
from ferro_learn_ros.learn.pinn.training import OUTLIER, Training
from ferro_learn_ros.learn.result import Outcome

_WORSE = 1.3
"""The equations contradict the data if obeying them raises a sensor's error by this factor..."""
_CHANCE = 3.0
"""...and by this many standard deviations of a noise estimate..."""
_RESOLVED = 0.005
"""...to more than this share of the signal, which the networks' own limits could explain."""
_UNMET = 0.03
"""Of their terms. Equations that are missed by more have not been solved."""
_CORRELATED = 0.2
"""The correlation of neighbouring residuals from which they show a pattern."""
_PIXELS, _GRAIN = 80, 1e-3
"""Along a plot's axis; and the finest share of a state's size that is drawn."""


def assess(search: Continuation) -> Outcome:
    """Assess a finished training."""
    training = search.training
    assessment = assess_parameters(
        training.parameters, training.values, *_likelihood_terms(training)
    )
    findings = list(_findings(search))
    good = all(each.severity != "error" for each in findings)
    # What the last tightening still moved is taken for the networks' own error.
    moved = np.diag((search.stages[-1].values - search.stages[-2].values) ** 2)
    covariance = assessment.covariance * _inflation(training) + moved
    estimates = {
        name: replace(each, std=math.sqrt(variance), identified=each.identified and good)
        for (name, each), variance in zip(
            assessment.estimates.items(), np.diag(covariance), strict=True
        )
    }
    logged = np.flatnonzero(training.data.share.any(axis=0))
    details = {
        "noise": {search.field.measured[i]: float(training.noise[i]) for i in logged},
        "pinn": training.summary() | {"equation_residual": search.stages[-1].residual},
    }
    sections = [_fields(search), _residuals(search), _convergence(search)]
    findings += assessment.findings
    return Outcome(
        "pinn", estimates, good, findings, covariance, details=details, sections=sections
    )


def _likelihood_terms(training: Training) -> tuple[Array, Array]:
    """Return the Jacobian to the parameters, with the networks following them, and the residuals.

    The equations are a last channel. They add to the information, and have no noise of their own.
    """
    rows, count = training.linearise(), len(training.values)
    follow = training.factor(rows).follow.reshape(*training.weights.shape, count)
    data, *physics = (each.followed(follow) for each in rows)
    root = np.linalg.qr(np.concatenate(physics), mode="r") if count else np.zeros((0, 0))
    samples, sensors = np.nonzero(training.data.share)
    residuals = np.full(np.add(training.data.share.shape, (len(root), 1)), np.nan)
    jacobian = np.zeros((*residuals.shape, count))
    residuals[samples, sensors], jacobian[samples, sensors] = rows[0].start, data
    residuals[: len(root), -1], jacobian[: len(root), -1] = 0.0, root
    return jacobian, residuals


def _neighbour_correlation(training: Training) -> Array:
    """Return how each sensor's residuals correlate with their neighbours', beyond chance."""
    sites, found = training.data.sites, []
    places = sites.points / np.ptp(sites.points, axis=0).clip(1e-300)
    places = np.column_stack([places, 10.0 * sites.windows.run[sites.window]])
    for errors in np.clip(training.errors() / training.noise, -OUTLIER, OUTLIER).T:
        own = errors[there := np.isfinite(errors)]
        if len(own) < 2 or not own.any():
            found.append(0.0)
            continue
        pairs = KDTree(places[there]).query(places[there], 2)[1]
        other = np.where(pairs[:, 0] == np.arange(len(own)), pairs[:, 1], pairs[:, 0])
        found.append(own @ own[other] / (own @ own) - _CHANCE * math.sqrt(2 / len(own)))
    return np.maximum(found, 0.0)


def _inflation(training: Training) -> float:
    """Return by what factor neighbours that err alike, in space too, raise a variance."""
    correlation = min(float(_neighbour_correlation(training).max()), 0.95)
    return (1 + correlation) / (1 - correlation)


def _findings(search: Continuation) -> Iterator[Finding]:
    training, last, names = (search.training, search.stages[-1], search.field.measured)
    counts = np.maximum(training.data.share.sum(axis=0), 1)
    least = np.min([stage.noise for stage in search.stages], axis=0)
    allowed = np.maximum(least * (_WORSE + _CHANCE / np.sqrt(counts)), _RESOLVED * search.signal)
    worst = int(np.argmax(last.noise / allowed))
    fix = (
        "Check the equations, the boundary conditions and the bounds. If they are right, the "
        "field is too rich for the network: fit a smaller region, or give --search."
    )
    if last.noise[worst] > allowed[worst]:
        message = (
            f"Obeying the equations raises the error in {names[worst]} from {least[worst]:.2g} to "
            f"{last.noise[worst]:.2g}, so the values cannot be trusted. {fix}"
        )
        yield Finding("poor_fit", "error", message)
    elif not last.residual < _UNMET:
        message = (
            f"A field that follows the data misses the equations by {last.residual:.0%} of their "
            f"terms, so the values cannot be trusted. {fix}"
        )
        yield Finding("poor_fit", "error", message)
    elif (
        correlation := _neighbour_correlation(training) * (last.noise > training.least_noise)
    ).max() > _CORRELATED:
        message = (
            f"Neighbouring errors in {names[correlation.argmax()]} are alike, which widened the "
            "intervals. Either its noise is filtered, or the equations lack a small term."
        )
        yield Finding("correlated_residuals", "warning", message)


def _fields(search: Continuation) -> Section:
    """Draw each state of the first run, over the last two axes and halfway along any others."""
    axes = search.field.axes
    extent = search.task.records[0].extent
    states = search.field.file.states
    lines = np.linspace(extent[0], extent[1], _PIXELS).T[-2:]
    grid = np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1).reshape(-1, len(lines))
    points = np.hstack([np.tile(extent.mean(axis=0)[:-2], (len(grid), 1)), grid])
    # A constant state must not be drawn as its rounding errors, magnified.
    grain = 10 ** np.floor(np.log10(_GRAIN * search.training.scales))
    values = (np.round(search.states(0, points) / grain) * grain).T
    charts: list[Chart | Map] = [
        Map(name, axes[-2], axes[-1], lines[0], lines[1], each.reshape(_PIXELS, -1).T)
        if len(axes) > 1
        else Chart(name, axes[0], [Series("estimate", lines[0], each)])
        for name, each in zip(states, values, strict=True)
    ]
    held = "".join(
        f", at {axis} = {at:.3g}" for axis, at in zip(axes[:-2], points[0], strict=False)
    )
    return Section("The field", f"Each state of the first run, measured or not{held}.", charts)


def _residuals(search: Continuation) -> Section:
    training = search.training
    points, errors = training.data.sites.points, training.errors()
    charts = [
        Chart(f"Error in {name}", axis, [Series("", points[there, index], own[there], "dots")])
        for name, own in zip(search.field.measured, errors.T, strict=True)
        if (there := np.isfinite(own)).any()
        for index, axis in enumerate(search.field.axes)
    ]
    text = "Where the equations fit, these are an even band of noise, with no waves or bulges."
    return Section("What is left", text, charts)


def _convergence(search: Continuation) -> Section:
    stages = search.stages
    steps = np.arange(1.0, len(stages) + 1)
    missed = [
        Series("allowed", steps, np.array([each.slack for each in stages]), "dashes"),
        Series("missed", steps, np.array([each.residual for each in stages])),
    ]
    charts = [Chart("Relative residual", "stage", missed, log_y=True)]
    values, std = np.array([(each.values, each.std) for each in stages]).transpose(1, 2, 0)
    charts += [
        Chart(each.name, "stage", [Series("estimate", steps, values[index], std=std[index])])
        for index, each in enumerate(search.training.parameters)
    ]
    text = (
        "Each stage holds the networks more strictly to the equations. A good estimate stays "
        "inside the earlier bands, while its own band narrows."
    )
    return Section("Convergence", text, charts)
