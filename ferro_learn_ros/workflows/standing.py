"""Which robots drift, and which stand apart from their class."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import stats

from ferro_learn_ros.core.messages import Array, Estimate
from ferro_learn_ros.estimate.wear import trend

OF_THE_DAY = ("friction", "rolling_resistance", "restitution", "gyro_bias")
"""A robot's parameters that belong to the ground, or to one start of its IMU."""
OF_THE_LOAD = ("mass", "yaw_inertia", "mass_height")

LEAST_CLASS = 5
"""Robots. Fewer have no spread to speak of."""
_LATEST = 3
"""Logs whose median is a robot's present value, so that one odd day flags nobody."""
_FALSE_ALARM = 0.05
"""The chance that any robot of a sound class is said to stand apart, in any parameter."""
_MAD_EFFICIENCY = 0.37
"""What a robot counts for in a spread that is taken from medians (Rousseeuw and Croux, 1993)."""
_LOAD_VARIES = 4.0
"""Doubts between the lightest and the heaviest day."""


@dataclass(frozen=True)
class Course:
    """One parameter of one robot, over the logs that identified it."""

    times: Array
    values: Array
    doubts: Array
    unit: str

    @property
    def level(self) -> tuple[float, float]:
        """Its present value and doubt."""
        return float(np.median(self.values[-_LATEST:])), float(np.median(self.doubts[-_LATEST:]))


@dataclass(frozen=True)
class Flag:
    """Something for a person to look at."""

    kind: Literal["drifts", "stands_apart"]
    parameter: str
    value: float
    """Now."""
    usual: float
    """Before the drift, or in the class."""


def courses(times: Sequence[float], fits: Sequence[Mapping[str, Estimate]]) -> dict[str, Course]:
    """Sort a robot's fits by parameter."""
    found = {}
    for name in dict.fromkeys(name for fit in fits for name in fit):
        pairs = zip(times, (fit.get(name) for fit in fits), strict=True)
        if known := [(time, each) for time, each in pairs if each and each.identified]:
            columns = np.array([(time, each.value, each.std) for time, each in known]).T
            found[name] = Course(columns[0], columns[1], columns[2], known[0][1].unit)
    return found


def drifts(own: Mapping[str, Course], *, wheeled: bool) -> Iterator[Flag]:
    """Test each parameter that is the machine's own, by the test that `monitor` uses."""
    mass = own.get("mass") if wheeled else None
    loaded = mass and np.ptp(mass.values) > _LOAD_VARIES * np.median(mass.doubts)
    for name, each in own.items():
        if wheeled and name in OF_THE_DAY + OF_THE_LOAD:
            continue
        load = np.interp(each.times, mass.times, mass.values) if mass and loaded else None
        found = trend(each.times, each.values, each.doubts, beside=load)
        if found.kind == "drift":
            before = float(np.mean(each.values[each.times <= found.start]))
            yield Flag("drifts", name, before + found.change, before)


def outliers(robots: Mapping[str, Mapping[str, Course]]) -> Iterator[tuple[str, Flag]]:
    """Yield those whose value neither their doubt nor the class's spread explains."""
    levels: dict[str, dict[str, tuple[float, float]]] = {}
    for robot, own in robots.items():
        for name, each in own.items():
            levels.setdefault(name, {})[robot] = each.level
    levels = {name: each for name, each in levels.items() if len(each) >= LEAST_CLASS}
    tests = sum(map(len, levels.values()))
    for name, each in levels.items():
        values = [value for value, _ in each.values()]
        usual, spread = float(np.median(values)), stats.median_abs_deviation(values, scale="normal")
        # Both the spread's own error and chance among many robots grow the bounds.
        chance = _FALSE_ALARM / 2 / tests
        wide, narrow = stats.t.isf(chance, _MAD_EFFICIENCY * len(values)), stats.norm.isf(chance)
        for robot, (value, doubt) in each.items():
            if abs(value - usual) > math.hypot(wide * spread, narrow * doubt):
                yield robot, Flag("stands_apart", name, value, usual)
