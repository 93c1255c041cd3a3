"""What each wheel's grip has shown, over all the time that it spun during one escape."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import GRAVITY
from ferro_learn_ros.skills.interface import SkillContext
from ferro_learn_ros.skills.patterns import applied

_SPINNING, _LEAST_SPIN_TIME = 0.1, 0.25
"""m/s of slip, and the s of it that count. A wheel that is let go spins briefly with no torque."""
_POOR = 0.3
"""Ice and wet snow give less, and any dry floor more."""
_SLIPPERY = 0.4
"""The mean of those that spin. A wall shifts the load from wheel to wheel, but leaves the mean."""


class Grip:
    """A base that takes velocity reports no torques, so a wheel that spins counts as gripless."""

    def __init__(self, context: SkillContext) -> None:
        count = len(context.settings.robot.wheel_names)
        self._indices = [context.base.system.index(f"grip_{i}") for i in range(count)]
        self._spun, self._shown = np.zeros((2, count))

    def note(self, context: SkillContext, dt: float, torques: Array | None) -> None:
        """Take a tick. Where the wheels' `torques` are not given, the loop's estimate stands in."""
        if torques is None:
            friction = applied(context, "friction") * context.model[self._indices]
        else:
            load = applied(context, "mass") * GRAVITY / len(torques)
            friction = np.abs(torques) / (load * applied(context, "wheel_radius"))
        spinning = dt * (np.abs(context.slip) > _SPINNING)
        self._spun += spinning
        self._shown += spinning * friction * context.base.takes_torque

    @property
    def poor(self) -> NDArray[np.bool_]:
        """Which wheels have spun on little friction."""
        return np.asarray((self._spun > _LEAST_SPIN_TIME) & (self._shown < _POOR * self._spun))

    @property
    def slippery(self) -> bool:
        """Whether speed may help. Against what stops wheels that grip, it would only be a crash."""
        return bool(self.poor.mean() >= 0.5 and self._shown.sum() < _SLIPPERY * self._spun.sum())
