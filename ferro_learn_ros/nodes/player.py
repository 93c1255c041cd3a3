"""The `player` node: plays a log's readings into `control`, at the pace of the recording."""

from __future__ import annotations

import time
from dataclasses import replace

from rclpy.node import Node

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Command
from ferro_learn_ros.logs import open_log
from ferro_learn_ros.nodes.common.command_topic import CommandPublisher
from ferro_learn_ros.nodes.common.parameters import Configuration, for_replay
from ferro_learn_ros.nodes.common.process import serve
from ferro_learn_ros.nodes.outputs.sensor_publisher import SensorPublisher

IDLE = 0.01
"""s. The longest sleep, so that /clock runs on and signals are seen."""


class Player:
    """Publishes only on the replay topics, never on those that the robot file names."""

    def __init__(self) -> None:
        self.node = Node("player")
        configuration = Configuration(self.node)
        if not configuration.options.bag:
            raise InputError("The player needs a log: set its parameter `bag`.")
        log = open_log(configuration.options.bag, configuration.settings)
        for finding in log.findings:
            self.node.get_logger().warning(finding.message)
        settings = for_replay(configuration.settings)
        self._drivers = SensorPublisher(self.node, settings)
        self._commands = CommandPublisher(self.node, settings, depth=10)
        self._entries = iter(log)
        self._next = next(self._entries, None)
        self._shift: float | None = None  # From the log's clock to ours.

    def step(self) -> None:
        now = self._drivers.now()
        if self._next is None or (self._shift is None and not self._drivers.awaited()):
            self._drivers.publish(now, [])
            time.sleep(IDLE)
            return
        arrival, reading = self._next
        if self._shift is None:
            self._shift = now - arrival
        early = arrival + self._shift - now
        if early > 0:
            self._drivers.publish(now, [])
            time.sleep(min(early, IDLE))
            return
        if isinstance(reading, Command):
            self._commands.send(reading.values)
        else:
            self._drivers.publish(now, [replace(reading, time=reading.time + self._shift)])
        self._next = next(self._entries, None)
        if self._next is None:
            self.node.get_logger().info("The log has ended.")

    def finish(self) -> None:
        """A replay leaves nothing to make safe."""


if __name__ == "__main__":
    serve(Player)
