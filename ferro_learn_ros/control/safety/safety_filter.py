"""What the safety filters for torque and for velocity have in common.

Every command passes one, and neither uses a learned model. docs/safety.md gives the argument.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.settings import SafetySettings

_BISECTIONS = 6


@dataclass(slots=True)
class Limits:
    """What one tick's command must keep to."""

    safety: SafetySettings
    speed: float
    """m/s that the reference allows. The robot may not speed up beyond it."""
    lag: float
    """s from the measured state until the command acts."""
    dt: float
    """s since the last command."""
    held: bool
    """Whether something holds the robot back."""
    stopped_dead: bool
    """Whether something has stopped it on its way."""


class SafetyFilter(ABC):
    """Passes a safe command unchanged, and changes any other as little as it can."""

    @property
    def stop_reason(self) -> str | None:
        """Why driving on is unsafe, if so."""
        return None

    def reset(self) -> None:
        """Forget the motion so far."""
        self.measured: float | None = None
        """The time of the last measurement."""
        self.fenced = False
        """Whether a boundary changed the last command."""

    @abstractmethod
    def measure(self, time: float, state: Array, command: Array, /) -> None:
        """Take an estimated state, and the mean command since the last one (NaN if unknown)."""

    @abstractmethod
    def apply(self, command: Array, state: Array, pending: Array, limits: Limits, /) -> Array:
        """Return `command` itself if it is safe, and else the nearest that is.

        `state` is the last one measured, which `pending` drives until this command acts.
        """

    @staticmethod
    def _nearest_safe(unsafe: Array, safe: Array, is_safe: Callable[[Array], bool]) -> Array:
        for _ in range(_BISECTIONS):
            middle = (unsafe + safe) / 2
            unsafe, safe = (unsafe, middle) if is_safe(middle) else (middle, safe)
        return safe
