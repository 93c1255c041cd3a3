"""Numbers and dates, as spreadsheets spell them. An ambiguous one is refused, never guessed."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Iterable
from datetime import datetime, timezone

from dateutil import parser

_MISSING = frozenset(("", "-", "na", "n/a", "null", "none"))
_SHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]?")
_TYPOGRAPHY = str.maketrans("\u2212\u2013", "--", " '\u2019")
_GROUP = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
"""1,234 and 1.234 are each about one in some countries, and about a thousand in others."""
_NUMBER = {
    ".": re.compile(r"[+-]?(\d*|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?([eE][+-]?\d+)?"),
    ",": re.compile(r"[+-]?(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?([eE][+-]?\d+)?"),
}
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):(\d\d(?:[.,]\d+)?)")
_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)


def decimal_mark(cells: Iterable[str]) -> str | None:
    """Return the one decimal mark that these cells prove, if they do."""
    marks = set()
    for cell in cells:
        fitting = [mark for mark, form in _NUMBER.items() if form.fullmatch(_tidy(cell))]
        if len(fitting) == 1:
            marks.add(fitting[0])
    return marks.pop() if len(marks) == 1 else None


def number(cell: str, mark: str | None) -> float:
    """Read a cell of a file with this decimal mark, or raise ValueError with the reason."""
    if mark != "," and "_" not in cell:
        try:
            return float(cell)
        except ValueError:
            pass
    text = _tidy(cell)
    if text.casefold() in _MISSING or _SHEET_ERROR.fullmatch(text):
        return math.nan
    if text.casefold().lstrip("+-") in ("nan", "inf"):
        return float(text)
    if _GROUP.fullmatch(text) and mark is None:
        raise ValueError("may hold a decimal or a thousands mark; save it with decimal points")
    for candidate in (",", ".") if mark == "," else (".", ","):
        if _NUMBER[candidate].fullmatch(text) and re.search(r"\d", text):
            thousands = "." if candidate == "," else ","
            return float(text.replace(thousands, "").replace(",", "."))
    if ":" in cell:
        return _seconds(cell.strip())
    raise ValueError("is not a number; correct it or empty the cell")


def is_number(cell: str) -> bool:
    """Say whether a cell is a number, a date or a mark for a missing one."""
    try:
        number(cell, ".")
    except ValueError:
        return False
    return True


def _tidy(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).strip().translate(_TYPOGRAPHY)


def _seconds(text: str) -> float:
    if clock := _CLOCK.fullmatch(text):
        return int(clock[1] or 0) * 3600 + int(clock[2]) * 60 + float(clock[3].replace(",", "."))
    # Dates that start with the year go on with the month, and dotted ones start with the day.
    orders = [False] if re.match(r"\d{4}", text) else [True] if "." in text[:3] else [False, True]
    try:
        dates = {parser.parse(text, default=_EPOCH, dayfirst=order).timestamp() for order in orders}
    except (ValueError, ArithmeticError):
        raise ValueError("is neither a number nor a date; correct it") from None
    if len(dates) > 1:
        raise ValueError("may be day/month or month/day; write dates as YYYY-MM-DD, or as seconds")
    return float(dates.pop())
