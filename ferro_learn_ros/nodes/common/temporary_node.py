"""A node for a process that is not one."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import rclpy
from rclpy.context import Context
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions

from ferro_learn_ros.nodes.bringup.middleware import avoid_type_lookup


@contextmanager
def temporary_node(name: str, namespace: str) -> Iterator[Node]:
    """Join the ROS graph from a process that is not a node, and leave its signals alone."""
    avoid_type_lookup()
    context = Context()
    rclpy.init(args=[], context=context, signal_handler_options=SignalHandlerOptions.NO)
    try:
        node = Node(name, namespace=namespace, context=context, start_parameter_services=False)
        try:
            yield node
        finally:
            node.destroy_node()
    finally:
        context.try_shutdown()
