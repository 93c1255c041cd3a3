"""Decides in each tick whether the robot is driven, by which reference, and when it must stop."""

from __future__ import annotations

import math
from collections.abc import Callable

from ferro_learn_ros.control.reference.obstacles import Obstacles
from ferro_learn_ros.control.reference.targets import Target
from ferro_learn_ros.control.safety.wiring_check import BACKWARDS
from ferro_learn_ros.core.messages import Array, SpeedLimit
from ferro_learn_ros.core.names import Mode
from ferro_learn_ros.core.reasons import ARRIVED, BLOCKED, OBSTACLE, OTHER_PUBLISHER
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.runtime.checks.localization_check import LocalizationCheck
from ferro_learn_ros.runtime.checks.timing import OtherPublisher, TickClock
from ferro_learn_ros.runtime.controllers import ControlInputs
from ferro_learn_ros.runtime.driver import Driver
from ferro_learn_ros.runtime.perception import Perception
from ferro_learn_ros.runtime.references.mission import Mission
from ferro_learn_ros.runtime.references.recovery import Recovery
from ferro_learn_ros.runtime.supervisor import Supervisor
from ferro_learn_ros.skills.interface import SkillContext
from ferro_learn_ros.skills.unstuck import Escape
from ferro_learn_ros.templates.drives import drive_of
from ferro_learn_ros.templates.vehicle import POSE, TWIST

_JUMPED_OFF = 0.3
"""m off its reference, at which a localiser's jump has moved the robot and not the reference."""


class Authority:
    """Gathers every reason to stop, for the supervisor, and has the driver follow or brake."""

    def __init__(
        self,
        perception: Perception,
        clock: TickClock,
        context: Callable[[], SkillContext],
        settings: Settings,
    ) -> None:
        """`context` says what the loop knows, for planning."""
        self._perception, self._clock, self._context = perception, clock, context
        self.supervisor, self.mission = Supervisor(), Mission(drive_of(settings.robot))
        self.recovery, self.other_publisher = Recovery(), OtherPublisher()
        self.speed_limit = SpeedLimit(0.0)
        self.obstacles: Obstacles | None = None
        self._localization = LocalizationCheck(settings)

    def stop(self, reason: str) -> None:
        """Disarm, and forget the reference."""
        self.mission.clear(reason)
        self.supervisor.stop(reason)

    def watch(self, silence: str) -> None:
        """Take a tick of a loop that never commands, for this reason."""
        self.supervisor.check(silence, None)
        if self.mission.needs_advance:
            self.mission.advance(self._context(), ready=False)

    def command(
        self, driver: Driver, inputs: ControlInputs, fault: str | None, pause: str | None
    ) -> Array | None:
        """Return this tick's command. `fault` and `pause` are reasons from outside to stop."""
        supervisor, mission, now = self.supervisor, self.mission, inputs.now
        if other := self.other_publisher.update(now):
            pause = OTHER_PUBLISHER
        running = (skill := mission.skill) is not None and skill.state == "running"
        if pause and (running or (other and supervisor.driving)):
            mission.clear(pause)  # Or it would set off again by surprise.
        fault = self._fault(driver, inputs) or fault or self._get_unstuck(driver, inputs)
        ready = supervisor.armed and not (fault or pause)
        if mission.needs_advance and not self.recovery.escape:
            mission.advance(self._context(), ready=ready)
        target = self._aim(driver, inputs) if ready and not mission.idle(now) else None
        supervisor.check(fault, pause or mission.idle(now))
        if target and supervisor.driving:
            command: Array | None = self._follow(driver, inputs, target)
        else:
            command = self._halt(driver, inputs, other=other)
        if supervisor.halted:
            mission.clear(supervisor.reason)
        return command

    def _aim(self, driver: Driver, inputs: ControlInputs) -> Target:
        """Return the target, and stop if following it has shown a fault."""
        limit, checks, escape = self.speed_limit, driver.checks, self.recovery.escape
        reference = escape or self.mission.reference(inputs.settings)
        speed = math.inf if limit.speed is None else limit.speed
        share = min(limit.share, self._clock.speed_share)
        if isinstance(reference, Escape):  # It has limits of its own.
            checks.reset_timers()
        target = driver.aim(inputs, reference, speed, share, self.obstacles)
        if checks.blocked and driver.passed_on is None:
            self.mission.give_up(BLOCKED)
        if self._localization.jumped and target.error > _JUMPED_OFF:
            self.stop("the localiser jumped")
        elif checks.fault:
            self.stop(checks.fault)
        return target

    def _follow(self, driver: Driver, inputs: ControlInputs, target: Target) -> Array:
        command, failure = driver.follow(inputs, target)
        doing = OBSTACLE if target.obstructed else self.recovery.doing
        doing = ARRIVED if self.mission.arrived and driver.resting else doing
        self.supervisor.report(failure, inputs.dt, self._warning(driver), doing)
        return command

    def _halt(self, driver: Driver, inputs: ControlInputs, *, other: bool) -> Array | None:
        driver.checks.reset()
        if self.supervisor.mode is Mode.SHADOW:
            return None
        if other:
            driver.give_way(for_good=self.other_publisher.lasting)
            return None
        command = driver.halt(inputs)
        if driver.stopping.failed and command is not None:
            self.supervisor.stop(BACKWARDS, always=True)
        return command

    def _fault(self, driver: Driver, inputs: ControlInputs) -> str | None:
        """Return why the robot cannot be driven, if so."""
        now, safety, perception = inputs.now, inputs.settings.safety, self._perception
        pose, travel, driving = (
            inputs.state[POSE],
            perception.motion.travel,
            self.supervisor.driving,
        )
        self._localization.update(now, pose, travel, perception.pose_time, driving=driving)
        if sensor_fault := perception.sensor_fault(now, safety.sensor_timeout):
            return sensor_fault
        if inputs.wheel_period > (longest := driver.actuation.longest_wheel_period):
            return f"the wheels are not read at {1 / longest:.0f} Hz, which torque control needs"
        vx, vy, yaw_rate = inputs.state[TWIST].tolist()
        share = max(math.hypot(vx, vy) / safety.max_speed, abs(yaw_rate) / safety.max_yaw_rate)
        if self.supervisor.runs_away(share) and not driver.checks.hold.just_released:
            return "the robot speeds up beyond its limits"
        lost = self._localization.fault(needed=self.mission.needs_pose)
        return self._clock.fault or lost or driver.stop_reason

    def _warning(self, driver: Driver) -> str | None:
        """Return what is wrong with a robot that drives on, if anything."""
        if faults := self._perception.faults:
            isolated = ", ".join(f"'{sensor}' ({fault})" for sensor, fault in faults.items())
            return f"driving on without {isolated}"
        silent = self._localization.warning(needed=self.mission.needs_pose)
        return self._clock.warning or driver.checks.warning or silent

    def _get_unstuck(self, driver: Driver, inputs: ControlInputs) -> str | None:
        """Let a stuck robot free itself, if it may. Return why it gave up, if it did."""
        if inputs.settings.control.unstuck_speed and self.supervisor.driving:
            stalled = driver.checks.hold.stalled and not driver.limited
            return self.recovery.advance(
                self._context(), self.mission, driver.target, stalled=stalled
            )
        self.recovery.rest()
        return None
