"""Subscribes to TF. `logs.frames` makes sense of it, live as for a bag."""

from __future__ import annotations

from functools import partial
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from ferro_learn_ros.core.messages import Pose
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.logs.frames import Frames
from ferro_learn_ros.logs.tf_tree import TF_TYPE, TfTree
from ferro_learn_ros.nodes.common.message_types import installed_type, required_type
from ferro_learn_ros.nodes.common.subscriptions import Inbox

DYNAMIC = QoSProfile(depth=100, reliability=ReliabilityPolicy.BEST_EFFORT)
STATIC = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)
_MAX_BYTES = 2**17
"""Of one message: a thousand transforms."""


def tf_inboxes(
    node: Node, settings: Settings, *, shared: bool, raw: bool = False
) -> list[tuple[Inbox, Inbox]]:
    """Subscribe to `tf` and `tf_static` in the node's namespace, and if `shared` at the root too.

    Without `tf2_msgs` there are none, which only `topics.pose: tf` cannot do without.
    """
    needed = settings.topics.pose_from_tf
    kind: Any = required_type(TF_TYPE, "topics.pose: tf") if needed else installed_type(TF_TYPE)
    if kind is None:
        return []
    apart = node.resolve_topic_name("tf") != node.resolve_topic_name("/tf")
    inbox = partial(Inbox, node, kind, raw=raw, largest=_MAX_BYTES, fast=True)
    return [
        (inbox(f"{root}tf_static", STATIC), inbox(f"{root}tf", DYNAMIC))
        for root in (["", "/"] if shared and apart else [""])
    ]


class TfListener:
    """Reads the robot's own namespace if TF is sent there, as Nav2 arranges it, and else `/tf`."""

    def __init__(self, node: Node, settings: Settings, frames: Frames, *, shared: bool) -> None:
        self._frames = frames
        self._pairs = tf_inboxes(node, settings, shared=shared)
        self.inboxes = [inbox for pair in self._pairs for inbox in pair]

    @property
    def topic(self) -> str:
        """Where this robot's TF is sent."""
        return self._pairs[-1][1].name if self._pairs else "/tf"

    def take(self, now: float) -> list[Pose]:
        """Update the tree, and return the poses that it gives."""
        poses = []
        for pair in self._pairs:
            for inbox, static in zip(pair, (True, False), strict=True):
                for transforms, arrival in inbox.take_timed(now):
                    if pair is not self._pairs[-1]:  # `/tf` is then another robot's.
                        del self._pairs[1:]
                        self._frames.tree = TfTree()
                    if pose := self._frames.add(transforms, arrival, static=static):
                        poses.append(pose)
        return poses
