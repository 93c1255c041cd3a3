"""Writes the loop's messages as a ROS 2 bag, without ROS."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from rosbags.interfaces import Connection
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_types_from_msg

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Array, Command, Imu, Joints, Numbers, Pose, Reading
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.core.share import share_folder
from ferro_learn_ros.logs.bags.types import typestore

_Writer = TypeVar("_Writer", bound="RawBagWriter")


class RawBagWriter:
    """An MCAP bag of serialised messages, in a new folder. Use it in a `with` block."""

    def __init__(self, folder: str | Path) -> None:
        if Path(folder).exists():
            raise InputError(f"{folder} exists already. Choose a new folder for the bag.")
        self._store = typestore(Stores.ROS2_JAZZY)
        self._writer = Writer(Path(folder), version=8, storage_plugin=StoragePlugin.MCAP)
        self._connections: dict[tuple[str, str], Connection] = {}

    def __enter__(self: _Writer) -> _Writer:
        self._writer.open()
        return self

    def __exit__(self, *_: object) -> None:
        self._writer.close()  # after an error too: that is the run which people want to replay

    def write_serialised(self, topic: str, kind: str, data: bytes, arrival: float) -> None:
        """Add a message as it came over the wire. `kind` names its type."""
        if (topic, kind) not in self._connections:
            if kind not in self._store.types:  # It is one of our own.
                file = share_folder() / "msg" / f"{kind.rpartition('/')[2]}.msg"
                self._store.register(get_types_from_msg(file.read_text(encoding="utf-8"), kind))
            self._connections[topic, kind] = self._writer.add_connection(
                "/" + topic.lstrip("/"), kind, typestore=self._store
            )
        self._writer.write(self._connections[topic, kind], round(arrival * 1e9), data)


class BagWriter(RawBagWriter):
    """An MCAP bag in a new folder, on the robot file's topics. Use it in a `with` block."""

    def __init__(self, folder: str | Path, settings: Settings) -> None:
        super().__init__(folder)
        self._settings = settings

    def write(self, message: Reading, arrival: float | None = None) -> None:
        """Add a message that arrived at `arrival`, by default at its own time."""
        topic, ros = self._to_ros(message)
        data = bytes(self._store.serialize_cdr(ros, ros.__msgtype__))
        self.write_serialised(
            topic, ros.__msgtype__, data, message.time if arrival is None else arrival
        )

    def _to_ros(self, message: Reading) -> tuple[str, Any]:
        topics, frames, new = self._settings.topics, self._settings.frames, self._new
        if isinstance(message, Joints):
            arrays = map(_array, (message.position, message.velocity, message.effort))
            header = self._header(message.time, "")
            names = list(message.names)
            return topics.joint_states, new("sensor_msgs/JointState", header, names, *arrays)
        if isinstance(message, Imu):
            return topics.imu, new(
                "sensor_msgs/Imu",
                self._header(message.time, frames.base),
                new("geometry_msgs/Quaternion", 0.0, 0.0, 0.0, 1.0),
                _array([-1.0] + [0.0] * 8),  # REP 145: there is no orientation
                new("geometry_msgs/Vector3", *message.gyro),
                np.zeros(9),
                new("geometry_msgs/Vector3", *message.accel),
                np.zeros(9),
            )
        if isinstance(message, Pose):
            half, world = message.yaw / 2, self._header(message.time, self._settings.world_frame)
            pose = new(
                "geometry_msgs/Pose",
                new("geometry_msgs/Point", message.x, message.y, 0.0),
                new("geometry_msgs/Quaternion", 0.0, 0.0, math.sin(half), math.cos(half)),
            )
            if topics.pose_from_tf:
                moved = new("geometry_msgs/Vector3", message.x, message.y, 0.0)
                transform = new("geometry_msgs/Transform", moved, pose.orientation)
                stamped = new("geometry_msgs/TransformStamped", world, frames.base, transform)
                return "tf", new("tf2_msgs/TFMessage", [stamped])
            covariance = np.zeros(36)
            covariance[[0, 7, 35]] = 0.0 if message.std is None else np.square(message.std)
            zero = new("geometry_msgs/Vector3", 0.0, 0.0, 0.0)
            twist = new("geometry_msgs/Twist", zero, zero)
            return topics.pose or "pose", new(
                "nav_msgs/Odometry",
                world,
                frames.base,
                new("geometry_msgs/PoseWithCovariance", pose, covariance),
                new("geometry_msgs/TwistWithCovariance", twist, np.zeros(36)),
            )
        return self._settings.command.at_the_base, self._command(message)

    def _command(self, message: Command) -> Any:
        command, values, new = self._settings.command, _array(message.values), self._new
        if command.takes_torque:
            layout = new("std_msgs/MultiArrayLayout", [], 0)
            return new("std_msgs/Float64MultiArray", layout, values)
        header = self._header(message.time, self._settings.frames.base)
        if command.interface == "ackermann":
            drive = new("ackermann_msgs/AckermannDrive", values[1], 0.0, values[0], 0.0, 0.0)
            return new("ackermann_msgs/AckermannDriveStamped", header, drive)
        linear = new("geometry_msgs/Vector3", values[0], values[1], 0.0)
        angular = new("geometry_msgs/Vector3", 0.0, 0.0, values[2])
        twist = new("geometry_msgs/Twist", linear, angular)
        stamped = command.interface == "twist_stamped"
        return new("geometry_msgs/TwistStamped", header, twist) if stamped else twist

    def _header(self, time: float, frame: str) -> Any:
        stamp = self._new("builtin_interfaces/Time", *divmod(round(time * 1e9), 10**9))
        return self._new("std_msgs/Header", stamp, frame)

    def _new(self, name: str, *fields: Any) -> Any:
        message_class: Any = self._store.types[name.replace("/", "/msg/")]
        return message_class(*fields)


def _array(values: Numbers | None) -> Array:
    return np.array([] if values is None else values, dtype=np.float64)
