"""All that goes beneath rclpy's public interface. Check this file against each new ROS release.

It reads subscriptions without an executor, and the largest messages straight from their CDR bytes.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.node import Node

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.logs.tf_tree import Transform


def take_message(subscription: Any) -> Any:
    """Return the oldest waiting message and the middleware's information on it; or None."""
    return subscription.handle.take_message(subscription.msg_type, subscription.raw)


def waiter(node: Node, subscriptions: Sequence[Any]) -> Callable[[float], None]:
    """Return a function that sleeps until a message waits, but no longer than its seconds."""
    wait_set = rclpy_implementation.WaitSet(len(subscriptions), 0, 0, 0, 0, 0, node.context.handle)

    def wait(seconds: float) -> None:
        wait_set.clear_entities()
        for subscription in subscriptions:
            wait_set.add_subscription(subscription.handle)
        wait_set.wait(round(max(seconds, 0.0) * 1e9))

    return wait


def parameter_overrides(node: Node) -> dict[str, Any]:
    """Return the parameters that the node was started with.

    The public way, declaring them all, fails on an empty list, which rclpy reads as None.
    """
    overrides = node._parameter_overrides.items()
    return {name: [] if each.value is None else each.value for name, each in overrides}


def refuse_invalid_transitions(node: Any) -> None:
    """Make a lifecycle node refuse a transition that is not open now, where rclpy would raise."""
    service = node._service_change_state
    change_state = service.callback

    def on_request(request: Any, response: Any) -> Any:
        try:
            return change_state(request, response)
        except RuntimeError as error:
            node.get_logger().warning(f"Refused a lifecycle transition: {error}")
            response.success = False
            return response

    service.callback = on_request


def unpack_path(data: bytes) -> tuple[str, Array]:
    """Return the frame of a serialised `Path`, and rows of stamp, position and quaternion.

    rclpy would build six objects a pose, and hold up the loop for several ticks on a long path.
    """
    reader = _CdrReader(data)
    _, frame = reader.stamp(), reader.string()
    rows = []
    for _ in range(reader.count()):
        stamp, _ = reader.stamp(), reader.string()
        rows.append((stamp, *reader.pose()))
    return frame, np.array(rows, dtype=float).reshape(-1, 8)


def unpack_transforms(data: bytes) -> list[Transform]:
    """Return the transforms of a serialised `TFMessage`. A robot sends hundreds a second."""
    reader = _CdrReader(data)
    return [
        Transform(reader.stamp(), reader.string(), reader.string(), reader.pose())
        for _ in range(reader.count())
    ]


class _CdrReader:
    """Reads one field after another. Malformed data raise `struct.error`."""

    def __init__(self, data: bytes) -> None:
        self._order = "<" if data[1:2] == b"\1" else ">"
        self._body, self._at = data[4:], 0  # Each field is aligned to its size, counting from here.

    def count(self) -> int:
        return int(self._read("I", 4, 4)[0])

    def stamp(self) -> float:
        sec, nanosec = self._read("iI", 4, 8)
        return float(sec + 1e-9 * nanosec)

    def string(self) -> str:
        length = self.count()
        self._at += length
        return self._body[self._at - length : self._at - 1].decode(errors="replace")

    def pose(self) -> tuple[float, ...]:
        return self._read("7d", 8, 56)

    def _read(self, fields: str, alignment: int, size: int) -> tuple[Any, ...]:
        start = self._at + -self._at % alignment
        self._at = start + size
        return struct.unpack_from(self._order + fields, self._body, start)
