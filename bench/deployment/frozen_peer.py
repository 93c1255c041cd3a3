"""Does a frozen node hold up the others? Fast DDS's shared memory against UDP, on loopback.

python -m bench.deployment.frozen_peer [--freezes 10000]
A peer that sends and receives without a pause is frozen at random moments. Each time, this process
times its own next messages to it, as a robot's driver would send them.
"""

from __future__ import annotations

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import time
from typing import Any

from std_msgs.msg import Empty

from ferro_learn_ros.nodes.bringup.loopback import (
    localhost_discovery,
    loopback_environment,
    private_namespace,
)
from ferro_learn_ros.nodes.common.subscriptions import SENSOR, Inbox
from ferro_learn_ros.nodes.common.temporary_node import temporary_node

PEER = """
import sys
from std_msgs.msg import Empty
from ferro_learn_ros.nodes.common.temporary_node import temporary_node
from ferro_learn_ros.nodes.common.subscriptions import SENSOR, Inbox
with temporary_node("peer", sys.argv[1]) as node:
    inbox, out = Inbox(node, Empty, "ping", SENSOR), node.create_publisher(Empty, "pong", SENSOR)
    while True:
        inbox.wait(1.0)
        for message in inbox.take():
            out.publish(message)
"""
STALL = 0.5
"""s. Far more than a busy computer explains."""


def freeze(node: Any, peer: subprocess.Popen[bytes], count: int) -> list[float]:
    """Return how long sending took during each freeze."""
    out, replies = node.create_publisher(Empty, "ping", SENSOR), Inbox(node, Empty, "pong", SENSOR)
    rng, delays = random.Random(0), []
    for _ in range(count):
        replies.take()
        while not replies.take():
            if peer.poll() is not None:
                raise SystemExit("The peer has ended.")
            out.publish(Empty())
            replies.wait(0.05)
        for _ in range(rng.randrange(1, 20)):
            out.publish(Empty())
        time.sleep(rng.uniform(0, 2e-4))
        peer.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, peer.pid, os.WSTOPPED)
        started = time.monotonic()
        out.publish(Empty())
        delays.append(time.monotonic() - started)
        peer.send_signal(signal.SIGCONT)
    return delays


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--freezes", type=int, default=10000)
    count = parser.parse_args().freezes
    os.environ["RMW_IMPLEMENTATION"] = "rmw_fastrtps_cpp"
    os.environ.update(udp := loopback_environment())
    os.environ.update(localhost_discovery())  # This process offers both transports.
    for name, variables in {"shared_memory": {}, "udp": udp}.items():
        with temporary_node("bench", private_namespace()) as node:
            command = [sys.executable, "-c", PEER, node.get_namespace()]
            with subprocess.Popen(command, env=os.environ | variables) as peer:
                try:
                    delays = freeze(node, peer, count)
                finally:
                    peer.kill()
        stalls = [round(1e3 * delay) for delay in delays if delay > STALL]
        print(json.dumps({name: {"stalls_ms": stalls, "worst_ms": round(1e3 * max(delays), 1)}}))


if __name__ == "__main__":
    main()
