"""Publishes what `control` has estimated and planned."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from geometry_msgs.msg import TransformStamped
from nav_msgs.msg import Odometry, Path
from rclpy.node import Node
from visualization_msgs.msg import MarkerArray

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.logs.tf_tree import TF_TYPE
from ferro_learn_ros.nodes.bringup.node_table import DISPLAY_TF
from ferro_learn_ros.nodes.common import conversions
from ferro_learn_ros.nodes.common.interfaces import Parameters, Regime
from ferro_learn_ros.nodes.common.message_types import installed_type, required_type
from ferro_learn_ros.nodes.common.rate import Throttle
from ferro_learn_ros.nodes.inputs.nav2_limits import SPEED_LIMIT_TYPE
from ferro_learn_ros.nodes.outputs.markers import Markers
from ferro_learn_ros.runtime import Decision

SLOW_PERIOD = 0.1
"""s between messages that people read. Each kind takes a tick of its own, to spread the cost."""
UNMEASURED = 1e6
"""The variance of height, roll and pitch: large, so that a filter that fuses us ignores them."""
LEAST_PERCENTAGE = 1.0
"""Of a speed limit. Nav2 would take zero for no limit."""
_PLANAR = np.array([6 * i + j for i in (0, 1, 5) for j in (0, 1, 5)])
"""Where x, y and yaw lie in a 6 x 6 covariance."""


class Outputs:
    """Messages are built only for a subscriber."""

    def __init__(
        self,
        node: Node,
        settings: Settings,
        tf_topic: Callable[[], str],
        *,
        display_tf: bool = False,
    ) -> None:
        """With `display_tf` it gives rviz the TF that a simulation or a replay lacks."""
        self.markers = Markers(settings)
        self.settings = settings
        self._frame = settings.frames.world
        # Filling a message again takes a fraction of the time of making one.
        self._stamped, self._odometry = TransformStamped(), Odometry()
        self._odometry.pose.covariance[::7] = self._odometry.twist.covariance[::7] = UNMEASURED
        self._each_tick = [
            (node.create_publisher(Odometry, "ferro_learn/odom", 10), self._make_odometry),
            (node.create_publisher(Odometry, "ferro_learn/state", 10), self._make_state),
            (node.create_publisher(Regime, "ferro_learn/regime", 10), self._make_regime),
        ]
        slow: list[tuple[Any, str, int, Any]] = [
            (Parameters, "ferro_learn/parameters", 10, self._make_parameters),
            (Path, "ferro_learn/plan", 1, self._make_plan),
            (MarkerArray, "ferro_learn/markers", 1, self._make_markers),
        ]
        self._limit_type, self._tf_type = installed_type(SPEED_LIMIT_TYPE), installed_type(TF_TYPE)
        if self._limit_type:
            slow.append((self._limit_type, "ferro_learn/speed_limit", 1, self._make_speed_limit))
        self._slow = [
            (Throttle(SLOW_PERIOD), node.create_publisher(kind, topic, depth), make)
            for kind, topic, depth, make in slow
        ]
        if settings.frames.publish_tf:
            required_type(TF_TYPE, "frames.publish_tf")
        self._tf_topic = tf_topic
        self._tf_publisher = cache(lambda topic: node.create_publisher(self._tf_type, topic, 100))
        if display_tf and self._tf_type:
            publisher = node.create_publisher(self._tf_type, DISPLAY_TF, 100)
            self._each_tick.append((publisher, self._make_display_tf))

    def publish(self, decision: Decision, frame: str, *, busy: bool = False) -> None:
        """Publish what is due. `frame` is the state's. A `busy` tick leaves out what can wait."""
        self._frame = frame
        if self.settings.frames.publish_tf:
            message = self._transform(decision.time, self.settings.frames.odom, decision.odometry)
            self._tf_publisher(self._tf_topic()).publish(message)
        for publisher, make in self._each_tick:
            if publisher.get_subscription_count():
                publisher.publish(make(decision))
        for due, publisher, make in () if busy else self._slow:
            if due(decision.time) and publisher.get_subscription_count():
                publisher.publish(make(decision))
                return

    def _make_odometry(self, decision: Decision) -> Any:
        odometry, frame = decision.odometry, self.settings.frames.odom
        pose = odometry.x, odometry.y, odometry.yaw
        return self._make_motion(decision, frame, pose, odometry.covariance)

    def _make_state(self, decision: Decision) -> Any:
        state = decision.state
        pose = state.x, state.y, state.yaw
        return self._make_motion(decision, self._frame, pose, np.diag(state.std[:3] ** 2))

    def _make_motion(
        self, decision: Decision, frame: str, pose: tuple[float, float, float], covariance: Array
    ) -> Any:
        stamp, state = conversions.header(decision.time, frame), decision.state
        base, twist = self.settings.frames.base, (state.vx, state.vy, state.yaw_rate)
        message = conversions.odometry(stamp, base, pose, twist, self._odometry)
        message.pose.covariance[_PLANAR] = covariance.ravel()
        message.twist.covariance[_PLANAR[::4]] = decision.odometry.twist_std**2
        return message

    def _make_display_tf(self, decision: Decision) -> Any:
        return self._transform(decision.time, self._frame, decision.state)

    def _transform(self, time: float, parent: str, pose: Any) -> Any:
        stamp, base = conversions.header(time, parent), self.settings.frames.base
        return self._tf_type(transforms=[conversions.transform(stamp, base, pose, self._stamped)])

    def _make_regime(self, decision: Decision) -> Any:
        wheels = decision.wheels
        return Regime(
            header=conversions.header(decision.time, self.settings.frames.base),
            regime=str(decision.regime),
            wheel_names=self.settings.robot.wheel_names,
            slipping=[bool(slipping) for slipping in wheels.slipping],
            slip=wheels.slip.tolist(),
            torque=wheels.torque.tolist(),
            contact=[float(value) for value in decision.contact],
        )

    def _make_parameters(self, decision: Decision) -> Any:
        surroundings = conversions.surroundings(decision.terrain, decision.familiarity)
        estimates = {**decision.parameters, **surroundings}
        parameters = conversions.parameters(estimates, decision.applied)
        return Parameters(header=conversions.header(decision.time), parameters=parameters)

    def _make_plan(self, decision: Decision) -> Any:
        stamp = conversions.header(decision.time, self._frame)
        rows = [] if decision.plan is None else decision.plan.tolist()
        return conversions.path(stamp, ((stamp, row) for row in rows))

    def _make_markers(self, decision: Decision) -> Any:
        return self.markers.draw(decision, self._frame)

    def _make_speed_limit(self, decision: Decision) -> Any:
        """A percentage, as Nav2's controllers speed up to an absolute limit above their own."""
        percentage = 100 * decision.safe_speed / self.settings.safety.max_speed
        return self._limit_type(
            header=conversions.header(decision.time),
            percentage=True,
            speed_limit=float(min(max(percentage, LEAST_PERCENTAGE), 100.0)),
        )
