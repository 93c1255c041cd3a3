"""Draws a report that is given as plain data."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from itertools import cycle
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator

from ferro_learn_ros.core.charts import Chart, Map, Section, Series
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Estimate
from ferro_learn_ros.report import page, wording

_MOST_POINTS = 1500
"""Of one series. More would not show, and would swell the file."""


def write_sections(
    path: Path,
    title: str,
    subtitle: str,
    sections: Iterable[Section],
    findings: Iterable[Finding] = (),
    parameters: Mapping[str, Estimate] | None = None,
) -> None:
    """Write the parameters, the findings and then each section."""
    summary = {"parameters": {name: asdict(each) for name, each in (parameters or {}).items()}}
    page.write_page(
        path,
        "sections.html",
        title=title,
        subtitle=subtitle,
        estimates=wording.estimates(summary),
        findings=list(findings),
        sections=[(each, page.image(draw(each.charts))) for each in sections],
    )


def draw(charts: Sequence[Chart | Map]) -> Figure | None:
    """Draw charts, two to a row."""
    if not charts:
        return None
    columns = min(len(charts), 2)
    rows = math.ceil(len(charts) / columns)
    height = 2.7 * rows
    # Fixed margins halve the time to draw, but leave no room for a map's labels and colour bar.
    if any(isinstance(chart, Map) for chart in charts):
        figure = Figure(figsize=(page.WIDTH, height), layout="constrained")
        grid = figure.add_gridspec(rows, columns, hspace=0.1, wspace=0.04)
    else:
        figure = Figure(figsize=(page.WIDTH, height))
        margins = {"left": 0.07, "right": 0.99, "top": 1 - 0.35 / height, "bottom": 0.5 / height}
        grid = figure.add_gridspec(rows, columns, hspace=0.48, wspace=0.16, **margins)
    for index, chart in enumerate(charts):
        axes = figure.add_subplot(grid[index])
        page.style(axes, chart.title)
        axes.set_xlabel(page.plain(chart.x_label), color=page.MUTED, fontsize=8.5)
        if isinstance(chart, Map):
            _map(figure, axes, chart)
            continue
        for series, colour in zip(chart.series, cycle(page.RUN_COLOURS)):
            _series(axes, series, colour)
        axes.locator_params(nbins=5)
        if chart.log_y:
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter("{x:g}")  # Powers of ten would load the TeX parser.
            axes.minorticks_off()
            low, high = axes.get_ylim()
            if 3 < high / low < 300:  # Powers of ten alone would be one or two marks.
                axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            elif high / low <= 3:
                axes.yaxis.set_major_locator(MaxNLocator(5))
        if len(chart.series) > 1:
            page.legend(axes)
    return figure


def _series(axes: Axes, series: Series, colour: str) -> None:
    shown = slice(None, None, 1 + len(series.x) // _MOST_POINTS)
    x, y, label = series.x[shown], series.y[shown], page.plain(series.label)
    if series.style == "dots":
        axes.plot(x, y, ".", color=page.MUTED, markersize=2.5, alpha=0.6, zorder=1.5, label=label)
    elif series.style == "bars":
        width = min(0.6 * 300 / max(len(x), 1), 12)  # points; an axis is some 300 wide
        axes.vlines(x, 0, y, colors=colour, linewidth=width, label=label)
    else:
        line = "--" if series.style == "dashes" else "-"
        axes.plot(x, y, line, color=colour, linewidth=1.4, label=label)
    if series.std is not None:
        half = wording.Z_95 * series.std[shown]
        axes.fill_between(x, y - half, y + half, color=colour, alpha=0.2, linewidth=0)


def _map(figure: Figure, axes: Axes, chart: Map) -> None:
    axes.grid(visible=False)
    axes.set_ylabel(page.plain(chart.y_label), color=page.MUTED, fontsize=8.5)
    mesh = axes.pcolormesh(chart.x, chart.y, chart.values, shading="nearest", rasterized=True)
    figure.colorbar(mesh, ax=axes).ax.tick_params(colors=page.MUTED, labelsize=8.5, length=0)
