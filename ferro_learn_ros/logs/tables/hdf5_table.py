"""HDF5 as tables: each group, or compound dataset, that has a time column."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from ferro_learn_ros.core.errors import InputError, listing
from ferro_learn_ros.logs.tables.table import Table

_BLOCK = 8192
"""Rows read at a time."""
_MAX_WIDTH = 64
"""A wider dataset is a scan or an image, not a few columns."""


class _Column(NamedTuple):
    dataset: str
    selector: tuple[int | str, ...]
    """After the rows: nothing, a field's name, or an index along the second axis."""
    length: int


class Hdf5Table(Table):
    """A dataset of shape (n,) is a column; one of shape (n, 3) is `name[0]` to `name[2]`."""

    def __init__(self, path: Path, name: str, columns: dict[str, _Column]) -> None:
        super().__init__(path, name, list(columns))
        self._columns = list(columns.values())

    def _rows(self, indices: list[int]) -> Iterator[list[float]]:
        columns = [self._columns[index] for index in indices]
        if len({column.length for column in columns}) > 1:
            lengths = listing(f"{column.dataset} has {column.length}" for column in columns)
            raise InputError(f"{self.path}: columns need one value for each time, but {lengths}.")
        with h5py.File(self.path, "r", locking=False) as file:
            for start in range(0, columns[0].length, _BLOCK):
                rows = slice(start, start + _BLOCK)
                block = [file[column.dataset][(rows, *column.selector)] for column in columns]
                yield from np.array(block, dtype=np.float64).T.tolist()


def hdf5_tables(path: Path, time: str, others: Sequence[str] = ()) -> list[Table]:
    """Return the file's tables. A group without a time column belongs to its parent's."""
    groups: dict[str, dict[str, _Column]] = defaultdict(dict)

    def visit(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and item.shape:
            for group, key, selector in _columns_of(name, item):
                groups[group][key] = _Column(name, selector, item.shape[0])

    with h5py.File(path, "r", locking=False) as file:
        file.visititems(visit)
    tables: list[Table] = []
    while groups:
        name = max(groups, key=len)  # children before their parents
        columns = groups.pop(name)
        table = Hdf5Table(path, name, columns)
        if table.find_time(time, others):
            tables.append(table)
        elif name:
            parent, _, leaf = name.rpartition("/")
            groups[parent] |= {f"{leaf}/{key}": column for key, column in columns.items()}
        elif not tables:
            raise InputError(
                f"{path}: has no time column '{time}'. Name one of {listing(table.columns)}."
            )
    return tables


def _columns_of(name: str, dataset: Any) -> Iterator[tuple[str, str, tuple[int | str, ...]]]:
    """Yield the table, name and selector of each numeric column."""
    group, _, leaf = name.rpartition("/")
    numeric = dataset.dtype.kind in "fiu"
    if dataset.ndim == 1 and dataset.dtype.names:
        for field in dataset.dtype.names:
            if dataset.dtype[field].kind in "fiu":
                yield name, field, (field,)
    elif numeric and dataset.shape[1:] in ((), (1,)):
        yield group, leaf, (0,) * (dataset.ndim - 1)
    elif numeric and dataset.ndim == 2 and dataset.shape[1] <= _MAX_WIDTH:
        for index in range(dataset.shape[1]):
            yield group, f"{leaf}[{index}]", (index,)
