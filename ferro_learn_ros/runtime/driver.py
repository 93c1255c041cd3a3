"""Makes the command that the supervisor's mode calls for."""

from __future__ import annotations

import math
from collections import deque

import numpy as np

from ferro_learn_ros.control.actuation import actuation_for
from ferro_learn_ros.control.disturbance_observer import DisturbanceObserver
from ferro_learn_ros.control.drift_observer import DriftObserver
from ferro_learn_ros.control.reference.obstacles import Obstacles
from ferro_learn_ros.control.reference.targets import (
    HorizonStart,
    Reference,
    Target,
    VelocityReference,
)
from ferro_learn_ros.control.safety.safety_filter import Limits
from ferro_learn_ros.control.wheel_servo import Torques
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import blend, finite
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.runtime.checks.control_checks import ControlChecks
from ferro_learn_ros.runtime.command_history import CommandHistory
from ferro_learn_ros.runtime.controllers import ControlInputs, Controllers
from ferro_learn_ros.store.robot import RobotModel
from ferro_learn_ros.templates.vehicle import POSE, TWIST, WHEELS

_OVERSPEED, _LEAST_SPEED = 1.075, 0.1
"""The multiple of the asked speed that the robot may reach, and the m/s that it always may."""
_FRESH = 0.03
"""s within which a state counts as current."""
_BIAS_TIME = 0.2
"""s over which the predictions' error is averaged."""
_LONGEST_INTERVAL = 0.35
"""s between wheel readings, beyond which their difference means nothing."""


class Driver:
    """A controller between the governor and the safety filter; or else the brake."""

    def __init__(
        self,
        model: RobotModel,
        commands: CommandHistory,
        observer: DisturbanceObserver,
        settings: Settings,
    ) -> None:
        self.actuation = actuation = actuation_for(model.base, settings)
        self.controllers = Controllers(model, actuation.mpc, settings)
        self.checks = ControlChecks(model.base.vehicle.size / 2)
        self.stopping, self._filter = actuation.stopping, actuation.safety_filter
        self._commands, self._observer = commands, observer
        self._drift = DriftObserver(model.base.vehicle.drive)
        self._last = np.zeros(len(model.base.system.inputs))
        """Our own last command. The history also holds others', which no filter has passed."""
        self._parameters = len(model.base.system.parameters)
        self._stopping = self._released = False
        self._observed: tuple[float, Array] | None = None
        self._guessed: tuple[float, Array] | None = None
        self._expected = np.zeros(len(model.base.system.states))
        self._predictions: deque[tuple[float, Array]] = deque(maxlen=256)
        self._bias, self._resuming = np.zeros(3), math.inf
        self.plan: Array | None = None
        self.target: Array | None = None
        self.passed_on: Array | None = None
        """A velocity command that the base gets as it is, while something holds the robot back."""
        self.limited = False
        """Whether the safety filter changed the last command."""

    @property
    def stop_reason(self) -> str | None:
        """Why the safety filter wants a stop, if it does."""
        return self._filter.stop_reason

    @property
    def resting(self) -> bool:
        """Whether the brake has brought the robot to rest."""
        return self._stopping and self.stopping.resting

    def observe(self, inputs: ControlInputs) -> None:
        """Take a state that has new wheel readings, and update the disturbance observers."""
        time, state, observer = inputs.measured, inputs.state, self._observer
        self._drift.pivot = inputs.pivot
        last, self._observed, self._guessed = self._observed, (time, state), None
        if not inputs.settings.control.estimate_disturbance:
            observer.reset()
            self._drift.reset()
        elif last and 1e-4 < (dt := time - last[0]) < _LONGEST_INTERVAL:
            if inputs.regime in observer.regimes and self._commands.covers(last[0], time):
                predicted = self._commands.predict(last[1], last[0], time, inputs.model)
                if finite(predicted):
                    observer.update(predicted, state, dt, inputs.model[: self._parameters])
                    self._drift.update(last[1], predicted, state, dt, inputs.pose_std)
            else:
                observer.fade(dt)
                self._drift.fade(dt)
            checks = self.checks
            observer.bound(
                dt,
                stalled=checks.hold.stalled or checks.hold.stopped_dead,
                under_way=checks.hold.under_way,
            )

    def aim(
        self,
        inputs: ControlInputs,
        reference: Reference,
        speed_limit: float,
        share: float,
        obstacles: Obstacles | None,
    ) -> Target:
        """Return this tick's target, and check how the robot is doing against it."""
        checks, settings, state = self.checks, inputs.settings, inputs.state
        self._expected = expected = self._predicted(inputs)
        latency = self._transport_delay(inputs) + (inputs.wheel_period + inputs.dt) / 2
        most = min(
            self.actuation.most_bandwidth(latency + 2 * self._margin(inputs)),
            settings.control.bandwidth,
        )
        bandwidth = self.controllers.tune(inputs, checks.bandwidth_share * most)
        self._observer.slow_to(most / settings.control.bandwidth)
        twist = self._unbiased(inputs, expected[TWIST])
        horizon = HorizonStart(
            inputs.acts,
            expected[POSE],
            twist,
            settings,
            bandwidth,
            speed_limit,
            share,
            obstacles,
            held=checks.hold.held or checks.hold.stalled,
            measured_yaw_rate=float(state[TWIST][2]),
        )
        target = self.controllers.target(inputs, reference, horizon, expected)
        response = self.actuation.response_time + 2 * latency
        commanded = isinstance(reference, VelocityReference)
        if isinstance(target, Torques) or (commanded and self._filter.fenced):
            checks.reset_timers()
        checks.update(inputs.now, inputs.dt, target, state, response, inputs.regime)
        passes = commanded and (
            checks.blocked or (checks.hold.held and not checks.hold.stopped_dead)
        )
        self.passed_on = self.actuation.passed_on(target) if passes else None
        if commanded and self.passed_on is None:
            # A velocity command has no governor, so this is how a held robot resumes.
            acceleration = settings.control.acceleration
            self._resuming += acceleration * inputs.dt
            if checks.hold.held:
                self._resuming = math.hypot(*twist[:2].tolist()) + acceleration / bandwidth
            target = target.slowed_to(self._resuming)
        return target

    def follow(self, inputs: ControlInputs, target: Target) -> tuple[Array, str | None]:
        """Return a command for the target of `aim`, and the reason if the fallback made it."""
        controllers, self._released = self.controllers, False
        if target.rests:
            command = self._stop(inputs)
            if command is None:
                command = self.actuation.idle(inputs.state[WHEELS] * (not self.stopping.failed))
            self.target = target.poses
            return self._record(inputs.now, command), None
        self._stopping, self.target = False, (target.asked or target).poses
        self._observer.set_target(target, inputs.delay_std)
        limits = self._limits(inputs, target)
        wanted = target.torques if isinstance(target, Torques) else self.passed_on
        failure, controlled = None, wanted is None
        if wanted is None:
            poses, twists = self._drift.compensated(target, self._expected[2])
            bounded = Target(poses, twists, target.holds_pose, target.plain, top_speed=limits.speed)
            wanted, failure = controllers.command(inputs, bounded, self._expected)
        else:
            controllers.reset()
        command = self._filtered(wanted, inputs, limits)
        self.actuation.add_command(command, inputs.dt)
        self.plan, self.limited = controllers.plan, command is not wanted
        if self.limited:
            controllers.limited(command - wanted)
        elif controlled and not self.checks.hold.held:
            controllers.learn(inputs, target, command)
        return self._record(inputs.now, command), failure

    def halt(self, inputs: ControlInputs) -> Array | None:
        """Return commands until the robot rests and for as long as it needs them, else None."""
        self.target, self._resuming = None, math.inf
        command = None if self._released else self._stop(inputs)
        return None if command is None else self._record(inputs.now, command)

    def give_way(self, *, for_good: bool) -> None:
        """Leave the base to another publisher. Unless `for_good`, a stop is finished afterwards."""
        self._released |= for_good or self.resting
        self._stopping, self._last = False, 0 * self._last
        self.plan, self.target, self.limited = None, None, False

    def _stop(self, inputs: ControlInputs) -> Array | None:
        period = min(inputs.wheel_period, _LONGEST_INTERVAL)
        self.stopping.lag = self._transport_delay(inputs) + period + inputs.dt
        followed = self.checks.followed
        self.stopping.wiring_proven, self.stopping.wiring_suspect = all(followed), not any(followed)
        if not self._stopping:
            self.controllers.reset()
            self._filter.reset()
            self.plan, self.limited, self._stopping = None, False, True
            self.actuation.begin_stop(inputs.model, inputs.slope)
        speeds = inputs.wheel_speeds
        if self._observed and not inputs.wheels_read:
            # Braking past rest drives the robot backwards, so the lower of two guesses counts.
            most = self._guess(inputs, *self._observed)[WHEELS]
            fresh = inputs.now - inputs.measured <= _FRESH + period
            speeds = (
                np.clip(speeds, np.minimum(most, 0.0), np.maximum(most, 0.0)) if fresh else most
            )
        return self.stopping.command(speeds, self._last, inputs.dt, measured=inputs.wheels_read)

    def _guess(self, inputs: ControlInputs, time: float, state: Array) -> Array:
        """Carry the last measured state on by the model."""
        if self._guessed and self._guessed[0] <= inputs.acts:
            time, state = self._guessed
        model = self.actuation.blind_model(inputs.model)
        state = self._commands.predict(state, time, inputs.acts, model)
        self._guessed = inputs.acts, state
        return state

    def _record(self, now: float, command: Array) -> Array:
        self._commands.add(now, command)
        self._last = command
        return command

    def _predicted(self, inputs: ControlInputs) -> Array:
        """Return the state in which this tick's command will find the robot."""
        state, start = inputs.state, inputs.measured
        expected = self._commands.predict(state, start, inputs.acts, inputs.model)
        return expected if finite(expected) else state

    def _unbiased(self, inputs: ControlInputs, twist: Array) -> Array:
        """Return a predicted twist, less the error that such predictions have lately had.

        The model takes it that the commands on their way will act, though the robot is held.
        """
        predictions, due = self._predictions, None
        while predictions and not inputs.measured < predictions[0][0] <= inputs.acts:
            due = predictions.popleft()
        if due and abs(due[0] - inputs.measured) < _FRESH:
            share = blend(max(inputs.dt, inputs.wheel_period / 2), _BIAS_TIME)
            self._bias = self._bias + share * (due[1] - inputs.state[TWIST] - self._bias)
        predictions.append((inputs.acts, twist))
        return twist - self._bias

    def _transport_delay(self, inputs: ControlInputs) -> float:
        """Return the s that the wheels' readings and the commands spend on their way."""
        return min(inputs.wheel_latency, _LONGEST_INTERVAL) + self._commands.delay

    def _margin(self, inputs: ControlInputs) -> float:
        """Return the s by which commands may act later than the model has it."""
        return inputs.delay_std * self.actuation.cautious

    def _limits(self, inputs: ControlInputs, target: Target) -> Limits:
        checks, lag = (
            self.checks,
            max(inputs.acts - inputs.measured + self._margin(inputs), 1e-3),
        )
        speed = max(_OVERSPEED * target.top_speed, _LEAST_SPEED)
        stopped_dead = checks.hold.stopped_dead and self.passed_on is None
        return Limits(inputs.settings.safety, speed, lag, inputs.dt, checks.hold.held, stopped_dead)

    def _filtered(self, command: Array, inputs: ControlInputs, limits: Limits) -> Array:
        state, measured, mean = inputs.state, inputs.measured, self._commands.mean
        since = self._filter.measured
        if since is None or measured > since:
            self._filter.measure(measured, state, mean(since or measured - inputs.dt, measured))
        pending = mean(measured, max(inputs.acts, measured + 1e-3))
        if math.isnan(pending[0]):
            pending = 0 * command
        return self._filter.apply(command, state, pending, limits)
