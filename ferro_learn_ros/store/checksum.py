"""The checksum of the small JSON files. Stored files hold it, so it can never change."""

from __future__ import annotations

import hashlib
import json


def digest_of(content: object) -> str:
    """Return 16 hex digits that follow from plain data, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]
