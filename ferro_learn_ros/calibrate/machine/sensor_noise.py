"""How large a machine's signals are, and how noisy. No model is needed for either."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.machine import Machine, wrapping
from ferro_learn_ros.solve.losses import robust_std
from ferro_learn_ros.solve.noise import differences

_ORDER = 4
"""Of the differences that show noise."""
_KEPT, _EARLY, _EVERY = 512, 16, 16
"""Samples: that are kept, after each of which all are measured, and later between two measures."""
_FEW = 5.0
"""Differences. So few can be small by chance, and the noise is taken as twice what they show."""
_LEAST = 1e-5
"""Of a signal's size. With less noise, a filter's covariance would lose its digits."""


@dataclass(frozen=True)
class Signals:
    """All that the estimator is given beyond the equations."""

    period: float
    """s between samples."""
    measured: Array
    inputs: Array
    """How far each varies, roughly."""
    noise: Array | None = None
    """Of each measurement, if an earlier log shows it."""

    @classmethod
    def of(cls, machine: Machine, runs: Sequence[Run]) -> Signals:
        """Measure them on logs."""
        period = float(np.median(np.concatenate([np.diff(run.time) for run in runs])))
        measured, inputs = (
            np.concatenate([getattr(r, k) for r in runs]) for k in ("measured", "inputs")
        )
        angles = wrapping(machine)
        noise = [
            _noise(_differences(run.time, run.measured[:, i], angle=i in angles) for run in runs)
            for i in range(len(machine.measured))
        ]
        sizes = (np.array([_size(column) for column in each.T]) for each in (measured, inputs))
        return cls(period, next(sizes), next(sizes), np.array(noise))


def _size(values: Array) -> float:
    if not len(known := values[np.isfinite(values)]):
        return 1.0
    low, high = np.quantile(known, [0.025, 0.975])
    return float((high - low) / 3.5 or np.ptp(known) or abs(low) or 1.0)


def _differences(time: Array, readings: Array, *, angle: bool) -> Array:
    time, readings = time[np.isfinite(readings)], readings[np.isfinite(readings)]
    if len(time) < 2:
        return np.zeros(0)
    return differences(time, np.unwrap(readings) if angle else readings, min(_ORDER, len(time) - 1))


def _noise(parts: Iterable[Array]) -> float:
    found = np.concatenate(list(parts))
    found = found[found != 0]  # A sensor that rests, or repeats itself, shows none of its noise.
    return float(robust_std(found)) * (1 + (_FEW / len(found)) ** 2) if len(found) else 0.0


class SensorNoise:
    """Follows each measurement's noise. An earlier log's stands until as much has been seen."""

    def __init__(self, signals: Signals, angles: Sequence[int]) -> None:
        self._least, self._angles = _LEAST * signals.measured, angles
        first = signals.measured / 100 if signals.noise is None else signals.noise
        self.std: Array = np.maximum(first, self._least)
        self._fewest = 2 if signals.noise is None else _KEPT
        self._rows: deque[Array] = deque(maxlen=_KEPT)
        self._count = 0

    def new_run(self) -> None:
        """Take no differences across a gap."""
        self._fewest = max(self._fewest, len(self._rows))
        self._rows.clear()

    def add(self, time: float, readings: Array) -> None:
        """Take a sample. NaN is a missing reading."""
        self._rows.append(np.append(readings, time))
        self._count += 1
        if self._count <= _EARLY:
            self.measure(range(len(readings)))
        elif not self._count % _EVERY:
            self.measure([self._count // _EVERY % len(readings)])

    def measure(self, columns: Iterable[int]) -> None:
        """Measure some columns now."""
        if len(self._rows) < self._fewest:
            return
        rows = np.array(self._rows)
        for i in columns:
            if len(found := _differences(rows[:, -1], rows[:, i], angle=i in self._angles)):
                self.std[i] = max(_noise([found]), self._least[i])
