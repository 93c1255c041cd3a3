"""The `control` node: feeds the loop, ticks it, and sends its commands while it may."""

from __future__ import annotations

import gc
import sys
import time
from typing import Any

from std_srvs.srv import SetBool

from ferro_learn_ros.core.messages import Reference, Twist
from ferro_learn_ros.core.reasons import DISARMED, OTHER_PUBLISHER
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.nodes.actions.follow_path import FOLLOW_PATH_TYPE, FollowPathServer
from ferro_learn_ros.nodes.actions.goals import GoalServer
from ferro_learn_ros.nodes.actions.run_skill import SkillServer
from ferro_learn_ros.nodes.adaptation.link import Adaptation
from ferro_learn_ros.nodes.common import priority
from ferro_learn_ros.nodes.common.command_topic import other_publishers, subscriber_problem
from ferro_learn_ros.nodes.common.lifecycle import LifecycleWorker
from ferro_learn_ros.nodes.common.message_types import installed_type
from ferro_learn_ros.nodes.common.process import serve
from ferro_learn_ros.nodes.common.rate import LONGEST_WAIT, Pacer, time_on
from ferro_learn_ros.nodes.inputs.estop_and_pause import EMERGENCY_STOP, Lock
from ferro_learn_ros.nodes.inputs.nav2_limits import Nav2Limits
from ferro_learn_ros.nodes.inputs.references import References
from ferro_learn_ros.nodes.inputs.sensors import SensorInputs
from ferro_learn_ros.nodes.inputs.world_frame import WorldFrame
from ferro_learn_ros.nodes.outputs.publishers import Outputs
from ferro_learn_ros.nodes.outputs.status import INTERPRETED, StatusPublisher
from ferro_learn_ros.nodes.safety.command_authority import NO_WATCHDOG, CommandAuthority
from ferro_learn_ros.runtime import Loop
from ferro_learn_ros.runtime.model_version import starting_version

DISCOVERY = 2.0
"""s that it may take to find a node that has only just started."""
INACTIVE = "the control node is not active"


class Control(LifecycleWorker):
    """Observes until armed. Whatever ends it, the robot is braked first."""

    def __init__(self) -> None:
        super().__init__("control")
        node, settings = self.node, self.configuration.settings
        options = self.configuration.options
        self._loop: Loop | None = None
        self._pacer = Pacer(settings.control.rate)
        self._armed, self._arm_when_ready = False, options.armed
        self._started, self._clock = time.monotonic(), node.get_clock()

        real = not (options.simulated or options.replay)
        self._sensors = sensors = SensorInputs(node, settings, shared_tf=real)
        self._world = world = WorldFrame(settings, sensors.frames)
        self._references = References(node, settings, world)
        self._limits = Nav2Limits(node, settings, world)
        self._emergency_stop = Lock(node, EMERGENCY_STOP)
        self._locks = [Lock(node, topic) for topic in settings.topics.pause]
        self._outputs = Outputs(node, settings, lambda: sensors.tf.topic, display_tf=not real)
        self._status = StatusPublisher(node, self._graph_problems)
        self._authority: CommandAuthority | None = None
        if not settings.command.silence:
            self._authority = CommandAuthority(node, settings, sensors.wheels)

        self._adaptation = Adaptation(node, options.private_prefix)
        self._actions: list[GoalServer] = []
        self._follower: FollowPathServer | None = None
        if not options.replay:  # Beside a real robot, a second service could take its disarming.
            self._actions.append(SkillServer(node, settings, world))
            if kind := installed_type(FOLLOW_PATH_TYPE):
                self._follower = FollowPathServer(node, kind, world, self.configuration)
                self._actions.append(self._follower)
            node.create_service(SetBool, "ferro_learn/arm", self._on_arm)
        self.configuration.on_change = self._reconfigure
        self.start()

    def configure(self) -> None:
        self.node.get_logger().info("Loading the solver; the first run on a robot compiles it.")
        settings = self.configuration.settings
        version = starting_version(settings, self.node.get_logger().warning)
        self._loop = loop = Loop(settings, adapt_inline=False, version=version)
        if not loop.compiled:
            self.node.get_logger().warning(f"{INTERPRETED.format(rate=loop.rate)}.")
        gc.freeze()

    def clean_up(self) -> None:
        self._loop = None

    def activate(self) -> None:
        assert self._loop is not None
        self._pacer, self._started = Pacer(self._loop.rate), time.monotonic()
        self._references.forget(time_on(self._clock))
        if self._authority:
            self._status.priority = priority.raise_priority(priority.CONTROL)
        super().activate()

    def deactivate(self, reason: str) -> None:
        super().deactivate(reason)
        if sys.exc_info()[1] is not None:
            reason = f"control failed: {sys.exc_info()[1]!r}"
        try:
            if self._authority:
                applied = self._world.decision.applied if self._world.decision else {}
                self._authority.stop(applied.get("command_delay", 0.0))
        finally:
            self._stop(reason)
        priority.drop_priority()
        self._status.announce_stop(time_on(self._clock), reason)
        for action in self._actions:
            action.abort(f"Cancelled: {reason}.")

    def finish(self) -> None:
        try:
            super().finish()
        finally:
            if self._follower:
                self._follower.close()

    def step(self) -> None:
        loop = self._loop
        if loop is None or not self.active:
            self._guard()
            self._beat()
            for action in self._actions:
                action.abort(f"Refused: {INACTIVE}.")
            time.sleep(LONGEST_WAIT)
            return
        now = self._pacer.wait(self._clock, self._sensors.wheels.wait)
        for arrival in self._sensors.collect_joints(now):
            self._pacer.note_arrival(arrival)
        self._guard()
        if now > 0 and self._pacer.remaining(now) <= 0:  # A simulated clock is 0 until it starts.
            self._tick(loop, now)
        else:
            self._beat()

    def _tick(self, loop: Loop, now: float) -> None:
        """Whatever the command does not depend on waits until it has left."""
        started, authority = time.thread_time(), self._authority
        self._pacer.tick(now)
        for reading in self._sensors.take(now):
            if authority is None or authority.should_observe(reading, armed=self._armed):
                loop.observe(reading)
        for limit in self._limits.take(now):
            loop.observe(limit)
        if reference := self._take_reference(now):
            if not isinstance(reference, Twist):
                self._beat()  # Planning a long route takes much of the watchdog's timeout.
            loop.observe(reference)
            self._outputs.markers.show(reference)
        loop.pause_reason = self._pause_reason()
        self._world.decision = decision = loop.tick(now)
        if authority:
            authority.send(decision.command)
        seconds = time.thread_time() - started

        self._beat()
        self._adaptation.exchange(loop, now)
        dropped = self._sensors.dropped + self._references.dropped + self._limits.dropped
        busy = self._status.publish(decision, seconds, loop, self._pacer, dropped)
        self._outputs.publish(decision, self._world.of_state, busy=busy)
        paused = bool(loop.pause_reason) or OTHER_PUBLISHER in decision.reason
        for action in self._actions:
            action.report(decision, paused=paused)

    def _take_reference(self, now: float) -> Reference | None:
        """Return what is new. Whoever sent it takes the robot from all the others."""
        if self._emergency_stop.engaged:
            self._references.forget(now)
        newest = None
        sources: list[GoalServer | References] = [*self._actions, self._references]
        for source in sources:
            if reference := source.take(now):
                newest = reference
                for action in self._actions:
                    if action is not source:
                        action.replaced()
        return newest

    def _pause_reason(self) -> str | None:
        held = [f"the lock {lock.name} holds it" for lock in self._locks if lock.poll()]
        waiting = self._authority.pause_reason() if self._authority else None
        return next(iter(held), None) or waiting or self._limits.missing or None

    def _graph_problems(self) -> list[str]:
        inboxes = (self._references.twists, self._sensors.pose)
        problems = [inbox.problem for inbox in inboxes if inbox]
        if self._authority and time.monotonic() - self._started > 2 * DISCOVERY:
            problems.append(subscriber_problem(self.node, self.configuration.settings))
        if (decision := self._world.decision) and OTHER_PUBLISHER in decision.reason:
            problems.append(other_publishers(self.node, self.configuration.settings))
        return [problem for problem in problems if problem]

    def _guard(self) -> None:
        """Stop if anything forbids driving."""
        objection = self._objection()
        if self._authority and self._authority.link.lapsed():
            self._beat()
        if objection and self._armed:
            self._stop(objection)
        if self._arm_when_ready and self.active and objection != NO_WATCHDOG:
            self._arm(objection)

    def _beat(self) -> None:
        """Send a heartbeat, and stop if the watchdog may have taken us for dead."""
        if self._authority:
            link = self._authority.link
            if self._armed and link.lapsed():
                self._stop("control stalled for over safety.watchdog_timeout")
            link.beat(link.commanding)

    def _objection(self) -> str:
        """Return why the robot may not be driven now, or nothing."""
        silence = self.configuration.settings.command.silence
        objection = self._authority.objection() if self._authority else silence
        if self._emergency_stop.poll():
            return "the emergency stop is engaged"
        return objection if self.active or silence else INACTIVE

    def _on_arm(self, request: Any, response: Any) -> Any:
        if not request.data:
            self._stop(DISARMED)
            response.success, response.message = True, "Disarmed."
            return response
        deadline = time.monotonic() + DISCOVERY
        while (objection := self._objection()) == NO_WATCHDOG and time.monotonic() < deadline:
            if self._authority is None or self._authority.link.commanding:
                break
            self._authority.link.beat(commanding=False)
            time.sleep(LONGEST_WAIT)
        response.success, response.message = not objection, self._arm(objection)
        return response

    def _arm(self, objection: str) -> str:
        self._arm_when_ready = False
        if objection or self._loop is None or self._authority is None:
            self.node.get_logger().warning(refusal := f"Not armed: {objection}.")
            return refusal
        self._loop.arm()
        self._armed = self._authority.permitted = True
        self.node.get_logger().info("Armed.")
        return "Armed."

    def _stop(self, reason: str) -> None:
        was_armed, self._armed, self._arm_when_ready = self._armed, False, False
        if was_armed and self._loop:
            self._references.forget(time_on(self._clock))
            self._loop.stop(reason)

    def _reconfigure(self, settings: Settings) -> None:
        if self._loop:
            self._loop.reconfigure(settings)
        self._outputs.settings = settings


def main() -> None:
    serve(Control)


if __name__ == "__main__":
    main()
