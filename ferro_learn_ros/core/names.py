"""The modes, regimes and methods. Each compares equal to its name, and prints as it."""

from enum import Enum


class _Name(str, Enum):
    def __str__(self) -> str:
        return str(self.value)


class Mode(_Name):
    """Who is in control."""

    SHADOW = "shadow"
    ACTIVE = "active"
    DEGRADED = "degraded"
    STOPPED = "stopped"


class Regime(_Name):
    """How the robot meets the ground."""

    GRIP = "grip"
    SLIP = "slip"
    STUCK = "stuck"
    CONTACT = "contact"
    AIRBORNE = "airborne"
    UNKNOWN = "unknown"


METHODS = ("auto", "shooting", "pinn", "inverse_dynamics")
"""Of fitting a system's equations."""
FINE_TUNE = "fine_tune"
"""The learner that only refits a residual's last layer."""
