"""Subscriptions that are read when the loop is ready for them.

rclpy's executor rebuilds its wait set around every message, which costs as much as a solve, and
hands over one message at a time, so a backlog can form. An inbox gives all that waits, at once.
"""

from __future__ import annotations

import math
import struct
import time
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from rclpy.callback_groups import CallbackGroup
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.serialization import deserialize_message

from ferro_learn_ros.core.errors import listing
from ferro_learn_ros.nodes.common import cdr
from ferro_learn_ros.nodes.common.message_types import type_name
from ferro_learn_ros.nodes.common.rate import Throttle
from ferro_learn_ros.nodes.common.rclpy_internals import taker, waiter

SENSOR = QoSProfile(depth=50, reliability=ReliabilityPolicy.BEST_EFFORT)
"""Best effort matches every publisher (REP 2003). The depth is a 1 kHz sensor's, at 20 Hz."""
NEWEST = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)
LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
MAX_BYTES = 2**15
"""Of a reading or a command: some 500 joints. A far larger one would hold up a tick."""
LOG_PERIOD = 1.0
"""s between warnings about one topic."""
GRAPH_PERIOD = 0.25
"""s between polls of a topic's publishers."""


class _HiddenFromExecutor(CallbackGroup):  # type: ignore[misc]
    """Hides its subscriptions from the executor."""

    def can_execute(self, entity: Any) -> bool:  # noqa: ARG002
        return False


class Inbox:
    """One topic's waiting messages."""

    def __init__(
        self,
        node: Node,
        kind: Any,
        topic: str,
        qos: QoSProfile | int,
        *,
        raw: bool = False,
        fast: bool = False,
        largest: float = math.inf,
    ) -> None:
        """With `raw` they are left as bytes, and with `fast` they are read by `cdr` if it can.

        Any of more than `largest` bytes is dropped unread.
        """
        self._node, self._topic, self._largest = node, topic, largest
        self._raw, self._fast = raw, fast
        self.dropped, self._log_due = 0, Throttle(LOG_PERIOD)
        self._emptied = time.time_ns()
        self._subscribe(kind, qos)

    def take(self) -> list[Any]:
        """Return the waiting messages, oldest first."""
        return [message for message, _ in self._take()]

    def take_timed(self, now: float) -> list[tuple[Any, float]]:
        """Return them with their times of arrival, on the clock that now reads `now`."""
        before, wall = self._emptied, time.time_ns()
        timed = []
        for message, info in self._take():
            # Cyclone DDS gives only the time of sending, by a clock that may be another computer's.
            received = info["received_timestamp"] or max(info["source_timestamp"] or wall, before)
            timed.append((message, now - max(wall - received, 0) * 1e-9))
        self._emptied = wall
        return timed

    @cached_property
    def wait(self) -> Callable[[float], None]:
        """Sleeps until a message waits, but no longer than its seconds."""
        return waiter(self._node, [self.subscription])

    def drop(self, why: str) -> None:
        """Count a message of this topic as refused, and say why."""
        self.dropped += 1
        if self._log_due(time.monotonic()):
            self._node.get_logger().warning(f"Dropped a message on {self.name}: {why}")

    def _subscribe(self, kind: Any, qos: QoSProfile | int) -> None:
        self.subscription = self._node.create_subscription(
            kind, self._topic, lambda _: None, qos, callback_group=_HiddenFromExecutor(), raw=True
        )
        self.kind, self.name = kind, str(self.subscription.topic_name)
        self._next, self._depth = taker(self.subscription), self.subscription.qos_profile.depth
        self._read = cdr.READERS.get(type_name(kind)) if self._fast else None

    def _take(self) -> list[tuple[Any, Any]]:
        taken, left = [], self._depth  # Bounded, or a flood would keep us here for ever.
        while left and (item := self._next()):
            (data, info), left = item, left - 1
            if len(data) > self._largest:
                self.drop(f"it is over {self._largest:,} bytes. Send less in one message.")
                continue
            try:
                taken.append((data if self._raw else self._decode(data), info))
            except (RuntimeError, ValueError, struct.error):
                self.drop("it is malformed.")
        return taken

    def _decode(self, data: bytes) -> Any:
        return self._read(cdr.Reader(data)) if self._read else deserialize_message(data, self.kind)


class MatchingInbox(Inbox):
    """Subscribes again with whichever of several types the publishers send.

    A process can hold only one type on a topic, and ROS says nothing when the types differ.
    """

    def __init__(
        self,
        node: Node,
        kinds: Sequence[Any],
        topic: str,
        qos: QoSProfile,
        *,
        may_latch: bool = False,
        **reading: Any,
    ) -> None:
        """It begins with the first kind. With `may_latch`, it gets what was latched before."""
        super().__init__(node, kinds[0], topic, qos, **reading)
        self._kinds = {type_name(kind): kind for kind in kinds}
        self._qos, self._may_latch = qos, may_latch
        self._poll_due = Throttle(GRAPH_PERIOD)
        self.latched = False
        self.problem = ""
        """Names the publishers whose type does not match."""

    def _take(self) -> list[tuple[Any, Any]]:
        taken = super()._take()
        if not taken and self._poll_due(time.monotonic()):
            self._match(self._node.get_publishers_info_by_topic(self.name))
        return taken

    def _match(self, publishers: list[Any]) -> None:
        sent = {each.topic_type for each in publishers}
        current = type_name(self.kind)
        name = next((each for each in (current, *self._kinds) if each in sent), current)
        matching = [each for each in publishers if each.topic_type == name]
        latched = self._may_latch and all(map(_latches, matching)) if matching else self.latched
        if (name, latched) != (current, self.latched):
            self._node.destroy_subscription(self.subscription)
            self._subscribe(self._kinds[name], LATCHED if latched else self._qos)
            self.latched = latched
        mismatched = {each.node_name for each in publishers if each.topic_type != name}
        self.problem = ""
        if mismatched:
            self.problem = (
                f"{listing(mismatched)} sends {listing(sent - {name})} on {self.name}, which is "
                f"being read as {name}"
            )


def _latches(publisher: Any) -> bool:
    qos = publisher.qos_profile
    return (qos.durability, qos.reliability) == (LATCHED.durability, LATCHED.reliability)
