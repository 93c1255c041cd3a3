"""The whole online loop. It knows no ROS and no clock, so a bag reproduces a field fault."""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ferro_learn_ros.control.reference.targets import Steady
from ferro_learn_ros.control.safety.stopping import BACKWARDS
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import (
    Array,
    Calibration,
    Costmap,
    Message,
    Offer,
    Reading,
    SpeedLimit,
    Trajectory,
)
from ferro_learn_ros.core.names import Regime
from ferro_learn_ros.core.reasons import DISARMED
from ferro_learn_ros.core.robot_file import load_settings
from ferro_learn_ros.core.settings import Settings, fixed_changes
from ferro_learn_ros.estimate.smoother import Smoother
from ferro_learn_ros.runtime.adapter import Adapter
from ferro_learn_ros.runtime.applied_parameters import AppliedParameters
from ferro_learn_ros.runtime.command_history import CommandHistory
from ferro_learn_ros.runtime.config_check import ConfigCheck
from ferro_learn_ros.runtime.controllers import Situation
from ferro_learn_ros.runtime.decision import Decision, State, Wheels
from ferro_learn_ros.runtime.driver import Driver
from ferro_learn_ros.runtime.handover import Handover
from ferro_learn_ros.runtime.intake import LARGEST_TIME, Intake
from ferro_learn_ros.runtime.mission import Mission
from ferro_learn_ros.runtime.model_version import starting_version
from ferro_learn_ros.runtime.perception import Perception
from ferro_learn_ros.runtime.recovery import Recovery
from ferro_learn_ros.runtime.sample_queue import SampleQueue
from ferro_learn_ros.runtime.supervisor import Supervisor
from ferro_learn_ros.runtime.yaw_rate_limit import without_gyro
from ferro_learn_ros.skills.breadcrumbs import Breadcrumbs
from ferro_learn_ros.skills.running import Moment
from ferro_learn_ros.store.folder import load_robot_model
from ferro_learn_ros.store.versions import with_version
from ferro_learn_ros.templates.vehicle import POSE, TWIST, WHEELS

_INTERPRETED_RATE = 50.0
_ADAPT_PERIOD = 0.1
"""s between inline updates."""
_TIME_JUMP = 0.02
"""s. A clock that steps back further has been reset."""
_POSE_TIMEOUT = 0.5
"""s for which dead reckoning is trusted near a boundary."""
_LONGEST_PREDICTION = 0.5
"""s beyond the newest reading for which the model may stand in for the sensors."""


class Loop:
    """Call `observe` with every message, and `tick` at `rate`."""

    def __init__(self, settings: Settings, *, adapt_inline: bool = True, version: str = "") -> None:
        """Without `adapt_inline`, let a `Swapper` serve it, or an `Adapter` take its samples.

        A `version` in the model store replaces `control.model`.
        """
        self._settings, settings = settings, with_version(settings, version)
        model = load_robot_model(settings)
        base = self._base = model.base
        self._intake = Intake(settings)
        self._config_check = ConfigCheck(settings.robot, self._intake)
        self._command_scales = np.array(settings.command_scales)
        self._applied = AppliedParameters(base)
        self._samples = SampleQueue(settings.robot.wheel_radius, feels=model.auxiliary.feel)
        self._commands = CommandHistory(base)
        self._perception = Perception(base, self._applied, self._commands)
        self._mission = Mission(base.vehicle.drive)
        self._crumbs, self._recovery = Breadcrumbs(base.vehicle.size / 2), Recovery()
        self._supervisor = Supervisor()
        commanding = not settings.command.silence
        self._driver = Driver(model, self._commands, settings) if commanding else None
        self._adapter = Adapter(settings, model) if adapt_inline else None
        self._order = settings.command_order
        kernels = self._commands.kernels + (self._driver.kernels if self._driver else [])
        self._handover = Handover(version, self._applied, kernels)
        self._now: float | None = None
        self._unadapted = 0.0
        self._placed = False
        self.pause_reason: str | None = None
        """A reason from outside why an armed robot must wait."""

    @classmethod
    def from_file(cls, path: str | Path) -> Loop:
        """Make a loop from a robot file. It starts on the promoted version, if there is one."""
        settings = load_settings(path)
        return cls(settings, version=starting_version(settings))

    @property
    def version(self) -> str:
        """The version in the model store that runs; empty for the robot file's own model."""
        return self._handover.version

    def offer(self) -> Offer:
        """Compile this loop's version, for a running loop to observe. It takes seconds."""
        return self._handover.offer(feels=self._samples.feels)

    @property
    def settings(self) -> Settings:
        """The settings in force."""
        return self._settings

    @property
    def compiled(self) -> bool:
        """False when the solver runs interpreted, for want of a compiler."""
        return self._driver is None or self._driver.controllers.compiled

    @property
    def rate(self) -> float:
        """Hz at which to tick."""
        rate = self._settings.control.rate
        return rate if self.compiled else min(rate, _INTERPRETED_RATE)

    def reconfigure(self, settings: Settings) -> None:
        """Take new values of the live settings."""
        if fixed := fixed_changes(self._settings, settings):
            raise InputError(f"{fixed[0]} cannot change while running. Edit the file and restart.")
        self._settings = settings
        if self._adapter:
            self._adapter.reconfigure(settings)

    def impose(self, values: Mapping[str, float]) -> None:
        """Replace first guesses by values known from elsewhere, such as a weighed payload."""
        self._applied.impose(values)

    def smooth_with(self, smoother: Smoother) -> None:
        """Tell a smoother of the filter's every step. The decisions stay as they are."""
        self._perception.motion.smoother = smoother

    def arm(self) -> None:
        """Take control once there are readings and a reference."""
        self._supervisor.arm()

    def stop(self, reason: str = DISARMED) -> None:
        """Brake to rest over the next ticks. Driving again takes `arm` and a new reference."""
        if self._supervisor.armed:
            self._mission.clear(reason)
        self._supervisor.stop(reason)

    def observe(self, message: Message) -> None:
        """Take a message. One that makes no sense is dropped and counted."""
        if isinstance(message, Reading):
            self._intake.add(message)
            return
        if isinstance(message, SpeedLimit | Costmap):
            self._intake.drop(message)
            return
        try:
            if isinstance(message, Calibration):
                if message.version in (None, self.version):
                    self._applied.accept(message)
                return
            if isinstance(message, Offer):
                if self._adapter:
                    raise ValueError("an inline adapter stays with its version")
                self._handover.begin(message)
                return
            start = self._mission.set(message)
        except (ValueError, TypeError, OverflowError):
            self._intake.drop(message)
            return
        motion = self._perception.motion
        if isinstance(message, Trajectory) and start is not None and not self._placed:
            if not motion.located:
                motion.place(*start)
            self._placed = True

    def tick(self, now: float) -> Decision:
        """Estimate from what was observed since the last tick, and decide."""
        now, dt = self._advance_clock(now)
        self._commands.delay = self._base.delay(self._applied.values, self._settings)
        readings = self._intake.take(now)
        # A dead sensor says nothing against the robot file. One that seems to drift may.
        dead = set(self._perception.faults.values()) - {"drifting"}
        telling = [] if dead or self._recovery.escape else readings  # Nor do wheels that spin.
        contradiction = self._config_check.contradiction(telling, driving=self._supervisor.driving)
        sample = self._perception.update(now, readings, self._settings)
        self._samples.add(readings, sample)
        if self._handover.busy:
            self._hand_over(dt)
        self._unadapted += dt
        if self._adapter and self._unadapted > 0.95 * _ADAPT_PERIOD:
            self._unadapted = 0.0
            self.observe(self._adapter.update(self.drain_samples()))
        radius = self._perception.motion.radius
        self._applied.advance(dt, radius, adapting=self._settings.adapt.enabled)

        motion, carried = self._perception.motion, self._perception.detector.carried
        self._crumbs.note(motion.mean[POSE], motion.travel, located=motion.located, carried=carried)

        was_armed = self._supervisor.armed
        if self.pause_reason and (skill := self._mission.skill) and skill.state == "running":
            self._mission.clear(self.pause_reason)  # Or it would set off again by surprise.
        fault = self._fault(now) or contradiction or self._get_unstuck(now)
        if self._mission.attentive and not self._recovery.escape:
            ready = was_armed and not (fault or self.pause_reason)
            self._mission.advance(self._moment(now), ready=ready)
        self._supervisor.check(fault, self._mission.idle(now) or self.pause_reason)
        command = self._drive(now, dt)
        if was_armed and not self._supervisor.armed:
            self._mission.clear(self._supervisor.reason)
        return self._decision(now, command)

    def drain_samples(self) -> Array:
        """Return the rows that adaptation has not yet been given."""
        return self._samples.drain()

    def _hand_over(self, dt: float) -> None:
        try:
            if offer := self._handover.advance(dt):
                self._samples.feel(offer.feels)
        except ValueError:
            self._intake.dropped["offer"] += 1

    def _advance_clock(self, now: float) -> tuple[float, float]:
        last = self._now
        if not abs(now) < LARGEST_TIME:
            self.stop("the clock is not a valid time")
            return last or 0.0, 1 / self.rate
        if last is not None and now < last - _TIME_JUMP:
            self.stop("time jumped back")
            self._intake.restart()
            self._perception.restart()
            self._commands.clear()
            last = None
        self._now = now = float(now if last is None else max(now, last))
        return now, 1 / self.rate if last is None else min(now - last, 0.1)

    def _fault(self, now: float) -> str | None:
        """Return why the robot cannot be driven, if so."""
        if self._driver is None:
            return self._settings.command.silence
        if blindness := self._perception.blindness(now, self._settings.safety.sensor_timeout):
            return blindness
        safety = self._settings.safety
        vx, vy, yaw_rate = self._perception.motion.mean[TWIST].tolist()
        share = max(math.hypot(vx, vy) / safety.max_speed, abs(yaw_rate) / safety.max_yaw_rate)
        if self._supervisor.runs_away(share):
            return "the robot speeds up beyond its limits"
        if safety.bounded and now - self._perception.pose_time > _POSE_TIMEOUT:
            return "there is no current pose, which the fence and the keep-out circles need"
        return self._driver.objection

    def _get_unstuck(self, now: float) -> str | None:
        """Let a stuck robot free itself, if it may. Return why it gave up, if it did."""
        recovery, escaping, failure = self._recovery, self._recovery.escape, None
        if self._settings.control.unstuck_speed and self._driver and self._supervisor.driving:
            failure = recovery.advance(self._moment(now), self._mission, self._driver.target)
        else:
            recovery.rest()
        if escaping or recovery.escape:
            self._supervisor.explain(recovery.doing)
        return failure

    def _moment(self, now: float) -> Moment:
        motion = self._perception.motion
        state = motion.state()
        return Moment(
            now=now,
            pose=state[POSE],
            twist=state[TWIST],
            wheel_speeds=state[WHEELS],
            slip=motion.wheels.slip,
            regime=self._perception.regime(now),
            located=motion.located,
            crumbs=self._crumbs,
            base=self._base,
            model=self._applied.model(),
            settings=self._settings,
        )

    def _drive(self, now: float, dt: float) -> Array | None:
        driver, motion, settings = self._driver, self._perception.motion, self._settings
        if driver is None or self._supervisor.mode == "shadow":
            return None
        state, regime = motion.state(), self._perception.regime(now)
        if regime is Regime.UNKNOWN:
            settings = without_gyro(settings, self._base, self._applied)
        measured = now if motion.time is None else motion.time
        acts, model = now + self._commands.delay, self._applied.model()
        read = now - max(self._perception.wheel_times) < settings.safety.sensor_timeout
        situation = Situation(now, dt, acts, measured, state, read, regime, model, settings)
        if not self._supervisor.driving:
            command = driver.halt(situation, armed=self._supervisor.armed)
            if driver.stopping.failed and command is not None:
                self._supervisor.stop(BACKWARDS, always=True)
            return command
        self._placed = True
        reference = self._recovery.escape or self._mission.reference(
            situation.state[POSE], settings
        )
        driver.controllers.delay_doubt = doubt = self._applied.uncertainty("command_delay")
        speed = reference.speed if isinstance(reference, Steady) else None
        self._applied.disturbance.heed(None if self._base.takes_torque else speed, doubt)
        command, failure = driver.follow(situation, reference)
        self._supervisor.report(failure, dt, self._perception.faults)
        return command

    def _decision(self, now: float, command: Array | None) -> Decision:
        perception, applied, driver = self._perception, self._applied, self._driver
        motion, detector = perception.motion, perception.detector
        state = motion.state()
        x, y, yaw, vx, vy, yaw_rate = state[:6].tolist()
        age = 0.0 if motion.time is None else min(now - motion.time, _LONGEST_PREDICTION)
        cos, sin = age * math.cos(yaw), age * math.sin(yaw)
        pose = x + cos * vx - sin * vy, y + sin * vx + cos * vy, yaw + age * yaw_rate
        return Decision(
            time=now,
            command=None if command is None else (command / self._command_scales)[self._order],
            mode=self._supervisor.mode,
            reason=self._supervisor.reason,
            limited=driver is not None and driver.limited,
            regime=perception.regime(now),
            state=State(*pose, vx, vy, yaw_rate, np.sqrt(motion.covariance.diagonal()[:6])),
            odometry=perception.odometry(now),
            wheels=Wheels(
                state[WHEELS],
                perception.torques,
                motion.wheels.slip,
                detector.slip.slipping,
            ),
            contact=detector.contact.acceleration,
            parameters=applied.estimates | perception.estimates(),
            applied=applied.by_name(),
            prediction_error=applied.prediction_error,
            terrain=applied.terrain,
            familiarity=applied.familiarity,
            skill=self._mission.skill,
            armed=self._supervisor.armed,
            located=motion.located,
            plan=driver.plan if driver else None,
            target=driver.target if driver else None,
            faults=perception.faults,
            dropped=dict(self._intake.dropped),
        )
