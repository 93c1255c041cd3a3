"""The `control` node of any machine in a system file. It only observes until it is armed."""

from __future__ import annotations

import math
import time
from typing import Any

from rclpy.node import Node
from sensor_msgs.msg import JointState
from std_srvs.srv import SetBool

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.names import Mode
from ferro_learn_ros.core.reasons import DISARMED, SHUTTING_DOWN
from ferro_learn_ros.nodes.common import conversions, priority
from ferro_learn_ros.nodes.common.interfaces import Parameters, Status
from ferro_learn_ros.nodes.common.process import serve
from ferro_learn_ros.nodes.common.rate import LONGEST_WAIT, Pacer, Throttle
from ferro_learn_ros.nodes.inputs.estop_and_pause import EMERGENCY_STOP, Lock
from ferro_learn_ros.nodes.machine.commands import STOP_TIME, CommandTopics, command_fields
from ferro_learn_ros.nodes.machine.fields import system_of
from ferro_learn_ros.nodes.machine.inputs import Measurements, Trajectories
from ferro_learn_ros.nodes.safety.heartbeat import HeartbeatLink
from ferro_learn_ros.runtime.machine_loop import MachineDecision, MachineLoop
from ferro_learn_ros.runtime.machine_model import machine_to_control

_STATUS_PERIOD, _QUIET = 0.1, 0.25
"""s: between two statuses, and for which other publishers must have been silent."""
_NO_WATCHDOG = "the watchdog is not running"


class MachineControl:
    """Whatever ends it, the safe command is sent first."""

    def __init__(self) -> None:
        self.node = node = Node("control")
        path, self._arm_when_ready = system_of(node), node.declare_parameter("armed", False).value
        self._loop = loop = MachineLoop(machine_to_control(path))
        file, safe = loop.machine.file, loop.settings.safe
        if missing := [name for name in file.inputs if name not in safe]:
            raise InputError(
                f"{path}: control.safe: add {missing[0]}. A stop must know what to send."
            )
        fields = command_fields(file)
        self._order = list(file.inputs if isinstance(fields, str) else fields)
        if {*self._order} != {*file.inputs}:
            raise InputError(f"{path}: control.commands: list every input, and nothing else.")
        self._commands, self._safe = CommandTopics(node, file), [safe[n] for n in self._order]
        self._measurements, self._trajectories = Measurements(node, loop), Trajectories(node, loop)
        self._emergency_stop, self._pacer = Lock(node, EMERGENCY_STOP), Pacer(loop.rate)
        self._link = HeartbeatLink(node, "control", "watchdog", loop.settings.effective_timeout)
        self._link.command = self._safe
        self._publishers = [
            node.create_publisher(kind, f"ferro_learn/{name}", 10)
            for kind, name in (
                (Status, "status"),
                (Parameters, "parameters"),
                (JointState, "state"),
            )
        ]
        self._status_due = Throttle(_STATUS_PERIOD)
        self._last_status = ("", "")
        self._tick_times = list[float]()
        self._drove, self._time, self._lag = -math.inf, -math.inf, 0.0
        node.create_service(SetBool, "ferro_learn/arm", self._on_arm)
        priority.raise_priority(priority.CONTROL)

    def step(self) -> None:
        now = self._pacer.wait(self.node.get_clock(), self._measurements.wait)
        link, supervisor = self._link, self._loop.supervisor
        for arrival in self._measurements.collect(now):
            self._pacer.note_arrival(arrival)
        if objection := "control stalled" if link.lapsed() else self._objection():
            supervisor.stop(objection)
        if self._arm_when_ready and objection != _NO_WATCHDOG:
            self._arm(objection)
        link.beat(commanding=supervisor.armed or time.monotonic() - self._drove < STOP_TIME)
        if now > 0 and self._pacer.remaining(now) <= 0:  # A simulated clock is 0 until it starts.
            self._tick(now)

    def finish(self) -> None:
        """Send the safe command, and have the watchdog repeat it."""
        self._loop.supervisor.stop(SHUTTING_DOWN)
        if self._link.commanding:
            self._commands.send(self._safe)
        self._link.leaving = True
        time.sleep(LONGEST_WAIT)
        self._link.beat(self._link.commanding)

    def _tick(self, now: float) -> None:
        started, loop, measurements = time.thread_time(), self._loop, self._measurements
        self._pacer.tick(now)
        # The loop's clock is the sensor's, so that jitter on the way here does not pass for noise.
        if values := measurements.take():
            self._lag = min(max(now - measurements.stamp, 0.0), now - self._time - 0.1 / loop.rate)
        self._time = now - max(self._lag, 0.0)
        values |= {self._order[i]: value for i, value in self._commands.foreign.items()}
        decision = loop.tick(self._time, values, measurements.fault(now))
        if loop.supervisor.driving:
            self._drove, self._commands.foreign = time.monotonic(), {}
        if time.monotonic() - self._drove < STOP_TIME and not self._link.lapsed():
            self._commands.send([decision.command[name] for name in self._order])
        self._trajectories.forward(now, decision.state, armed=loop.supervisor.driving)
        self._tick_times.append(time.thread_time() - started)
        self._publish(decision)

    def _objection(self) -> str:
        """Return why the machine may not be driven now, or nothing."""
        self._commands.listen(self._safe)
        guarded = self._link.listen() > 0 and self._link.peer_ready
        if self._emergency_stop.poll():
            return "the emergency stop is engaged"
        if not guarded:
            return _NO_WATCHDOG
        if self._link.peer_commanding:
            return "the watchdog is stopping the machine"
        if time.monotonic() - self._commands.foreign_time < _QUIET:
            return "another publisher commands the machine"
        return ""

    def _on_arm(self, request: Any, response: Any) -> Any:
        self._arm_when_ready = False
        if request.data:
            objection = self._objection()
            response.success, response.message = not objection, self._arm(objection)
        else:
            self._loop.supervisor.stop(DISARMED)
            response.success, response.message = True, "Disarmed."
        return response

    def _arm(self, objection: str) -> str:
        self._arm_when_ready = False
        message = f"Not armed: {objection}." if objection else "Armed."
        self.node.get_logger().info(message)
        if not objection:
            self._loop.supervisor.arm()
        return message

    def _publish(self, decision: MachineDecision) -> None:
        status, parameters, state = self._publishers
        header = conversions.header(decision.time)
        mode, reason = decision.mode.value, decision.reason
        state.publish(
            JointState(header=header, name=[*decision.state], position=[*decision.state.values()])
        )
        if self._status_due(time.monotonic()) or (mode, reason) != self._last_status:
            applied = {name: each.value for name, each in decision.parameters.items()}
            found = conversions.parameters(decision.parameters, applied)
            parameters.publish(Parameters(header=header, parameters=found))
            status.publish(
                Status(
                    header=header,
                    mode=mode,
                    reason=reason,
                    rate=float(self._loop.rate),
                    tick_times=self._tick_times,
                    ticks=self._pacer.ticks,
                    late_ticks=self._pacer.late_ticks,
                    dropped=self._trajectories.dropped,
                    position_error=math.nan,
                    heading_error=math.nan,
                    armed=self._loop.supervisor.armed,
                )
            )
            if mode == Mode.STOPPED.value != self._last_status[0]:
                self.node.get_logger().warning(f"Stopped: {decision.reason}.")
            self._last_status, self._tick_times = (mode, reason), []


if __name__ == "__main__":
    serve(MachineControl)
