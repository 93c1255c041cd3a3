"""All that goes beneath rclpy's public interface. Check this file against each new ROS release.

It reads subscriptions without an executor, and the largest messages straight from their CDR bytes.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any

import numpy as np
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.node import Node

from ferro_learn_ros.core.messages import Array


def take_message(subscription: Any) -> tuple[Any, dict[str, int]] | None:
    """Return the oldest waiting message and the middleware's information on it, if one waits."""
    taken: tuple[Any, dict[str, int]] | None
    taken = subscription.handle.take_message(subscription.msg_type, subscription.raw)
    return taken


def waiter(node: Node, subscription: Any) -> Callable[[float], None]:
    """Return a function that sleeps until a message waits, but no longer than its seconds."""
    wait_set = rclpy_implementation.WaitSet(1, 0, 0, 0, 0, 0, node.context.handle)

    def wait(seconds: float) -> None:
        wait_set.clear_entities()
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
    Malformed data raise `struct.error`.
    """
    order = "<" if data[1] & 1 else ">"
    body = memoryview(data)[4:]  # CDR aligns each field to its size, counting from here.
    stamp_and_length, pose = struct.Struct(f"{order}iII"), struct.Struct(f"{order}7d")
    *_, length = stamp_and_length.unpack_from(body)
    frame = bytes(body[12 : 12 + length]).rstrip(b"\0").decode(errors="replace")
    at = (12 + length + 3) & ~3
    (count,) = struct.unpack_from(f"{order}I", body, at)
    at += 4
    rows = []
    for _ in range(count):
        sec, nanosec, length = stamp_and_length.unpack_from(body, at)
        at = (at + 12 + length + 7) & ~7
        rows.append((sec + 1e-9 * nanosec, *pose.unpack_from(body, at)))
        at += pose.size
    return frame, np.array(rows, dtype=float).reshape(-1, 8)
