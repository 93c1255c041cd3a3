"""Makes the command that the supervisor's mode calls for."""

from __future__ import annotations

import math
from collections import deque

import numpy as np

from ferro_learn_ros.control.actuation import actuation_for
from ferro_learn_ros.control.disturbance_observer import DisturbanceObserver
from ferro_learn_ros.control.drift_observer import DriftObserver
from ferro_learn_ros.control.reference.obstacles import Obstacles
from ferro_learn_ros.control.reference.targets import Horizon, Reference, Steady, Target
from ferro_learn_ros.control.safety.safety_filter import Limits
from ferro_learn_ros.control.wheel_servo import Torques
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import blend, finite
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.runtime.checks.control_checks import ControlChecks
from ferro_learn_ros.runtime.command_history import CommandHistory
from ferro_learn_ros.runtime.controllers import Controllers, Situation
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
    def objection(self) -> str | None:
        """Why the safety filter wants a stop, if it does."""
        return self._filter.objection

    @property
    def resting(self) -> bool:
        """Whether the brake has brought the robot to rest."""
        return self._stopping and self.stopping.resting

    def observe(self, situation: Situation) -> None:
        """Take a state that has new wheel readings, and find what the model lacked."""
        time, state, observer = situation.measured, situation.state, self._observer
        self._drift.pivot = situation.pivot
        last, self._observed, self._guessed = self._observed, (time, state), None
        if not situation.settings.control.estimate_disturbance:
            observer.reset()
            self._drift.reset()
        elif last and 1e-4 < (dt := time - last[0]) < _LONGEST_INTERVAL:
            if situation.regime in observer.regimes and self._commands.covers(last[0], time):
                predicted = self._commands.predict(last[1], last[0], time, situation.model)
                if finite(predicted):
                    observer.update(predicted, state, dt, situation.model[: self._parameters])
                    self._drift.update(last[1], predicted, state, dt, situation.pose_std)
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
        situation: Situation,
        reference: Reference,
        speed_limit: float,
        share: float,
        obstacles: Obstacles | None,
    ) -> Target:
        """Return this tick's target, and check how the robot is doing against it."""
        checks, settings, state = self.checks, situation.settings, situation.state
        self._expected = expected = self._predicted(situation)
        latency = self._transport_delay(situation) + (situation.wheel_period + situation.dt) / 2
        most = min(
            self.actuation.most_bandwidth(latency + 2 * self._margin(situation)),
            settings.control.bandwidth,
        )
        bandwidth = self.controllers.tune(situation, checks.bandwidth_share * most)
        self._observer.slow_to(most / settings.control.bandwidth)
        twist = self._unbiased(situation, expected[TWIST])
        horizon = Horizon(
            situation.acts,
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
        target = self.controllers.target(situation, reference, horizon, expected)
        response = self.actuation.response_time + 2 * latency
        commanded = isinstance(reference, Steady)
        if isinstance(target, Torques) or (commanded and self._filter.fenced):
            checks.excuse()
        checks.update(situation.now, situation.dt, target, state, response, situation.regime)
        passes = commanded and (
            checks.blocked or (checks.hold.held and not checks.hold.stopped_dead)
        )
        self.passed_on = self.actuation.passed_on(target) if passes else None
        if commanded and self.passed_on is None:
            # A velocity command has no governor, so this is how a held robot resumes.
            acceleration = settings.control.acceleration
            self._resuming += acceleration * situation.dt
            if checks.hold.held:
                self._resuming = math.hypot(*twist[:2].tolist()) + acceleration / bandwidth
            target = target.slowed_to(self._resuming)
        return target

    def follow(self, situation: Situation, target: Target) -> tuple[Array, str | None]:
        """Return a command for the target of `aim`, and the reason if the fallback made it."""
        controllers, self._released = self.controllers, False
        if target.rests:
            command = self._stop(situation)
            if command is None:
                command = self.actuation.idle(situation.state[WHEELS] * (not self.stopping.failed))
            self.target = target.poses
            return self._note(situation.now, command), None
        self._stopping, self.target = False, (target.asked or target).poses
        self._observer.heed(target, situation.delay_std)
        limits = self._limits(situation, target)
        wanted = target.torques if isinstance(target, Torques) else self.passed_on
        failure, controlled = None, wanted is None
        if wanted is None:
            poses, twists = self._drift.compensated(target, self._expected[2])
            bounded = Target(poses, twists, target.holds_pose, target.plain, top_speed=limits.speed)
            wanted, failure = controllers.command(situation, bounded, self._expected)
        else:
            controllers.reset()
        command = self._filtered(wanted, situation, limits)
        self.actuation.note(command, situation.dt)
        self.plan, self.limited = controllers.plan, command is not wanted
        if self.limited:
            controllers.limited(command - wanted)
        elif controlled and not self.checks.hold.held:
            controllers.learn(situation, target, command)
        return self._note(situation.now, command), failure

    def halt(self, situation: Situation) -> Array | None:
        """Return commands until the robot rests and for as long as it needs them, else None."""
        self.target, self._resuming = None, math.inf
        command = None if self._released else self._stop(situation)
        return None if command is None else self._note(situation.now, command)

    def give_way(self, *, for_good: bool) -> None:
        """Leave the base to another publisher. Unless `for_good`, a stop is finished afterwards."""
        self._released |= for_good or self.resting
        self._stopping, self._last = False, 0 * self._last
        self.plan, self.target, self.limited = None, None, False

    def _stop(self, situation: Situation) -> Array | None:
        period = min(situation.wheel_period, _LONGEST_INTERVAL)
        self.stopping.lag = self._transport_delay(situation) + period + situation.dt
        followed = self.checks.followed
        self.stopping.wiring_proven, self.stopping.wiring_suspect = all(followed), not any(followed)
        if not self._stopping:
            self.controllers.reset()
            self._filter.reset()
            self.plan, self.limited, self._stopping = None, False, True
            self.actuation.begin_stop(situation.model, situation.slope)
        speeds = situation.state[WHEELS]
        if self._observed and not situation.wheels_read:
            # Braking past rest drives the robot backwards, so the lower of two guesses counts.
            most = self._guess(situation, *self._observed)[WHEELS]
            felt = situation.now - situation.measured <= _FRESH + period
            speeds = np.clip(speeds, np.minimum(most, 0.0), np.maximum(most, 0.0)) if felt else most
        return self.stopping.command(
            speeds, self._last, situation.dt, measured=situation.wheels_read
        )

    def _guess(self, situation: Situation, time: float, state: Array) -> Array:
        """Carry the last state that the wheels told on by the model."""
        if self._guessed and self._guessed[0] <= situation.acts:
            time, state = self._guessed
        model = self.actuation.blind_model(situation.model)
        state = self._commands.predict(state, time, situation.acts, model)
        self._guessed = situation.acts, state
        return state

    def _note(self, now: float, command: Array) -> Array:
        self._commands.add(now, command)
        self._last = command
        return command

    def _predicted(self, situation: Situation) -> Array:
        """Return the state in which this tick's command will find the robot."""
        state, start = situation.state, situation.measured
        expected = self._commands.predict(state, start, situation.acts, situation.model)
        return expected if finite(expected) else state

    def _unbiased(self, situation: Situation, twist: Array) -> Array:
        """Return a predicted twist, less the error that such predictions have lately had.

        The model takes it that the commands on their way will act, though the robot is held.
        """
        predictions, due = self._predictions, None
        while predictions and not situation.measured < predictions[0][0] <= situation.acts:
            due = predictions.popleft()
        if due and abs(due[0] - situation.measured) < _FRESH:
            share = blend(max(situation.dt, situation.wheel_period / 2), _BIAS_TIME)
            self._bias = self._bias + share * (due[1] - situation.state[TWIST] - self._bias)
        predictions.append((situation.acts, twist))
        return twist - self._bias

    def _transport_delay(self, situation: Situation) -> float:
        """Return the s that the wheels' readings and the commands spend on their way."""
        return min(situation.wheel_latency, _LONGEST_INTERVAL) + self._commands.delay

    def _margin(self, situation: Situation) -> float:
        """Return the s by which commands may act later than the model has it."""
        return situation.delay_std * self.actuation.wary

    def _limits(self, situation: Situation, target: Target) -> Limits:
        checks, lag = (
            self.checks,
            max(situation.acts - situation.measured + self._margin(situation), 1e-3),
        )
        speed = max(_OVERSPEED * target.top_speed, _LEAST_SPEED)
        stopped_dead = checks.hold.stopped_dead and self.passed_on is None
        return Limits(
            situation.settings.safety, speed, lag, situation.dt, checks.hold.held, stopped_dead
        )

    def _filtered(self, command: Array, situation: Situation, limits: Limits) -> Array:
        state, measured, mean = situation.state, situation.measured, self._commands.mean
        since = self._filter.measured
        if since is None or measured > since:
            self._filter.measure(measured, state, mean(since or measured - situation.dt, measured))
        pending = mean(measured, max(situation.acts, measured + 1e-3))
        if math.isnan(pending[0]):
            pending = 0 * command
        return self._filter.apply(command, state, pending, limits)
