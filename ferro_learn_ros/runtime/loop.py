"""The whole online loop. It knows no ROS and no clock, so a bag reproduces a field fault."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from ferro_learn_ros.calibrate.command_delay import DelayEstimator
from ferro_learn_ros.control.disturbance_observer import DisturbanceObserver
from ferro_learn_ros.control.reference.obstacles import Obstacles
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import (
    Array,
    Calibration,
    Command,
    Costmap,
    Message,
    Offer,
    Reading,
    Reference,
    SpeedLimit,
)
from ferro_learn_ros.core.names import Mode, Regime
from ferro_learn_ros.core.physics import finite
from ferro_learn_ros.core.reasons import DISARMED
from ferro_learn_ros.core.robot_file import load_settings
from ferro_learn_ros.core.settings import Settings, fixed_changes
from ferro_learn_ros.estimate.wheel_reader import WheelReading
from ferro_learn_ros.runtime.applied_parameters import AppliedParameters
from ferro_learn_ros.runtime.authority import Authority
from ferro_learn_ros.runtime.checks.config_check import ConfigCheck
from ferro_learn_ros.runtime.checks.timing import ReadingPeriod, TickClock
from ferro_learn_ros.runtime.command_history import CommandHistory
from ferro_learn_ros.runtime.controllers import ControlInputs
from ferro_learn_ros.runtime.decision import Decision, State, Wheels
from ferro_learn_ros.runtime.driver import Driver
from ferro_learn_ros.runtime.handover import Handover
from ferro_learn_ros.runtime.input_validation import CheckedReading, InputValidator
from ferro_learn_ros.runtime.model_version import starting_version
from ferro_learn_ros.runtime.perception import Perception
from ferro_learn_ros.runtime.sample_queue import SampleQueue
from ferro_learn_ros.runtime.speed_limits import SlipperyPlaces, safe_speed, without_gyro
from ferro_learn_ros.skills.interface import SkillContext
from ferro_learn_ros.skills.path_history import PathHistory
from ferro_learn_ros.store.folder import load_robot_model
from ferro_learn_ros.store.versions import with_version
from ferro_learn_ros.templates.vehicle import POSE, TWIST, WHEELS

_INTERPRETED_RATE = 50.0
_ADAPT_PERIOD = 0.1
"""s between inline updates."""
_LONGEST_PREDICTION = 0.5
"""s beyond the newest reading for which the model may stand in for the sensors."""


class Loop:
    """Call `observe` with every message, and `tick` at `rate`."""

    def __init__(self, settings: Settings, *, adapt_inline: bool = True, version: str = "") -> None:
        """Without `adapt_inline`, let a `HotSwapper` serve it, or an `Adapter` take its samples.

        A `version` in the model store replaces `control.model`.
        """
        self._settings, settings = settings, with_version(settings, version)
        model = load_robot_model(settings)
        base = self._base = model.base
        self._validator = InputValidator(settings)
        self._config_check = ConfigCheck(settings.robot, self._validator)
        self._command_scales = np.array(settings.command_scales)
        self._applied = AppliedParameters(base, model.stds)
        self._samples = SampleQueue(
            settings.robot.wheel_radius, spectra=model.auxiliary.reads_spectra
        )
        self._commands = CommandHistory(base)
        self._perception = Perception(base, self._applied, self._commands, settings)
        self._perception.estimator.seed(model.sensors)
        self._path_history = PathHistory(base.vehicle.size / 2)
        commanding = not settings.command.silence
        observer = self._applied.disturbance
        self._driver = Driver(model, self._commands, observer, settings) if commanding else None
        self._clock, self._wheel_period = TickClock(), ReadingPeriod()
        self._authority = Authority(self._perception, self._clock, self._context, settings)
        self._slippery = SlipperyPlaces(settings)
        self._supervisor, self._mission = self._authority.supervisor, self._authority.mission
        self._delay = (
            DelayEstimator(base.vehicle, settings.command_delay) if base.takes_torque else None
        )
        self._adapter = None
        if adapt_inline:
            from ferro_learn_ros.runtime.adapter import Adapter  # `control` is spared its SciPy.

            self._adapter = Adapter(settings, model)
        self._order = settings.command_order
        kernels = self._commands.kernels + (
            self._driver.controllers.kernels if self._driver else []
        )
        self._handover = Handover(version, self._applied, kernels)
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
        return self._handover.offer(reads_spectra=self._samples.has_spectra)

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
        before, self._settings = self._settings, settings
        if _pace(before) != _pace(settings):
            self._mission.replan()
        if self._adapter:
            self._adapter.reconfigure(settings)

    def impose(self, values: Mapping[str, float]) -> None:
        """Replace first guesses by values known from elsewhere, such as a weighed payload."""
        self._perception.estimator.seed(values)
        sensors = self._perception.estimates().keys() - self._applied.estimates.keys()
        self._applied.impose({name: values[name] for name in values.keys() - sensors})

    def arm(self) -> None:
        """Take control once there are readings and a reference."""
        if self._driver:
            self._driver.checks.retry()
        self._supervisor.arm()

    def stop(self, reason: str = DISARMED) -> None:
        """Brake to rest, and hold there. Driving again takes `arm`, and then a new reference."""
        self._authority.stop(reason)

    def observe(self, message: Message) -> None:
        """Take a message. One that makes no sense is dropped and counted."""
        if isinstance(message, Reading):
            self._validator.add(message)
            if isinstance(message, Command) and not message.relayed:
                self._authority.other_publisher.heard = True
            return
        try:
            self._take(message)
        except (ValueError, TypeError, OverflowError):
            self._validator.drop(message)

    def tick(self, now: float) -> Decision:
        """Estimate from what was observed since the last tick, and decide."""
        now = self._advance_clock(now)
        contradiction = self._estimate(now)
        new_wheels = self._wheel_period.add(max(self._perception.wheel_times), now)
        if self._driver is None:
            self._authority.watch(self._settings.command.silence)
            return self._decision(now, None)
        inputs = self._control_inputs(now)
        if new_wheels:
            self._driver.observe(inputs)
        command = self._authority.command(self._driver, inputs, contradiction, self.pause_reason)
        self._placed |= self._supervisor.driving
        return self._decision(now, command)

    def drain_samples(self) -> Array:
        """Return the rows that adaptation has not yet been given."""
        return self._samples.drain()

    def _hand_over(self, dt: float) -> None:
        try:
            if offer := self._handover.advance(dt):
                self._samples.want_spectra(offer.feels)
        except ValueError:
            self._validator.dropped["offer"] += 1

    def _take(self, message: Reference | SpeedLimit | Costmap | Calibration | Offer) -> None:
        if isinstance(message, Calibration):
            if message.version in (None, self.version):
                new_ground = message.terrain != self._applied.terrain
                self._applied.accept(message)
                separation = message.parameters.get("wheel_separation")
                self._perception.recall(separation, new_ground=new_ground)
        elif isinstance(message, Offer):
            if self._adapter:
                raise ValueError("an inline adapter stays with its version")
            self._handover.begin(message)
        elif isinstance(message, SpeedLimit):
            if not (0 <= message.share <= 1 and (message.speed or 0.0) >= 0):
                raise ValueError("a limit out of range")
            self._authority.speed_limit = message
        elif isinstance(message, Costmap):
            self._authority.obstacles = Obstacles.of(message, self._settings.robot)
        elif (start := self._mission.set(message)) is not None and not self._placed:
            # Without a localiser, the robot stands where its first trajectory starts.
            if not (self._perception.motion.located or self._settings.topics.pose):
                self._perception.motion.place(*start)
            self._placed = True

    def _advance_clock(self, now: float) -> float:
        clock = self._clock
        now = clock.advance(now, self.rate)
        if clock.invalid:
            self.stop("the clock is not a valid time")
        elif clock.jumped_back:
            self.stop("time jumped back")
            self._validator.restart()
            self._perception.restart()
            self._commands.clear()
        elif clock.jumped_ahead and self._supervisor.mode is not Mode.SHADOW:
            if self._supervisor.driving:
                self.stop("time jumped ahead")
            # The watchdog may have braked meanwhile, and wheels that now stand are not frozen.
            self._perception.restart()
        return now

    def _estimate(self, now: float) -> str | None:
        """Take the readings, and adapt. Return what contradicts the robot file, if anything."""
        perception, dt, driving = self._perception, self._clock.dt, self._supervisor.driving
        self._commands.delay = self._command_delay()
        readings = self._validator.take(now)
        # A dead sensor says nothing against the robot file. One that seems to drift may.
        dead = set(perception.faults.values()) - {"drifting"}
        escaping = self._authority.recovery.escape  # Nor do wheels that spin.
        informative = [] if dead or escaping else readings
        contradiction = self._config_check.contradiction(informative, driving=driving)
        sample = perception.update(now, readings, self._settings)
        if sample and self._driver and self._driver.checks.hold.held:
            sample = replace(sample, regime=Regime.STUCK)  # from which nothing is learned
        self._samples.add(readings, sample)
        if self._handover.busy:
            self._hand_over(dt)
        self._unadapted += dt
        if self._adapter and self._unadapted > 0.95 * _ADAPT_PERIOD:
            self._unadapted = 0.0
            self.observe(self._adapter.update(self.drain_samples()))
        motion = perception.motion
        self._applied.advance(dt, motion.radius, adapting=self._settings.adapt.enabled)

        pose, carried = motion.mean[POSE], perception.detector.carried
        self._path_history.note(pose, motion.travel, located=motion.located, carried=carried)
        if self._delay:
            self._learn_delay(self._delay, now, readings)
        return contradiction

    def _learn_delay(
        self, delay: DelayEstimator, now: float, readings: list[CheckedReading]
    ) -> None:
        faults = self._perception.faults
        failed = faults and faults.keys() & self._settings.robot.wheel_names
        held = self._driver is not None and self._driver.checks.hold.stopped_dead
        if failed or held or self._perception.regime(now) not in DisturbanceObserver.regimes:
            delay.skip()
            return
        for each in readings:
            if isinstance(each, WheelReading) and finite(each.speeds):
                delay.add(each.time, each.speeds, self._commands.integrals)

    def _command_delay(self) -> float:
        stated = self._base.delay(self._applied.values, self._settings)
        return self._delay.instead_of(stated) if self._delay else stated

    def _context(self) -> SkillContext:
        motion, now = self._perception.motion, self._clock.now or 0.0
        state = motion.mean
        return SkillContext(
            now=now,
            pose=state[POSE],
            twist=state[TWIST],
            wheel_speeds=state[WHEELS],
            slip=motion.slip,
            regime=self._perception.regime(now),
            located=motion.located,
            path_history=self._path_history,
            base=self._base,
            model=self._applied.model(),
            settings=self._settings,
        )

    def _control_inputs(self, now: float) -> ControlInputs:
        perception, settings = self._perception, self._settings
        motion, regime = perception.motion, perception.regime(now)
        if regime is Regime.UNKNOWN:
            separation = (self._applied.estimates | perception.estimates())["wheel_separation"]
            settings = without_gyro(settings, self._base, abs(separation.value) + 1e-9)
        period = max(self._wheel_period.period, self._clock.dt)
        age = now - max(perception.wheel_times)
        recent = age < max(settings.safety.sensor_timeout, 2 * period)
        if self._delay:
            delay_std = self._delay.margin(self._commands.delay)
        else:
            delay_std = self._applied.uncertainty("command_delay")
        return ControlInputs(
            now=now,
            dt=self._clock.dt,
            acts=now + self._commands.delay,
            measured=now if motion.time is None else motion.time,
            state=motion.mean,
            wheel_speeds=perception.estimator.wheel_speeds,
            wheels_read=recent and not self._wheel_period.overdue(now),
            wheel_latency=self._wheel_period.latency,
            wheel_period=period,
            regime=regime,
            slope=motion.apparent_slope,
            pose_std=perception.estimator.filter.pose_noise[0].std,
            pivot=motion.pivot,
            model=self._applied.model(),
            delay_std=delay_std,
            settings=settings,
        )

    def _decision(self, now: float, command: Array | None) -> Decision:
        perception, applied, driver = self._perception, self._applied, self._driver
        motion, detector = perception.motion, perception.detector
        state = motion.mean
        age = 0.0 if motion.time is None else min(now - motion.time, _LONGEST_PREDICTION)
        parameters, in_use = applied.estimates | perception.estimates(), applied.by_name()
        if self._delay:
            parameters["command_delay"] = self._delay.estimate
            in_use["command_delay"] = self._commands.delay
        base, regime = State(*motion.of_base(age), motion.std), perception.regime(now)
        friction = min(applied.grip.friction.tolist())
        friction = self._slippery.update(now, base, friction, slipping=regime is Regime.SLIP)
        return Decision(
            time=now,
            command=None if command is None else (command / self._command_scales)[self._order],
            mode=self._supervisor.mode,
            reason=self._supervisor.reason,
            limited=driver is not None and driver.limited,
            regime=regime,
            state=base,
            odometry=perception.odometry(now),
            wheels=Wheels(
                state[WHEELS],
                perception.torques,
                motion.slip,
                detector.slipping,
            ),
            residuals=perception.estimator.residuals(),
            contact=detector.contact.acceleration,
            parameters=parameters,
            applied=in_use,
            prediction_error=applied.prediction_error,
            terrain=applied.terrain,
            familiarity=applied.familiarity,
            skill=self._mission.skill,
            armed=self._supervisor.armed,
            arrived=self._mission.arrived and driver is not None and driver.resting,
            located=motion.located,
            safe_speed=safe_speed(self._settings, friction, in_use["mass"]),
            plan=driver.plan if driver else None,
            target=driver.target if driver else None,
            faults=perception.faults,
            dropped=dict(self._validator.dropped),
        )


def _pace(settings: Settings) -> tuple[float, ...]:
    """Return the live settings by which routes are timed."""
    control, safety = settings.control, settings.safety
    return control.cruise_speed, control.acceleration, safety.max_speed, safety.max_yaw_rate
