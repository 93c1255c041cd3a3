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
from collections.abc import Mapping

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
        self._degraded_for = 0.0
        self._least_excess = math.inf

    @property
    def driving(self) -> bool:
        """Whether a controller should follow the reference."""
        return self.mode in (Mode.ACTIVE, Mode.DEGRADED)

    def arm(self) -> None:
        """Allow driving, as soon as all is ready."""
        self.armed = True

    def runs_away(self, share: float) -> bool:
        """Take the speed as a share of its limit. A limit that was lowered is no runaway."""
        self._least_excess = min(self._least_excess, share) if share > 1 else math.inf
        return share > self._least_excess + _RUNAWAY

    def stop(self, reason: str, *, always: bool = False) -> None:
        """Disarm, and stop if it was ever in control. The first reason stands, unless `always`."""
        if self.armed or always:
            self.mode = Mode.SHADOW if self.mode is Mode.SHADOW else Mode.STOPPED
            self.reason = reason
        self.armed = False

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

    def explain(self, detour: str | None) -> None:
        """Say what an active robot does in place of following its reference, if anything."""
        if self.mode is Mode.ACTIVE:
            self.reason = detour or _FOLLOWING

    def report(self, failure: str | None, dt: float, faults: Mapping[str, str]) -> None:
        """Take why the fallback had to drive, if it did, and the sensors that are isolated."""
        # Failures are forgiven slowly, so that one on every other tick also ends in a stop.
        self._degraded_for = max(0.0, self._degraded_for + (dt if failure else -dt / 4))
        if self._degraded_for > _LONGEST_DEGRADED:
            self.stop(f"{failure}, and did not recover")
        elif failure:
            self.mode, self.reason = Mode.DEGRADED, failure
        elif faults:
            isolated = ", ".join(f"'{sensor}' ({fault})" for sensor, fault in faults.items())
            self.mode, self.reason = Mode.DEGRADED, f"driving on without {isolated}"
        elif self.mode is Mode.DEGRADED:
            self.mode, self.reason = Mode.ACTIVE, "recovered"
