"""Finds the logs in a tree of folders."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.logs import reading

_TABLES, _WHOLE_LOGS = (".csv", ".tsv"), (".mcap", ".db3", ".bag", ".h5", ".hdf5")
_DEEPEST = 3
"""Folders to descend: a data set, a terrain, a day. Links may go round in circles."""
_LONGEST_HEADER = 10_000


def logs_below(paths: Iterable[Path]) -> list[Path]:
    """Return the logs that the paths are, or hold."""
    found = [log for path in paths for log in _logs(path, _DEEPEST)]
    if len({log.resolve() for log in found}) < len(found):
        raise InputError("A log is named twice, which would count its data twice. Name it once.")
    return found


def largest_run(path: Path) -> Path:
    """Return the log itself or, from a folder of several runs, the largest."""
    from ferro_learn_ros.logs.bags.reader import bag_files  # Slow to import.

    with suppress(InputError):  # Files with like names are the pieces of one bag.
        if path.is_dir() and bag_files(path):
            return path
    runs = logs_below([path])
    if len(runs) == 1 and not runs[0].is_dir():
        return path
    return max(runs, key=lambda run: sum(each.stat().st_size for each in (run, *run.glob("*"))))


def _logs(named: Path, depth: int) -> Iterator[Path]:
    with reading(named) as path:
        inside = _parts(path) if depth else []
    if not inside:
        yield path
    for each in inside:
        yield from _logs(each, depth - 1)


def _parts(path: Path) -> list[Path]:
    """Return what a folder holds, or nothing if it is one log."""
    if not path.is_dir() or (path / "metadata.yaml").exists():
        return []
    entries = sorted(each for each in path.iterdir() if not each.name.startswith("."))
    folders = [each for each in entries if each.is_dir() and _holds_logs(each)]
    tables, whole = (
        [each for each in entries if each.is_file() and each.suffix.lower() in suffixes]
        for suffixes in (_TABLES, _WHOLE_LOGS)
    )
    # Tables with other columns each are one run's sensors, and with the same ones several runs.
    if len(set(map(_header, tables))) > 1:
        return folders
    return sorted([*folders, *whole, *([] if folders else tables)])


def _holds_logs(folder: Path) -> bool:
    """A run's folder may have others in it, of pictures or results."""
    return any(
        {*_TABLES, *_WHOLE_LOGS}.intersection(map(str.lower, each.suffixes))
        for each in folder.rglob("*")
    )


def _header(table: Path) -> bytes:
    with table.open("rb") as file:
        return file.readline(_LONGEST_HEADER).strip()
