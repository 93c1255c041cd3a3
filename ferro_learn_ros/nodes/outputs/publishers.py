"""All that `control` tells the world, but for its commands."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from nav_msgs.msg import Odometry, Path
from rclpy.node import Node
from visualization_msgs.msg import MarkerArray

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.names import Mode
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.nodes.common import conversions
from ferro_learn_ros.nodes.common.interfaces import Parameters, Regime, Status
from ferro_learn_ros.nodes.common.rate import Every, Pacer
from ferro_learn_ros.nodes.outputs.markers import Markers
from ferro_learn_ros.runtime import Decision, Loop

INTERPRETED = "No C compiler: the solver runs interpreted, at {rate:g} Hz."
SLOW_PERIOD = 0.1
"""s between messages that people read. Each kind takes a tick of its own, to spread the cost."""
DIAGNOSTICS_PERIOD = 1.0
"""s, as REP 107 suggests."""
UNMEASURED = 1e6
"""The variance of height, roll and pitch: large, so that a filter that fuses us ignores them."""
_PLANAR = [6 * i + j for i in (0, 1, 5) for j in (0, 1, 5)]  # x, y and yaw in a 6 x 6 covariance


def _broadcaster(node: Node) -> Callable[[Any], None]:
    """Return a function that sends an `Odometry` message's pose on /tf."""
    try:
        from tf2_msgs.msg import TFMessage
    except ImportError:
        raise InputError("frames.publish_tf needs the ROS package tf2_msgs; install it.") from None
    publisher = node.create_publisher(TFMessage, "/tf", 100)
    return lambda odometry: publisher.publish(
        TFMessage(transforms=[conversions.transform(odometry)])
    )


class Outputs:
    """Publishes decisions. Odometry, regime and visuals are built only for a subscriber."""

    def __init__(self, node: Node, settings: Settings) -> None:
        self.markers = Markers(settings)
        self._node, self._settings = node, settings
        self._odom = node.create_publisher(Odometry, "ferro_learn/odom", 10)
        self._state = node.create_publisher(Odometry, "ferro_learn/state", 10)
        self._broadcast = _broadcaster(node) if settings.frames.publish_tf else None
        self._regime = node.create_publisher(Regime, "ferro_learn/regime", 10)
        self._status = node.create_publisher(Status, "ferro_learn/status", 10)
        self._parameters = node.create_publisher(Parameters, "ferro_learn/parameters", 10)
        self._plan = node.create_publisher(Path, "ferro_learn/plan", 1)
        self._markers = node.create_publisher(MarkerArray, "ferro_learn/markers", 1)
        self._diagnostics = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._slow = [
            (Every(SLOW_PERIOD), self._parameters, self._make_parameters),
            (Every(SLOW_PERIOD), self._plan, self._make_plan),
            (Every(SLOW_PERIOD), self._markers, self.markers.draw),
        ]
        self._status_due, self._diagnostics_due = Every(SLOW_PERIOD), Every(DIAGNOSTICS_PERIOD)
        self._last = Status()
        self._faults: Mapping[str, str] = {}
        self._tick_times: list[float] = []

    def publish(
        self,
        decision: Decision,
        tick_time: float,
        loop: Loop,
        pacer: Pacer,
        dropped: int,
    ) -> None:
        """Publish what is due after a tick. `dropped` counts what never reached the loop."""
        now = decision.time
        if self._broadcast or self._odom.get_subscription_count():
            self._odom.publish(odometry := self._make_odometry(decision))
            if self._broadcast:
                self._broadcast(odometry)
        if self._state.get_subscription_count():
            self._state.publish(self._make_state(decision))
        if self._regime.get_subscription_count():
            self._regime.publish(self._make_regime(decision))
        self._tick_times.append(tick_time)
        changed = (decision.mode, decision.reason) != (self._last.mode, self._last.reason)
        changed |= decision.faults != self._faults
        self._faults = decision.faults
        if changed or self._status_due(now):
            error = decision.prediction_error
            status = Status(
                model=loop.version,
                armed=decision.armed,
                arrived=decision.arrived,
                compiled=bool(loop.compiled),
                rate=float(loop.rate),
                ticks=pacer.ticks,
                late_ticks=pacer.late_ticks,
                dropped=sum(decision.dropped.values()) + dropped,
                position_error=float(error.position) if error else math.nan,
                heading_error=float(error.heading) if error else math.nan,
            )
            self._publish_status(status, now, decision.mode, decision.reason)
            if changed or self._diagnostics_due(now):
                self._publish_diagnostics(decision)
            return
        for due, publisher, make in self._slow:
            if due(now) and publisher.get_subscription_count():
                publisher.publish(make(decision))
                return

    def announce_stop(self, now: float, reason: str) -> None:
        """Say that the loop has stopped ticking."""
        self._last.armed = self._last.arrived = False
        self._publish_status(self._last, now, Mode.STOPPED, reason)
        self._publish_diagnostics(None)

    def _publish_status(self, status: Any, now: float, mode: Mode, reason: str) -> None:
        if (mode, reason) != (self._last.mode, self._last.reason):
            if mode in (Mode.DEGRADED, Mode.STOPPED):
                self._node.get_logger().warning(f"Mode {mode}: {reason}")
            else:
                self._node.get_logger().info(f"Mode {mode}: {reason}")
        status.header, status.mode, status.reason = conversions.header(now), str(mode), reason
        status.tick_times, self._tick_times = self._tick_times, []
        self._status.publish(status)
        self._last = status

    def _publish_diagnostics(self, decision: Decision | None) -> None:
        status = self._last
        level, message = DiagnosticStatus.OK, f"{status.mode}: {status.reason}"
        if status.mode in (Mode.DEGRADED, Mode.STOPPED) or not status.compiled:
            level = DiagnosticStatus.WARN
        if not status.compiled:
            message += ". " + INTERPRETED.format(rate=status.rate)
        names = ("mode", "model", "compiled", "rate", "ticks", "late_ticks", "dropped")
        values = {name: getattr(status, name) for name in names}
        if decision:
            values["regime"] = decision.regime
            if decision.terrain:
                values["terrain"] = decision.terrain
            if decision.unfamiliar:
                level = DiagnosticStatus.WARN
                message += ". Conditions are unfamiliar: they are unlike the model's logs."
            values |= {f"dropped {kind}": count for kind, count in decision.dropped.items()}
        report = DiagnosticStatus(
            level=level,
            name=f"ferro_learn: {self._node.get_fully_qualified_name()}",
            message=message,
            hardware_id=self._node.get_namespace(),
            values=[KeyValue(key=key, value=str(value)) for key, value in values.items()],
        )
        reports = [report, self._sensor_report(report, decision.faults)] if decision else [report]
        self._diagnostics.publish(DiagnosticArray(header=status.header, status=reports))

    def _sensor_report(self, main: Any, faults: Mapping[str, str]) -> Any:
        isolated = ", ".join(f"{sensor} is {fault}" for sensor, fault in faults.items())
        return DiagnosticStatus(
            level=DiagnosticStatus.WARN if faults else DiagnosticStatus.OK,
            name=f"{main.name} sensors",
            message=isolated or "no faults",
            hardware_id=main.hardware_id,
            values=[KeyValue(key=sensor, value=fault) for sensor, fault in faults.items()],
        )

    def _make_odometry(self, decision: Decision) -> Any:
        odometry, frame = decision.odometry, self._settings.frames.odom
        pose = odometry.x, odometry.y, odometry.yaw
        return self._make_motion(decision, frame, pose, odometry.covariance)

    def _make_state(self, decision: Decision) -> Any:
        state, frame = decision.state, self._settings.frames.world
        pose = state.x, state.y, state.yaw
        return self._make_motion(decision, frame, pose, np.diag(state.std[:3] ** 2))

    def _make_motion(
        self, decision: Decision, frame: str, pose: tuple[float, float, float], covariance: Array
    ) -> Any:
        stamp, state = conversions.header(decision.time, frame), decision.state
        message = conversions.odometry(stamp, self._settings.frames.base, *pose)
        twist = message.twist.twist
        twist.linear.x, twist.linear.y = float(state.vx), float(state.vy)
        twist.angular.z = float(state.yaw_rate)
        twist_covariance = np.diag(decision.odometry.twist_std**2)
        for part, planar in ((message.pose, covariance), (message.twist, twist_covariance)):
            part.covariance[::7] = UNMEASURED  # In place: assigning would check each entry.
            part.covariance[_PLANAR] = planar.ravel()
        return message

    def _make_regime(self, decision: Decision) -> Any:
        wheels = decision.wheels
        return Regime(
            header=conversions.header(decision.time, self._settings.frames.base),
            regime=str(decision.regime),
            wheel_names=self._settings.robot.wheel_names,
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
        stamp = conversions.header(decision.time, self._settings.frames.world)
        rows = [] if decision.plan is None else decision.plan.tolist()
        return conversions.path(stamp, ((stamp, row) for row in rows))
