"""The `watchdog` node of any machine: sends the safe command when `control` falls silent."""

from __future__ import annotations

import signal
import time

from rclpy.node import Node

from ferro_learn_ros.nodes.common import priority
from ferro_learn_ros.nodes.common.process import serve
from ferro_learn_ros.nodes.machine.commands import STOP_TIME, CommandTopics
from ferro_learn_ros.nodes.machine.fields import file_at, system_of
from ferro_learn_ros.nodes.safety.heartbeat import HeartbeatLink

_POLL = 0.02
"""s between polls of `control`. Its deadline is met exactly, whatever this is."""
_OWN_TIMEOUT = 1.0
"""s before `control` misses us. It is still driving then, so there is no hurry."""


class MachineWatchdog:
    """Answers the heartbeats of `control`, each of which holds the safe command."""

    def __init__(self) -> None:
        self.node = node = Node("watchdog")
        self._commands = CommandTopics(node, file_at(system_of(node)))
        self._link = HeartbeatLink(node, "watchdog", "control", _OWN_TIMEOUT)
        self._link.ready = True
        priority.raise_priority(priority.WATCHDOG)

    def step(self) -> None:
        link = self._link
        if (remaining := link.listen()) > 0:
            link.beat(commanding=False)  # Only as a reply, to prove that the link works.
        elif link.peer_commanding:
            self._stop()
        time.sleep(min(remaining, _POLL) if remaining > 0 else _POLL)

    def finish(self) -> None:
        """Tell `control` that we are leaving, which stops it, and stay until it has let go."""
        self._link.leaving = True
        self._link.beat(commanding=False)
        self.step()
        self.step()  # Catches a `control` that began to command in the meantime.
        while self._link.peer_commanding:
            self.step()

    def _stop(self) -> None:
        link, end = self._link, time.monotonic() + STOP_TIME
        while time.monotonic() < end:
            self._commands.send(link.peer_command)
            link.beat(commanding=True)
            time.sleep(_POLL)
        link.peer_commanding = False
        link.beat(commanding=False)
        if not link.peer_leaving:
            self.node.get_logger().error(
                "control fell silent, so the watchdog sent the safe command."
            )


if __name__ == "__main__":
    signal.signal(signal.SIGTSTP, signal.SIG_IGN)  # Ctrl-Z must freeze only `control`.
    serve(MachineWatchdog)
