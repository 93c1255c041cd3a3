"""The message definitions with which bags are read and written."""

from __future__ import annotations

from functools import cache

from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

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
