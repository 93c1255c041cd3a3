"""The `watchdog` node: brakes and holds the robot when `control` falls silent while it commands.

An effort controller holds its last torque for ever, so someone has to take it back.
"""

from __future__ import annotations

import math
import signal
import time

import numpy as np
from rclpy.node import Node

from ferro_learn_ros.logs import ros_messages
from ferro_learn_ros.nodes.common import priority
from ferro_learn_ros.nodes.common.command_topic import CommandPublisher, command_type
from ferro_learn_ros.nodes.common.interfaces import Parameters
from ferro_learn_ros.nodes.common.parameters import Configuration
from ferro_learn_ros.nodes.common.process import serve
from ferro_learn_ros.nodes.common.subscriptions import MAX_BYTES, NEWEST, SENSOR, Inbox
from ferro_learn_ros.nodes.inputs.wheels import WheelInput
from ferro_learn_ros.nodes.safety.braking import HOLD_ENDS, Braking, WheelSpeeds
from ferro_learn_ros.nodes.safety.heartbeat import HeartbeatLink

POLL = 0.05
"""s between polls of `control`. Its deadline is met exactly, whatever this is."""
OWN_TIMEOUT = 1.0
"""s, at least, before `control` takes the watchdog for dead. It is still driving then, so there is
no hurry."""
YIELD_AFTER = 0.25
"""s for which another node must publish before the watchdog yields a moving robot to it. A
`control` that resumes after a freeze may send a stale command or two."""


class Watchdog:
    """Answers the heartbeats of `control`, and takes over when they stop."""

    def __init__(self) -> None:
        self.node = node = Node("watchdog")
        self._settings = settings = Configuration(node).settings
        timeout = max(OWN_TIMEOUT, settings.safety.watchdog_timeout)
        self._link = HeartbeatLink(node, "watchdog", "control", timeout)
        self._braking: Braking | None = None
        self._foreign_since, self._handed_over = math.inf, False
        self._enabled = not settings.command.silence
        if self._enabled:
            self._publisher = CommandPublisher(node, settings)
            self._wheels = WheelInput(node, settings)
            self._speeds = WheelSpeeds(settings, time.monotonic())
            kind, topic = command_type(settings), settings.command.topic
            self._commands = Inbox(node, kind, topic, SENSOR, largest=MAX_BYTES)
            self._parameters = Inbox(node, Parameters, "ferro_learn/parameters", NEWEST)
            self._delay = 0.0
            priority.raise_priority(priority.WATCHDOG)

    def step(self) -> None:
        link = self._link
        remaining = link.listen()
        if not self._enabled:
            time.sleep(POLL)
        elif self._braking:
            self._brake(self._braking, control_commands=remaining > 0 and link.peer_commanding)
        elif remaining > 0:
            # Discovery may find `control` seconds before the base. Until then we could not brake.
            link.ready = link.ready or self._has_wheel_speeds()
            link.beat(commanding=False)  # Only as a reply, to prove that the link works.
            time.sleep(min(remaining, POLL))
        elif link.peer_commanding:
            self._take_over()
        else:
            time.sleep(POLL)

    def finish(self) -> None:
        """Tell `control` that we are leaving, which stops it, and stay until the robot rests."""
        link = self._link
        link.leaving = True
        link.beat(link.commanding)
        self.step()
        self.step()  # Catches a `control` that began to command in the meantime.
        while self._enabled and (link.peer_commanding or link.commanding):
            self.step()
        if self._braking:
            holding = self._braking.holding
            self._braking.release()
            if holding:
                self.node.get_logger().error(HOLD_ENDS)

    def _has_wheel_speeds(self) -> bool:
        for joints, arrival in self._wheels.take(now := time.monotonic()):
            self._speeds.update(joints, arrival)
        return not np.isnan(self._speeds.speeds(now)).all()

    def _take_over(self) -> None:
        link = self._link
        link.peer_commanding, self._foreign_since = False, math.inf
        self._handed_over = link.peer_leaving
        link.beat(commanding=True)
        self._commands.take()
        for message in self._parameters.take():
            applied = {each.name: each.applied for each in message.parameters}
            self._delay = applied.get("command_delay", 0.0)
        self._braking = Braking(
            self._settings, self._publisher, self._wheels, link.peer_command, self._delay
        )

    def _brake(self, braking: Braking, *, control_commands: bool) -> None:
        """Brake until the robot rests. Then hold it until another node commands."""
        link, now = self._link, time.monotonic()
        commands = [ros_messages.command(message, now) for message in self._commands.take()]
        foreign = [command for command in commands if not self._publisher.is_echo(command)]
        if foreign:
            self._foreign_since = min(self._foreign_since, now)
        yields = bool(foreign) and (braking.settled or now - self._foreign_since > YIELD_AFTER)
        if yields:
            self._braking, link.command = None, []
        else:
            braking.step()
            link.command = self._publisher.last
            link.peer_commanding = control_commands  # One that died as we brake is dealt with.
        was_commanding, commanding = link.commanding, not (yields or braking.settled)
        link.beat(commanding=commanding)
        if was_commanding and not commanding:
            self._report(holding=braking.holding)
        time.sleep(braking.period)

    def _report(self, *, holding: bool) -> None:
        """Log only now: a first log takes 35 ms, and a blocked terminal would hold it for ever."""
        holds = " It holds the robot on a slope until another node commands." * holding
        if self._handed_over:
            self.node.get_logger().info(f"control has handed the robot to the watchdog.{holds}")
        else:
            self.node.get_logger().error(
                f"control fell silent while it commanded, so the watchdog braked.{holds}"
            )


def main() -> None:
    signal.signal(signal.SIGTSTP, signal.SIG_IGN)  # Ctrl-Z must freeze only `control`.
    serve(Watchdog)


if __name__ == "__main__":
    main()
