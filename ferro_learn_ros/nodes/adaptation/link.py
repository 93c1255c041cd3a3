"""The end that `control` holds of its link with `adapt`."""

from __future__ import annotations

from rclpy.node import Node

from ferro_learn_ros.nodes.common import conversions
from ferro_learn_ros.nodes.common.interfaces import Calibration, Offer, Samples
from ferro_learn_ros.nodes.common.rate import Throttle
from ferro_learn_ros.nodes.common.subscriptions import MAX_BYTES, Inbox
from ferro_learn_ros.runtime import Loop

SAMPLE_PERIOD = 0.1
"""s between batches of samples for `adapt`."""
LARGEST_OFFER = 2**19
"""Bytes: 65,000 weights, far more than an MPC could carry in a tick."""


class Adaptation:
    """Samples go out. Calibrations come back, and at times another version of the model."""

    def __init__(self, node: Node, prefix: str) -> None:
        self._calibrations = Inbox(node, Calibration, f"{prefix}/calibration", 1, largest=MAX_BYTES)
        self._offers = Inbox(node, Offer, f"{prefix}/offer", 1, largest=LARGEST_OFFER)
        self._samples = node.create_publisher(Samples, f"{prefix}/samples", 10)
        self._due = Throttle(SAMPLE_PERIOD)

    def exchange(self, loop: Loop, now: float) -> None:
        """Call it after a tick's command has left."""
        for message in self._calibrations.take():
            loop.observe(conversions.read_calibration(message))
        if not self._due(now):
            return
        if len(rows := loop.drain_samples()):
            values = rows.ravel().tolist()
            self._samples.publish(Samples(version=loop.version, width=rows.shape[1], values=values))
        if loop.settings.store.folder:
            for message in self._offers.take():
                loop.observe(conversions.read_offer(message))
