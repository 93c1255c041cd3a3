"""The `control` node: feeds the loop, ticks it, and sends its commands while it may."""

from __future__ import annotations

import gc
import sys
import time
from typing import Any

from std_srvs.srv import SetBool

from ferro_learn_ros.core.reasons import DISARMED
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.nodes.actions.run_skill import SkillServer
from ferro_learn_ros.nodes.adaptation.link import Adaptation
from ferro_learn_ros.nodes.common.lifecycle import Managed
from ferro_learn_ros.nodes.common.process import serve
from ferro_learn_ros.nodes.common.rate import Pacer
from ferro_learn_ros.nodes.inputs.sensors import EmergencyStop, References, Sensors
from ferro_learn_ros.nodes.outputs.publishers import INTERPRETED, Outputs
from ferro_learn_ros.nodes.safety.braking import Motors
from ferro_learn_ros.nodes.safety.heartbeat import Link
from ferro_learn_ros.runtime import Loop
from ferro_learn_ros.runtime.model_version import starting_version

LONGEST_WAIT = 0.015
"""s. Heartbeats go out at least this often, however slow the ticks: half the least timeout."""
SIM_TIME_WAIT = 0.001
"""s. A simulated clock moves only between waits."""
DISCOVERY = 2.0
"""s that a request to arm waits for a watchdog that may have only just started."""
NO_WATCHDOG = "the watchdog is not running, or cannot hear us"
WATCHDOG_DEAF = "the watchdog has yet to hear the wheels"


class Control(Managed):
    """Observes until armed. Whatever ends it, the robot is braked first."""

    def __init__(self) -> None:
        super().__init__("control")
        node, settings = self.node, self.configuration.settings
        options = self.configuration.options
        self._loop: Loop | None = None
        self._pacer = Pacer(settings.control.rate)
        self._armed = False
        self._arm_when_ready = options.armed

        self._sensors = Sensors(node, settings)
        self._references = References(node, settings)
        self._emergency_stop = EmergencyStop(node)
        self._outputs = Outputs(node, settings)
        self._link = Link(node, "control", "watchdog", settings.safety.watchdog_timeout)
        self._motors: Motors | None = None
        if not settings.command.silence:
            self._motors = Motors(node, settings, self._sensors.joint_states)

        self._adaptation = Adaptation(node, options.private_prefix)
        self._skills: SkillServer | None = None
        if not options.replay:  # Beside a real robot, a second service could take its disarming.
            self._skills = SkillServer(node, settings, ticking=lambda: self.active)
            node.create_service(SetBool, "ferro_learn/arm", self._on_arm)
        self.configuration.on_change = self._reconfigure
        self.start()

    def configure(self) -> None:
        self.node.get_logger().info("Loading the solver; the first run on a robot compiles it.")
        settings = self.configuration.settings
        version = starting_version(settings, self.node.get_logger().warning)
        self._loop = loop = Loop(settings, adapt_inline=False, version=version)
        if not loop.compiled:
            self.node.get_logger().warning(INTERPRETED.format(rate=loop.rate))
        gc.freeze()

    def clean_up(self) -> None:
        self._loop = None

    def activate(self) -> None:
        assert self._loop is not None
        self._pacer = Pacer(self._loop.rate)
        # A wish from before is nobody's wish now.
        self._references.take(self._now(), self._sensors.pose_frame)
        super().activate()

    def deactivate(self, reason: str) -> None:
        super().deactivate(reason)
        if sys.exc_info()[1] is not None:
            reason = f"control failed: {sys.exc_info()[1]!r}"
        link = self._link
        try:
            if self._motors and link.commanding and not self._watchdog_brakes():
                self._motors.brake_to_rest(keep_alive=lambda: link.beat(commanding=True))
                link.beat(commanding=False)  # Not reached on failure: the watchdog takes over.
        finally:
            self._stop(reason)
        link.commanding = False
        self._outputs.announce_stop(self._now(), reason)
        if self._skills:
            self._skills.end(f"Cancelled: {reason}.")

    def step(self) -> None:
        loop = self._loop
        if loop is None or not self.active:
            self._guard()
            time.sleep(LONGEST_WAIT)
            return
        longest = SIM_TIME_WAIT if self.node.get_clock().ros_time_is_active else LONGEST_WAIT
        self._sensors.joint_states.wait(min(self._pacer.remaining(self._now()), longest))
        now = self._now()
        for arrival in self._sensors.collect_joints(now):
            self._pacer.heard(arrival)
        self._guard()
        if now > 0 and self._pacer.remaining(now) <= 0:  # A simulated clock is 0 until it starts.
            self._tick(loop, now)

    def _tick(self, loop: Loop, now: float) -> None:
        started = time.thread_time()
        self._pacer.tick(now)
        for reading in self._sensors.take(now, commanding=self._link.commanding):
            loop.observe(reading)
        frame = self._sensors.pose_frame
        skills = self._skills.take(now, frame) if self._skills else []
        for reference in skills + self._references.take(now, frame):
            loop.observe(reference)
            self._outputs.markers.show(reference)
        loop.pause_reason = None if self._link.peer_ready() else WATCHDOG_DEAF
        decision = loop.tick(now)
        self._send(decision.command)
        seconds = time.thread_time() - started

        self._adaptation.exchange(loop, now)
        dropped = self._sensors.dropped + self._references.dropped
        self._outputs.publish(decision, seconds, loop, self._pacer, dropped)
        if self._skills:
            self._skills.report(decision)

    def _send(self, command: Any) -> None:
        link = self._link
        if self._motors is None or link.lapsed():  # Frozen in mid-tick: this command is stale.
            return
        commanding = command is not None and (self._armed or link.commanding)
        if commanding != link.commanding:
            link.beat(commanding)  # The watchdog knows before the first command leaves.
        if commanding and not self._watchdog_brakes():
            self._motors.send(command)

    def _guard(self) -> None:
        """Stop if anything forbids driving, then tell the watchdog that we live."""
        lapsed = self._link.lapsed()
        objection = self._objection()
        if self._armed and (lapsed or objection):
            self._stop("control stalled for over safety.watchdog_timeout" if lapsed else objection)
        if self._arm_when_ready and self.active and objection != NO_WATCHDOG:
            self._arm(objection)
        if self._motors:
            self._link.beat(self._link.commanding)

    def _objection(self) -> str:
        """Return why the robot may not be driven now, or nothing."""
        watchdog_alive = self._link.listen() > 0
        self._link.peer_commanding &= watchdog_alive  # One that died braking may be replaced.
        if self._emergency_stop.poll():
            return "the emergency stop is engaged"
        if self._motors is None:
            return self.configuration.settings.command.silence
        if not self.active:
            return "the control node is not active"
        if not watchdog_alive:
            return NO_WATCHDOG
        return "the watchdog is braking" if self._link.peer_commanding else ""

    def _watchdog_brakes(self) -> bool:
        return self._link.listen() > 0 and self._link.peer_commanding

    def _on_arm(self, request: Any, response: Any) -> Any:
        if not request.data:
            self._stop(DISARMED)
            response.success, response.message = True, "Disarmed."
            return response
        deadline = time.monotonic() + (0.0 if self._link.commanding else DISCOVERY)
        while (objection := self._objection()) == NO_WATCHDOG and time.monotonic() < deadline:
            self._link.beat(commanding=False)
            time.sleep(LONGEST_WAIT)
        response.success, response.message = not objection, self._arm(objection)
        return response

    def _arm(self, objection: str) -> str:
        self._arm_when_ready = False
        if objection or self._loop is None:
            self.node.get_logger().warning(refusal := f"Not armed: {objection}.")
            return refusal
        self._loop.arm()
        self._armed = True
        self.node.get_logger().info("Armed.")
        return "Armed."

    def _stop(self, reason: str) -> None:
        was_armed, self._armed, self._arm_when_ready = self._armed, False, False
        if was_armed and self._loop:
            self._loop.stop(reason)

    def _reconfigure(self, settings: Settings) -> None:
        if self._loop:
            self._loop.reconfigure(settings)

    def _now(self) -> float:
        return float(self.node.get_clock().now().nanoseconds) * 1e-9


def main() -> None:
    serve(Control)


if __name__ == "__main__":
    main()
