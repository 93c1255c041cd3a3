"""Writes files and folders so that a kill or a power cut leaves the old or the new, whole."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path


def node_folder() -> Path:
    """Return where the nodes keep what outlives them."""
    return Path(os.environ.get("ROS_HOME") or "~/.ros").expanduser() / "ferro_learn"


@contextmanager
def atomic_path(path: Path, *, replace: bool = False) -> Iterator[Path]:
    """Give a name under which to make a file or a folder, which then becomes `path` in one step.

    Without `replace`, it raises OSError if anything but an empty folder has that name by then.
    """
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as scratch:
        partial = Path(scratch, path.name)
        yield partial
        for made in Path(scratch).rglob("*"):
            _flush(made)
        if replace or partial.is_dir():
            partial.replace(path)
        else:
            _claim(partial, path)
    _flush(path.parent)


def write_atomically(path: Path, content: str | bytes, *, replace: bool = True) -> None:
    """Write one file through `atomic_path`."""
    data = content if isinstance(content, bytes) else content.encode(errors="replace")
    with atomic_path(path, replace=replace) as partial:
        partial.write_bytes(data)


def put_aside(path: Path) -> str:
    """Rename a file that cannot be used, never over an earlier one. Return what became of it."""
    names = (path.with_suffix(f".refused-{number}") for number in count(1))
    try:
        return f"is kept as {path.rename(next(each for each in names if not each.exists())).name}"
    except OSError as error:
        return f"cannot be moved: {error.strerror}"


def _claim(partial: Path, path: Path) -> None:
    try:
        os.link(partial, path)  # Unlike a rename, it fails if the name is taken.
    except OSError:
        if os.path.lexists(path):
            raise
        partial.replace(path)  # A memory stick's file system has no links.


def _flush(path: Path) -> None:
    """Wait until it is on the disk. Not every file system can do that for a folder."""
    with suppress(*([OSError] if path.is_dir() else [])):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
