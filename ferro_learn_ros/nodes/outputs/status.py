"""The status and the diagnostics of `control`."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

from ferro_learn_ros.core.names import Mode
from ferro_learn_ros.core.reasons import is_fault
from ferro_learn_ros.nodes.common import conversions
from ferro_learn_ros.nodes.common.interfaces import Status
from ferro_learn_ros.nodes.common.priority import NORMAL
from ferro_learn_ros.nodes.common.rate import Pacer, Throttle
from ferro_learn_ros.runtime import Decision, Loop

INTERPRETED = "No C compiler: the solver runs interpreted, at {rate:g} Hz"
STATUS_PERIOD = 0.1
DIAGNOSTICS_PERIOD = 1.0
"""s, as REP 107 suggests."""
LATE_SHARE = 0.1
"""Of a second's ticks that may be late before the diagnostics warn."""


class StatusPublisher:
    """Publishes both on every change, and at their own rates otherwise."""

    def __init__(self, node: Node, find_problems: Callable[[], list[str]]) -> None:
        """`find_problems` says what is wrong in the ROS graph. It is asked once a second."""
        self.priority = NORMAL
        self._node, self._find_problems = node, find_problems
        self._status = node.create_publisher(Status, "ferro_learn/status", 10)
        self._diagnostics = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._status_due = Throttle(STATUS_PERIOD)
        self._diagnostics_due = Throttle(DIAGNOSTICS_PERIOD)
        self._last, self._counted = Status(), Status()
        self._last_facts: tuple[Any, ...] = ()
        self._tick_times: list[float] = []
        self._problems: list[str] = []
        self._lateness = ""

    def publish(
        self, decision: Decision, tick_time: float, loop: Loop, pacer: Pacer, dropped: int
    ) -> bool:
        """Publish if that is due, and say so. `dropped` counts what never reached the loop."""
        self._tick_times.append(tick_time)
        facts = (decision.mode, decision.reason, decision.armed, decision.arrived, decision.faults)
        changed, self._last_facts = facts != self._last_facts, facts
        if not (self._status_due(decision.time) or changed):
            return False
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
        if surveyed := self._diagnostics_due(decision.time):
            self._check_health(status)
        self._publish_status(status, decision.time, decision.mode, decision.reason)
        if surveyed or changed:
            self._publish_diagnostics(decision)
        return True

    def announce_stop(self, now: float, reason: str) -> None:
        """Say that the loop has stopped ticking."""
        self._last.armed = self._last.arrived = False
        self._publish_status(self._last, now, Mode.STOPPED, reason)
        self._publish_diagnostics(None)

    def _check_health(self, status: Any) -> None:
        problems = self._find_problems()
        for problem in set(problems) - set(self._problems):
            self._node.get_logger().warning(f"{problem}.")
        self._problems, self._lateness = problems, ""
        late = status.late_ticks - self._counted.late_ticks
        ticks = status.ticks - self._counted.ticks
        if late > LATE_SHARE * ticks > 0:
            advice = "give control real-time priority" if self.priority == NORMAL else ""
            self._lateness = (
                f"{late} of the last {ticks} ticks were late: {advice or 'lower control.rate'}"
            )
        self._counted = status

    def _publish_status(self, status: Any, now: float, mode: Mode, reason: str) -> None:
        if status.armed:  # Else the reason is why it stopped, which programs compare.
            reason = ". ".join([reason, *self._problems])
        if (mode, reason) != (self._last.mode, self._last.reason):
            if _is_trouble(mode, reason):
                self._node.get_logger().warning(f"Mode {mode}: {reason}")
            else:
                self._node.get_logger().info(f"Mode {mode}: {reason}")
        status.header, status.mode, status.reason = conversions.header(now), str(mode), reason
        status.tick_times, self._tick_times = self._tick_times, []
        self._status.publish(status)
        self._last = status

    def _publish_diagnostics(self, decision: Decision | None) -> None:
        status = self._last
        names = ("mode", "armed", "model", "compiled", "rate", "ticks", "late_ticks", "dropped")
        values = {name: getattr(status, name) for name in names} | {"priority": self.priority}
        warnings = [*self._problems, self._lateness]
        if not status.compiled:
            warnings.append(INTERPRETED.format(rate=status.rate))
        if decision:
            values["regime"] = decision.regime
            if decision.terrain:
                values["terrain"] = decision.terrain
            if decision.unfamiliar:
                warnings.append("Conditions are unfamiliar: they are unlike the model's logs")
            values |= {f"dropped {kind}": count for kind, count in decision.dropped.items()}
        warns = any(warnings) or _is_trouble(status.mode, status.reason)
        other_warnings = [each for each in warnings if each not in status.reason]
        message = ". ".join([f"{status.mode}: {status.reason}", *other_warnings])
        reports = [diagnostic(self._node, message, values, warns=warns)]
        if decision:
            faults = decision.faults
            isolated = ", ".join(f"{sensor} is {fault}" for sensor, fault in faults.items())
            reports.append(
                diagnostic(self._node, isolated or "no faults", faults, warns=bool(faults))
            )
            reports[-1].name += " sensors"
        self._diagnostics.publish(DiagnosticArray(header=status.header, status=reports))


def diagnostic(node: Node, message: str, values: Mapping[str, Any], *, warns: bool) -> Any:
    """Return a node's `DiagnosticStatus`."""
    return DiagnosticStatus(
        level=DiagnosticStatus.WARN if warns else DiagnosticStatus.OK,
        name=f"ferro_learn: {node.get_fully_qualified_name()}",
        message=message,
        hardware_id=node.get_namespace(),
        values=[KeyValue(key=key, value=str(value)) for key, value in values.items()],
    )


def _is_trouble(mode: str, reason: str) -> bool:
    """A robot that is idle between goals, or was disarmed, is not in trouble."""
    return mode == Mode.DEGRADED or (mode == Mode.STOPPED and is_fault(reason))
