"""Says how good a fit through contacts is."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ferro_learn_ros.core.charts import Chart, Section, Series
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.learn.contact.matching import Matching
from ferro_learn_ros.learn.inference.uncertainty import PRECISE, assess_parameters
from ferro_learn_ros.learn.result import Outcome

_POOR = 0.5
"""Of a signal's spread. Windows with free starts that still miss by more explain little."""
_BIAS = 0.4
"""Of a value, times the share that is missed. From `bench/identification/contact.py`."""
_SHOWN_SIGNALS, _SHOWN_WINDOWS = 14, 12


def assess(method: str, matching: Matching) -> Outcome:
    """Return the fit with its findings and its report. Any weights count as unknown too."""
    machine, samples = matching.windows.problem.machine, matching.samples
    parameters = machine.system.parameters
    values = matching.values[: len(parameters)]
    assessment = assess_parameters(parameters, values, *matching.likelihood_terms())
    findings = list(assessment.findings)
    poor = matching.beyond_noise & (matching.misses > _POOR * samples.spread)
    moving = samples.spread > 2 * samples.noise_bound
    failed = np.sum(poor & moving) > moving.sum() / 2
    if failed:
        names = ", ".join(np.array(machine.measured)[poor & moving][:6])
        message = (
            f"Even over short windows the model misses {names} by half their spread. Check the "
            "sizes and masses, the columns' units and frames, and the parameters' bounds."
        )
        findings.append(Finding("poor_fit", "error", message))
    sections = _sections(matching)
    return Outcome(
        method, assessment.estimates, not failed, findings, assessment.covariance, sections=sections
    )


def widened(outcome: Outcome, matching: Matching) -> Outcome:
    """Allow for impacts that come and go with the errors, which no linearisation sees.

    That bias does not average out. It grows with the share of the motion that the windows miss.
    """
    assert outcome.covariance is not None
    samples, values = matching.samples, np.array([e.value for e in outcome.parameters.values()])
    moving = samples.spread > 2 * samples.noise_bound
    share = np.median((matching.misses / samples.spread)[moving]) if moving.any() else 1.0
    covariance = outcome.covariance + np.diag((_BIAS * share * values) ** 2)
    parameters = {
        name: replace(each, std=std, identified=each.identified and bool(_BIAS * share < PRECISE))
        for (name, each), std in zip(
            outcome.parameters.items(), np.sqrt(covariance.diagonal()).tolist(), strict=True
        )
    }
    return replace(outcome, parameters=parameters, covariance=covariance)


def _sections(matching: Matching) -> list[Section]:
    windows, samples = matching.windows, matching.samples
    run = next(each for each in samples.slices if each.stop > windows.first[0])
    time, fitted = [], []
    for index in np.flatnonzero(windows.first < run.stop)[:_SHOWN_WINDOWS]:
        rows = windows.first[index] + np.arange(windows.counts[index])
        # A gap in the line marks where a window starts afresh.
        time += [samples.time[rows], [np.nan]]
        fitted += [samples.continuous[rows] + matching.errors[index, : len(rows)]]
        fitted += [np.full((1, len(samples.spread)), np.nan)]
    shown = slice(windows.first[0], rows[-1] + 1)
    charts, table = [], [("Measurement", "RMS error", "Noise", "Spread")]
    for column in np.flatnonzero(samples.seen.any(axis=0)):
        name = windows.problem.machine.measured[column]
        sizes = (each[column] for each in (matching.misses, samples.noise_bound, samples.spread))
        miss, noise, spread = (f"{size:.3g}" for size in sizes)
        table.append((name, miss, noise, spread))
        logged = Series("logged", samples.time[shown], samples.continuous[shown, column], "dots")
        model = Series("fitted", np.concatenate(time), np.concatenate(fitted)[:, column])
        charts.append(Chart(name, "s", [model, logged]))
    text = "Each window is rolled out from a fitted start. The plots show the first run's."
    return [Section("Match over short windows", text, charts[:_SHOWN_SIGNALS], table)]
