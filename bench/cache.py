"""Where the benchmarks find public data, and keep what is too large for the repository."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

REPOSITORY = Path(__file__).parents[1]
DATA = Path(os.environ.get("FERRO_LEARN_DATA", REPOSITORY / "data"))
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ferro_learn" / "bench"


def fingerprint(description: str) -> str:
    """Return a file name that stands for the description."""
    return hashlib.sha256(description.encode()).hexdigest()[:16]


def cached(description: str, measure: Callable[[], Any]) -> Any:
    """Return what `measure` gave when it last had this description, or run it. It gives JSON."""
    file = CACHE / "rows" / f"{fingerprint(description)}.json"
    if not file.exists():
        text = json.dumps(measure())
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    return json.loads(file.read_text())


def source_of(*paths: Path) -> str:
    """Return a fingerprint of these Python files, and of those in these folders."""
    files = [f for path in paths for f in (sorted(path.rglob("*.py")) if path.is_dir() else [path])]
    return fingerprint("".join(file.read_text() for file in files))
