"""Puts a dict of arrays or a DataFrame in a file, to be read and checked as any other log is."""

from __future__ import annotations

import csv
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.logs.tables.table import plain_name


@contextmanager
def as_paths(logs: Sequence[Any], time: str = "time") -> Iterator[list[Path]]:
    """Give each log's path. A DataFrame without the column `time` has it as its index."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            yield [
                Path(log)
                if isinstance(log, str | Path)
                else _write(log, time, Path(folder, f"log_{n}"))
                for n, log in enumerate(logs, start=1)
            ]
        except InputError as error:  # The user knows of no such file.
            error.args = (re.sub(rf"{re.escape(folder)}/log_(\d+)\.csv", r"log \1", str(error)),)
            raise


def _write(log: Any, time: str, stem: Path) -> Path:
    try:
        columns = {str(name): _cells(log[name]) for name in log}
        if hasattr(log, "reset_index"):
            timed = plain_name(time) in map(plain_name, columns)
            for level, name in enumerate(log.index.names):
                values = log.index.get_level_values(level)
                # Unnamed integers only count the rows.
                is_time = log.index.nlevels == 1 and (name or values.dtype.kind not in "iu")
                if name or is_time:
                    columns.setdefault(time if is_time and not timed else str(name), _cells(values))
        rows = list(zip(*columns.values(), strict=True))
    except (TypeError, ValueError, LookupError):
        raise InputError("A log's columns must be flat arrays, equally long.") from None
    path = stem.with_suffix(".csv")
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([columns, *rows])
    return path


def _cells(column: Any) -> list[Any]:
    values = np.asarray(column)
    if values.ndim != 1:
        raise ValueError("not flat")
    if values.dtype.kind == "M":
        values = values - np.datetime64(0, "s")
    if values.dtype.kind == "m":
        values = values / np.timedelta64(1, "s")
    cells: list[Any] = (values + 0 if values.dtype.kind == "b" else values).tolist()
    return [None if str(cell) in ("<NA>", "NaT") else cell for cell in cells]
