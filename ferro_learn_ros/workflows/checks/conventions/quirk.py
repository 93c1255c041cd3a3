"""What a rule finds."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.robot_file import spell


@dataclass(frozen=True)
class Quirk:
    """What the data show, and the settings that state it. Without any, the user must fix it."""

    code: str
    text: str
    changes: Mapping[str, Any] = field(default_factory=dict)
    proven: bool = True

    @property
    def finding(self) -> Finding:
        """A warning with the line for the robot file, or else an error."""
        if not self.changes:
            return Finding(self.code, "error" if self.proven else "warning", self.text)
        lines = " and ".join(f"{key}: {spell(value)}" for key, value in self.changes.items())
        message = f"{self.text} The log was corrected for that. Before driving, set {lines}"
        return Finding(self.code, "warning", message)
