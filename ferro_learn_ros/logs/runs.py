"""A log as any machine's fit sees it: runs of inputs and measurements, each on one clock."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

import numpy as np

from ferro_learn_ros.core.errors import InputError, listing
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.logs import reading
from ferro_learn_ros.logs.columns import open_tables
from ferro_learn_ros.logs.tables.table import Table
from ferro_learn_ros.logs.tables.times import check_resolution, seconds_per_unit
from ferro_learn_ros.model.machine import Machine

_RESTART_STEPS = 10
"""Time that goes back by more samples than this starts a new run; less is disorder."""
_LISTED = 20
"""Of a log's columns, in a message: those most like the one that is missing."""

_Series = tuple[Array, Array]
"""A column's times and values."""


@dataclass(frozen=True)
class Run:
    """One unbroken segment, from the first sample at which every input is known."""

    name: str
    time: Array
    """s since the run began in the log, rising strictly. The first may be above zero."""
    inputs: Array
    """(samples, inputs), all finite."""
    measured: Array
    """(samples, `Machine.measured`), NaN where a sample or a whole column is missing."""
    origin: float = 0.0
    """The log's own time at which `time` is zero."""

    def part(self, samples: slice) -> Run:
        """Return some of its samples as a run of their own."""
        time, inputs, measured = self.time[samples], self.inputs[samples], self.measured[samples]
        return Run(self.name, time - time[0], inputs, measured, self.origin + time[0])

    @property
    def duration(self) -> float:
        """S."""
        return float(self.time[-1] - self.time[0])


def read_runs(
    path: Path, machine: Machine, *, every_row: bool = False
) -> tuple[list[Run], list[Finding]]:
    """Read a log's runs. In a folder, files that each hold every column are separate runs.

    With `every_row`, a time at which no column has a value is a sample too.
    """
    file = machine.file
    columns = [file.columns.get(name, name) for name in (*file.inputs, *machine.measured)]
    with reading(path) as path:
        tables = open_tables(path, file.time)
        present = _present(path, tables, columns, machine)
        whole = [table for table in tables if all(map(table.has, present))]
        runs: list[Run] = []
        for group in [[table] for table in whole] or [tables]:
            name = f"{path.name}/{group[0].name}" if len(whole) > 1 else path.name
            for label, series in _pieces(group, present, machine).items():
                each = [series.get(column) for column in columns]
                runs += _run(f"{name} {label}".strip(), each, machine, every_row)
    if not runs:
        measured = [column for column in columns[len(file.inputs) :] if column in present]
        raise InputError(
            f"{path}: holds no run with two samples of {listing(measured)}. Check that the time, "
            "the inputs and the measurements have values."
        )
    return runs, sorted({each for table in tables for each in table.findings}, key=str)


def _present(path: Path, tables: list[Table], columns: list[str], machine: Machine) -> list[str]:
    """Return the columns that the log has. Only a state's own may be absent: it is unmeasured."""
    file = machine.file
    present = [column for column in columns if any(table.has(column) for table in tables)]
    needed = (
        columns if file.measurements else [*columns[: len(file.inputs)], *file.columns.values()]
    )
    missing = [column for column in needed if column not in present]
    if not missing and not set(present) & set(columns[len(file.inputs) :]):
        missing = columns[len(file.inputs) :]
    if missing:
        held = {column for table in tables for column in table.columns}
        nearest = get_close_matches(missing[0], held, _LISTED, 0)
        raise InputError(
            f"{path}: has no column {listing(missing)}. Correct the system file's measurements or "
            f"columns. The log has {listing(nearest)}{' and more' * (len(held) > _LISTED)}."
        )
    return list(dict.fromkeys(present))


def _pieces(
    tables: Sequence[Table], columns: list[str], machine: Machine
) -> dict[str, dict[str, _Series]]:
    """Return each column's samples, by the label of their run."""
    pieces: dict[str, dict[str, _Series]] = {}
    for table in tables:
        own = [column for column in columns if table.has(column)]
        if not own:
            continue
        time = machine.file.time
        rows = table.read([time, *own], {**_units(machine), time: "s"})
        rows[:, 0] *= seconds_per_unit(table, time, sensor=False)
        segment = machine.file.segment
        labels = table.labels(segment)[: len(rows)] if segment else [""] * len(rows)
        for label, piece in _split(rows[: len(labels)], labels):
            for column, values in zip(own, piece[:, 1:].T, strict=True):
                if column in (series := pieces.setdefault(label, {})):
                    raise InputError(
                        f"{table.path}: several tables have '{column}'. Under columns in the "
                        f"system file, write it like {table.name}/{column}."
                    )
                series[column] = (piece[:, 0], values)
                check_resolution(str(table.path), *_finite(series[column]))
    return pieces


def _units(machine: Machine) -> dict[str, str]:
    """Return the units that the system file gives, by the log's column."""
    file = machine.file
    return {
        file.columns.get(name, name): file.units.get(file.measurements.get(name, name).strip(), "")
        for name in (*file.inputs, *machine.measured)
    }


def _split(rows: Array, labels: list[str]) -> Iterator[tuple[str, Array]]:
    members: dict[str, list[int]] = {}
    for index in np.flatnonzero(np.isfinite(rows[:, 0])):
        members.setdefault(labels[index], []).append(int(index))
    for label, indices in members.items():
        steps = np.diff(rows[indices, 0])
        usual = np.median(np.abs(steps)) if len(steps) else 0.0
        restarts = np.flatnonzero(steps < -_RESTART_STEPS * usual) + 1
        for number, piece in enumerate(np.split(rows[indices], restarts), start=1):
            yield (f"{label} ({number})" if len(restarts) else label), piece


def _run(
    name: str, columns: list[_Series | None], machine: Machine, every_row: bool
) -> Iterator[Run]:
    """Merge the columns' clocks. An input is interpolated or held; a measurement never is."""
    count = len(machine.file.inputs)
    known = [_finite(each) for each in columns]
    time = np.unique(
        np.concatenate([each[0] for each in (columns if every_row else known) if each])
    )
    measuring = np.concatenate([times for times, _ in known[count:]])
    for (times, _), column in zip(known, machine.file.inputs, strict=False):
        if len(times) and len(measuring) > 1:
            _check_overlap(f"{name}: the input '{column}'", times, measuring, machine.file.hold)
    measured = np.full((len(time), len(known) - count), np.nan)
    for index, (times, values) in enumerate(known[count:]):
        measured[np.searchsorted(time, times), index] = values
    if np.isfinite(measured).any(axis=1).sum() < 2 - every_row:
        return
    inputs = np.empty((len(time), count))
    for index, (times, values) in enumerate(known[:count]):
        if not len(times):
            raise InputError(f"{name}: the input '{machine.file.inputs[index]}' is empty.")
        latest = np.maximum(np.searchsorted(times, time, side="right") - 1, 0)
        inputs[:, index] = values[latest] if machine.file.hold else np.interp(time, times, values)
    # Before an input's first sample its value is not known, so nothing is learned there.
    begun = time >= max([times[0] for times, _ in known[:count]], default=time[0])
    if begun.sum() > 1:
        yield Run(name, time[begun] - time[0], inputs[begun], measured[begun], time[0])


def _check_overlap(subject: str, times: Array, measuring: Array, hold: bool) -> None:
    if times[0] > measuring.max() or (times[-1] < measuring.min() and not hold):
        raise InputError(f"{subject} and the measurements share no time. Log them on one clock.")


def _finite(series: _Series | None) -> _Series:
    times, values = series or (np.zeros(0), np.zeros(0))
    good = np.isfinite(values)
    order = np.argsort(times[good], kind="stable")
    return times[good][order], values[good][order]
