"""Named columns of numbers that share a time column, from CSV or HDF5. It knows no robot."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ferro_learn_ros.core.errors import InputError, listing
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Array

_SI_UNIT = re.compile(r"\s*[(\[](s|sec|seconds|m|rad|(m|rad)/s(\^?2|²)?|n[ ·*]?m?|kg)[)\]]$")
"""Any other unit stays part of the name, so that `time (ms)` is never read as seconds."""


def plain_name(name: str) -> str:
    """Return a column's name without letter case, spacing, a comment mark or an SI unit."""
    name = _SI_UNIT.sub("", name.casefold().strip().lstrip("#%\ufeff").strip())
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

    def has(self, column: str) -> bool:
        """Say whether this table has the column."""
        return bool(self._matches(column))

    def rows(self, columns: Sequence[str]) -> Iterator[list[float]]:
        """Stream these columns. An empty cell is NaN, and a date is seconds since 1970."""
        return self._rows([self._index(column) for column in columns])

    def read(self, columns: Sequence[str]) -> Array:
        """Return these columns whole, with shape (rows, columns)."""
        cells = (cell for row in self.rows(columns) for cell in row)
        return np.fromiter(cells, dtype=np.float64).reshape(-1, len(columns))

    def labels(self, column: str) -> list[str]:
        """Return a column as text, which tells runs apart by name or by number."""
        return [repr(value) for (value,) in self.rows([column])]

    @abstractmethod
    def _rows(self, indices: list[int]) -> Iterator[list[float]]: ...

    def _matches(self, column: str) -> list[int]:
        column = column.lstrip("/").removeprefix(f"{self.name}/")
        exact = [i for i, name in enumerate(self.columns) if name == column]
        wanted = plain_name(column)
        return exact or [i for i, name in enumerate(self.columns) if plain_name(name) == wanted]

    def _index(self, column: str) -> int:
        matches = self._matches(column)
        if len(matches) > 1:
            raise InputError(f"{self.path}: several columns are named '{column}'. Rename one.")
        if not matches:
            raise InputError(
                f"{self.path}: has no column '{column}'. Its columns are {listing(self.columns)}."
            )
        return matches[0]
