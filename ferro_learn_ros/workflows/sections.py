"""Draws a report that is given as plain data."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from itertools import cycle
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ferro_learn_ros.core.charts import Chart, Map, Section, Series
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Estimate
from ferro_learn_ros.workflows import page, wording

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
    figure = Figure(figsize=(page.WIDTH, 0.3 + 2.6 * rows), layout="constrained")
    grid = figure.add_gridspec(rows, columns, hspace=0.1, wspace=0.04)
    for index, chart in enumerate(charts):
        axes = figure.add_subplot(grid[index])
        page.style(axes, chart.title)
        axes.set_xlabel(page.plain(chart.x_label), color=page.MUTED, fontsize=8.5)
        if isinstance(chart, Map):
            _map(figure, axes, chart)
            continue
        for series, colour in zip(chart.series, cycle(page.RUN_COLOURS)):
            _series(axes, series, colour)
        if chart.log_y:
            axes.set_yscale("log")
        page.legend(axes)
    return figure


def _series(axes: Axes, series: Series, colour: str) -> None:
    shown = slice(None, None, 1 + len(series.x) // _MOST_POINTS)
    x, y, label = series.x[shown], series.y[shown], page.plain(series.label)
    if series.style == "dots":
        axes.plot(x, y, ".", color=page.MUTED, markersize=2.5, alpha=0.6, label=label)
    elif series.style == "bars":
        axes.bar(x, y, 0.8 * np.diff(x).min() if len(x) > 1 else 0.8, color=colour, label=label)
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
