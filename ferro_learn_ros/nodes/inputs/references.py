"""Velocity commands, paths and goals, as the loop's own messages and in its frame."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from geometry_msgs.msg import PoseStamped, TwistStamped
from geometry_msgs.msg import Twist as PlainTwist
from nav_msgs.msg import Path
from rclpy.node import Node

from ferro_learn_ros.core.messages import Array, Goal, Reference, Trajectory, Twist
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.logs import ros_messages
from ferro_learn_ros.nodes.common import cdr, paths
from ferro_learn_ros.nodes.common.subscriptions import MAX_BYTES, NEWEST, Inbox, MatchingInbox
from ferro_learn_ros.nodes.inputs.world_frame import WorldFrame

CMD_VEL, TRAJECTORY = "ferro_learn/cmd_vel", "ferro_learn/trajectory"
HALT = Trajectory(None, [], [])
MAX_PATH_BYTES = 1_000_000
"""About 12,000 poses. Reading and planning many more would outlast the watchdog timeout."""
PATH_PERIOD = 0.1
"""s between readings of a path, at least. Of those that come meanwhile, the newest counts."""
TF_WAIT = 1.0
"""s for which a reference waits for the transform of its frame."""


def twist_kinds(settings: Settings) -> list[Any]:
    """Return the types of `ferro_learn/cmd_vel`, the expected one first."""
    kinds = [TwistStamped, PlainTwist]
    return kinds if settings.topics.cmd_vel_stamped else kinds[::-1]


@dataclass
class _Arrived:
    time: float
    inbox: Inbox
    frame: str | None
    """None if it needs none."""
    make: Callable[[Array], Reference]
    """Given the transform from that frame."""


class References:
    """The newest replaces all others. A path or a goal waits until its frame is known."""

    def __init__(self, node: Node, settings: Settings, world: WorldFrame) -> None:
        self._world = world
        self.twists = MatchingInbox(
            node, twist_kinds(settings), CMD_VEL, NEWEST, fast=True, largest=MAX_BYTES
        )
        self._paths = Inbox(node, Path, TRAJECTORY, 1, raw=True, largest=MAX_PATH_BYTES)
        self._goals = Inbox(node, PoseStamped, settings.topics.goal, 1, largest=MAX_BYTES)
        self._waiting: _Arrived | None = None
        self._path_read = self._newest = -math.inf

    @property
    def dropped(self) -> int:
        """How many were refused."""
        return self.twists.dropped + self._paths.dropped + self._goals.dropped

    def forget(self, now: float) -> None:
        """Drop all that has come so far, so that it cannot set the robot off later."""
        for inbox in (self.twists, self._paths, self._goals):
            inbox.take_timed(now)
        self._waiting = None

    def take(self, now: float) -> Reference | None:
        """Return the newest reference, if there is one and it is ready."""
        arrived = [*self._take_twists(now), *self._take_goals(now)]
        if abs(now - self._path_read) >= PATH_PERIOD:
            arrived += self._take_paths(now)
        if arrived:
            self._waiting = max(arrived, key=lambda each: each.time)
            self._newest = self._waiting.time
        if (waiting := self._waiting) is None:
            return None
        frame, is_path, world = waiting.frame, waiting.inbox is self._paths, self._world
        world.begin_in(frame if frame and is_path else "")
        matrix = (
            paths.SAME_FRAME if frame is None else world.transform_from(frame, now, ours=is_path)
        )
        if matrix is not None:
            self._waiting = None
            return waiting.make(matrix)
        if world.name is not None and abs(now - waiting.time) > TF_WAIT:
            self._waiting = None
            waiting.inbox.drop(f"{world.refusal(frame or '')}.")
        return None

    def _take_twists(self, now: float) -> list[_Arrived]:
        return [
            _Arrived(arrival, self.twists, None, partial(_twist, message, arrival))
            for message, arrival in self.twists.take_timed(now)
        ]

    def _take_goals(self, now: float) -> list[_Arrived]:
        return [
            _Arrived(arrival, self._goals, goal.header.frame_id, partial(_goal, goal.pose, arrival))
            for goal, arrival in self._goals.take_timed(now)
        ]

    def _take_paths(self, now: float) -> list[_Arrived]:
        found = []
        for data, arrival in self._paths.take_timed(now):
            if arrival < self._newest <= now:  # It was replaced while it had to wait.
                continue
            self._path_read = now
            try:
                frame, rows = cdr.path(cdr.Reader(data))
            except struct.error:
                self._paths.drop("it is malformed.")
                continue
            make = partial(paths.trajectory, rows, now)
            found.append(_Arrived(arrival, self._paths, frame if len(rows) else None, make))
        return found


def _twist(message: Any, arrival: float, _: Array) -> Twist:
    twist, time = message, arrival
    if hasattr(message, "twist"):
        twist, time = message.twist, ros_messages.seconds(message.header.stamp) or arrival
    return Twist(time, twist.linear.x, twist.angular.z, twist.linear.y)


def _goal(pose: Any, arrival: float, matrix: Array) -> Goal:
    return Goal(arrival, *paths.place(pose, matrix))
