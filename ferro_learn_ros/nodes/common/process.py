"""The life of a node's process: signals, the main loop, and an orderly end."""

from __future__ import annotations

import gc
import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Protocol

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.nodes.bringup.middleware import avoid_shared_memory, avoid_type_lookup
from ferro_learn_ros.nodes.bringup.process_group import PARENT_VARIABLE, stop_requests
from ferro_learn_ros.nodes.common.rate import Throttle
from ferro_learn_ros.nodes.common.rclpy_internals import request_check

SERVICE_PERIOD = 0.02
"""s between polls of the services."""
BUSY_TIME = 0.3
"""s for which the executor runs after a request. An action's result takes it several turns."""
IDLE_PERIOD = 1.0
"""s between its turns otherwise, for the middleware's warnings. A turn costs several solves."""
PARENT_PERIOD = 0.1
"""s between checks that the parent process still runs."""
_PARENT = os.getppid()


class Worker(Protocol):
    """A node, and its work."""

    node: Node

    def step(self) -> None:
        """Wait briefly for work, and do it."""

    def finish(self) -> None:
        """Leave the robot safe. Called however the process ends, while it can still publish."""


def serve(*makers: Callable[[], Worker]) -> None:
    """Run workers in turn until the process is asked to end, or whatever started it has ended."""
    with stop_requests() as requests:
        try:
            _start_ros()
            with ExitStack() as ending:
                ending.callback(gc.unfreeze)  # Or DDS never says goodbye, nor frees shared memory.
                turns = [ending.enter_context(_running(make())) for make in makers]
                gc.freeze()  # A full collection would otherwise take longer than two ticks.
                parent_due = Throttle(PARENT_PERIOD)
                while not (requests or (parent_due(time.monotonic()) and _orphaned())):
                    for turn in turns:
                        turn()
        except InputError as error:
            sys.stderr.write(f"{error}\n")
            raise SystemExit(2) from None
        finally:
            rclpy.try_shutdown()


def _orphaned() -> bool:
    """`ros2 launch` does not pass SIGTERM on, and no process can pass on SIGKILL."""
    starter = os.environ.get(PARENT_VARIABLE)  # It may have ended before we first looked.
    return os.getppid() != _PARENT or bool(starter and not Path("/proc", starter).exists())


def _start_ros() -> None:
    avoid_shared_memory()
    avoid_type_lookup()
    try:
        # rclpy's own handlers would close the publishers before the robot has been braked.
        rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    except RuntimeError as error:
        raise InputError(f"ROS refused the arguments or the parameter file: {error}") from None


@contextmanager
def _running(worker: Worker) -> Iterator[Callable[[], None]]:
    """Give a function that answers the worker's services and then steps it. Finish it after."""
    executor = SingleThreadedExecutor()
    executor.add_node(worker.node)
    clock, has_work, requested = worker.node.get_clock(), request_check(worker.node), -math.inf
    services_due, idle_due = Throttle(SERVICE_PERIOD), Throttle(IDLE_PERIOD)

    def turn() -> None:
        nonlocal requested
        if (polling := services_due(now := time.monotonic())) and has_work():
            requested = now
        serving = polling and (now < requested + BUSY_TIME or idle_due(now))
        if serving or clock.ros_time_is_active:  # Only services and /clock come this way.
            executor.spin_once(timeout_sec=0.0)
        worker.step()

    try:
        yield turn
    finally:
        worker.finish()
        worker.node.destroy_node()
