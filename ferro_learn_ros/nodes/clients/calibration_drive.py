"""Leads an armed robot through a calibration drive, by the topic that any navigator would use.

It neither arms nor commands the base. It sends velocities, which go stale: however this process
ends, the robot stops, and the safety filter and the watchdog hold throughout.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from geometry_msgs.msg import Twist, TwistStamped
from nav_msgs.msg import Odometry

from ferro_learn_ros.control.excitation import excitation
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.physics import GRAVITY
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.logs.ros_messages import seconds, yaw_of
from ferro_learn_ros.nodes.clients.live_check import DISCOVERY, Listener
from ferro_learn_ros.nodes.common.interfaces import Status
from ferro_learn_ros.nodes.common.subscriptions import SENSOR, Inbox

_SILENCE = 0.5
"""s without word from `control`, after which the robot's place is unknown."""
_REACTION = 0.2
"""s from a pose until a stop that it causes takes hold."""
_START = 1.5
"""s that `control` has to take the reference. The drive begins with a longer rest."""


def calibration_drive(
    listener: Listener, settings: Settings, space: float, speed: float, say: Callable[[str], None]
) -> list[Finding]:
    """Drive while the listener records. Return why the drive was cut short, if it was."""
    robot = _Robot(listener, settings)
    robot.await_ready()
    times, *twists = excitation(settings, space, speed).T
    say(f"Driving for {times[-1]:.0f} s, within {space:g} m of here. Ctrl-C stops the robot.")
    start = robot.odometry
    try:
        # On the clock of `control`, which in a simulation may be slower than ours.
        while (elapsed := _stamp(robot.odometry) - _stamp(start)) < times[-1]:
            if objection := robot.objection(start, elapsed, space):
                message = f"The drive ended after {elapsed:.1f} of {times[-1]:.0f} s: {objection}."
                return [Finding("drive_aborted", "error", message)]
            robot.send(*(float(np.interp(elapsed, times, each)) for each in twists))
            robot.poll()
    finally:
        for _ in range(10):  # in case one is lost
            robot.send(0.0, 0.0)
            robot.poll()
    return []


class _Robot:
    """The running nodes, as a navigator sees them."""

    def __init__(self, listener: Listener, settings: Settings) -> None:
        node, self._listener, self._settings = listener.node, listener, settings
        self._publisher: Any = None
        self._statuses = Inbox(node, Status, "ferro_learn/status", SENSOR)
        self._poses = Inbox(node, Odometry, "ferro_learn/odom", SENSOR)
        self._received_at = -math.inf
        self.status: Any = None
        self.odometry: Any = None

    def poll(self) -> None:
        self._listener.poll()
        self.status = [self.status, *self._statuses.take()][-1]
        if poses := self._poses.take():
            self.odometry, self._received_at = poses[-1], time.monotonic()

    def send(self, linear: float, angular: float) -> None:
        twist = Twist()
        twist.linear.x, twist.angular.z = linear, angular
        stamped = self._publisher.msg_type is TwistStamped  # with no stamp, its arrival stands in
        self._publisher.publish(TwistStamped(twist=twist) if stamped else twist)

    def await_ready(self) -> None:
        deadline = time.monotonic() + DISCOVERY
        while not (self.status and self.odometry and self._connected()):
            if time.monotonic() > deadline:
                raise InputError(
                    "--drive needs the nodes, and they do not answer. Check --namespace, or in "
                    "another terminal run: ferro-learn run --robot ROBOT --armed"
                )
            self.poll()
        if not self.status.armed:
            raise InputError(f"--drive: arm the robot first. It says: {self.status.reason}.")
        if self.status.mode in (Status.ACTIVE, Status.DEGRADED) and not self.status.arrived:
            raise InputError("--drive: the robot is following another reference. Stop that first.")

    def _connected(self) -> bool:
        """Publish the kind of twist that `control` reads, which other publishers may have set."""
        node = self._listener.node
        topic = node.resolve_topic_name("ferro_learn/cmd_vel")
        control = {
            each.node_name for each in node.get_publishers_info_by_topic(self._statuses.name)
        }
        for each in node.get_subscriptions_info_by_topic(topic):
            if each.node_name in control and not self._publisher:
                kind = TwistStamped if each.topic_type.endswith("Stamped") else Twist
                self._publisher = node.create_publisher(kind, topic, 1)
        return bool(self._publisher and self._publisher.get_subscription_count())

    def objection(self, start: Any, elapsed: float, space: float) -> str | None:
        """Return why the drive must end, if it must."""
        if time.monotonic() - self._received_at > _SILENCE or elapsed < 0:
            return "the control node fell silent, or its clock went back"
        if elapsed > _START and self.status.mode != Status.ACTIVE:
            return f"the robot is {self.status.mode}, and says: {self.status.reason}"
        here, there = self.odometry.pose.pose, start.pose.pose.position
        yaw, speed = yaw_of(here.orientation), self.odometry.twist.twist.linear.x
        grip = self._settings.safety.min_friction * GRAVITY
        ahead = speed * (_REACTION + abs(speed) / (2 * grip))
        x, y = here.position.x + ahead * math.cos(yaw), here.position.y + ahead * math.sin(yaw)
        if not math.hypot(x - there.x, y - there.y) < space:
            return "the robot was about to leave its space. Give it more, or a lower --speed"
        return None


def _stamp(odometry: Any) -> float:
    return seconds(odometry.header.stamp)
