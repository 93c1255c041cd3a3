"""Decides whether `control` may use the command topic, beside the watchdog and other publishers."""

from __future__ import annotations

import math
import time

from rclpy.node import Node

from ferro_learn_ros.core.messages import Array, Command, Reading
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.nodes.common.command_topic import CommandPublisher
from ferro_learn_ros.nodes.inputs.wheels import WheelInput
from ferro_learn_ros.nodes.safety.braking import HOLD_ENDS, Braking
from ferro_learn_ros.nodes.safety.heartbeat import HeartbeatLink

NO_WATCHDOG = "the watchdog is not running, or cannot hear us"
WATCHDOG_NOT_READY = "the watchdog has yet to hear the wheels"
HANDOVER = 0.25
"""s within which the watchdog takes the command topic when asked, or gives it up."""


class CommandAuthority:
    """Sends the loop's commands, and tells the watchdog so."""

    def __init__(self, node: Node, settings: Settings, wheels: WheelInput) -> None:
        self._node, self._settings, self._wheels = node, settings, wheels
        self._publisher = CommandPublisher(node, settings)
        self.link = HeartbeatLink(node, "control", "watchdog", settings.safety.watchdog_timeout)
        self._watchdog_held = -math.inf
        self.permitted = False
        """From arming until `stop`. Disarming leaves it, as the robot must be braked and held."""

    def objection(self) -> str:
        """Return why the watchdog does not let the robot be armed, or nothing."""
        link = self.link
        if link.listen() <= 0:
            link.peer_commanding, link.peer_command = False, []  # A dead one may be replaced.
            return NO_WATCHDOG
        if link.peer_command and not link.peer_commanding:
            self._watchdog_held = time.monotonic()
        return "the watchdog is braking" if link.peer_commanding else ""

    def pause_reason(self) -> str | None:
        """Return why an armed robot must not set off yet."""
        return None if self.link.peer_ready else WATCHDOG_NOT_READY

    def should_observe(self, reading: Reading, *, armed: bool) -> bool:
        """Return whether the loop should observe a reading. It already has its own commands."""
        if not isinstance(reading, Command) or reading.relayed:
            return True
        if self._publisher.is_echo(reading):
            return False
        # The watchdog holds a robot only until we command, so an armed one need not give way.
        return not (armed and time.monotonic() - self._watchdog_held < HANDOVER)

    def send(self, command: Array | None) -> None:
        """Send a tick's command, if it has one and the topic is ours."""
        link = self.link
        if link.lapsed():  # Frozen in mid-tick: this command is stale.
            return
        commanding = command is not None and self.permitted
        if commanding != link.commanding:
            link.beat(commanding)  # The watchdog knows before the first command leaves.
        if command is not None and commanding and not self._watchdog_brakes():
            self._publisher.send(command)
            link.command = self._publisher.last

    def stop(self, delay: float) -> None:
        """Brake to rest without the loop. On a slope, leave the hold to the watchdog, if any."""
        link, self.permitted = self.link, False
        if link.commanding and not self._watchdog_brakes():
            braking = Braking(
                self._settings, self._publisher, self._wheels, self._publisher.last, delay
            )
            try:
                while not braking.settled:
                    braking.step()
                    link.command = self._publisher.last
                    link.beat(commanding=True)
                    time.sleep(braking.period)
            finally:
                holding = braking.holding
                if not (holding and self._hand_over()):
                    link.command = []
                    braking.release(keep_alive=lambda: link.beat(commanding=True))
                    if holding:
                        self._node.get_logger().error(HOLD_ENDS)
        link.command = []
        link.beat(commanding=False)  # Not reached on failure: the watchdog then takes over.

    def _hand_over(self) -> bool:
        """Ask the watchdog to take over, and say if it has. The base keeps our last torque."""
        link, deadline = self.link, time.monotonic() + HANDOVER
        link.leaving = True
        while link.listen() > 0 and not link.peer_commanding and time.monotonic() < deadline:
            link.beat(commanding=True)
            time.sleep(HANDOVER / 50)
        link.leaving = False
        return link.peer_commanding

    def _watchdog_brakes(self) -> bool:
        return self.link.listen() > 0 and self.link.peer_commanding
