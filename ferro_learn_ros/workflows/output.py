"""Where results go. Nothing that is already there is ever replaced."""

from __future__ import annotations

import os
from itertools import count
from pathlib import Path

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.files import write_atomically


def new_folder(out: Path) -> Path:
    """Return `out` if it is new or empty, or else a new folder in it: run-2, run-3 and so on."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        if any(out.iterdir()):
            out = next(path for n in count(2) if not os.path.lexists(path := out / f"run-{n}"))
            out.mkdir()
    except OSError as error:
        raise InputError(f"{out}: cannot hold results: {error.strerror}. Change --out.") from None
    if not os.access(out, os.W_OK):
        raise InputError(f"{out}: is not writable. Change --out.")
    return out


def check_new_file(path: Path) -> None:
    """Refuse, before any work is done, a file that exists."""
    if os.path.lexists(path):
        raise InputError(f"{path}: exists, and is never overwritten. Change --out.")


def check_outside(out: Path | None, *logs: Path | None) -> None:
    """Refuse a place for results that lies inside a log."""
    real = os.path.realpath  # Path.resolve raises RuntimeError on a loop of links.
    if out and any(log and Path(real(out)).is_relative_to(real(log)) for log in logs):
        raise InputError(f"{out}: is inside a log, which is never changed. Change --out.")


def write_new(path: Path, text: str | bytes) -> None:
    """Write a whole file under a name that nothing else has, even if one appeared meanwhile."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, text, replace=False)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}. Change --out.") from None
