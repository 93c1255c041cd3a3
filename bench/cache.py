"""Where the benchmarks keep what is slow to make and too large for the repository."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ferro_learn" / "bench"


def fingerprint(description: str) -> str:
    """Return a file name that stands for the description."""
    return hashlib.sha256(description.encode()).hexdigest()[:16]
