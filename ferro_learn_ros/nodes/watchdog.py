"""The `watchdog` node: brakes the robot when `control` falls silent under torque.

An effort controller holds its last torque for ever, so someone has to take it back.
"""

from __future__ import annotations

import signal
import time

from rclpy.node import Node
from sensor_msgs.msg import JointState

from ferro_learn_ros.nodes.braking import Base
from ferro_learn_ros.nodes.inbox import SENSOR, Inbox
from ferro_learn_ros.nodes.link import Link
from ferro_learn_ros.nodes.parameters import Configuration
from ferro_learn_ros.nodes.process import serve

POLL = 0.02
"""s between looks at `control`; its deadline is met exactly, whatever this is."""
OWN_TIMEOUT = 1.0
"""s, at least, before `control` misses us. It is still driving then, so there is no hurry."""


class Watchdog:
    """Answers the heartbeats of `control`, and takes over when they stop."""

    def __init__(self) -> None:
        self.node = Node("watchdog")
        settings = Configuration(self.node).settings
        timeout = max(OWN_TIMEOUT, settings.safety.watchdog_timeout)
        self._link = Link(self.node, "watchdog", "control", timeout)
        self._base: Base | None = None
        if settings.command.interface != "none":
            joint_states = Inbox(self.node, JointState, settings.topics.joint_states, SENSOR)
            self._base = Base(self.node, settings, joint_states)

    def step(self) -> None:
        link = self._link
        remaining = link.listen()
        if remaining > 0:
            if self._base:  # Only ever an answer, which proves to `control` that we hear it.
                link.beat(commanding=False)
            time.sleep(min(remaining, POLL))
        elif link.peer_commanding and self._base:
            self._take_over(self._base)
        else:
            time.sleep(POLL)

    def finish(self) -> None:
        """Tell `control` that we are leaving, which stops it, and stay until that is done."""
        self._link.timeout = 0.0
        self._link.beat(commanding=False)
        self.step()
        self.step()  # A second look catches a `control` that took hold as we spoke.
        while self._base and self._link.peer_commanding:
            self.step()

    def _take_over(self, base: Base) -> None:
        link = self._link
        link.peer_commanding = False
        base.brake_to_rest(keep_alive=lambda: link.beat(commanding=True))
        link.beat(commanding=False)
        # Only now: a first log takes 35 ms, and a blocked terminal would hold it for ever.
        self.node.get_logger().error("control fell silent under torque, so the watchdog braked.")


def main() -> None:
    signal.signal(signal.SIGTSTP, signal.SIG_IGN)  # Ctrl-Z freezes `control`; it must not us.
    serve(Watchdog)


if __name__ == "__main__":
    main()
