"""Makes the command that the supervisor's mode calls for."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ferro_learn_ros.control.reference.targets import Reference
from ferro_learn_ros.control.safety.stopping import Stopping
from ferro_learn_ros.control.safety.torque_filter import SafetyFilter
from ferro_learn_ros.control.safety.velocity_filter import VelocityFilter
from ferro_learn_ros.control.wheel_servo import Torques
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.runtime.command_history import CommandHistory
from ferro_learn_ros.runtime.controllers import Controllers, Situation
from ferro_learn_ros.store.robot import RobotModel
from ferro_learn_ros.templates.vehicle import WHEELS, Vehicle

_FRESH = 0.03
"""s. The brake acts on a measured state that is this new, and else on the model's prediction."""


class Driver:
    """A controller behind the safety filter; or else the brake."""

    def __init__(self, model: RobotModel, commands: CommandHistory, settings: Settings) -> None:
        base = model.base
        torque = base.takes_torque
        self.controllers = Controllers(model, settings)
        self._filter = SafetyFilter(settings) if torque else VelocityFilter(settings)
        self.stopping = Stopping(settings)
        self.kernels = self.controllers.kernels
        """Those that another version of the model replaces."""
        self._commands = commands
        self._last = np.zeros(len(base.system.inputs))
        """Our own last command. The history also holds others', which no filter has passed."""
        self._heaviest = _heaviest_values(settings) if torque else None
        self._drove = False
        self.plan: Array | None = None
        self.target: Array | None = None
        self.limited = False
        """Whether the safety filter changed the last command."""

    @property
    def objection(self) -> str | None:
        """Why the safety filter wants a stop, if it does."""
        return self._filter.objection

    def follow(self, situation: Situation, reference: Reference) -> tuple[Array, str | None]:
        """Return a command, and the reason if the fallback had to make it."""
        controllers, self._drove = self.controllers, True
        state = self._expected(situation)
        target = controllers.target(situation, reference, state)
        if isinstance(target, Torques):
            controllers.reset()
            command = self._filtered(target.torques, situation)
            self.plan, self.target, self.limited = None, target.poses, command is not target.torques
            self._note(situation.now, command)
            return command, None
        stands = not (target.holds_pose or target.twists.any())
        if stands and (held := self.stopping.stand(self._last, situation.dt)) is not None:
            controllers.reset()
            self.plan, self.target, self.limited = None, target.poses, False
            self._filter.reset()
            self._note(situation.now, held)
            return held, None
        wanted, failure = controllers.command(situation, target, state)
        self.target, self.plan = target.poses, controllers.plan

        command = self._filtered(wanted, situation)
        self.limited = command is not wanted
        if not self.limited:
            controllers.learn(situation, target, command)
        self._note(situation.now, command)
        return command, failure

    def halt(self, situation: Situation, *, armed: bool) -> Array | None:
        """Return stopping commands until the robot rests, then zeros for a moment, then None."""
        if self._drove:
            self.controllers.reset()
            self._filter.reset()
            self.plan, self.target, self.limited, self._drove = None, None, False, False
            self.stopping.begin()

        age = situation.now - situation.measured
        predicting = _FRESH < age < self.stopping.longest
        speeds = self._blind_speeds(situation) if predicting else situation.state[WHEELS]
        command = self.stopping.command(
            speeds, self._last, situation.dt, measured=situation.wheels_read, guard=armed
        )
        if command is not None:
            self._note(situation.now, command)
        return command

    def _note(self, now: float, command: Array) -> None:
        self._commands.add(now, command)
        self._last = command

    def _blind_speeds(self, situation: Situation) -> Array:
        """Return the wheel speeds to brake against, when no reading tells them.

        Braking past rest drives the robot backwards, so the learned model may only shorten a stop.
        """
        speeds = self._expected(situation)[WHEELS]
        if self._heaviest is None:
            return speeds
        model = np.append(self._heaviest, np.zeros(len(situation.model) - len(self._heaviest)))
        most = self._expected(replace(situation, model=model))[WHEELS]
        return np.clip(speeds, np.minimum(most, 0.0), np.maximum(most, 0.0))

    def _expected(self, situation: Situation) -> Array:
        """Return the state in which this tick's command will find the robot."""
        state, start = situation.state, situation.measured
        expected = self._commands.predict(state, start, situation.acts, situation.model)
        return expected if np.isfinite(expected).all() else state

    def _filtered(self, command: Array, situation: Situation) -> Array:
        state, measured, mean = situation.state, situation.measured, self._commands.mean
        since = self._filter.measured
        if since is None or measured > since:
            self._filter.measure(measured, state, mean(since or measured - situation.dt, measured))
        lag = max(situation.acts - measured, 1e-3)
        pending = mean(measured, measured + lag)
        if math.isnan(pending[0]):
            pending = 0 * command
        return self._filter.apply(command, state, lag, pending, situation.dt, situation.settings)


def _heaviest_values(settings: Settings) -> Array:
    """Return the robot file's physics alone, heavier by the first doubt in its mass."""
    system = Vehicle(settings.robot).system
    inertias = (each for each in system.parameters if each.name in ("mass", "yaw_inertia"))
    return system.values({each.name: each.value + each.std for each in inertias})
