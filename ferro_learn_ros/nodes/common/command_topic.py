"""The topic on which the base is commanded: what we send on it, and who else uses it."""

from __future__ import annotations

from array import array
from collections import deque
from typing import Any

from ferro_learn_ros.core.errors import listing
from ferro_learn_ros.core.messages import Command, Numbers
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.logs.ros_messages import COMMAND_TYPES
from ferro_learn_ros.nodes.common import conversions
from ferro_learn_ros.nodes.common.message_types import required_type

_OURS = ("control", "watchdog", "monitor", "ferro_learn_check")
_RECORDERS = ("rosbag2_recorder", "_ros2cli")
"""Name prefixes of nodes that subscribe to commands but are not a base."""
_MAX_PENDING_ECHOES = 200
"""The most commands that we have sent and not yet received back."""


def command_type(settings: Settings) -> Any:
    """Return the message class of `command.interface`."""
    interface = settings.command.interface
    return required_type(COMMAND_TYPES[interface], f"command.interface: {interface}")


class CommandPublisher:
    """Publishes commands that are laid out like `Decision.command`."""

    def __init__(self, node: Any, settings: Settings, depth: int = 1) -> None:
        """A depth of 1 suits a base: a command that comes late is better never delivered."""
        self._clock, self._frame = node.get_clock(), settings.frames.base
        kind = command_type(settings)
        self._message = kind()
        self._publisher = node.create_publisher(kind, settings.command.topic, depth)
        self._pending_echoes: deque[bytes] = deque(maxlen=_MAX_PENDING_ECHOES)
        self.last = [0.0] * len(settings.command_order)
        """The newest that was sent."""

    def send(self, command: Numbers) -> None:
        """Publish one, stamped now if its type has a stamp."""
        message, values = self._message, [float(value) for value in command]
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
        self._pending_echoes.append(_fingerprint(values))
        self.last = values

    def is_echo(self, command: Command) -> bool:
        """Return whether a command received on the topic is our own. Call it in order of arrival.

        It goes by the values, because before Kilted rclpy does not tell a message's publisher.
        """
        fingerprint = _fingerprint(command.values)
        if fingerprint not in self._pending_echoes:
            return False
        while self._pending_echoes.popleft() != fingerprint:  # Those before it were lost.
            pass
        return True


def other_publishers(node: Any, settings: Settings) -> str:
    """Return a sentence that names the other nodes that publish on the command topic, if any."""
    topic = node.resolve_topic_name(settings.command.topic)
    names = {each.node_name for each in node.get_publishers_info_by_topic(topic)} - {*_OURS}
    return f"Other publishers on {topic}: {listing(names)}" if names else ""


def subscriber_problem(node: Any, settings: Settings) -> str:
    """Return why nothing would receive a command, and the fix; or nothing if all is well."""
    command = settings.command
    topic = node.resolve_topic_name(command.topic)
    listeners = node.get_subscriptions_info_by_topic(topic)
    types = {
        each.topic_type
        for each in listeners
        if each.node_name not in _OURS and not each.node_name.startswith(_RECORDERS)
    }
    if COMMAND_TYPES[command.interface] in types:
        return ""
    fitting = [name for name, kind in COMMAND_TYPES.items() if kind in types]
    advice = (
        f"The base takes {COMMAND_TYPES[fitting[0]]}: set command.interface: {fitting[0]}"
        if fitting
        else "Start the base's controller, or set command.topic to the one that it reads"
    )
    return f"Nothing takes {command.interface} commands on {topic}. {advice}"


def _fingerprint(values: Numbers) -> bytes:
    return array("f", values).tobytes()  # All that Ackermann commands keep.
