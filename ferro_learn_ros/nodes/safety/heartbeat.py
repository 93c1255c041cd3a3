"""The heartbeats by which `control` and the watchdog hand the command topic to each other."""

from __future__ import annotations

import math
import secrets
import time
from collections.abc import Sequence

from rclpy.node import Node

from ferro_learn_ros.nodes.common.interfaces import Heartbeat
from ferro_learn_ros.nodes.common.subscriptions import SENSOR, Inbox

MIN_INTERVAL = 0.005
"""s. More frequent heartbeats, when they say nothing new, only cost time."""


def heartbeat_topic(name: str) -> str:
    return f"ferro_learn/_{name}/heartbeat"


class HeartbeatLink:
    """One end of the pair. All times are monotonic: a paused simulation is not a dead process."""

    def __init__(self, node: Node, name: str, peer: str, timeout: float) -> None:
        self.timeout = timeout
        """s without our heartbeat after which the peer takes us for dead."""
        self.commanding = False
        """What our last heartbeat said."""
        self.peer_commanding = False
        """What the peer's last heartbeat said. While true, other nodes of the same name are
        ignored."""
        self.command: Sequence[float] = []
        """The newest that we sent; empty when we have left the command topic to others."""
        self.peer_command: Sequence[float] = []
        self.leaving = False
        """Whether the peer is to take us for dead at once."""
        self.peer_leaving = False
        self.ready = False
        """Whether we have what we need to take over. Each heartbeat says so, and may be lost."""
        self.peer_ready = False
        self._sender, self._peer = secrets.randbits(64), 0
        self._sent = self._peer_deadline = -math.inf
        # Best effort: the next heartbeat comes sooner than a lost one could be sent again.
        self._publisher = node.create_publisher(Heartbeat, heartbeat_topic(name), SENSOR)
        self._inbox = Inbox(node, Heartbeat, heartbeat_topic(peer), SENSOR, fast=True)

    def beat(self, commanding: bool) -> None:
        """Send a heartbeat."""
        now = time.monotonic()
        if commanding != self.commanding or now - self._sent > MIN_INTERVAL:
            heartbeat = Heartbeat(
                sender=self._sender,
                commanding=commanding,
                ready=self.ready,
                timeout=0.0 if self.leaving else self.timeout,
                command=self.command,
            )
            self._publisher.publish(heartbeat)
            self.commanding, self._sent = commanding, now

    def lapsed(self) -> bool:
        """Whether we were silent for so long, while commanding, that the peer may have acted."""
        return self.commanding and time.monotonic() - self._sent > self.timeout

    def listen(self) -> float:
        """Read the peer's heartbeats. Return the seconds until it counts as dead, if positive."""
        now = time.monotonic()  # Read first: a pause of our own must not count against the peer.
        for heartbeat, arrival in self._inbox.take_timed(now):
            if self.peer_commanding and heartbeat.sender != self._peer:
                continue
            self._peer, self.peer_commanding = heartbeat.sender, heartbeat.commanding
            self.peer_ready, self._peer_deadline = heartbeat.ready, arrival + heartbeat.timeout
            self.peer_command, self.peer_leaving = heartbeat.command, not heartbeat.timeout
        return self._peer_deadline - now
