"""Decides who is in control. It knows no model, and nothing that is learned can reach it.

    shadow ── armed and ready ──> active <──> degraded
                                    │  ^          │
                                    v  │          │
                                   stopped <──────┘

A fault disarms, so the robot then stays stopped until it is armed again. A reference that merely
ran out does not: a navigator falls silent between goals.
"""

from __future__ import annotations

import math

from ferro_learn_ros.core.names import Mode
from ferro_learn_ros.core.reasons import WAITING

_FOLLOWING = "following the reference"
_RUNAWAY = 0.5
"""Share of a speed limit that a robot already beyond it may gain. The filter is braking it."""
_LONGEST_DEGRADED = 2.0
"""s on the fallback controller, after which the MPC is not coming back."""


class Supervisor:
    """The mode, and the reason for it."""

    def __init__(self) -> None:
        self.mode, self.reason = Mode.SHADOW, "not armed"
        self.armed = False
        self.halted = False
        """Whether it was stopped, and has not been armed since. It then takes no reference."""
        self._degraded_for = 0.0
        self._least_excess = math.inf

    @property
    def driving(self) -> bool:
        """Whether a controller should follow the reference."""
        return self.mode in (Mode.ACTIVE, Mode.DEGRADED)

    def arm(self) -> None:
        """Allow driving, as soon as all is ready."""
        self.armed, self.halted = True, False

    def runs_away(self, share: float) -> bool:
        """Take the speed as a share of its limit. A limit that was lowered is no runaway."""
        self._least_excess = min(self._least_excess, share) if share > 1 else math.inf
        return share > self._least_excess + _RUNAWAY

    def stop(self, reason: str, *, always: bool = False) -> None:
        """Disarm, and stop if it was ever in control. The first reason stands, unless `always`."""
        if self.armed or always:
            self.mode = Mode.SHADOW if self.mode is Mode.SHADOW else Mode.STOPPED
            self.reason = reason
        self.armed, self.halted = False, True

    def check(self, fault: str | None, idle: str | None) -> None:
        """Take this tick's health: why the robot cannot drive, and why it has nothing to do."""
        if not self.armed:
            return
        if fault and self.driving:
            self.stop(fault)
        elif obstacle := fault or idle:
            self.mode = Mode.STOPPED if self.driving else self.mode
            self.reason = WAITING + obstacle
        elif not self.driving:
            self.mode, self.reason = Mode.ACTIVE, _FOLLOWING
            self._degraded_for = 0.0

    def report(
        self, failure: str | None, dt: float, warning: str | None, doing: str | None
    ) -> None:
        """Take why the fallback drove, what else is wrong, and what the robot does instead."""
        # Failures are forgotten slowly, so that one on every other tick also ends in a stop.
        self._degraded_for = max(0.0, self._degraded_for + (dt if failure else -dt / 4))
        if self._degraded_for > _LONGEST_DEGRADED:
            self.stop(f"{failure}, and did not recover")
        elif trouble := failure or warning:
            self.mode, self.reason = Mode.DEGRADED, trouble
        else:
            self.mode, self.reason = Mode.ACTIVE, doing or _FOLLOWING
