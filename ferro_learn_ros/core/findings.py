"""Something worth telling about a log or a robot."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    """A stable code for programs, and for people a message that says what to fix."""

    code: str
    severity: Literal["info", "warning", "error"]
    message: str
