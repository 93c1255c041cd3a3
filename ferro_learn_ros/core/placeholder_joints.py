"""Tells the wheels' driver from a `joint_state_publisher` that sends the same joints as zeros."""

from __future__ import annotations

import math
from collections.abc import Collection

from ferro_learn_ros.core.messages import Joints

_DRIVER_TIMEOUT = 0.2
"""s. If the driver has been silent for longer, the zeros are its own: its counters were reset."""


class PlaceholderFilter:
    """Takes every joint state of one topic, in order."""

    def __init__(self, wheels: Collection[str]) -> None:
        self._wheels = frozenset(wheels)
        self._driver_time, self._driver_moved = -math.inf, False
        self._driver_has_velocity = self._skipping = False
        self.interruptions = 0
        """How often the driver has gone on after a placeholder."""

    def rejects(self, message: Joints) -> bool:
        """Say whether the message is a placeholder, which must not be read as a measurement."""
        places = [place for place, name in enumerate(message.names) if name in self._wheels]
        if not places:
            return False
        positions, velocities = (
            [] if values is None else [values[i] for i in places if i < len(values)]
            for values in (message.position, message.velocity)
        )
        blank = bool(positions) and not (any(positions) or any(velocities))
        unlike_driver = self._driver_moved or (self._driver_has_velocity and not velocities)
        if blank and unlike_driver and abs(message.time - self._driver_time) < _DRIVER_TIMEOUT:
            self._skipping = True
            return True
        self.interruptions += self._skipping and not (blank and not velocities)
        self._driver_time, self._driver_moved = message.time, any(positions)
        self._driver_has_velocity, self._skipping = bool(velocities), False
        return False
