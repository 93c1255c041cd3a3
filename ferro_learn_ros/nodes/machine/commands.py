"""The topics on which a machine is commanded: what we send on them, and what others do."""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from rclpy.exceptions import InvalidTopicNameException
from rclpy.node import Node

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.system_file import SystemFile
from ferro_learn_ros.nodes.common import conversions
from ferro_learn_ros.nodes.common.message_types import required_type
from ferro_learn_ros.nodes.common.subscriptions import MAX_BYTES, SENSOR, Inbox
from ferro_learn_ros.nodes.machine.fields import MessageField

DEFAULT_TOPIC = "ferro_learn/command"
STOP_TIME = 0.5
"""s for which the safe command is repeated, in case one is lost. Then others may have the topic."""
_ARRAY, _NUMBER = "std_msgs/msg/Float64MultiArray", "std_msgs/msg/Float64"
_MAX_PENDING_ECHOES = 200
"""The most commands that we have sent and not yet received back."""


def command_fields(file: SystemFile) -> dict[str, MessageField] | str:
    """Return each input's field, or the topic that takes them all as one array."""
    given, types = file.control.get("commands", ""), file.control.get("types", {})
    if given and isinstance(given, str):
        return given
    columns = given or {name: file.columns.get(name, "") for name in file.control.get("safe", {})}
    fields = {name: MessageField.of(column) for name, column in columns.items()}
    usable = {n: f for n, f in fields.items() if f and (f.path[0] == "data" or f.topic in types)}
    if given and (wrong := [name for name in fields if name not in usable]):
        raise InputError(
            f"control.commands: write {wrong[0]} as /topic/field, and give that topic's type under "
            "control.types unless the field is data or data[i]."
        )
    return usable if usable and len(usable) == len(fields) else DEFAULT_TOPIC


class CommandTopics:
    """Commands are numbers in the order of `command_fields`, or else of the inputs."""

    def __init__(self, node: Node, file: SystemFile) -> None:
        self._clock, found = node.get_clock(), command_fields(file)
        self._fields = [] if isinstance(found, str) else list(found.values())
        self._topic = found if isinstance(found, str) else ""
        names = {f.topic: _ARRAY if f.path[1:] else _NUMBER for f in self._fields} or {
            self._topic: _ARRAY
        }
        self._types: dict[Any, Any] = {}
        for topic, usual in names.items():
            package, *_, kind = str(file.control.get("types", {}).get(topic, usual)).split("/") * 2
            try:
                self._types[topic] = required_type(f"{package}/msg/{kind}", "control.types")
                self._messages([0.0] * len(self._fields), only=topic)
            except (AttributeError, AssertionError, TypeError):
                raise InputError(
                    f"control.commands: {kind} has no such field for {topic}."
                ) from None
        try:
            self._publishers = {
                t: node.create_publisher(kind, t, 1) for t, kind in self._types.items()
            }
        except InvalidTopicNameException as error:
            raise InputError(f"control.commands: {error}") from None
        self._inboxes = {
            t: Inbox(node, kind, t, SENSOR, largest=MAX_BYTES) for t, kind in self._types.items()
        }
        self._sent: deque[Sequence[float]] = deque(maxlen=_MAX_PENDING_ECHOES)
        self.foreign: dict[int, float] = {}
        """What another node last commanded, by its place in a command."""
        self.foreign_time = -math.inf
        """When that was, by the monotonic clock."""

    def send(self, command: Sequence[float]) -> None:
        """Publish one."""
        for topic, message in self._messages(command).items():
            self._publishers[topic].publish(message)
        self._sent.append(command)

    def listen(self, safe: Sequence[float]) -> None:
        """Note what others have sent. It goes by the values: rclpy does not tell the publisher."""
        for topic, inbox in self._inboxes.items():
            for message in inbox.take():
                received = {
                    i: f.read(message) for i, f in enumerate(self._fields) if f.topic == topic
                }
                received = received or dict(enumerate(list(message.data)[: len(safe)]))
                if not any(_holds(each, received) for each in (safe, *reversed(self._sent))):
                    self.foreign, self.foreign_time = self.foreign | received, time.monotonic()
                elif _holds(safe, received):
                    self.foreign |= received

    def _messages(self, command: Sequence[float], only: str = "") -> dict[str, Any]:
        messages = {topic: kind() for topic, kind in self._types.items() if only in ("", topic)}
        if self._topic:
            messages[self._topic].data = [float(each) for each in command]
        for field, value in zip(self._fields, command, strict=False):
            if field.topic in messages:
                field.write(messages[field.topic], float(value))
        for message in messages.values():
            if hasattr(message, "header"):
                message.header = conversions.header(self._clock.now().nanoseconds * 1e-9)
        return messages


def _holds(command: Sequence[float], received: Mapping[int, float]) -> bool:
    """Compare as floats, which is all that some messages keep."""
    return all(np.float32(command[i]) == np.float32(value) for i, value in received.items())
