"""The message definitions with which bags are read and written."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

from rosbags.serde import SerdeError
from rosbags.typesys import Stores, TypesysError, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from ferro_learn_ros.logs.bags.containers import DAMAGE, Topic, inflate_message

UNREADABLE = (SerdeError, TypesysError, AssertionError, *DAMAGE)
"""What decoding a damaged message raises."""
EXPORTED = "csv"
"""The encoding of a topic whose records hold their messages decoded."""
_DRIVE_FIELDS = ("steering_angle", "steering_angle_velocity", "speed", "acceleration", "jerk")
_ACKERMANN = {
    "AckermannDrive": "\n".join(f"float32 {field}" for field in _DRIVE_FIELDS),
    "AckermannDriveStamped": "std_msgs/Header header\nackermann_msgs/AckermannDrive drive",
}


@cache
def typestore(distribution: Stores) -> Typestore:
    """Return a distribution's standard types, and the Ackermann commands, which it lacks."""
    store = get_typestore(distribution)
    for name, fields in _ACKERMANN.items():
        store.register(get_types_from_msg(fields, f"ackermann_msgs/msg/{name}"))
    return store


def decode(topic: Topic, data: Any) -> Any:
    """Decode a standard type. They are alike in every distribution, so they need no definition."""
    if topic.encoding == EXPORTED:
        return data
    if topic.encoding == "ros1":
        return typestore(Stores.ROS1_NOETIC).deserialize_ros1(data, topic.type)
    return typestore(Stores.ROS2_JAZZY).deserialize_cdr(inflate_message(data), topic.type)


def decode_any(topic: Topic, data: bytes) -> Any:
    """Decode a message of any type, or return None."""
    try:
        return _decoder(topic)(data)
    except UNREADABLE:
        return None


@cache
def _decoder(topic: Topic) -> Callable[[bytes], Any]:
    """Prefer the bag's own definition: the type may be the user's, or another distribution's."""
    with suppress(*UNREADABLE):
        if topic.definition:
            store = get_typestore(Stores.EMPTY)
            types = get_types_from_msg(topic.definition, topic.type)
            standard = get_types_from_msg(
                "int32 sec\nuint32 nanosec", "builtin_interfaces/msg/Time"
            )
            store.register({**standard, **types})
            store.get_msgdef(topic.type)
            if topic.encoding == "ros1":
                return lambda data: store.deserialize_ros1(data, topic.type)
            return lambda data: store.deserialize_cdr(inflate_message(data), topic.type)
    return partial(decode, topic)
