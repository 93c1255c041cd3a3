"""Subscriptions that are read when the loop is ready for them.

rclpy's executor rebuilds its wait set around every message, which costs as much as a solve, and
hands over one message at a time, so a backlog can form. An inbox gives all that waits, at once.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from rclpy.callback_groups import CallbackGroup
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.serialization import deserialize_message

from ferro_learn_ros.nodes.common.rate import Every
from ferro_learn_ros.nodes.common.rclpy_internals import take_message, waiter

SENSOR = QoSProfile(depth=50, reliability=ReliabilityPolicy.BEST_EFFORT)
"""Best effort matches every publisher (REP 2003). The depth is a 1 kHz sensor's, at 20 Hz."""
NEWEST = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)
LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
MAX_BYTES = 2**15
"""Of a reading or a command: some 500 joints. A far larger one would hold up a tick."""
LOG_PERIOD = 1.0
"""s between warnings about one topic."""


class _Unserved(CallbackGroup):  # type: ignore[misc]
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
        largest: int | None = None,
    ) -> None:
        """With `raw` they are left as bytes. Any of more than `largest` bytes is dropped unread."""
        self._node, self._raw, self._largest = node, raw, largest
        self.dropped, self._log_due = 0, Every(LOG_PERIOD)
        self._subscription = node.create_subscription(
            kind, topic, lambda _: None, qos, callback_group=_Unserved(), raw=raw or bool(largest)
        )
        self._depth = self._subscription.qos_profile.depth
        self._wait: Callable[[float], None] | None = None

    def take(self) -> list[Any]:
        """Return the waiting messages, oldest first."""
        return [message for message, _ in self._take()]

    def take_timed(self, now: float) -> list[tuple[Any, float]]:
        """Return them with their times of arrival, on the clock that now reads `now`."""
        timed = []
        wall = time.time_ns()
        for message, info in self._take():
            received = info["received_timestamp"] or wall  # Not every middleware records it.
            timed.append((message, now - max(wall - received, 0) * 1e-9))
        return timed

    def drop(self, why: str) -> None:
        """Count a message of this topic as refused, and say why."""
        self.dropped += 1
        if self._log_due(time.monotonic()):
            topic = self._subscription.topic_name
            self._node.get_logger().warning(f"Dropped a message on {topic}: {why}")

    def wait(self, seconds: float) -> None:
        """Sleep until a message waits, but no longer than `seconds`."""
        self._wait = self._wait or waiter(self._node, self._subscription)
        self._wait(seconds)

    def _take(self) -> list[tuple[Any, Any]]:
        subscription: Any = self._subscription
        taken = []
        for _ in range(self._depth):  # Bounded, or a flood would keep us here for ever.
            item = take_message(subscription)
            if item is None:
                break
            message, info = item
            if self._largest and len(message) > self._largest:
                self.drop(f"it is over {self._largest:,} bytes. Send less in one message.")
            elif self._largest and not self._raw:
                try:
                    taken.append((deserialize_message(message, subscription.msg_type), info))
                except (RuntimeError, ValueError):
                    self.drop("it is malformed.")
            else:
                taken.append(item)
        return taken
