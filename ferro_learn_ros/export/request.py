"""What a format is asked for, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.export.step import Step, left_out
from ferro_learn_ros.store.machine import MachineBundle
from ferro_learn_ros.store.robot import RobotBundle

STEP_OPTIONS = ("draw", "interpolate")


@dataclass(frozen=True)
class Export:
    """A file's content, and what to tell the user."""

    content: bytes | str
    text: str = ""
    summary: Mapping[str, Any] = field(default_factory=dict)
    """Keys for `--json`."""
    findings: Sequence[Finding] = ()


@dataclass(frozen=True)
class Request:
    """A model, and the command's options."""

    bundle: RobotBundle | MachineBundle
    source: str
    """Names the model in errors."""
    dt: float = 0.01
    interpolate: bool = False
    mpc: int = 0
    float32: bool = False
    controller: str = "diff_drive_controller"

    def of_step(self, render: Callable[[Step], bytes]) -> Export:
        """Export one step of the dynamics."""
        step = Step.of(self.bundle, self.dt, interpolate=self.interpolate)
        text = "".join(
            f"{key}: {', '.join(each) or 'none'}\n" for key, each in step.names().items()
        )
        findings = left_out(self.bundle, interpolate=self.interpolate)
        return Export(render(step), text, {"dt": self.dt, **step.names()}, findings)
