"""The `watchdog` node: brakes the robot when `control` falls silent while it commands.

An effort controller holds its last torque for ever, so someone has to take it back.
"""

from __future__ import annotations

import signal
import time

import numpy as np
from rclpy.node import Node
from sensor_msgs.msg import JointState

from ferro_learn_ros.logs import ros_messages
from ferro_learn_ros.nodes.common.command_topic import command_type
from ferro_learn_ros.nodes.common.parameters import Configuration
from ferro_learn_ros.nodes.common.process import serve
from ferro_learn_ros.nodes.common.subscriptions import MAX_BYTES, NEWEST, SENSOR, Inbox
from ferro_learn_ros.nodes.safety.braking import Motors
from ferro_learn_ros.nodes.safety.heartbeat import Link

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
        self._motors: Motors | None = None
        if not settings.command.silence:
            joint_states = Inbox(
                self.node, JointState, settings.topics.joint_states, SENSOR, largest=MAX_BYTES
            )
            self._motors = Motors(self.node, settings, joint_states)
            self._commands = Inbox(
                self.node, command_type(settings), settings.command.topic, NEWEST, largest=MAX_BYTES
            )

    def step(self) -> None:
        link = self._link
        # Discovery may find `control` seconds before the base. Until then we could not brake.
        if self._motors and not link.ready:
            link.ready = self._motors.wheel_speeds(time.monotonic()) is not None
        remaining = link.listen()
        if remaining > 0:
            if self._motors:  # Only ever an answer, which proves to `control` that we hear it.
                link.beat(commanding=False)
            time.sleep(min(remaining, POLL))
        elif link.peer_commanding and self._motors:
            self._take_over(self._motors)
        else:
            time.sleep(POLL)

    def finish(self) -> None:
        """Tell `control` that we are leaving, which stops it, and stay until that is done."""
        self._link.timeout = 0.0
        self._link.beat(commanding=False)
        self.step()
        self.step()  # A second look catches a `control` that took hold as we spoke.
        while self._motors and self._link.peer_commanding:
            self.step()

    def _take_over(self, motors: Motors) -> None:
        link = self._link
        link.peer_commanding = False
        for message in self._commands.take():  # A velocity is ramped down from where it was.
            values = np.array(ros_messages.command(message, 0.0).values)
            motors.last = values if values.shape == motors.last.shape else motors.last
        motors.brake_to_rest(keep_alive=lambda: link.beat(commanding=True))
        link.beat(commanding=False)
        # Only now: a first log takes 35 ms, and a blocked terminal would hold it for ever.
        self.node.get_logger().error(
            "control fell silent while it commanded, so the watchdog braked."
        )


def main() -> None:
    signal.signal(signal.SIGTSTP, signal.SIG_IGN)  # Ctrl-Z freezes `control`; it must not us.
    serve(Watchdog)


if __name__ == "__main__":
    main()
