"""Reads the largest and the most frequent messages straight from their CDR bytes.

rclpy's own conversion of a tick's readings costs as much as three solves. Each function returns the
fields that the nodes read, under their names in the message. Malformed data raise `struct.error`.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from types import SimpleNamespace as Fields
from typing import Any

import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.logs.tf_tree import TF_TYPE, Transform

_BYTE_ORDERS = {b"\0\0": ">", b"\0\1": "<"}


class Reader:
    """Reads one field after another."""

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

    def header(self) -> Fields:
        sec, nanosec = self.read("iI", 4, 8)
        return Fields(stamp=Fields(sec=sec, nanosec=nanosec), frame_id=self.string())

    def string(self) -> str:
        (length,) = self.read("I", 4, 4)
        self._at += length
        return self._body[self._at - length : self._at - 1].decode(errors="replace")

    def doubles(self, count: int) -> tuple[float, ...]:
        return self.read(f"{count}d", 8, 8 * count) if count else ()  # None need no alignment.

    def read(self, fields: str, alignment: int, size: int) -> tuple[Any, ...]:
        start = self._at + -self._at % alignment
        self._at = start + size
        return struct.unpack_from(self._order + fields, self._body, start)


def path(reader: Reader) -> tuple[str, Array]:
    """Return the frame of a `Path`, and rows of stamp, position and quaternion.

    rclpy would build six objects a pose, and hold up the loop for several ticks on a long path.
    """
    _, frame = reader.stamp(), reader.string()
    rows = []
    for _ in range(reader.count()):
        stamp, _ = reader.stamp(), reader.string()
        rows.append((stamp, *reader.doubles(7)))
    return frame, np.array(rows, dtype=float).reshape(-1, 8)


def _transforms(reader: Reader) -> list[Transform]:
    return [
        Transform(reader.stamp(), reader.string(), reader.string(), reader.doubles(7))
        for _ in range(reader.count())
    ]


def _joint_state(reader: Reader) -> Fields:
    header, names = reader.header(), [reader.string() for _ in range(reader.count())]
    position, velocity, effort = [reader.doubles(reader.count()) for _ in range(3)]
    return Fields(header=header, name=names, position=position, velocity=velocity, effort=effort)


def _imu(reader: Reader) -> Fields:
    header, values = reader.header(), reader.doubles(37)  # Each part has 9 covariances after it.
    gyro, accel = _vector(*values[13:16]), _vector(*values[25:28])
    return Fields(header=header, angular_velocity=gyro, linear_acceleration=accel)


def _odometry(reader: Reader) -> Fields:
    header, child, values = reader.header(), reader.string(), reader.doubles(43)
    turn = Fields(x=values[3], y=values[4], z=values[5], w=values[6])
    pose = Fields(pose=Fields(position=_vector(*values[:3]), orientation=turn))
    pose.covariance = values[7:]
    twist = Fields(twist=_twist(reader), covariance=reader.doubles(36))
    return Fields(header=header, child_frame_id=child, pose=pose, twist=twist)


def _twist(reader: Reader) -> Fields:
    values = reader.doubles(6)
    return Fields(linear=_vector(*values[:3]), angular=_vector(*values[3:]))


def _twist_stamped(reader: Reader) -> Fields:
    return Fields(header=reader.header(), twist=_twist(reader))


def _array(reader: Reader) -> Fields:
    for _ in range(reader.count()):  # The layout's dimensions, and then its offset.
        reader.string(), reader.read("2I", 4, 8)
    reader.count()
    return Fields(data=reader.doubles(reader.count()))


def _ackermann(reader: Reader) -> Fields:
    _, (steering_angle, _, speed, _, _) = reader.header(), reader.read("5f", 4, 20)
    return Fields(drive=Fields(speed=speed, steering_angle=steering_angle))


def _heartbeat(reader: Reader) -> Fields:
    sender, commanding, ready, timeout = reader.read("Q??6xd", 8, 24)
    command = reader.doubles(reader.count())
    return Fields(
        sender=sender, commanding=commanding, ready=ready, timeout=timeout, command=command
    )


def _vector(x: float, y: float, z: float) -> Fields:
    return Fields(x=x, y=y, z=z)


READERS: dict[str, Callable[[Reader], Any]] = {
    "ackermann_msgs/msg/AckermannDriveStamped": _ackermann,
    "ferro_learn_ros/msg/Heartbeat": _heartbeat,
    "geometry_msgs/msg/Twist": _twist,
    "geometry_msgs/msg/TwistStamped": _twist_stamped,
    "nav_msgs/msg/Odometry": _odometry,
    "sensor_msgs/msg/Imu": _imu,
    "sensor_msgs/msg/JointState": _joint_state,
    "std_msgs/msg/Float64MultiArray": _array,
    TF_TYPE: _transforms,
}
"""By the message's type. A `TFMessage` becomes a list of `Transform`."""
