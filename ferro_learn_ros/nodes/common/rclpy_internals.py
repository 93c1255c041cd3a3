"""All that goes beneath rclpy's public interface. Check this file against each new ROS release.

It reads subscriptions without an executor, and the largest and the most frequent messages straight
from their CDR bytes. rclpy's own conversion of a tick's readings costs as much as three solves.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.node import Node

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.logs.tf_tree import Transform

_BYTE_ORDERS = {b"\0\0": ">", b"\0\1": "<"}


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


def request_check(node: Node) -> Callable[[], bool]:
    """Return a function that says whether a service, an action or a guard condition has work."""
    services, guards = list(node.services), list(node.guards)
    actions = [each for each in node.waitables if each.get_num_entities().num_services]
    most = len(services) + len(guards) + 3 * len(actions)  # An action is three services.
    wait_set = rclpy_implementation.WaitSet(0, most, most, 0, most, 0, node.context.handle)

    def has_work() -> bool:
        wait_set.clear_entities()
        for service in services:
            wait_set.add_service(service.handle)
        for guard in guards:
            wait_set.add_guard_condition(guard.handle)
        for action in actions:
            action.add_to_wait_set(wait_set)
        wait_set.wait(0)
        return any(map(wait_set.get_ready_entities, ("service", "guard_condition")))

    return has_work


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
        rows.append((stamp, *reader.doubles(7)))
    return frame, np.array(rows, dtype=float).reshape(-1, 8)


def unpack_transforms(data: bytes) -> list[Transform]:
    """Return the transforms of a serialised `TFMessage`. A robot sends hundreds a second."""
    reader = _CdrReader(data)
    return [
        Transform(reader.stamp(), reader.string(), reader.string(), reader.doubles(7))
        for _ in range(reader.count())
    ]


def unpack_joint_state(data: bytes) -> SimpleNamespace:
    """Return the fields of a serialised `JointState`."""
    reader = _CdrReader(data)
    header, names = reader.header(), [reader.string() for _ in range(reader.count())]
    position, velocity, effort = [reader.doubles(reader.count()) for _ in range(3)]
    return SimpleNamespace(
        header=header, name=names, position=position, velocity=velocity, effort=effort
    )


def unpack_imu(data: bytes) -> SimpleNamespace:
    """Return the fields of a serialised `Imu` that `ros_messages.imu` reads."""
    reader = _CdrReader(data)
    header, values = reader.header(), reader.doubles(37)  # Each part has 9 covariances after it.
    gyro, accel = _vector(*values[13:16]), _vector(*values[25:28])
    return SimpleNamespace(header=header, angular_velocity=gyro, linear_acceleration=accel)


def unpack_command(interface: str, data: bytes) -> SimpleNamespace:
    """Return the fields of a serialised command that `ros_messages.command` reads."""
    reader = _CdrReader(data)
    if interface in ("effort", "none"):
        for _ in range(reader.count()):  # The layout's dimensions, and then its offset.
            reader.string(), reader.read("2I", 4, 8)
        reader.count()
        return SimpleNamespace(data=reader.doubles(reader.count()))
    if interface != "twist":
        reader.header()
    if interface == "ackermann":
        steering_angle, _, speed, _, _ = reader.read("5f", 4, 20)
        return SimpleNamespace(drive=SimpleNamespace(speed=speed, steering_angle=steering_angle))
    values = reader.doubles(6)
    return SimpleNamespace(linear=_vector(*values[:3]), angular=_vector(*values[3:]))


def _vector(x: float, y: float, z: float) -> SimpleNamespace:
    return SimpleNamespace(x=x, y=y, z=z)


class _CdrReader:
    """Reads one field after another. Malformed data raise `struct.error`."""

    def __init__(self, data: bytes) -> None:
        if data[:2] not in _BYTE_ORDERS:
            raise struct.error("not plain CDR")
        self._order = _BYTE_ORDERS[data[:2]]
        self._body, self._at = data[4:], 0  # Each field is aligned to its size, counting from here.

    def count(self) -> int:
        return int(self.read("I", 4, 4)[0])

    def stamp(self) -> float:
        sec, nanosec = self.read("iI", 4, 8)
        return float(sec + 1e-9 * nanosec)

    def header(self) -> SimpleNamespace:
        sec, nanosec = self.read("iI", 4, 8)
        stamp = SimpleNamespace(sec=sec, nanosec=nanosec)
        return SimpleNamespace(stamp=stamp, frame_id=self.string())

    def string(self) -> str:
        length = self.count()
        self._at += length
        return self._body[self._at - length : self._at - 1].decode(errors="replace")

    def doubles(self, count: int) -> tuple[float, ...]:
        return self.read(f"{count}d", 8, 8 * count) if count else ()  # None need no alignment.

    def read(self, fields: str, alignment: int, size: int) -> tuple[Any, ...]:
        start = self._at + -self._at % alignment
        self._at = start + size
        return struct.unpack_from(self._order + fields, self._body, start)
