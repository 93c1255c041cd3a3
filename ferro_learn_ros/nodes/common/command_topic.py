"""The command topic's message type, for each `command.interface`."""

from __future__ import annotations

import importlib
from typing import Any

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Numbers
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.logs.ros_messages import COMMAND_TYPES
from ferro_learn_ros.nodes.common import conversions


def command_type(settings: Settings) -> Any:
    """Import the type only now, as few robots have `ackermann_msgs`."""
    interface = settings.command.interface
    package, _, name = COMMAND_TYPES[interface].split("/")
    try:
        return getattr(importlib.import_module(f"{package}.msg"), name)
    except ImportError:
        raise InputError(
            f"command.interface: {interface} needs the ROS package {package}. "
            f"Install it: sudo apt install ros-$ROS_DISTRO-{package.replace('_', '-')}"
        ) from None


class CommandPublisher:
    """Publishes commands that are laid out like `Decision.command`."""

    def __init__(self, node: Any, settings: Settings, depth: int) -> None:
        self._clock, self._frame = node.get_clock(), settings.frames.base
        self._type = command_type(settings)
        self._publisher = node.create_publisher(self._type, settings.command.topic, depth)

    def send(self, command: Numbers) -> None:
        """Publish one, stamped now if its type has a stamp."""
        message, values = self._type(), [float(value) for value in command]
        if hasattr(message, "header"):
            message.header = conversions.header(self._clock.now().nanoseconds * 1e-9, self._frame)
        if hasattr(message, "data"):
            message.data = values
        elif hasattr(message, "drive"):
            message.drive.speed, message.drive.steering_angle = values
        else:
            twist = getattr(message, "twist", message)
            twist.linear.x, twist.linear.y, twist.angular.z = values
        self._publisher.publish(message)
