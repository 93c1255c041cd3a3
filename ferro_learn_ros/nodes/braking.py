"""Brakes the robot to rest with nothing but wheel speeds, and by the wall clock.

The watchdog uses it when `control` falls silent, and `control` on its way out. It needs no `Loop`,
because the loop may be what failed. Speeds and efforts keep each joint's own sign here: an effort
against a joint's speed slows it, whatever `robot.reversed_wheels` says.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from rclpy.node import Node

from ferro_learn_ros.control.stopping import Stopping
from ferro_learn_ros.core.messages import Array, Numbers
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.nodes.commands import CommandPublisher
from ferro_learn_ros.nodes.inbox import Inbox

SETTLE = 0.1
"""s for which zeros are sent however braking ended, lest one be lost."""
FRESH = 0.1
"""s for which a wheel speed is braked against. Any longer, and the wheel may have turned round."""


class Motors:
    """The robot's wheels: the command topic, and the way to stop them."""

    def __init__(self, node: Node, settings: Settings, joint_states: Inbox) -> None:
        self._settings = settings
        self._joint_states = joint_states
        # Depth 1: a command that could not be delivered in time is better never delivered.
        self._publisher = CommandPublisher(node, settings, depth=1)
        self._order = settings.command_order
        self.last = np.zeros(len(self._order))
        """The newest command that the base was sent."""

    def send(self, command: Numbers) -> None:
        """Publish a command that is laid out like `Decision.command`."""
        self._publisher.send(command)
        self.last = np.array(command, dtype=float)

    def brake_to_rest(self, keep_alive: Callable[[], object]) -> None:
        """Return once the robot rests, or its wheel data are lost, and the last command is zero."""
        period = 1.0 / self._settings.control.rate
        wheels = WheelSpeeds(self._settings)
        zeros = np.zeros(len(self._order))
        unknown = np.full(len(self._settings.robot.wheel_names), math.nan)
        units = np.abs(self._settings.command_scales)
        stopping = Stopping(self._settings)
        started = sent = time.monotonic()
        try:
            # A robot that must be held on a slope is let go in the end, as this process will be.
            while (now := time.monotonic()) - started < stopping.longest:
                keep_alive()
                for message, arrival in self._joint_states.take_timed(now):
                    wheels.update(message, arrival)
                speeds = wheels.speeds(now)
                # Blind, any torque might speed the robot up; a velocity can still be ramped down.
                if speeds is None and not wheels.lost(now):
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
    """The latest speed of each wheel, from joint states in any order and any number of parts."""

    def __init__(self, settings: Settings) -> None:
        robot = settings.robot
        self._index = {name: index for index, name in enumerate(robot.wheel_names)}
        self._scale = 1.0 / robot.wheel_radius if robot.joint_velocity_unit == "m/s" else 1.0
        self._timeout = settings.safety.sensor_timeout
        self._started = time.monotonic()
        self._speeds = np.zeros(len(self._index))
        self._times = np.full(len(self._index), -math.inf)
        self._has_velocity = False
        self._positions: dict[int, tuple[float, float]] = {}

    def update(self, message: Any, arrival: float) -> None:
        """Read a `JointState`. A wheel without a velocity gets one from its positions."""
        stamp = message.header.stamp.sec + 1e-9 * message.header.stamp.nanosec or arrival
        for place, name in enumerate(message.name):
            if (wheel := self._index.get(name)) is None:
                continue
            speed = math.nan
            if place < len(message.velocity):
                speed = message.velocity[place] * self._scale
            self._has_velocity |= abs(speed) > 0  # Some drivers fill it with zeros, or NaN.
            position = message.position[place] if place < len(message.position) else math.nan
            if not self._has_velocity and math.isfinite(position):
                speed = self._differentiate(wheel, position, stamp)
            if math.isfinite(speed):
                self._speeds[wheel], self._times[wheel] = speed, arrival

    def speeds(self, now: float) -> Array | None:
        """Return rad/s in the order of `robot.wheel_names`, or None when all are stale.

        A stale wheel reads zero, and so coasts while the others brake.
        """
        fresh = now - self._times < FRESH
        return np.where(fresh, self._speeds, 0.0) if fresh.any() else None

    def lost(self, now: float) -> bool:
        """Whether wheel data are so long overdue that there is no point in waiting."""
        return now - max(self._started, float(self._times.max())) > self._timeout

    def _differentiate(self, wheel: int, position: float, stamp: float) -> float:
        before, then = self._positions.get(wheel, (position, stamp))
        self._positions[wheel] = (position, stamp)
        turned = math.remainder(position - before, math.tau)
        return turned / (stamp - then) if stamp > then else math.nan
