"""Which robots drift, and which stand apart from their class."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import stats

from ferro_learn_ros.core.messages import Array, Estimate
from ferro_learn_ros.deploy.wear_detector import trend

OF_THE_DAY = ("friction", "rolling_resistance", "restitution", "gyro_bias")
"""A robot's parameters that belong to the ground, or to one start of its IMU."""
_OF_THE_LOAD = ("yaw_inertia", "mass_height")

LEAST_CLASS = 5
"""Robots. Fewer have no spread to speak of."""
_LATEST = 3
"""Logs whose median is a robot's present value, so that one odd day flags nobody."""
_FALSE_ALARM = 0.05
"""The chance that any robot of a sound class is said to stand apart, in any parameter."""
_MAD_EFFICIENCY = 0.37
"""What a robot counts for in a spread that is taken from medians (Rousseeuw and Croux, 1993)."""
_LONG_RAMP = 7
"""Gaps between logs. A weakening motor looks like a mass that creeps up, and over fewer so may
the loads, by chance."""


@dataclass(frozen=True)
class ParameterHistory:
    """One parameter of one robot, over the logs that identified it."""

    times: Array
    values: Array
    stds: Array
    unit: str

    @property
    def level(self) -> tuple[float, float]:
        """Its present value and standard deviation."""
        return float(np.median(self.values[-_LATEST:])), float(np.median(self.stds[-_LATEST:]))


Histories = Mapping[str, ParameterHistory]
"""One robot's, by parameter."""


@dataclass(frozen=True)
class Flag:
    """Something for a person to look at."""

    kind: Literal["drifts", "stands_apart"]
    parameter: str
    value: float
    """Now."""
    usual: float
    """Before the drift, or in the class."""


def histories(
    times: Sequence[float], fits: Sequence[Mapping[str, Estimate]]
) -> dict[str, ParameterHistory]:
    """Sort a robot's fits by parameter."""
    found = {}
    for name in dict.fromkeys(name for fit in fits for name in fit):
        pairs = zip(times, (fit.get(name) for fit in fits), strict=True)
        if known := [(time, each) for time, each in pairs if each and each.identified]:
            columns = np.array([(time, each.value, each.std) for time, each in known]).T
            found[name] = ParameterHistory(columns[0], columns[1], columns[2], known[0][1].unit)
    return found


def drifts(robots: Mapping[str, Histories], *, wheeled: bool) -> Iterator[tuple[str, Flag]]:
    """Test each parameter of each robot of a class, by the test that `monitor` uses."""
    for name, each in _by_parameter(robots).items():
        if wheeled and name in _OF_THE_LOAD:
            continue
        longer = {"least": _LONG_RAMP} if wheeled and name == "mass" else {}
        widening = _widening(list(each.values()))
        for robot, own in each.items():
            found = trend(own.times, own.values, widening * own.stds, **longer)
            if found.kind == "drift":
                before = float(np.mean(own.values[own.times <= found.start]))
                yield robot, Flag("drifts", name, before + found.change, before)


def _widening(alike: Sequence[ParameterHistory]) -> float:
    """Return how much more the class's values vary from log to log than their intervals say.

    Second differences are blind to a steady drift, even one that the whole class shares.
    """
    bends = [np.diff(each.values, 2) / each.stds[1:-1] for each in alike if each.stds.all()]
    if len(bends := [each for each in bends if len(each)]) < LEAST_CLASS:
        return 1.0
    typical = np.median(np.abs(np.concatenate(bends))) / stats.norm.ppf(0.75)
    return max(float(typical) / math.sqrt(6), 1.0)  # 6 = 1² + 2² + 1²


def _by_parameter(robots: Mapping[str, Histories]) -> dict[str, dict[str, ParameterHistory]]:
    found: dict[str, dict[str, ParameterHistory]] = {}
    for robot, own in robots.items():
        for name, each in own.items():
            found.setdefault(name, {})[robot] = each
    return found


def outliers(robots: Mapping[str, Histories]) -> Iterator[tuple[str, Flag]]:
    """Yield those whose value neither their standard deviation nor the class's spread explains."""
    levels = {
        name: {robot: own.level for robot, own in each.items()}
        for name, each in _by_parameter(robots).items()
        if len(each) >= LEAST_CLASS
    }
    tests = sum(map(len, levels.values()))
    for name, each in levels.items():
        values = [value for value, _ in each.values()]
        usual, spread = float(np.median(values)), stats.median_abs_deviation(values, scale="normal")
        # Both the spread's own error and chance among many robots grow the bounds.
        chance = _FALSE_ALARM / 2 / tests
        wide, narrow = stats.t.isf(chance, _MAD_EFFICIENCY * len(values)), stats.norm.isf(chance)
        for robot, (value, std) in each.items():
            if abs(value - usual) > math.hypot(wide * spread, narrow * std):
                yield robot, Flag("stands_apart", name, value, usual)
