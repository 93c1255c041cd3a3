"""Records a few seconds of a live robot whose topics are not known yet, for `init`."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Any

from rclpy.exceptions import InvalidNamespaceException
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.logs.bag_writer import RawBagWriter
from ferro_learn_ros.logs.ros_messages import COMMAND_TYPES, POSE_TYPES
from ferro_learn_ros.logs.tf_tree import TF_TYPE
from ferro_learn_ros.nodes.clients.live_check import DISCOVERY
from ferro_learn_ros.nodes.common.message_types import installed_type, type_name
from ferro_learn_ros.nodes.common.rate import Throttle
from ferro_learn_ros.nodes.common.subscriptions import SENSOR, Inbox
from ferro_learn_ros.nodes.common.temporary_node import temporary_node
from ferro_learn_ros.nodes.inputs.tf_listener import STATIC

_TYPES = {"sensor_msgs/msg/JointState", "sensor_msgs/msg/Imu", TF_TYPE, *POSE_TYPES}
_TYPES |= set(COMMAND_TYPES.values())
_POLL, _GRAPH_PERIOD = 0.01, 0.5
"""s."""


def record_robot(folder: Path, namespace: str, seconds: float) -> None:
    """Write the sensors, TF, commands and URDF in a namespace as a bag. Nothing is published."""
    inboxes: dict[str, Inbox] = {}
    poll_due, received = Throttle(_GRAPH_PERIOD), False
    deadline = time.monotonic() + max(seconds, DISCOVERY)
    try:
        with temporary_node("ferro_learn_init", namespace) as node, RawBagWriter(folder) as bag:
            while time.monotonic() < deadline:
                if poll_due(time.monotonic()):
                    _subscribe(node, inboxes)
                for topic, inbox in inboxes.items():
                    for data, arrival in inbox.take_timed(time.time()):
                        bag.write_serialised(topic, type_name(inbox.kind), data, arrival)
                        if not received:  # Its seconds count from here.
                            received, deadline = True, time.monotonic() + seconds
                time.sleep(_POLL)
    except InvalidNamespaceException as error:
        raise InputError(f"Check --namespace. {error}") from None
    if not received:
        raise InputError(
            "No robot was heard. Start its drivers; check ROS_DOMAIN_ID and --namespace."
        )


def _subscribe(node: Node, inboxes: dict[str, Inbox]) -> None:
    prefix = node.get_namespace().rstrip("/") + "/"
    for topic, _ in node.get_topic_names_and_types():
        ours = topic.startswith(prefix) or topic in ("/tf", "/tf_static")
        if topic in inboxes or not ours or "/ferro_learn/" in topic:
            continue
        publishers: list[Any] = node.get_publishers_info_by_topic(topic)
        name = publishers[0].topic_type if publishers else ""
        wanted = name in _TYPES or (name and topic.endswith("/robot_description"))
        if wanted and (kind := installed_type(name)):
            once = topic.endswith(("/tf_static", "/robot_description"))
            latched = publishers[0].qos_profile.durability == DurabilityPolicy.TRANSIENT_LOCAL
            inboxes[topic] = Inbox(
                node, kind, topic, STATIC if once and latched else SENSOR, raw=True
            )
