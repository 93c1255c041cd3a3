"""Plots as plain data, so that what fits a model need not know how a report is drawn."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ferro_learn_ros.core.messages import Array

TIME = "Time, s"
"""The `x_label` of a chart over a log's time. All such charts on a page zoom together."""


@dataclass(frozen=True)
class Series:
    """One line, or one set of dots or bars."""

    label: str
    x: Array
    y: Array
    style: Literal["line", "dashes", "dots", "bars", "wide"] = "line"
    """NaN breaks a line. `wide` is a pale band behind the others, for a reference."""
    std: Array | None = None
    """Shown as a 95% band."""


@dataclass(frozen=True)
class Chart:
    """Series over one axis."""

    title: str
    x_label: str
    series: Sequence[Series]
    log_y: bool = False
    equal_axes: bool = False
    """For a path seen from above."""
    dates: bool = False
    """Whether x is in seconds since 1970, to be shown as dates in UTC."""
    marks: Sequence[tuple[float, str]] = ()
    """Events: each is an x and a label."""


@dataclass(frozen=True)
class Timeline:
    """When each of some conditions held."""

    title: str
    x_label: str
    spans: Sequence[tuple[float, float, str]]
    """Each has a start, an end and a label."""


@dataclass(frozen=True)
class Map:
    """A value over two axes."""

    title: str
    x_label: str
    y_label: str
    x: Array
    y: Array
    values: Array
    """(len(y), len(x))."""


@dataclass(frozen=True)
class Section:
    """A part of a report: what to look for, and the plots or the table that show it."""

    title: str
    text: str = ""
    charts: Sequence[Chart | Map | Timeline] = ()
    table: Sequence[Sequence[str]] = ()
    """Its first row is the header. The terminal shows it too."""
