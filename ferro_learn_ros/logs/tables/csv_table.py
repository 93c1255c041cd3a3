"""CSV as programs write it, and as spreadsheets save it again."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile
from pathlib import Path

from ferro_learn_ros.core.errors import InputError, listing
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.text import decoded
from ferro_learn_ros.logs.tables.cells import decimal_mark, is_number, number
from ferro_learn_ros.logs.tables.table import NoTimeColumnError, Table, plain_name

_HEAD = 200
"""Lines searched for the header, and for proof of the decimal mark."""
_MAX_LINE = 2**20
"""Characters. A file without line ends must not fill the memory."""
_DELIMITERS = (",", ";", "\t", "|", " ")
_TIME_UNIT = re.compile(r"(?i)[mµun]?s|sec(ond)?s?|min|h|hh:.*|-?")
"""What stands under the time's name in a row of units."""
_NUMBERS = re.compile(r"[-+\d.,;\se]*")
_HIGH_BYTES = bytes(range(128, 256))
_NAME = re.compile(r"[#%\s]*[^\W\d]")


class CsvTable(Table):
    """The header is the widest line that names the time column; lines above it are a title."""

    def __init__(self, path: Path, time: str = "time", others: Sequence[str] = ()) -> None:
        """Without a column `time`, the first of the `others` that it has answers to that name."""
        self.path = path
        with path.open("rb") as stream:  # The sample must not end inside a character.
            self._encoding = decoded(stream.read(2**16).rstrip(_HIGH_BYTES)).original_encoding
        head = list(islice(self._lines(), _HEAD))
        self._header_line, self._delimiter, header = self._find_header(head, [time, *others])
        super().__init__(path, path.stem, header)
        self.find_time(time, others)
        self._time = self._index(time)
        body = [_cells(line, self._delimiter) for line in head[self._header_line :]]
        # Cells that hold commas of their own need quotes, and most files have neither.
        plain = self._delimiter == "," and not any('"' in line for line in head)
        self._mark = "." if plain else decimal_mark(cell for row in body for cell in row)
        for cells in takewhile(self._is_remark, (row for row in body if "".join(row).strip())):
            self._take_units(cells)

    def _find_header(self, head: list[str], times: list[str]) -> tuple[int, str, list[str]]:
        splits = [
            (line_number, delimiter, [cell.strip() for cell in _cells(line, delimiter)])
            for delimiter in _DELIMITERS
            for line_number, line in enumerate(head, start=1)
            if not _NUMBERS.fullmatch(line) or line_number == 1
        ]
        if not any(any(cells) for _, _, cells in splits):
            raise NoTimeColumnError(f"{self.path}: is empty.")

        def rank(split: tuple[int, str, list[str]]) -> tuple[bool, int]:
            names = sum(bool(_NAME.match(cell)) for cell in split[2])
            return names > 1 and split[1] != " ", names  # any title has words between spaces

        wanted = set(map(plain_name, times))
        timed = [split for split in splits if not wanted.isdisjoint(map(plain_name, split[2]))]
        best = max(splits, key=rank)
        if not timed and any("\0" in line for line in head):
            raise NoTimeColumnError(
                f"{self.path}: is not a bag, CSV or HDF5 file. Unpack an archive, or save a "
                "workbook as CSV."
            )
        if not timed or rank(max(timed, key=rank))[0] < rank(best)[0]:
            raise NoTimeColumnError(
                f"{self.path}: has no time column '{times[0]}'. It needs a header row, and a time "
                f"in seconds; its columns seem to be {listing(best[2])}."
            )
        line_number, delimiter, header = max(timed, key=rank)
        if delimiter == " " and header[0] in ("#", "%"):
            header = header[1:]
        return line_number, delimiter, header

    def labels(self, column: str) -> list[str]:
        return [label for (label,) in self.texts([column])]

    def texts(self, columns: Sequence[str]) -> Iterator[list[str]]:
        """Stream these columns as text."""
        indices = [self._index(column) for column in columns]
        return ([cells[index].strip() for index in indices] for _, cells in self._samples(indices))

    def number(self, cell: str, column: str) -> float:
        """Read one of the cells that `texts` gives."""
        try:
            return number(cell, self._mark)
        except ValueError as error:
            raise InputError(f"{self.path}, column '{column}': {cell[:40]!r} {error}.") from None

    def _rows(self, indices: list[int]) -> Iterator[list[float]]:
        for line_number, cells in self._samples(indices):
            yield [self._number(cells, index, line_number) for index in indices]

    def _samples(self, indices: list[int]) -> Iterator[tuple[int, list[str]]]:
        short_line = None
        for line_number, cells in self._body():
            if short_line:
                raise self._ragged(short_line)
            if self._is_remark(cells):
                continue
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

    def _take_units(self, cells: list[str]) -> None:
        units = [cell.strip(" #%()[]") if cell.strip() != "%" else "%" for cell in cells]
        if len(units) > max(self._time, 1) and _TIME_UNIT.fullmatch(units[self._time]):
            for index, unit in enumerate(units[: len(self.columns)]):
                if unit not in ("", "-") and not unit.startswith("hh:"):
                    self._units[index] = unit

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
        with self.path.open(encoding=self._encoding, errors="replace") as text:
            while line := text.readline(_MAX_LINE):
                yield line.lstrip("\ufeff")


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []
