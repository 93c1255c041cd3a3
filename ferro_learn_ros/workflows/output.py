"""Where results go. Nothing that is already there is ever replaced."""

from __future__ import annotations

import os
from itertools import count
from pathlib import Path

from ferro_learn_ros.core.errors import InputError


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


def write_whole(path: Path, text: str) -> None:
    """Write a file so that it appears complete or not at all."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.write_text(text, encoding="utf-8", errors="replace")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
