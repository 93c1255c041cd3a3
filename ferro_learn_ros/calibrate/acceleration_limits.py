"""Detects whether a base has acceleration limits of its own, which a fit alone cannot.

Wheel loops round the start of a response and hurry its end, and ice flattens it. A limit near the
hardest acceleration so far mimics both, and fits with a narrow interval, as any lower one is far
worse. So a limit counts only once it has been seen to hold the base back.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ferro_learn_ros.calibrate import tuning
from ferro_learn_ros.core.messages import Array, Estimate
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.templates.bases import OPPOSITE, RAMPS, VelocityBase


@dataclass(frozen=True)
class SpeedChange:
    """How the twist changed during `LIMIT_TIME`."""

    twists: Array
    commands: Array
    """On the same even grid, and up to the same end, but from the longest delay before."""
    values: Array
    """The vehicle's parameters."""
    gripping: bool

    @cached_property
    def rates(self) -> list[tuple[int, str, float]]:
        """For each axis that keeps its direction: the ramp that applies, and the acceleration."""
        first, last = self.twists[0].tolist(), self.twists[-1].tolist()
        return [
            (axis, RAMPS[axis][abs(b) < abs(a)], (b - a) / tuning.LIMIT_TIME)
            for axis, (a, b) in enumerate(zip(first, last, strict=True))
            if a * b > 0
        ]


class AccelerationLimits:
    """Lets each fitted ramp, the inverse of a limit, stand only on direct evidence."""

    def __init__(self, base: VelocityBase) -> None:
        self._system, self._steady = base.system, Kernel(base.steady)
        self._axes = (0, 1, 2) if base.vehicle.drive.sideways else (0, 2)
        first = self._system.values()
        self._accepted = {n: float(first[self._system.index(n)]) for pair in RAMPS for n in pair}
        # The fit finds a limit only late in the first step, so the last second is tested again.
        self._recent: deque[SpeedChange] = deque(maxlen=10)
        self._hardest = dict.fromkeys(OPPOSITE, 0.0)
        self.seen: set[str] = set()
        self._refuted: dict[str, float] = {}
        """The greatest ramp that is left possible, where one that was accepted is gone."""

    def accepted_estimates(self, fitted: Mapping[str, Estimate]) -> dict[str, Estimate]:
        """Return the estimates. A ramp that was never seen stays as it was, and not identified."""
        found = dict(fitted)
        for name, accepted in self._accepted.items():
            each = fitted[name]
            if name in self._refuted:
                found[name] = replace(each, value=0.0, std=self._refuted[name], identified=True)
            elif name not in self.seen:
                std = math.hypot(each.std, each.value - accepted)
                found[name] = replace(each, value=accepted, std=std, identified=False)
        return found

    def follow(self, change: SpeedChange, fitted: Mapping[str, Estimate]) -> None:
        """Take the newest change of a base whose limits may be lifted."""
        self._recent.append(change)
        self.confirm(self._recent, fitted)
        for name, rate in self.hardest([change]).items():
            if rate * self._accepted[name] > tuning.LIMIT_REFUTED:
                self._accepted[name], self._refuted[name] = 0.0, 1 / rate
                self.seen.discard(name)
                self._recent.clear()

    def confirm(self, changes: Collection[SpeedChange], fitted: Mapping[str, Estimate]) -> None:
        """Accept each fitted limit that held the base back in any of these."""
        for name in {name for each in changes for name in self._binding(each, fitted)}:
            self._accepted[name] = fitted[name].value
            self.seen.add(name)
            self._refuted.pop(name, None)
        # Until a limit shows, it is taken to be the opposite one, or as high as the base went.
        hardest = self.hardest(changes)
        for name, like in OPPOSITE.items():
            self._hardest[name] = max(self._hardest[name], hardest[name])
            if like in self.seen | self._refuted.keys() and name not in self.seen:
                ramp, ratio = self._accepted[like], self._accepted[like] * self._hardest[name]
                self._accepted[name] = ramp / max(ratio, 1.0) * (ratio < tuning.LIMIT_REFUTED)

    def hardest(self, changes: Collection[SpeedChange]) -> dict[str, float]:
        """Return the greatest acceleration to which each ramp applied."""
        found = dict.fromkeys(self._accepted, 0.0)
        for axis, name, rate in (each for change in changes for each in change.rates):
            found[name] = max(found[name], abs(rate) * (axis in self._axes))
        return found

    def _binding(self, change: SpeedChange, fitted: Mapping[str, Estimate]) -> Iterator[str]:
        """Yield the ramps at which the base moved, further behind than its lag explains."""
        for axis, name, rate in change.rates if change.gripping else ():
            ramp = fitted[name]
            at_limit = abs(abs(rate) * ramp.value - 1) < tuning.LIMIT_TOLERANCE
            if axis in self._axes and ramp.identified and at_limit:
                lag = fitted["command_lag"].value
                if axis == 2 and "turn_lag" in fitted:
                    lag += fitted["turn_lag"].value
                behind = (np.sign(rate) * self._shortfalls(change, fitted)[:, axis]).min()
                if behind * ramp.value > lag + tuning.LIMIT_BACKLOG:
                    yield name

    def _shortfalls(self, change: SpeedChange, fitted: Mapping[str, Estimate]) -> Array:
        """Return how far each twist was from the one that the acting command leads to."""
        values, count = change.values.copy(), len(change.twists) - 1
        for name, each in fitted.items():
            values[self._system.index(name)] = each.value
        late = round(fitted["command_delay"].value * count / tuning.LIMIT_TIME)
        end = len(change.commands) - late
        aims = [self._steady(each, values)[0] for each in change.commands[end - count : end]]
        return np.asarray(aims - change.twists[1:])
