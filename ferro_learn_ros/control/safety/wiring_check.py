"""Detects motors that are wired backwards, as distinct from a slope. Units are as in `brake`."""

from __future__ import annotations

import math

import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import GRAVITY, blend

BACKWARDS = (
    "braking did not slow the wheels, so they now get no torque. Check the order of "
    "command.joints, and that a positive effort gives a positive joint velocity"
)
STEEPEST = GRAVITY * math.sin(math.radians(20))
"""m/s² with which a slope may pull."""
LEAST_EFFECT = 0.5
"""The share of its nominal effect that the brake has on the heaviest robot."""

_LARGEST_RISE = 0.3
"""m/s that a wheel may gain under the brake, beyond what a slope explains."""
_RUNAWAY = 1.5
"""m/s that no push gives it."""
_LATEST = 0.15
"""s that a torque may take to act."""


class WiringCheck:
    """Fails when a wheel gains more speed than any slope could give it against the brake.

    If the wheels go on gaining without torque, it was a slope and a push, and it tries once more.
    """

    def __init__(self, lag: float, *, suspect: bool) -> None:
        """It waits `lag` s for earlier commands to pass and, unless `suspect`, for backlash too."""
        self.failed = self._retried = False
        self._plausible: Array | None = None
        self._direction = self._effort = np.zeros(0)
        self._one_way_for = np.full(1, _LATEST * suspect - lag)
        self._coasted = 0.0

    def skip(self) -> None:
        """Take a gap in the readings. The brake's commands may have been lost with them."""
        self._one_way_for = np.zeros(1)

    def update(self, speeds: Array, efforts: Array, dt: float, *, presumed: bool) -> None:
        """Take the wheels' speeds, and the efforts that are to brake them.

        If the wiring is `presumed` to be right, it takes far more to fail.
        """
        sizes, direction = np.abs(speeds), np.sign(speeds)
        if self._plausible is None:
            self._plausible, self._direction, self._effort = sizes, direction, 0 * sizes
        if self.failed:
            self._coasted += dt
            if self._coasted < 2 * _LATEST:
                self._plausible = sizes
            elif (sizes > self._plausible + _LARGEST_RISE).all() and not self._retried:
                self.failed, self._retried, self._plausible = False, True, None
            return
        # A wheel that has just turned round was thrown, or swings. A wrong one only ever gains.
        self._one_way_for = np.where(direction == self._direction, self._one_way_for + dt, 0.0)
        self._direction = direction
        self._effort += blend(dt, _LATEST) * (np.abs(efforts) - self._effort)
        gain = np.maximum(STEEPEST - LEAST_EFFECT * self._effort, 0.0)
        # It never falls: a wheel that skids under the brake regains the speed that it had.
        ceiling = np.maximum(self._plausible, sizes + _LATEST * STEEPEST)
        plausible = np.minimum(self._plausible + dt * gain, ceiling)
        self._plausible = np.where(
            self._one_way_for < _LATEST * (1 + 2 * presumed), sizes, plausible
        )
        rise = _RUNAWAY if presumed else _LARGEST_RISE
        self.failed, self._coasted = bool((sizes > self._plausible + rise).any()), 0.0
