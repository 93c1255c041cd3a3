"""A field's log: each row says when and where it was measured."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ferro_learn_ros.core.errors import InputError, listing
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.learn.fields.equations import TIME, Field
from ferro_learn_ros.logs import reading
from ferro_learn_ros.logs.columns import open_tables
from ferro_learn_ros.logs.tables.table import Table

_MOST_ROWS = 12_000
"""Each costs a row of the Jacobian for each sensor, and more would add little."""
_FEWEST_ROWS = 5
_BEYOND = 0.01
"""Of an axis: how far outside it a sample may lie, as rounding leaves it."""


@dataclass(frozen=True)
class FieldRun:
    """One run of a field, in the order of its first axis."""

    points: Array
    """(samples, axes)."""
    readings: Array
    """(samples, `Field.measured`), NaN where there is none."""
    extent: Array
    """(2, axes)."""
    inputs: Sequence[tuple[Array, Array]]
    """Each one's times and values. A steady field's have one of each."""

    def inputs_at(self, times: Array, hold: bool) -> Array:
        """Return (times, inputs)."""
        each = [
            values[np.maximum(np.searchsorted(known, times, "right") - 1, 0)]
            if hold
            else np.interp(times, known, values)
            for known, values in self.inputs
        ]
        return np.reshape(each, (len(each), len(times))).T


def read_records(logs: Sequence[Path], field: Field) -> tuple[list[FieldRun], list[Finding]]:
    """Read the runs: each file is one, unless its `segment` column tells several apart."""
    file = field.file
    axes = [file.time if axis == TIME else file.columns.get(axis, axis) for axis in field.axes]
    records: list[FieldRun] = []
    findings: set[Finding] = set()
    for log in logs:
        with reading(log) as path:
            for table in open_tables(path, axes[0]):
                records += _records(table, axes, field)
                findings |= table.findings
    total = sum(len(each.points) for each in records)
    if (step := math.ceil(total / _MOST_ROWS)) > 1:
        rng = np.random.default_rng(0)  # Every n-th row might be the same few sensors.
        for index, each in enumerate(records):
            kept = rng.permutation(len(each.points)) < max(len(each.points) / step, _FEWEST_ROWS)
            records[index] = FieldRun(
                each.points[kept], each.readings[kept], each.extent, each.inputs
            )
        message = f"The logs are long, so one row in {step} is used, drawn at random."
        findings.add(Finding("thinned", "info", message))
    return records, sorted(findings, key=str)


def _records(table: Table, axes: list[str], field: Field) -> Iterator[FieldRun]:
    file = field.file
    inputs = [file.columns.get(name, name) for name in file.inputs]
    sensors = [file.columns.get(name, name) for name in field.measured]
    present = np.array([table.has(column) for column in sensors])
    needed = [*axes, *inputs, *(sensors if file.measurements or not present.any() else [])]
    if missing := [column for column in needed if not table.has(column)]:
        raise InputError(
            f"{table.path}: has no column {listing(missing)}. Set the system file's measurements "
            f"or columns from {listing(table.columns)}."
        )
    rows = table.read([*axes, *inputs, *(name for name in sensors if table.has(name))])
    labels = np.array(table.labels(file.segment)[: len(rows)] if file.segment else [""] * len(rows))
    rows[~np.isfinite(rows)] = np.nan
    for label in dict.fromkeys(labels) or [""]:
        own = rows[(labels == label) & np.isfinite(rows[:, 0])]
        own = own[np.argsort(own[:, 0], kind="stable")]
        points, given, seen = np.split(own, [len(axes), len(axes) + len(inputs)], axis=1)
        readings = np.full((len(own), len(sensors)), np.nan)
        readings[:, present] = seen
        yield _record(f"{table.path} {label}".strip(), points, given, readings, field)


def _record(name: str, points: Array, inputs: Array, readings: Array, field: Field) -> FieldRun:
    extents = dict(field.file.coordinates)
    useful = np.isfinite(points).all(axis=1) & np.isfinite(readings).any(axis=1)
    if useful.sum() < _FEWEST_ROWS:
        raise InputError(f"{name}: has under {_FEWEST_ROWS} rows with a place and a measurement.")
    if not field.steady and TIME not in extents:
        points[:, 0] -= points[0, 0]
        if not points[-1, 0]:
            raise InputError(f"{name}: all rows have one time, but the equations change in time.")
        extents[TIME] = (0.0, points[-1, 0])
    for axis, periodic, column in zip(field.axes, field.periodic, points[useful].T, strict=True):
        lower, upper = extents[axis]
        margin = _BEYOND * (upper - lower)
        if not periodic and (column.min() < lower - margin or column.max() > upper + margin):
            raise InputError(
                f"{name}: {axis} runs from {column.min():g} to {column.max():g}, outside "
                f"coordinates.{axis}. Widen that, or check the log's unit."
            )
    series = []
    for key, column in zip(field.file.inputs, inputs.T, strict=True):
        if not (there := np.isfinite(column)).any():
            raise InputError(f"{name}: the input '{key}' is empty.")
        times = np.zeros(there.sum()) if field.steady else points[there, 0]
        known, group = np.unique(times, return_inverse=True)
        series.append((known, np.bincount(group, column[there]) / np.bincount(group)))
    extent = np.array([extents[axis] for axis in field.axes], float).T
    return FieldRun(points[useful], readings[useful], extent, series)
