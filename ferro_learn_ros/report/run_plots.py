"""Draws runs. The first run is the subject, and the others are there to be compared with it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from ferro_learn_ros.core.messages import Array, Estimate, Numbers
from ferro_learn_ros.report.page import (
    INK,
    MUTED,
    RULE,
    RUN_COLOURS,
    WIDTH,
    legend,
    plain,
    style,
)
from ferro_learn_ros.report.recording import Frame, Recording
from ferro_learn_ros.report.wording import Z_95

REGIME_COLOURS = {
    "grip": "#b7e0cb",
    "slip": "#f2a413",
    "stuck": "#a347ba",
    "contact": "#d92d20",
    "airborne": "#38b6e0",
    "unknown": "#d0d5dd",
}
_NO_ESTIMATE = Estimate(math.nan, math.nan, "", identified=False)
_HEADLINE = ("mass", "friction", "wheel_separation")
"""The parameters that come first."""
_IN_OVERVIEW = 2
_LEAST_VIEW = 0.1
"""m around the start. Closer up, a parked robot's noise would look like a drive."""
_LONGEST_JOIN = 3.0
"""s between two predictions. Beyond that none was made, as while the robot stood or was stuck."""


def overview(runs: Sequence[Recording]) -> Figure:
    """Draw the paths beside the error, the two most telling parameters and the regimes."""
    run = runs[0]
    names = _worth_plotting(run)[:_IN_OVERVIEW]
    has_error = any(np.isfinite(_error(run)[2]))
    heights = [1.0] * (has_error + len(names)) + [0.2]
    figure = Figure(figsize=(WIDTH, 5.4), dpi=150, layout="constrained")
    ratios = heights if len(heights) > 1 else [*heights, 2.0]  # a lone strip stays thin
    grid = figure.add_gridspec(len(ratios), 2, wspace=0.04, hspace=0.08, height_ratios=ratios)
    _paths(figure.add_subplot(grid[:, 0]), runs)
    panels = [figure.add_subplot(grid[row, 1]) for row in range(len(heights))]
    if has_error:
        _errors(panels[0], runs)
    for axes, name in zip(panels[has_error:], names, strict=False):
        _parameter(axes, run, name)
    _regimes(panels[-1], run)
    for axes in panels:
        _time_axis(axes, run, labels=axes is panels[-1], name_marks=axes is panels[0])
    return figure


def parameters(run: Recording) -> Figure | None:
    """Draw the parameters for which the overview has no room."""
    names = _worth_plotting(run)[_IN_OVERVIEW:]
    if not names:
        return None
    columns = min(len(names), 2)
    rows = math.ceil(len(names) / columns)
    figure = Figure(figsize=(WIDTH, 0.4 + 1.9 * rows), layout="constrained")
    grid = figure.add_gridspec(rows, columns, hspace=0.12, wspace=0.04)
    for index, name in enumerate(names):
        axes = figure.add_subplot(grid[index])
        _parameter(axes, run, name)
        _time_axis(axes, run, labels=index >= len(names) - columns, name_marks=index < columns)
    return figure


def tick_times(run: Recording) -> Figure | None:
    """Draw how many ticks took longer than each time, which shows the tail that matters."""
    times = np.array(sorted(time for time in run.tick_ms if time > 0))
    if not times.size:
        return None
    counts = np.array([run.tick_ms[time] for time in times])
    figure = Figure(figsize=(WIDTH, 2.2), layout="constrained")
    axes = figure.add_subplot(xscale="log", yscale="log")
    slower = 100 * np.cumsum(counts[::-1])[::-1] / counts.sum()
    axes.step(times, slower, color=RUN_COLOURS[0], linewidth=1.6)
    style(axes, "Ticks that took this long or longer, %")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axis.set_minor_formatter(NullFormatter())
    axes.set_xlabel("ms", color=MUTED, fontsize=9)
    return figure


def _worth_plotting(run: Recording) -> list[str]:
    """Return the parameters that the data said something about, the most telling first."""
    names = {
        name
        for frame in run.frames
        for name, estimate in frame.parameters.items()
        if estimate.identified or estimate.at_least
    }
    return sorted(names, key=lambda name: ((*_HEADLINE, name).index(name), name))


def _paths(axes: Axes, runs: Sequence[Recording]) -> None:
    def draw(run: Recording, pick: Callable[[Frame], Numbers | None], **style: object) -> None:
        poses = [pick(frame) for frame in run.frames]
        if any(pose is not None for pose in poses):
            points = np.array([(math.nan,) * 2 if pose is None else pose[:2] for pose in poses])
            axes.plot(*points.T, **style)  # type: ignore[arg-type]

    subject = runs[0]
    draw(subject, lambda frame: frame.target, color=RULE, linewidth=6, label="reference", zorder=1)
    for index, (run, colour) in enumerate(zip(runs, cycle(RUN_COLOURS))):
        draw(
            run, _actual, color=colour, linewidth=1.5, label=plain(run.name), zorder=3 - index / 99
        )
    if any(frame.true_pose is not None for frame in subject.frames):
        dotted = {"color": INK, "linewidth": 0.9, "linestyle": (0, (1, 3)), "zorder": 4}
        draw(subject, lambda frame: frame.pose, label="as the robot estimated it", **dotted)
    if subject.frames:
        x, y = _actual(subject.frames[0])[:2]
        axes.plot(x, y, "o", color=INK, markersize=5, zorder=5)
        axes.update_datalim([(x + each, y + each) for each in (-_LEAST_VIEW, _LEAST_VIEW)])
        legend(axes, below=True)
    axes.set_aspect("equal", adjustable="datalim")
    style(axes, "Path, m")


def _actual(frame: Frame) -> Numbers:
    return frame.pose if frame.true_pose is None else frame.true_pose


def _error(run: Recording) -> tuple[str, Array, Array]:
    """Return a title, times and cm: of tracking, or of prediction where there was no reference."""
    tracking = np.array([frame.tracking_error for frame in run.frames])
    if any(np.isfinite(tracking)):
        return "Tracking error, cm", _times(run), 100 * tracking
    # Each is drawn once, although frames repeat it until the next.
    errors = {f.prediction_error: f.time for f in reversed(run.frames)}
    points = [(time - run.start, 100 * error.position) for error, time in errors.items() if error]
    times, centimetres = np.reshape(points, (-1, 2)).T
    breaks = 1 + np.flatnonzero(np.abs(np.diff(times)) > _LONGEST_JOIN)
    times, centimetres = (np.insert(each, breaks, math.nan) for each in (times, centimetres))
    return "Position error 1 s ahead, cm", times, centimetres


def _errors(axes: Axes, runs: Sequence[Recording]) -> None:
    for index, (run, colour) in enumerate(zip(runs, cycle(RUN_COLOURS))):
        _, times, errors = _error(run)
        known = np.pad(np.isfinite(errors), 1)
        alone = known[1:-1] & ~known[:-2] & ~known[2:]  # A line would not show these.
        axes.plot(times, errors, color=colour, linewidth=1.3, zorder=3 - index / 99)
        axes.plot(times[alone], errors[alone], ".", color=colour, markersize=4)
    axes.set_ylim(bottom=0)
    style(axes, _error(runs[0])[0])


def _parameter(axes: Axes, run: Recording, name: str) -> None:
    times, colour = _times(run), RUN_COLOURS[0]
    estimates = [frame.parameters.get(name, _NO_ESTIMATE) for frame in run.frames]
    known = np.array([estimate.identified for estimate in estimates])
    value = np.array([estimate.value for estimate in estimates])
    margin = Z_95 * np.array([estimate.std for estimate in estimates])
    bound = np.array([e.at_least if e.at_least and not e.identified else np.nan for e in estimates])
    truth = np.array([(frame.true_parameters or {}).get(name, np.nan) for frame in run.frames])
    shown = np.where(known, value, np.nan)
    axes.fill_between(times, shown - margin, shown + margin, color=colour, alpha=0.18, linewidth=0)
    axes.plot(times, shown, color=colour, linewidth=1.6, zorder=3)
    if any(np.isfinite(truth)):
        axes.plot(times, truth, color=INK, linewidth=1, linestyle=(0, (4, 2)), label="truth")
    if any(np.isfinite(bound)):
        axes.plot(times, bound, color=colour, linewidth=1.2, linestyle=":", label="at least")
    if not known.all():
        axes.fill_between(
            times,
            0,
            1,
            where=list(~known),
            transform=axes.get_xaxis_transform(),
            color="#eef0f3",
            linewidth=0,
            zorder=0,
            label="not identified",
        )
    unit = estimates[-1].unit
    title = name.replace("_", " ").capitalize()
    style(axes, title if not unit else f"{title}, {unit}")
    legend(axes)


def _regimes(axes: Axes, run: Recording) -> None:
    handles = []
    for regime, colour in REGIME_COLOURS.items():
        if spans := [(s.start, s.end - s.start) for s in run.regimes if s.regime == regime]:
            # An outline keeps a bump of a few ticks visible.
            outline = 0 if regime in ("grip", "unknown") else 0.6
            axes.broken_barh(spans, (0, 1), color=colour, linewidth=outline, zorder=2 + outline)
            handles.append(Patch(color=colour, label=regime))
    style(axes, "Regime")
    axes.set(yticks=[], ylim=(0, 1))
    axes.grid(visible=False)
    legend(axes, handles)


def _time_axis(axes: Axes, run: Recording, *, labels: bool, name_marks: bool) -> None:
    axes.set_xlim(0, run.duration or 1)
    axes.tick_params(labelbottom=labels)
    if labels:
        axes.set_xlabel("Time, s", color=MUTED, fontsize=9)
    for time, label in run.marks:
        axes.axvline(time - run.start, color=MUTED, linewidth=0.7, zorder=4)
        if name_marks:
            axes.annotate(
                plain(label),
                (time - run.start, 1),
                xycoords=axes.get_xaxis_transform(),
                xytext=(4, -2),
                textcoords="offset points",
                verticalalignment="top",
                color=INK,
                fontsize=8.5,
            )


def _times(run: Recording) -> Array:
    return np.array([frame.time - run.start for frame in run.frames])
