"""Turns charts into Plotly's figures, as plain data: plotly.com/javascript/reference."""

from __future__ import annotations

import html
import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import cycle
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ferro_learn_ros.core.charts import TIME, Chart, Map, Series, Timeline
from ferro_learn_ros.report.wording import Z_95

_INK, _MUTED, _RULE = "#1b2430", "#667085", "#e4e7ec"
_COLOURS = ("#1665d8", "#e8710a", "#0f9d76", "#a347ba", "#c5283d", "#8a6d1d")
_REGIME_COLOURS = {
    "grip": "#8fd0b0",
    "slip": "#f2a413",
    "stuck": "#a347ba",
    "contact": "#d92d20",
    "airborne": "#38b6e0",
    "unknown": "#d0d5dd",
}
MOST_POINTS = 6000
"""Of one series. More would swell the file and slow the browser."""
_MOST_BAND_POINTS, _FEW_DOTS = 1000, 60
_LEAST_VIEW = 0.1
"""m around a path's start. Closer up, a parked robot's noise would look like a drive."""
_LONGEST_LABEL = 48

Json = dict[str, Any]


def figure(chart: Chart | Map | Timeline) -> Json:
    """Return `data`, `layout` and a `link`, which is alike for charts that share their axis."""
    axis = {"gridcolor": _RULE, "zeroline": False, "automargin": False}
    layout: Json = {
        "font": {"family": "system-ui, sans-serif", "size": 11, "color": _MUTED},
        "margin": {"l": 58, "r": 10, "t": 26, "b": 38},
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
        "hoverlabel": {"namelength": -1},
        "hovermode": "closest",
        "xaxis": {**axis, "title": {"text": _text(chart.x_label), "standoff": 6}},
        "yaxis": dict(axis),
    }
    if isinstance(chart, Map):
        layout["yaxis"]["title"] = {"text": _text(chart.y_label)}
        return {"data": [_heatmap(chart)], "layout": layout, "link": None}
    if isinstance(chart, Timeline):
        data = list(_bars(chart))
        layout["yaxis"] |= {"visible": False, "fixedrange": True, "range": [len(data) - 0.3, -0.7]}
        return {"data": data, "layout": layout | {"showlegend": True}, "link": chart.x_label}
    data = list(_traces(chart))
    layout["showlegend"] = sum(bool(series.label) for series in chart.series) > 1
    layout["yaxis"] |= {"type": "log" if chart.log_y else "linear", "hoverformat": ".5~g"}
    layout["xaxis"]["type"] = "date" if chart.dates else "linear"
    layout["shapes"] = [_mark(x, label) for x, label in chart.marks]
    if chart.equal_axes:
        layout["yaxis"]["scaleanchor"] = "x"
        data += _start_of(chart)
    else:
        layout["hovermode"] = "x unified"
    linked = chart.dates or chart.x_label == TIME
    return {"data": data, "layout": layout, "link": chart.x_label if linked else None}


def _traces(chart: Chart) -> Iterator[Json]:
    colours = cycle(_COLOURS)
    for series in sorted(chart.series, key=lambda each: each.style != "dots"):  # Dots lie behind.
        colour = {"dots": _MUTED, "wide": _RULE}.get(series.style) or next(colours)
        x = np.asarray(series.x, float) * (1000.0 if chart.dates else 1.0)  # Dates are in ms.
        y = np.asarray(series.y, float)
        if series.std is not None:
            yield _band(x, y, Z_95 * np.asarray(series.std), colour)
        kept = _thinned(y, extremes=series.style != "dots" and not chart.equal_axes)
        points = {"x": _numbers(x[kept]), "y": _numbers(y[kept], 30 if chart.log_y else 6)}
        yield points | {"name": _text(series.label)} | _look(series, colour)


def _look(series: Series, colour: str) -> Json:
    if series.style == "bars":
        return {"type": "bar", "marker": {"color": colour}}
    if series.style == "dots":
        size = 4 if len(series.x) > _FEW_DOTS else 7
        return {"mode": "markers", "marker": {"color": colour, "size": size, "opacity": 0.5}}
    known = np.pad(np.isfinite(np.asarray(series.y, float)), 1)
    alone = (known[1:-1] & ~known[:-2] & ~known[2:]).any()  # A line would not show such a point.
    dash = "dash" if series.style == "dashes" else "solid"
    return {
        "mode": "lines+markers" if alone and len(known) < _MOST_BAND_POINTS else "lines",
        "line": {"color": colour, "width": 7 if series.style == "wide" else 1.5, "dash": dash},
        "marker": {"size": 3},
    }


def _band(x: Any, y: Any, half: Any, colour: str) -> Json:
    """One closed outline for each unbroken piece."""
    x, y, half = (each[:: 1 + len(each) // _MOST_BAND_POINTS] for each in (x, y, half))
    known = np.flatnonzero(np.isfinite(y + half))
    outline: list[Any] = [np.zeros((2, 0))]
    for piece in np.split(known, 1 + np.flatnonzero(np.diff(known) > 1)):
        lower, upper = (np.array([x, y + sign * half])[:, piece] for sign in (-1, 1))
        outline += [lower, upper[:, ::-1], np.full((2, 1), math.nan)]
    xs, ys = map(_numbers, np.hstack(outline))
    look = {"fill": "toself", "fillcolor": colour, "opacity": 0.18, "mode": "none"}
    return {"x": xs, "y": ys, "hoverinfo": "skip", "showlegend": False, **look}


def _bars(chart: Timeline) -> Iterator[Json]:
    """One row for each label. Its ends are marked, so that a bump of a few ticks still shows."""
    edges: dict[str, list[float]] = defaultdict(list)
    for start, end, label in chart.spans:
        edges[label] += [start, end, math.nan]
    for row, ((label, x), other) in enumerate(zip(edges.items(), cycle(_COLOURS[::-1]))):
        colour, short = _REGIME_COLOURS.get(label, other), label[:_LONGEST_LABEL]
        yield {
            "x": _numbers(x),
            "y": [row] * len(x),
            "name": _text(short + "…" * (short != label)),
            "hovertext": _text(label),
            "hoverinfo": "x+text",
            "mode": "lines+markers" if len(x) < _MOST_BAND_POINTS else "lines",
            "line": {"color": colour, "width": 14, "simplify": False},
            "marker": {"symbol": "line-ns-open", "size": 10, "color": colour},
        }


def _heatmap(chart: Map) -> Json:
    rows = [_numbers(row) for row in chart.values]
    axes = {"x": _numbers(chart.x), "y": _numbers(chart.y), "z": rows}
    return {"type": "heatmap", "colorscale": "Viridis", "colorbar": {"thickness": 12}, **axes}


def _start_of(chart: Chart) -> list[Json]:
    """Mark where the first path starts, and keep some room around it in view."""
    paths = (np.column_stack([each.x, each.y]) for each in chart.series if each.style == "line")
    for x, y in next((path[np.isfinite(path).all(axis=1)][:1] for path in paths), []):
        around = np.array([0.0, -_LEAST_VIEW, _LEAST_VIEW])
        marker = {"color": _INK, "size": [8, 0, 0]}
        points = {"x": _numbers(x + around), "y": _numbers(y + around)}
        return [
            {**points, "mode": "markers", "marker": marker, "name": "start", "showlegend": False}
        ]
    return []


def _mark(x: float, label: str) -> Json:
    text = {"text": _text(label), "textposition": "end", "textangle": 0, "font": {"size": 10}}
    place = {"type": "line", "x0": x, "x1": x, "y0": 0, "y1": 1, "yref": "paper"}
    anchors = {"xanchor": "left", "yanchor": "top"}
    return {**place, "line": {"color": _MUTED, "width": 1}, "label": text | anchors}


def _thinned(y: Any, *, extremes: bool) -> NDArray[np.intp]:
    """Return which points to keep. With `extremes`, no peak is lost."""
    if len(y) <= MOST_POINTS or not extremes:
        return np.arange(0, len(y), 1 + max(len(y) - 1, 0) // MOST_POINTS)
    size = math.ceil(2 * len(y) / MOST_POINTS)
    bins = np.pad(y, (0, -len(y) % size), "edge").reshape(-1, size)
    picks = [np.nan_to_num(sign * bins, nan=-math.inf).argmax(axis=1) for sign in (-1, 1)]
    return np.unique(np.minimum(size * np.arange(len(bins)) + np.array(picks), len(y) - 1))


def _numbers(values: ArrayLike, digits: int = 6) -> list[float | None]:
    """Keep so many digits of their range, for the file's size. JSON has no NaN."""
    array = np.asarray(values, float)
    known = np.isfinite(array)
    size = np.abs(array[known]).max(initial=0.0)
    if size > 1e-200:
        span = max(np.ptp(array[known]), 1e-4 * size)  # Else rounding errors would fill the plot.
        array = array.round(digits - math.floor(math.log10(span)))
    return [value if finite else None for value, finite in zip(array.tolist(), known, strict=True)]


def _text(text: str) -> str:
    """Plotly reads tags, links and `%{...}` in any text, and a user's must stay as it is."""
    return html.escape(text, quote=False).replace("%{", "%&#123;")
