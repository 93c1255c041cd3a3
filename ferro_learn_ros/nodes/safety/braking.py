"""Brakes the robot to rest with nothing but wheel speeds, and by the wall clock.

The watchdog uses it when `control` falls silent, and `control` on its way out. It needs no `Loop`,
because the loop may be what failed.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable

import numpy as np
from rclpy.node import Node

from ferro_learn_ros.control.safety.stopping import stopping_for
from ferro_learn_ros.core.messages import Array, Joints, Numbers
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.estimate.wheel_reader import WheelReader
from ferro_learn_ros.logs import ros_messages
from ferro_learn_ros.nodes.common.command_topic import CommandPublisher
from ferro_learn_ros.nodes.common.subscriptions import Inbox

SETTLE = 0.1
"""s for which zeros are sent however braking ended, lest one be lost."""
FRESH = 0.1
"""s for which a wheel speed is braked against. Any longer, and the wheel may have turned round."""
FROZEN = 0.2
"""s of braking after which a speed that has not changed at all comes from a dead encoder.
Braking against it would drive the robot backwards."""


class Motors:
    """The robot's wheels: the command topic, and the way to stop them."""

    def __init__(self, node: Node, settings: Settings, joint_states: Inbox) -> None:
        self._settings = settings
        self._joint_states = joint_states
        # Depth 1: a command that could not be delivered in time is better never delivered.
        self._publisher = CommandPublisher(node, settings, depth=1)
        self._order = settings.command_order
        self._wheels = WheelSpeeds(settings, time.monotonic())
        self.last = np.zeros(len(self._order))
        """The newest command that the base was sent."""

    def send(self, command: Numbers) -> None:
        """Publish a command that is laid out like `Decision.command`."""
        self._publisher.send(command)
        self.last = np.array(command, dtype=float)

    def wheel_speeds(self, now: float) -> Array | None:
        """Read the waiting joint states, and return the speeds that could be braked against."""
        for message, arrival in self._joint_states.take_timed(now):
            self._wheels.update(ros_messages.joints(message, arrival), arrival)
        return self._wheels.speeds(now)

    def brake_to_rest(self, keep_alive: Callable[[], object]) -> None:
        """Return once the robot rests, or a stop's time is up, and the last command is zero."""
        period = 1.0 / self._settings.control.rate
        zeros = np.zeros(len(self._order))
        unknown = np.full(len(self._settings.robot.wheel_names), math.nan)
        units = np.array(self._settings.command_scales)
        stopping = stopping_for(self._settings)
        started = sent = time.monotonic()
        self._wheels = WheelSpeeds(self._settings, started)
        try:
            # A robot that must be held on a slope is let go in the end, as this process will be.
            while time.monotonic() - started < stopping.longest:
                keep_alive()
                now = time.monotonic()
                speeds = self.wheel_speeds(now)
                # Blind, any torque might speed the robot up, so it coasts until its wheels are
                # heard again. A velocity can be ramped down without them.
                if speeds is None and self._settings.command.takes_torque:
                    stopping.begin()
                known = unknown if speeds is None else speeds
                command = stopping.command(known, self.last, now - sent)
                if command is None:
                    break
                self.send((command / units)[self._order])
                sent = now
                time.sleep(period)
        finally:
            for _ in range(math.ceil(SETTLE / period)):
                self.send(zeros)
                keep_alive()
                time.sleep(period)


class WheelSpeeds:
    """The latest speed of each wheel, for as long as it can be believed."""

    def __init__(self, settings: Settings, now: float) -> None:
        self._reader = WheelReader(settings)
        self._frozen_after = FROZEN + settings.command_delay
        self._started = now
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
            read = ~np.isnan(reading.speeds)
            self._changed[read & (reading.speeds != self._speeds)] = max(arrival, self._started)
            self._speeds[read], self._times[read] = reading.speeds[read], arrival

    def speeds(self, now: float) -> Array | None:
        """Return rad/s in the order of `robot.wheel_names`, or None when all are stale.

        A wheel that is stale or frozen reads NaN, and so coasts while the others brake.
        """
        fresh = now - self._times < FRESH
        frozen = (self._times - self._changed > self._frozen_after) & (self._speeds != 0)
        return np.where(fresh & ~frozen, self._speeds, math.nan) if fresh.any() else None
