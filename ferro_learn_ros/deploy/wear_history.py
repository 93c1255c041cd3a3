"""Summaries of all of a robot's driving, searched for drift over minutes up to months."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.deploy.driving_segments import (
    ERROR,
    IMBALANCE,
    RESISTANCE,
    DrivingSegment,
    mean_of,
)
from ferro_learn_ros.deploy.wear_detector import Trend, trend

_KEPT, _MERGED, _SCALES = 64, 8, 5
"""Each scale keeps this many, and this many of them make one of the next. So the finest spans half
an hour of driving, and the coarsest 2,000 hours."""
_LEAST_RAMP = 8
"""Segments. Adaptation takes up to a few to follow a step, which must not pass for a drift."""


@dataclass(frozen=True)
class Drift:
    """A slow change in the robot itself. Times are seconds of driving."""

    name: str
    change: float
    start: float
    found: float

    def __str__(self) -> str:
        span = (self.found - self.start) / 60
        took = f"{span:.0f} min" if span < 120 else f"{span / 60:.0f} h"
        return f"{describe(self.name, self.change)} in {took} of driving"


def describe(name: str, change: float) -> str:
    """Say how a sign has changed."""
    if name == ERROR:
        return f"the prediction error grew by {math.expm1(min(change, 10.0)):.0%}"
    if name == IMBALANCE:
        small, large = ("left", "right") if change > 0 else ("right", "left")
        return f"the {small} tyres shrank by {abs(change):.1%} against the {large}"
    unit = {RESISTANCE: " N", "command_lag": " s", "dead_band": " m/s"}.get(name, "")
    unit = " m" if name.startswith("wheel_") else unit
    return f"{name} {'rose' if change > 0 else 'fell'} by {abs(change):.2g}{unit}"


@dataclass
class WearHistory:
    """Plain data, so that it can be stored."""

    scales: list[list[DrivingSegment]] = field(default_factory=list)
    count: int = 0
    since: dict[str, float] = field(default_factory=dict)
    """For a sign, the driving before which it is not looked at again."""
    sudden: str = ""
    """The last change that was no drift."""

    def add(self, segment: DrivingSegment) -> list[Drift]:
        """Take the next segment, and return the drifts that show with it. Each is reported once."""
        self.count += 1
        drifts = []
        for scale in range(_SCALES):
            if self.count % _MERGED**scale:
                break
            if scale == len(self.scales):
                self.scales.append([])
            newest = mean_of(self.scales[scale - 1][-_MERGED:]) if scale else segment
            self.scales[scale] = [*self.scales[scale], newest][-_KEPT:]
            drifts += self._search(scale)
        if changed := len(self.scales[0]) > 1 and segment.differs(self.scales[0][-2]):
            self.sudden = "the load changed" if "mass" in changed else "the ground changed"
        return drifts

    def _search(self, scale: int) -> list[Drift]:
        segments, drifts = self.scales[scale], []
        now = segments[-1].driven
        for name in segments[-1].signs:
            # A mean that ends after `since` may still hold segments from before it.
            since = self.since.get(name, -math.inf)
            fresh = [each for each in segments if each.driven > since][bool(scale and since > 0) :]
            found = _trend(name, [each for each in fresh if name in each.signs])
            if name == ERROR and found.change < 0:
                continue
            if found.kind == "drift":
                drifts.append(Drift(name, found.change, found.start, now))
                self.since[name] = now
            elif found.kind == "step" and not scale and found.start >= segments[-3:][0].driven:
                self.sudden = f"{describe(name, found.change)} at once, as on other ground"
        return drifts


def _trend(name: str, segments: Sequence[DrivingSegment]) -> Trend:
    if len(segments) <= _LEAST_RAMP:
        return Trend("steady")
    values, stds = np.array([each.signs[name] for each in segments]).T
    times = [each.driven for each in segments]
    return trend(times, values, stds, beside=_conditions(segments), least=_LEAST_RAMP)


def _conditions(segments: Sequence[DrivingSegment]) -> Array:
    """Return those that jumped. One that only creeps, as a weak motor makes the mass, is wear."""
    jumped = set().union(*map(DrivingSegment.differs, segments, segments[1:]))
    return np.array([[each.conditions.get(n, 0.0) for n in sorted(jumped)] for each in segments])
