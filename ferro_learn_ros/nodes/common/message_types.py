"""Message classes by name, so that a package is imported only by a robot that uses it."""

from __future__ import annotations

import importlib
from typing import Any

from ferro_learn_ros.core.errors import InputError


def installed_type(name: str) -> Any:
    """Return the class of a type such as `tf2_msgs/msg/TFMessage`, or None without its package."""
    package, folder, kind = name.split("/")
    try:
        return getattr(importlib.import_module(f"{package}.{folder}"), kind)
    except ImportError:
        return None


def required_type(name: str, setting: str) -> Any:
    """Return the class of a type that `setting` needs, or say how to install it."""
    if (kind := installed_type(name)) is None:
        package = name.partition("/")[0]
        raise InputError(
            f"{setting} needs the ROS package {package}. "
            f"Install it: sudo apt install ros-$ROS_DISTRO-{package.replace('_', '-')}"
        )
    return kind


def type_name(kind: Any) -> str:
    """Return the name by which the ROS graph and bags know a message class."""
    return f"{kind.__module__.partition('.')[0]}/msg/{kind.__name__}"
