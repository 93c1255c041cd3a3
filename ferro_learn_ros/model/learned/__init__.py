"""What each learner leaves in a bundle, and how it becomes dynamics again, without JAX.

A part is a function that adds to the rates, unless a module here is named like its learner. That
module then has `attach(machine, part) -> Machine`.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from ferro_learn_ros.core.plugins import names_in
from ferro_learn_ros.model.machine import Machine


@dataclass(frozen=True)
class Part:
    """What one learner made."""

    learner: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Plain data for JSON."""
    graphs: Mapping[str, bytes] = field(default_factory=dict)
    """ONNX files, by name."""


def attach(machine: Machine, part: Part) -> Machine:
    """Return the machine with these learned dynamics. A part that does not fit is a ValueError."""
    module = part.learner if part.learner in names_in(__name__) else "_residual"
    attached: Machine = import_module(f"{__name__}.{module}").attach(machine, part)
    return attached
