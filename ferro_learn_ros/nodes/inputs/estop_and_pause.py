"""The emergency stop, and the locks of `topics.pause`."""

from __future__ import annotations

from rclpy.node import Node
from rclpy.qos import QoSProfile
from std_msgs.msg import Bool

from ferro_learn_ros.nodes.common.subscriptions import LATCHED, SENSOR, Inbox

EMERGENCY_STOP = "ferro_learn/emergency_stop"


class Lock:
    """Keeps the last value that was sent on a `std_msgs/Bool` topic."""

    def __init__(self, node: Node, topic: str) -> None:
        self.engaged = False
        # No one profile matches every publisher, loses nothing, and gets a value sent before we
        # ran.
        profiles = (SENSOR, QoSProfile(depth=10), LATCHED)
        self._inboxes = [Inbox(node, Bool, topic, qos) for qos in profiles]
        self.name = self._inboxes[0].name

    def poll(self) -> bool:
        """Say whether it is engaged, or was at any moment since the last call."""
        timed = [item for inbox in self._inboxes for item in inbox.take_timed(0.0)]
        values = [message.data for message, _ in sorted(timed, key=lambda item: item[1])]
        if values:
            self.engaged = values[-1]
        return self.engaged or any(values)
