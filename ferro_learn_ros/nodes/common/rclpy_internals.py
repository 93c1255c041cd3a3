"""All that goes beneath rclpy's public interface. Check this file against each new ROS release."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.node import Node


def taker(subscription: Any) -> Callable[[], Any]:
    """Return a function that gives the oldest waiting bytes and their information; or None."""
    return partial(subscription.handle.take_message, subscription.msg_type, True)


def waiter(node: Node, subscriptions: Sequence[Any]) -> Callable[[float], None]:
    """Return a function that sleeps until a message waits, but no longer than its seconds."""
    wait_set = rclpy_implementation.WaitSet(len(subscriptions), 0, 0, 0, 0, 0, node.context.handle)

    def wait(seconds: float) -> None:
        wait_set.clear_entities()
        for subscription in subscriptions:
            wait_set.add_subscription(subscription.handle)
        wait_set.wait(round(max(seconds, 0.0) * 1e9))

    return wait


def request_check(node: Node) -> Callable[[], bool]:
    """Return a function that says whether a service, an action or a guard condition has work."""
    services, guards = list(node.services), list(node.guards)
    actions = [each for each in node.waitables if each.get_num_entities().num_services]
    most = len(services) + len(guards) + 3 * len(actions)  # An action is three services.
    wait_set = rclpy_implementation.WaitSet(0, most, most, 0, most, 0, node.context.handle)

    def has_work() -> bool:
        wait_set.clear_entities()
        for service in services:
            wait_set.add_service(service.handle)
        for guard in guards:
            wait_set.add_guard_condition(guard.handle)
        for action in actions:
            action.add_to_wait_set(wait_set)
        wait_set.wait(0)
        return any(map(wait_set.get_ready_entities, ("service", "guard_condition")))

    return has_work


def parameter_overrides(node: Node) -> dict[str, Any]:
    """Return the parameters that the node was started with.

    The public way, declaring them all, fails on an empty list, which rclpy reads as None.
    """
    overrides = node._parameter_overrides.items()
    return {name: [] if each.value is None else each.value for name, each in overrides}


def refuse_invalid_transitions(node: Any) -> None:
    """Make a lifecycle node refuse a transition that is not open now, where rclpy would raise."""
    service = node._service_change_state
    change_state = service.callback

    def on_request(request: Any, response: Any) -> Any:
        try:
            return change_state(request, response)
        except RuntimeError as error:
            node.get_logger().warning(f"Refused a lifecycle transition: {error}")
            response.success = False
            return response

    service.callback = on_request
