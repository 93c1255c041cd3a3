"""Where the benchmarks find public data, and keep what is too large for the repository."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path

REPOSITORY = Path(__file__).parents[1]
DATA = Path(os.environ.get("FERRO_LEARN_DATA", REPOSITORY / "data"))
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ferro_learn" / "bench"


def fingerprint(description: str) -> str:
    """Return a file name that stands for the description."""
    return hashlib.sha256(description.encode()).hexdigest()[:16]
