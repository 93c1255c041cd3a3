"""Brakes and holds the robot with nothing but wheel speeds, and by the wall clock.

The watchdog uses it when `control` falls silent, and `control` on its way out. It needs no `Loop`,
because the loop may be what failed.
"""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Callable
from statistics import median

import numpy as np

from ferro_learn_ros.control.safety.stopping import is_overdue, stopping_for
from ferro_learn_ros.core.messages import Array, Joints, Numbers
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.estimate.wheel_reader import WheelReader
from ferro_learn_ros.nodes.common.command_topic import CommandPublisher
from ferro_learn_ros.nodes.inputs.wheels import WheelInput

HOLD_ENDS = (
    "The robot is being held on a slope, and that hold ends now, with the nodes. It will roll "
    "unless it has a brake of its own."
)
ZERO_TIME = 0.1
"""s for which zeros are sent at the end, in case one is lost."""
SLOPE_TIME = 2.5
"""s. A robot that still needs torque so long after it came to rest is on a slope."""
FRESH = 0.1
"""s for which a wheel speed is braked against, after the next was due."""
FROZEN = 0.2
"""s of braking after which a speed that has not changed at all comes from a dead encoder.
Braking against it would drive the robot backwards."""
SLOWEST = 0.5
"""s between wheel readings. Longer intervals are gaps, and no rate."""


class Braking:
    """One stop. Call `step` every `period`, for as long as the robot is to be held."""

    def __init__(
        self,
        settings: Settings,
        publisher: CommandPublisher,
        wheels: WheelInput,
        last: Numbers,
        delay: float = 0.0,
    ) -> None:
        """`last` is the newest of our own commands, as it was sent.

        A learned `delay` of the commands can only make the brake gentler than the file's does.
        """
        self.period = 1.0 / settings.control.rate
        self.sending = True
        """Whether the last step sent a command."""
        self.settled = False
        """Whether the robot has come to rest, or nothing more can be done about that."""
        self._publisher, self._wheels = publisher, wheels
        self._order, self._units = settings.command_order, np.array(settings.command_scales)
        self._torque = settings.command.takes_torque
        self._stopping = stopping_for(settings)
        unstated = delay - settings.command_delay
        self._least_lag = self._stopping.lag + (min(unstated, SLOWEST) if unstated > 0 else 0.0)
        self._started = self._stepped = time.monotonic()
        self._rested = math.inf
        self._speeds = WheelSpeeds(settings, self._started)
        for joints, arrival in wheels.recent:
            self._speeds.update(joints, arrival)
        self._last = np.zeros(len(self._order))
        if len(last) == len(self._order):
            self._last = np.array(last)[np.argsort(self._order)] * self._units

    @property
    def holding(self) -> bool:
        """Whether the robot would roll without torque."""
        return self.settled and self.sending and bool(self._torque and self._last.any())

    def step(self) -> None:
        """Read the wheels, and send a command if one is needed."""
        now, stopping = time.monotonic(), self._stopping
        for joints, arrival in self._wheels.take(now):
            self._speeds.update(joints, arrival)
        speeds = self._speeds.speeds(now)
        # A speed is the mean over its period, and is then acted on for one more.
        stopping.lag = self._least_lag + 1.5 * self._speeds.period
        dt, current = min(now - self._stepped, SLOWEST), self._speeds.is_current(now)
        command = stopping.command(speeds, self._last, dt, measured=current)
        self._stepped, self.sending = now, command is not None
        if command is not None:
            self._last = command
            self._publisher.send((command / self._units)[self._order])
        # Under torque a robot without wheel data may be coasting, so wait for them.
        known = not (self._torque and np.isnan(speeds).all())
        if known and stopping.resting:
            self._rested = min(self._rested, now)
        overdue = now - self._started > stopping.longest + SLOPE_TIME * known
        self.settled |= (known and not self.sending) or now - self._rested > SLOPE_TIME or overdue

    def release(self, keep_alive: Callable[[], object] = lambda: None) -> None:
        """Leave zero as the last command, as an effort controller keeps it for ever."""
        for _ in range(math.ceil(ZERO_TIME / self.period)):
            self._publisher.send(np.zeros(len(self._order)))
            keep_alive()
            time.sleep(self.period)


class WheelSpeeds:
    """The latest speed of each wheel, for as long as it can be believed."""

    def __init__(self, settings: Settings, now: float) -> None:
        self.period = 0.0
        """s between readings."""
        self._reader = WheelReader(settings)
        self._frozen_after = FROZEN + settings.command_delay
        self._started, self._stamp = now, -math.inf
        self._intervals: deque[float] = deque(maxlen=9)
        count = len(settings.robot.wheel_names)
        self._speeds = np.zeros(count)
        self._times, self._changed = np.full(count, -math.inf), np.full(count, now)

    def update(self, message: Joints, arrival: float) -> None:
        """Take joint states, in any order and any number of parts."""
        try:
            readings = self._reader.read(message.time, message)
        except ValueError:
            return
        for reading in readings:
            if 0 < reading.time - self._stamp <= SLOWEST:
                self._intervals.append(reading.time - self._stamp)
                self.period = median(self._intervals)
            self._stamp, read = reading.time, ~np.isnan(reading.speeds)
            self._changed[read & (reading.speeds != self._speeds)] = max(arrival, self._started)
            self._speeds[read], self._times[read] = reading.speeds[read], arrival

    def is_current(self, now: float) -> bool:
        """Say whether no reading is overdue."""
        return not (self.period and is_overdue(now - float(self._times.max()), self.period))

    def speeds(self, now: float) -> Array:
        """Return rad/s in the order of `robot.wheel_names`; NaN if stale or frozen."""
        fresh = now - self._times < FRESH + self.period
        unchanged = self._times - self._changed > self._frozen_after + 2 * self.period
        return np.where(fresh & ~(unchanged & (self._speeds != 0)), self._speeds, math.nan)
