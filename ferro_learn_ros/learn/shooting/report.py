"""The sections of a fit's report."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ferro_learn_ros.core.charts import TIME, Chart, Section, Series
from ferro_learn_ros.core.messages import Array, Estimate
from ferro_learn_ros.learn.inference.residuals import autocorrelation
from ferro_learn_ros.learn.shooting.continuation import horizon, residual_series
from ferro_learn_ros.learn.shooting.diagnostics import regimes_of, segments_of
from ferro_learn_ros.learn.shooting.external_forces import forces_of
from ferro_learn_ros.learn.shooting.misfit_diagnosis import MisfitDiagnosis

_MOST_CHARTS = 8
"""Of one kind."""
_DRAWS = 32
"""From which the states' bands are estimated, to about an eighth."""
_LAGS = 60


def sections_of(
    diagnosis: MisfitDiagnosis,
    estimates: Sequence[Estimate],
    covariance: Array,
    losses: Array,
    why: str,
) -> Iterator[Section]:
    """Yield the sections. With several runs, the plots show the one that fits worst."""
    tight, samples = diagnosis.settled.tight, diagnosis.at.problem.samples
    worst = int(
        np.argmax(
            [np.mean((tight.errors.misses / tight.fit.noise)[run] ** 2) for run in samples.slices]
        )
    )
    rows = samples.slices[worst]
    which = f" This is {samples.runs[worst].name}, which fits worst." * (len(samples.runs) > 1)
    columns = [int(i) for i in np.argsort(-diagnosis.settled.misfit, kind="stable")]
    columns = [column for column in columns if samples.seen[rows, column].any()][:_MOST_CHARTS]
    yield _fit(diagnosis, rows, columns, which)
    yield _states(diagnosis, rows, covariance)
    if diagnosis.event == "jump":
        yield _segments(diagnosis, estimates)
    if diagnosis.event == "force":
        yield _forces(diagnosis, rows)
    yield _residuals(diagnosis, rows, columns)
    yield _convergence(diagnosis, losses, why)


def _fit(diagnosis: MisfitDiagnosis, rows: slice, columns: list[int], which: str) -> Section:
    tight, problem = diagnosis.settled.tight, diagnosis.at.problem
    samples, time = problem.samples, problem.samples.time[rows]
    charts = []
    for column in columns:
        seen = samples.seen[rows, column]
        data = samples.continuous[rows, column][seen]
        model = data + tight.errors.misses[rows, column][seen]
        series = [Series("equations", time[seen], model), Series("log", time[seen], data, "dots")]
        charts.append(Chart(problem.machine.measured[column], TIME, series))
    how = "The line solves the equations from one fitted start, and should run amid the dots."
    if (seconds := horizon(tight)) < 0.5 * samples.steps.sum() / np.sum(~samples.linked):
        how = f"The line follows the equations for about {seconds:.2g} s before the data pull it."
    return Section("Fit against data", how + which, charts)


def _states(diagnosis: MisfitDiagnosis, rows: slice, covariance: Array) -> Section:
    at, problem = diagnosis.at, diagnosis.at.problem
    follow = at.by_values[0][rows]
    variance = np.mean(at.simulate(_DRAWS)[0][rows] ** 2, axis=2)
    std = np.sqrt(variance + np.sum(follow @ covariance * follow, axis=2))
    time, names = problem.samples.time[rows], problem.machine.file.states
    order = np.argsort(-std.mean(axis=0) / problem.sizes(at.fit))[:_MOST_CHARTS]
    charts = [
        Chart(names[i], TIME, [Series("estimate", time, at.fit.states[rows, i], std=std[:, i])])
        for i in sorted(order)
    ]
    text = "The states, measured or not, with 95% bands. A band may be thinner than its line."
    return Section("States", text, charts)


def _segments(diagnosis: MisfitDiagnosis, estimates: Sequence[Estimate]) -> Section:
    layout, file = diagnosis.at.fit.layout, diagnosis.at.problem.machine.file
    names = [name for name, own in zip(file.parameters, layout.T, strict=True) if np.ptp(own)]
    table = [["Segment", *names]]
    for segment in segments_of(diagnosis, estimates):
        each = [segment["parameters"][name] for name in names]
        cells = [f"{one['value']:.4g} ± {1.96 * one['std']:.2g}" for one in each]
        table.append([_when(segment), *cells])
    return Section("Segments", "The parameters that jumped, with 95% intervals.", table=table)


def _forces(diagnosis: MisfitDiagnosis, rows: slice) -> Section:
    problem = diagnosis.at.problem
    time, forces = problem.samples.time[rows], forces_of(diagnosis.at)[rows]
    names = problem.machine.file.states
    charts = [
        Chart(f"added to the rate of {names[i]}", TIME, [Series("estimate", time, forces[:, i])])
        for i in problem.machine.driven[:_MOST_CHARTS]
    ]
    contacts = [each for each in regimes_of(diagnosis) if each["regime"] == "contact"]
    keys = list(dict.fromkeys(key for each in contacts for key in each["peak"]))[-_MOST_CHARTS:]
    table = [["Contact", *(f"rate of {key}" if key in names else f"as {key}" for key in keys)]]
    table += [
        [_when(each), *(f"{each['peak'].get(key, np.nan):.3g}" for key in keys)]
        for each in contacts
    ]
    text = "What acted beyond the equations. Noise blurs a brief blow, so its peak reads low."
    return Section("External forces", text, charts, table)


def _when(span: dict[str, object]) -> str:
    return f"{span.get('run', '')} {span['start']:.4g} to {span['end']:.4g} s".strip()


def _residuals(diagnosis: MisfitDiagnosis, rows: slice, columns: list[int]) -> Section:
    tight, problem = diagnosis.settled.tight, diagnosis.at.problem
    every, charts = residual_series(tight), []
    for column in columns[: _MOST_CHARTS // 2]:
        name, seen = problem.machine.measured[column], problem.samples.seen[rows, column]
        time, misses = problem.samples.time[rows][seen], -tight.errors.misses[rows, column][seen]
        correlation = autocorrelation(every[column])[1 : _LAGS + 1]
        lags = np.arange(1.0, len(correlation) + 1)
        chance = np.full(len(lags), len(every[column]) ** -0.5)
        bars = [
            Series("found", lags, correlation, "bars"),
            Series("white noise", lags, 0 * lags, std=chance),
        ]
        charts += [
            Chart(f"{name}: log less equations", TIME, [Series("residual", time, misses, "dots")]),
            Chart(f"{name}: autocorrelation", "samples apart", bars),
        ]
    text = (
        "Only white noise is left: the equations explain all that these data show."
        if diagnosis.settled.white
        else "A pattern is left. Waves or trends are something that the equations lack; bars that "
        "fade within a few samples are filtered noise. The intervals allow for both."
    )
    return Section("Residuals", text, charts)


def _convergence(diagnosis: MisfitDiagnosis, losses: Array, why: str) -> Section:
    text = f"{why} It " + ("converged" if diagnosis.converged else "did not converge")
    text += ". The curve rises whenever the weights change, and should fall again each time."
    if diagnosis.predicts:
        text += f" Last, the values were tuned to predict {diagnosis.predicts:.2g} s ahead."
    series = [Series("loss", np.arange(1.0, len(losses) + 1), losses)]
    return Section(
        "Convergence",
        text,
        [Chart("Loss left to remove", "step", series, True)] * (len(losses) > 1),
    )
