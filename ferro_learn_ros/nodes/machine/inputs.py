"""A machine's measurements and its reference, from their topics."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from rclpy.node import Node
from scipy.interpolate import CubicHermiteSpline
from trajectory_msgs.msg import JointTrajectory

from ferro_learn_ros.core.errors import InputError, listing
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.nodes.common.message_types import installed_type
from ferro_learn_ros.nodes.common.rate import Throttle
from ferro_learn_ros.nodes.common.subscriptions import GRAPH_PERIOD, MAX_BYTES, SENSOR, Inbox
from ferro_learn_ros.nodes.machine.fields import MessageField, place_of
from ferro_learn_ros.runtime.machine_loop import MachineLoop

JOINT_STATES, TRAJECTORY = "joint_states", "ferro_learn/trajectory"
_MOST_BYTES, _MOST_POINTS = 2**19, 20_000
"""Of a trajectory, which is unpacked between two ticks; and of its spline's samples."""


def stamp_of(message: Any) -> float:
    """Return a message's stamp, or zero."""
    stamp = getattr(getattr(message, "header", None), "stamp", None)
    return float(stamp.sec + 1e-9 * stamp.nanosec) if stamp else 0.0


class Measurements:
    """A name without a topic under `columns` is read from the joint states."""

    def __init__(self, node: Node, loop: MachineLoop) -> None:
        self._node, file = node, loop.machine.file
        self._timeout = loop.settings.effective_timeout
        speeds = {file.states[v]: file.states[p] for p, v in loop.machine.velocities.items()}
        self._fields: dict[str, MessageField] = {}
        for name in loop.machine.measured:
            column = file.columns.get(name, name)
            joint = ("velocity", speeds[name]) if name in speeds else ("position", column)
            self._fields[name] = MessageField.of(column) or MessageField(JOINT_STATES, joint)
        # As in a log, a state that the file does not name need not be measured.
        self._needed = self._fields.keys() & {*file.columns, *file.measurements}
        read = [f for name, f in self._fields.items() if name in self._needed or not self._needed]
        self._topics = list(dict.fromkeys(each.topic for each in read))
        self._arrivals: dict[str, float] = {}
        self._inboxes: dict[str, Inbox] = {}
        self.wait: Callable[[float], None] = time.sleep
        """Sleeps until a message waits on the first topic, but no longer than its seconds."""
        self._poll_due = Throttle(GRAPH_PERIOD)
        self._values: dict[str, float] = {}
        self.stamp = 0.0
        """Of the first topic's newest message, or else its arrival."""

    def collect(self, now: float) -> list[float]:
        """Read what waits, and return when the first topic's messages arrived."""
        topics, arrivals = self._topics, []
        if len(self._inboxes) < len(topics) and self._poll_due(time.monotonic()):
            self._subscribe(topics)
        for topic, inbox in self._inboxes.items():
            for message, arrival in inbox.take_timed(now):
                for name, field in self._fields.items():
                    if field.topic == topic and math.isfinite(value := field.read(message)):
                        self._values[name], self._arrivals[name] = value, arrival
                if topic == topics[0]:
                    stamp = stamp_of(message)
                    self.stamp = stamp if 0 <= arrival - stamp < self._timeout else arrival
                    arrivals.append(arrival)
        return arrivals

    def take(self) -> dict[str, float]:
        """Return the newest value of each that has come since the last call."""
        values, self._values = self._values, {}
        return values

    def fault(self, now: float) -> str | None:
        """Name the inputs that have timed out or never arrived."""
        expected = {*self._needed, *self._arrivals} or self._fields.keys()
        silent = [n for n in expected if not now - self._arrivals.get(n, -math.inf) < self._timeout]
        topics = listing({self._fields[name].topic for name in silent})
        return f"there is no {listing(sorted(silent))} on {topics}" if silent else None

    def _subscribe(self, topics: list[str]) -> None:
        """Take each topic's type from whoever publishes it."""
        for topic in set(topics) - self._inboxes.keys():
            for each in self._node.get_publishers_info_by_topic(
                self._node.resolve_topic_name(topic)
            ):
                if topic not in self._inboxes and (kind := installed_type(each.topic_type)):
                    self._inboxes[topic] = Inbox(self._node, kind, topic, SENSOR, largest=MAX_BYTES)
        if first := self._inboxes.get(topics[0]):
            self.wait = first.wait


class Trajectories:
    """`JointTrajectory` messages, whose joints are the tracked states."""

    def __init__(self, node: Node, loop: MachineLoop) -> None:
        self._inbox = Inbox(node, JointTrajectory, TRAJECTORY, 1, largest=_MOST_BYTES)
        self._loop = loop

    @property
    def dropped(self) -> int:
        """Messages that were refused."""
        return self._inbox.dropped

    def forward(self, now: float, state: dict[str, float], *, armed: bool) -> None:
        """Have the loop follow the newest. One that came while it was not armed is not kept."""
        if not (messages := self._inbox.take()):
            return
        try:
            if armed:
                self._loop.follow(*self._sampled(messages[-1], now, state))
            else:
                self._inbox.drop("the machine is not armed.")
        except InputError as error:
            self._inbox.drop(str(error))

    def _sampled(
        self, message: Any, now: float, state: dict[str, float]
    ) -> tuple[Array, dict[str, Array]]:
        """Begin at the present state, as `joint_trajectory_controller` does. Empty holds that."""
        tracked, points = self._loop.settings.track, message.points
        if not points:
            return np.array([now]), {name: np.array([state[name]]) for name in tracked}
        places = {n: place_of(n, message.joint_names) for n in tracked}
        names = {index: name for name, index in places.items() if index is not None}
        if len(names) != len(message.joint_names) or any(
            len(p.positions) != len(names) for p in points
        ):
            raise InputError(f"give a position for each joint, among {listing(tracked)}.")
        order = [names[index] for index in range(len(names))]
        offsets = [
            each.time_from_start.sec + 1e-9 * each.time_from_start.nanosec for each in points
        ]
        times = (stamp_of(message) or now) + np.array(offsets)
        values = np.array([p.positions for p in points])
        smooth = all(len(each.velocities) == len(order) for each in points)
        speeds = np.array([each.velocities for each in points]) if smooth else 0 * values
        if times[0] > now:
            times, values = np.append(now, times), np.vstack([[state[n] for n in order], values])
            speeds = np.vstack([0 * speeds[0], speeds])
        if (
            smooth
            and len(times) > 1
            and (np.diff(times) > 0).all()
            and np.isfinite(values + speeds).all()
        ):
            count = min(int((times[-1] - times[0]) * self._loop.rate) + 2, _MOST_POINTS)
            spline = CubicHermiteSpline(times, values, speeds)
            times = np.linspace(times[0], times[-1], count)
            values = spline(times)
        return times, dict(zip(order, values.T, strict=True))
