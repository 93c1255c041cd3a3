"""CSV as programs write it, and as spreadsheets save it again."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from ferro_learn_ros.core.errors import InputError, listing
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.text import encoding_of
from ferro_learn_ros.logs.tables.cells import decimal_mark, is_number, number
from ferro_learn_ros.logs.tables.table import Table, plain_name

_HEAD = 200
"""Lines searched for the header, and for proof of the decimal mark."""
_MAX_LINE = 2**20
"""Characters. A file without line ends must not fill the memory."""
_DELIMITERS = (",", ";", "\t", "|", " ")
_NAME = re.compile(r"[#%\s]*[^\W\d]")


class NoTimeColumnError(InputError):
    """The file is not a table over time."""


class CsvTable(Table):
    """The header is the widest line that names the time column; lines above it are a title."""

    def __init__(self, path: Path, time: str = "time") -> None:
        self.path = path
        head = list(islice(self._lines(), _HEAD))
        self._header_line, self._delimiter, header = self._find_header(head, time)
        super().__init__(path, path.stem, header)
        self._time = self._index(time)
        body = (_cells(line, self._delimiter) for line in head[self._header_line :])
        self._mark = decimal_mark(cell for row in body for cell in row)

    def _find_header(self, head: list[str], time: str) -> tuple[int, str, list[str]]:
        splits = [
            (line_number, delimiter, [cell.strip() for cell in _cells(line, delimiter)])
            for delimiter in _DELIMITERS
            for line_number, line in enumerate(head, start=1)
        ]
        if not any(any(cells) for _, _, cells in splits):
            raise NoTimeColumnError(f"{self.path}: is empty.")

        def rank(split: tuple[int, str, list[str]]) -> tuple[bool, int]:
            names = sum(bool(_NAME.match(cell)) for cell in split[2])
            return names > 1 and split[1] != " ", names  # any title has words between spaces

        timed = [split for split in splits if plain_name(time) in map(plain_name, split[2])]
        best = max(splits, key=rank)
        if not timed and any("\0" in line for line in head):
            raise NoTimeColumnError(
                f"{self.path}: is not a bag, CSV or HDF5 file. Unpack an archive, or save a "
                "workbook as CSV."
            )
        if not timed or rank(max(timed, key=rank))[0] < rank(best)[0]:
            raise NoTimeColumnError(
                f"{self.path}: has no time column '{time}'. It needs a header row, and a time in "
                f"seconds; its columns seem to be {listing(best[2])}."
            )
        line_number, delimiter, header = max(timed, key=rank)
        if delimiter == " " and header[0] in ("#", "%"):
            header = header[1:]
        return line_number, delimiter, header

    def labels(self, column: str) -> list[str]:
        index = self._index(column)
        return [cells[index].strip() for _, cells in self._samples([index])]

    def _rows(self, indices: list[int]) -> Iterator[list[float]]:
        for line_number, cells in self._samples(indices):
            yield [self._number(cells, index, line_number) for index in indices]

    def _samples(self, indices: list[int]) -> Iterator[tuple[int, list[str]]]:
        started = False
        short_line = None
        for line_number, cells in self._body():
            if short_line:
                raise self._ragged(short_line)
            if self._is_remark(cells):
                if not started:
                    self._check_units(cells, indices, line_number)
                continue
            started = True
            if any(cell.strip() for cell in cells[len(self.columns) :]):
                raise self._ragged(line_number)
            if len(cells) <= max(indices):
                short_line = line_number
                continue
            yield line_number, cells
        if short_line:
            message = f"{self.path.name} is cut off in line {short_line}; the rest was read."
            self.findings.add(Finding("log_truncated", "warning", message))

    def _body(self) -> Iterator[tuple[int, list[str]]]:
        line_number = self._header_line
        reader = csv.reader(
            (line.replace("\0", "") for line in islice(self._lines(), self._header_line, None)),
            delimiter=self._delimiter,
            skipinitialspace=True,
        )
        try:
            for cells in reader:
                line_number = self._header_line + reader.line_num
                if any(cell.strip() for cell in cells):
                    yield line_number, cells
        except csv.Error:
            raise InputError(
                f"{self.path}: a cell after line {line_number} never ends. Close its quotes."
            ) from None

    def _is_remark(self, cells: list[str]) -> bool:
        """A comment, a row of units, a repeated header or a total: no row of samples."""
        if cells[0].startswith(("#", "//")) and not is_number(cells[0]):
            return True
        time = cells[self._time] if self._time < len(cells) else cells[0]
        if re.search(r"\d", time):  # if it is mistyped, `_number` says so
            return not any(cell.strip() for cell in cells[1:]) and not is_number(time)
        return not (re.search(r"\d", "".join(cells)) and all(map(is_number, cells)))

    def _check_units(self, cells: list[str], indices: list[int], line_number: int) -> None:
        for index in indices:
            unit = cells[index].strip(" ()[]") if index < len(cells) else ""
            if re.fullmatch(r"[mµun]s|min|(deg|°)(/s)?|rpm|g|[mc]m(/s)?|km/h", unit):
                raise InputError(
                    f"{self.path}, line {line_number}: column '{self.columns[index]}' is in "
                    f"{unit}. Convert it to SI units."
                )

    def _number(self, cells: list[str], index: int, line_number: int) -> float:
        try:
            return number(cells[index], self._mark)
        except ValueError as error:
            raise InputError(
                f"{self.path}, line {line_number}, column '{self.columns[index]}': "
                f"{cells[index][:40]!r} {error}."
            ) from None

    def _ragged(self, line_number: int) -> InputError:
        return InputError(
            f"{self.path}, line {line_number}: does not have the header's {len(self.columns)} "
            "cells. Fix the line; decimal commas need semicolons between cells."
        )

    def _lines(self) -> Iterator[str]:
        with self.path.open("rb") as stream:
            encoding = encoding_of(stream.read(2**16))
        with self.path.open(encoding=encoding, errors="replace") as text:
            while line := text.readline(_MAX_LINE):
                yield line


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []
