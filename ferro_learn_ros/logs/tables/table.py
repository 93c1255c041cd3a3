"""Named columns of numbers that share a time column, from CSV or HDF5. It knows no robot."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from ferro_learn_ros.core.errors import InputError, listing
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.units import AMBIGUOUS, SI, conversion

_UNIT = re.compile(r"(?<=[\w)\]])\s*[(\[](?![\dxyz]+[)\]])([^()\[\]]+)[)\]]$")
"""As in `force (kN)`. In `gyro[2]` and `gyro[z]` it is an index."""
_TIME_UNIT = re.compile(r"(?i)^(?:t|time|(?:time_?)?stamp)[_ ](s|ms|us|ns)$")
_SECONDS = re.compile(r"(.*\W|.*stamp|time)?s(?:ec(?:ond)?s?)?")
_NANOSECONDS = ("ns", "nsec", "nsecs", "nanosec", "nanoseconds")


class NoTimeColumnError(InputError):
    """The file is not a table over time."""


def unit_in(name: str) -> str:
    """Return the unit that a column's name states, if any."""
    found = _UNIT.search(name.strip()) or _TIME_UNIT.search(name.strip())
    return found[1].strip() if found else ""


def plain_name(name: str) -> str:
    """Return a column's name without letter case, spacing, a comment mark or a unit."""
    name = name.casefold().strip().lstrip("#%\ufeff").strip()
    if unit := _UNIT.search(name) or _TIME_UNIT.search(name):
        name = name[: unit.start(1) - 1]
    return re.sub(r"[\s_-]+", "", name)


class Table(ABC):
    """One CSV file, or one group of an HDF5 file."""

    def __init__(self, path: Path, name: str, columns: Sequence[str]) -> None:
        self.path = path
        self.name = name
        """The file's stem or the group's path: `name/column` tells two tables' columns apart."""
        self.columns = tuple(columns)
        self.findings: set[Finding] = set()
        """What reading its rows has shown so far."""
        self._units = [unit_in(column) for column in columns]
        self._aliases: dict[str, str] = {}
        self._plain_names = [plain_name(column) for column in columns]

    def has(self, column: str) -> bool:
        """Say whether this table has the column."""
        return bool(self._matches(column))

    def find_time(self, time: str, others: Sequence[str]) -> bool:
        """Say whether it has `time`. If not, let the first of the `others` answer to that name."""
        if found := next(filter(self.has, (time, *others)), None):
            self._aliases[time] = found
        return bool(found)

    def unit(self, column: str) -> str:
        """Return the unit that the table states for a column, if any."""
        return self._units[self._index(column)]

    def rows(
        self, columns: Sequence[str], units: Mapping[str, str] | None = None
    ) -> Iterator[list[float]]:
        """Stream these columns. An empty cell is NaN, and a date is seconds since 1970.

        A column whose unit is stated is converted: to the one in `units`, else to the one by which
        it is asked for, as in `x (mm)`, else to SI. Seconds are joined with their nanoseconds.
        """
        indices = [self._index(column) for column in columns]
        conversions = [
            (place, *found)
            for place, column in enumerate(columns)
            if (found := self._conversion(column, (units or {}).get(column) or unit_in(column)))
        ]
        fraction = self._nanoseconds_of(indices[0])
        for row in self._rows(indices + fraction):
            for place, factor, offset in conversions:
                row[place] = row[place] * factor + offset
            if fraction:
                row[0] += row.pop() / 1e9
            yield row

    def read(self, columns: Sequence[str], units: Mapping[str, str] | None = None) -> Array:
        """Return these columns whole, with shape (rows, columns)."""
        cells = (cell for row in self.rows(columns, units) for cell in row)
        return np.fromiter(cells, dtype=np.float64).reshape(-1, len(columns))

    def labels(self, column: str) -> list[str]:
        """Return a column as text, which tells runs apart by name or by number."""
        return [repr(value) for (value,) in self._rows([self._index(column)])]

    @abstractmethod
    def _rows(self, indices: list[int]) -> Iterator[list[float]]: ...

    def _conversion(self, column: str, wanted: str) -> tuple[float, float] | None:
        if not (unit := self.unit(column)):
            return None
        subject = f"{self.path.name}: '{column}' is in {unit[:40]!r}"
        if unit in AMBIGUOUS and not wanted:
            raise InputError(f"{subject}, which may be a mass. State its unit in the system file.")
        found = conversion(unit, wanted or SI)
        if found is None:
            message = (
                f"{subject}, which cannot be converted to {wanted or SI}. It was read as it is."
            )
            self.findings.add(Finding("unknown_unit", "warning", message))
        elif found != (1.0, 0.0):
            message = f"{subject}, and was converted to {wanted or SI}."
            self.findings.add(Finding("unit_converted", "info", message))
        return found

    def _nanoseconds_of(self, index: int) -> list[int]:
        if not (seconds := _SECONDS.fullmatch(self._plain_names[index])):
            return []
        names = {(seconds[1] or "") + each for each in _NANOSECONDS}
        return [i for i, name in enumerate(self._plain_names) if name in names][:1]

    def _matches(self, column: str) -> list[int]:
        column = self._aliases.get(column, column).lstrip("/").removeprefix(f"{self.name}/")
        exact = [i for i, name in enumerate(self.columns) if name.lstrip("/") == column]
        wanted = plain_name(column)
        return exact or [i for i, name in enumerate(self._plain_names) if name == wanted]

    def _index(self, column: str) -> int:
        matches = self._matches(column)
        if len(matches) > 1:
            raise InputError(f"{self.path}: several columns are named '{column}'. Rename one.")
        if not matches:
            raise InputError(
                f"{self.path}: has no column '{column}'. Its columns are {listing(self.columns)}."
            )
        return matches[0]
