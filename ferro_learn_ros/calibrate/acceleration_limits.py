"""Tells whether a base has an acceleration limit of its own, which a fit alone cannot.

Wheel loops round the start of a response and hurry its end, and ice flattens it. A limit near the
hardest acceleration so far mimics both, and fits with little doubt, as any lower one is far worse.
So a limit counts only once it has been seen to hold the base back.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import casadi as ca
import numpy as np

from ferro_learn_ros.core.messages import Array, Estimate
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.templates.bases import VelocityBase

SPAN = 0.2
"""s for which a limit must bind. Wheel loops pass their peak of acceleration sooner."""
_RAMPS = ("command_ramp", "command_ramp", "command_turn_ramp")
"""Of vx, vy and the yaw rate."""
_AT_LIMIT = 0.3
"""The share by which an acceleration may differ from a limit that causes it."""
_BACKLOG = 0.05
"""s by which catching up must take longer than the lag. Its own error is about half of this."""
_BROKEN = 2.5
"""A base that speeds up at this multiple of a limit lacks it. Scrub that lets go can give two."""
_KEPT = 4
"""Surges that are judged again, as the fit finds a limit only some way into the first step."""


@dataclass(frozen=True)
class Surge:
    """How the twist changed during `SPAN`."""

    twists: Array
    commands: Array
    """On the same even grid, and up to the same end, but from the longest delay before."""
    values: Array
    """The vehicle's parameters."""
    gripping: bool

    @cached_property
    def rates(self) -> Array:
        """The mean acceleration along each axis."""
        return np.asarray((self.twists[-1] - self.twists[0]) / SPAN)


class RampWitness:
    """Lets the fitted `command_ramp` and `command_turn_ramp` stand only on direct evidence."""

    def __init__(self, base: VelocityBase) -> None:
        vehicle, self._system = base.vehicle, base.system
        rest = base.model[vehicle.values.numel() :]
        settled = ca.substitute(base.settled, rest, ca.SX.zeros(rest.numel()))
        self._settled = Kernel(vehicle.function("aim", [base.command, vehicle.values], [settled]))
        self._axes = (0, 1, 2) if vehicle.drive.sideways else (0, 2)
        first = self._system.values()
        self._believed = {name: float(first[self._system.index(name)]) for name in _RAMPS}
        self._recent: deque[Surge] = deque(maxlen=_KEPT)
        self._seen: set[str] = set()
        self._broken: dict[str, float] = {}
        """The greatest ramp that is left possible, where one that was believed is gone."""

    def judged(self, fitted: Mapping[str, Estimate]) -> dict[str, Estimate]:
        """Return the estimates. A ramp that was never seen stays as it was, and in doubt."""
        found = dict(fitted)
        for name, believed in self._believed.items():
            each = fitted[name]
            if name in self._broken:
                found[name] = replace(each, value=0.0, std=self._broken[name], identified=True)
            elif name not in self._seen:
                std = math.hypot(each.std, each.value - believed)
                found[name] = replace(each, value=believed, std=std, identified=False)
        return found

    def follow(self, surge: Surge, fitted: Mapping[str, Estimate]) -> None:
        """Take the newest surge of a base whose limits may change."""
        self._recent.append(surge)
        self.confirm(self._recent, fitted)
        # Only speeding up counts, as many a base may brake harder.
        rates = np.where(surge.rates * surge.twists[0] > 0, np.abs(surge.rates), 0.0).tolist()
        for axis in self._axes:
            if rates[axis] * self._believed[name := _RAMPS[axis]] > _BROKEN:
                self._believed[name], self._broken[name] = 0.0, 1 / rates[axis]
                self._seen.discard(name)
                self._recent.clear()

    def confirm(self, surges: Collection[Surge], fitted: Mapping[str, Estimate]) -> None:
        """Believe each fitted limit that held the base back in any of these."""
        for axis in self._axes:
            ramp = fitted[name := _RAMPS[axis]]
            if ramp.identified and any(self._binds(axis, each, fitted) for each in surges):
                self._believed[name] = ramp.value
                self._seen.add(name)
                self._broken.pop(name, None)

    def _binds(self, axis: int, surge: Surge, fitted: Mapping[str, Estimate]) -> bool:
        """Say whether the base moved at its limit, and further behind than its lag explains."""
        ramp, rate = fitted[_RAMPS[axis]].value, surge.rates[axis]
        if not surge.gripping or abs(abs(rate) * ramp - 1) > _AT_LIMIT:
            return False
        lag = fitted["command_lag"].value
        if axis == 2 and "turn_lag" in fitted:
            lag += fitted["turn_lag"].value
        behind = (np.sign(rate) * self._shortfalls(surge, fitted)[:, axis]).min()
        return bool(behind * ramp > lag + _BACKLOG)

    def _shortfalls(self, surge: Surge, fitted: Mapping[str, Estimate]) -> Array:
        """Return how far each twist was from the one that the acting command leads to."""
        values, count = surge.values.copy(), len(surge.twists) - 1
        for name, each in fitted.items():
            values[self._system.index(name)] = each.value
        end = len(surge.commands) - round(fitted["command_delay"].value * count / SPAN)
        aims = [self._settled(each, values)[0].copy() for each in surge.commands[end - count : end]]
        return np.asarray(aims - surge.twists[1:])
