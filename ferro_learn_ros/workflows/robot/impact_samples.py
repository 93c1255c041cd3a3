"""Gathers from logs and their replays what it takes to measure hits."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ferro_learn_ros.core.messages import Array, Estimate, Imu
from ferro_learn_ros.core.settings import RobotSettings, Settings
from ferro_learn_ros.learn.robot.impacts import Hit, ImpactPulse, pulses
from ferro_learn_ros.logs import Log
from ferro_learn_ros.logs.clock import JUMP_BACK, Stopwatch
from ferro_learn_ros.runtime import Decision
from ferro_learn_ros.runtime.input_validation import ImuReading, InputValidator

_LONGEST_STEP = 0.06
"""s. A slower accelerometer misses most of a hit, or makes too much of one reading."""


class HitFinder:
    """Watches replays, one after another."""

    def __init__(self) -> None:
        self._ticks: list[tuple[float, ...]] = []
        self._pulses: list[ImpactPulse] = []

    def watch(self, elapsed: float, decision: Decision) -> None:
        """Take a tick of the present log."""
        state, spin = decision.state, float(decision.wheels.speed.sum())
        self._ticks.append((elapsed, any(decision.contact), state.vx, state.vy, spin))

    def end(self, log: Log, settings: Settings, start: float) -> None:
        """Take the end of a log, which began `start` s into all of them."""
        ticks, self._ticks = np.array(self._ticks), []
        if ticks[:, 1].any() and len(readings := _accelerations(log, settings)):
            self._pulses += (replace(p, time=start + p.time) for p in pulses(readings, ticks))

    def hits(self, robot: RobotSettings, parameters: Mapping[str, Estimate]) -> list[Hit]:
        """Return them in order. The mass is the fitted one, or else the robot file's."""
        fitted = {name: each.value for name, each in parameters.items() if each.identified}
        mass = fitted.get("mass", robot.mass)
        inertia = fitted.get("wheel_inertia", robot.wheel_inertia or 0.0)
        ordered = sorted(self._pulses, key=lambda each: each.time)
        return [each.hit(mass, inertia, robot.wheel_radius) for each in ordered]


def _accelerations(log: Log, settings: Settings) -> Array:
    """Return the rows that `pulses` takes."""
    validator, watch = InputValidator(settings), Stopwatch(log.start)
    rows, latest, stamp = [], -math.inf, -math.inf
    for arrival, message in log:
        if arrival < latest - JUMP_BACK:
            validator.restart()
        latest, elapsed = arrival, watch.advance(arrival)
        if isinstance(message, Imu):
            validator.add(message)
        for reading in validator.take(arrival):
            if isinstance(reading, ImuReading):
                step, stamp = reading.time - stamp, reading.time
                if 0 < step < _LONGEST_STEP:
                    rows.append((elapsed, step, *reading.accel[:2].tolist()))
    return np.array(rows)
