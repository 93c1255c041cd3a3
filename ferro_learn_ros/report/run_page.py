"""The report that tells a robot's run. Any other runs are there to be compared with the first."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ferro_learn_ros.core.charts import TIME, Chart, Section, Series, Timeline
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Array, Estimate, Numbers
from ferro_learn_ros.report import wording
from ferro_learn_ros.report.recording import Recording
from ferro_learn_ros.report.sections import parameter_section, write_sections

_NO_ESTIMATE = Estimate(math.nan, math.nan, "", identified=False)
_MOST_RUNS = 6
"""In a plot. The table has all."""
_PARAMETER_POINTS = 1500
_LONGEST_JOIN = 3.0
"""s between two predictions. Beyond that none was made, as while the robot stood or was stuck."""
_DIFFERENCE_TIME = 0.1
"""s over which a speed is taken from poses."""


def write_report(
    path: Path,
    title: str,
    runs: Sequence[Recording],
    findings: Iterable[Finding] = (),
    subtitle: str = "",
    sections: Iterable[Section] = (),
    steps: Sequence[str] = (),
    cards: Mapping[str, Sequence[str]] | None = None,
) -> None:
    """Write the report on `runs[0]`. The `cards` come first, and `sections` after its overview."""
    run = runs[0]
    parts = [*_overview(runs), *_causes(run), *sections, *_side_by_side(runs), _parameters(run)]
    parts += _tick_times(run)
    cards = {**(cards or {}), **_cards(runs)}
    write_sections(path, title, subtitle, parts, findings, steps=steps, cards=cards)


def _cards(runs: Sequence[Recording]) -> dict[str, list[str]]:
    run, summary = runs[0], runs[0].summary()
    others = [(each.name, wording.scores(each.summary())) for each in runs[1:3]]
    cards = {
        title: [score, *(f"{own[title]} {name}" for name, own in others if title in own)]
        for title, score in wording.scores(summary).items()
    }
    for title in cards.keys() - {wording.TRACKING}:
        cards[title].insert(1, wording.OWN_ESTIMATE)
    known, unknown = wording.estimates(summary)
    identified = sum(run.parameters[name].identified for name in known)
    regimes = [f"{name} {time:.1f} s" for name, time in wording.regime_seconds(summary).items()]
    return cards | {
        "Parameters identified": [
            f"{identified} of {len(known) + len(unknown)}",
            "that matter to this robot",
        ],
        "Duration": [f"{run.duration:.1f} s", *regimes],
    }


def _overview(runs: Sequence[Recording]) -> Iterator[Section]:
    run = runs[0]
    if not run.frames:
        return
    charts: list[Chart | Timeline] = [_paths(runs[:_MOST_RUNS]), *_speeds(run)]
    errors = [(each.name, *_error(each)) for each in runs[:_MOST_RUNS]]
    if np.isfinite(errors[0][3]).any():
        series = [Series(name, times, values) for name, _, times, values in errors]
        charts.append(Chart(errors[0][1], TIME, series, marks=_marks(run)))
    charts.append(Timeline("Regime", TIME, [(s.start, s.end, s.regime) for s in run.regimes]))
    text = "Drag to zoom, and all plots over time follow. Double-click to see the whole again."
    yield Section("The drive", text, charts)


def _paths(runs: Sequence[Recording]) -> Chart:
    run, series = runs[0], []
    if (targets := _poses(frame.target for frame in run.frames)) is not None:
        series.append(Series("reference", targets[0], targets[1], "wide"))
    series += [
        Series(each.name, _actual(each)[0], _actual(each)[1]) for each in runs if each.frames
    ]
    if any(frame.true_pose is not None for frame in run.frames):
        x, y = np.array([frame.pose[:2] for frame in run.frames]).T
        series.append(Series("as the robot estimated it", x, y, "dashes"))
    return Chart("Path, y in m", "x, m", series, equal_axes=True)


def _speeds(run: Recording) -> Iterator[Chart]:
    times = _times(run)
    measured = _velocities(times, _actual(run))
    if all(frame.velocity for frame in run.frames):
        measured = np.array([frame.velocity for frame in run.frames]).T
    asked, label, asked_times = None, "commanded", times
    if run.commands:
        rows = np.array(run.commands).T
        asked_times, asked = rows[0] - run.start, rows[1:]
    elif (targets := _poses(frame.target for frame in run.frames)) is not None:
        asked, label = _velocities(times, targets), "reference"
    for axis, title in enumerate(("Speed, m/s", "Yaw rate, rad/s")):
        series = [Series("measured", times, measured[axis])]
        if asked is not None:
            series.append(Series(label, asked_times, asked[axis], "dashes"))
        yield Chart(
            title if asked is not None else f"{title}, measured", TIME, series, marks=_marks(run)
        )


def _causes(run: Recording) -> Iterator[Section]:
    if run.causes:
        spans = [(start, end, cause) for cause, own in run.causes.items() for start, end in own]
        rows = [
            (cause, f"{own[0][0]:.1f}", str(len(own)), f"{sum(b - a for a, b in own):.1f}")
            for cause, own in run.causes.items()
        ]
        yield Section(
            "Why it slowed or stopped",
            "Also when a sensor failed, or the ground held the robot back.",
            [Timeline("When", TIME, spans)],
            [("Cause", "First at, s", "Times", "In all, s"), *rows],
        )


def _side_by_side(runs: Sequence[Recording]) -> Iterator[Section]:
    if len(runs) > 1:
        table = wording.comparison({run.name: run.summary() for run in runs})
        yield Section(
            "Side by side",
            f"Errors are RMS over each run. Predictions are scored {wording.OWN_ESTIMATE}.",
            table=table,
        )


def _parameters(run: Recording) -> Section:
    frames = [*run.frames[:: 1 + len(run.frames) // _PARAMETER_POINTS], *run.frames[-1:]]
    times = np.array([frame.time - run.start for frame in frames])
    shown = {n for f in frames for n, e in f.parameters.items() if e.identified or e.at_least}
    known, unknown = wording.estimates(run.summary())
    charts = []
    for name in (each for each in (*known, *unknown) if each in shown):
        estimates = [frame.parameters.get(name, _NO_ESTIMATE) for frame in frames]
        values = np.array([each.value if each.identified else math.nan for each in estimates])
        series = [Series("estimate", times, values, std=np.array([each.std for each in estimates]))]
        for label, others in (
            ("truth", [(frame.true_parameters or {}).get(name) for frame in frames]),
            ("at least", [None if each.identified else each.at_least for each in estimates]),
        ):
            if any(others):
                series.append(Series(label, times, np.array(others, dtype=float), "dashes"))
        title = f"{name}, {estimates[-1].unit}".removesuffix(", ")
        charts.append(Chart(title, TIME, series, marks=_marks(run)))
    truth = run.frames[-1].true_parameters if run.frames else None
    return replace(parameter_section(run.parameters, truth), charts=charts)


def _tick_times(run: Recording) -> Iterator[Section]:
    """Show how many ticks took longer than each time, for the tail is what matters."""
    if times := sorted(time for time in run.tick_ms if time > 0):
        counts = np.array([run.tick_ms[time] for time in times])
        slower = Series("", np.array(times), 100 * np.cumsum(counts[::-1])[::-1] / counts.sum())
        text = "The whole tick: median {median} ms, 99% within {p99} ms, longest {max} ms."
        chart = Chart("Ticks that took this long or longer, %", "ms", [slower], log_y=True)
        yield Section("Solve times", text.format(**run.summary()["tick_ms"]), [chart])


def _error(run: Recording) -> tuple[str, Array, Array]:
    """Return a title, times and cm: of tracking, or of prediction where there was no reference."""
    tracking = np.array([frame.tracking_error for frame in run.frames])
    if np.isfinite(tracking).any():
        return "Tracking error, cm", _times(run), 100 * tracking
    # Each is shown once, although frames repeat it until the next.
    errors = {f.prediction_error: f.time for f in reversed(run.frames)}
    points = [(time - run.start, 100 * error.position) for error, time in errors.items() if error]
    times, centimetres = np.reshape(sorted(points), (-1, 2)).T
    longest = max(_LONGEST_JOIN, 3 * run.duration / max(len(run.frames), 1))
    breaks = 1 + np.flatnonzero(np.diff(times) > longest)
    times, centimetres = (np.insert(each, breaks, math.nan) for each in (times, centimetres))
    return f"Position error 1 s ahead, {wording.OWN_ESTIMATE}, cm", times, centimetres


def _velocities(times: Array, poses: Array) -> Array:
    """Return the forward speed and the yaw rate of rows of x, y and yaw."""
    half = _DIFFERENCE_TIME / 2
    dx, dy, turn = (
        np.interp(times + half, times, axis, right=math.nan)
        - np.interp(times - half, times, axis, left=math.nan)
        for axis in (poses[0], poses[1], np.unwrap(np.nan_to_num(poses[2])) + 0 * poses[2])
    )
    return np.asarray(
        np.array([dx * np.cos(poses[2]) + dy * np.sin(poses[2]), turn]) / _DIFFERENCE_TIME
    )


def _poses(poses: Iterable[Numbers | None]) -> Array | None:
    """Return rows of x, y and yaw, with NaN for each None; or None if that is all."""
    rows = np.array([(math.nan,) * 3 if pose is None else pose[:3] for pose in poses]).T
    return rows if np.isfinite(rows).any() else None


def _actual(run: Recording) -> Array:
    return np.array([(f.pose if f.true_pose is None else f.true_pose)[:3] for f in run.frames]).T


def _marks(run: Recording) -> list[tuple[float, str]]:
    return [(time - run.start, label) for time, label in run.marks]


def _times(run: Recording) -> Array:
    return np.array([frame.time - run.start for frame in run.frames])
