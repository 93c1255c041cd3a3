"""Chooses what makes a command: the MPC, the goal policy or the PID."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ferro_learn_ros.control.mpc import Mpc
from ferro_learn_ros.control.pid import Pid
from ferro_learn_ros.control.policy import GoalPolicy, Pace, PolicyRunner
from ferro_learn_ros.control.reference import routes
from ferro_learn_ros.control.reference.goals import ROLLOUT_STEP, GoalReference, PolicyRollout
from ferro_learn_ros.control.reference.governor import Governor
from ferro_learn_ros.control.reference.targets import HorizonStart, Reference, Target, TimedPoses
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.names import Regime
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.store.robot import RobotModel
from ferro_learn_ros.templates.vehicle import POSE, TWIST


@dataclass(slots=True)
class ControlInputs:
    """What one tick's command is made from."""

    now: float
    dt: float
    """s since the last tick."""
    acts: float
    """When the command will reach the wheels."""
    measured: float
    """The time of `state`."""
    state: Array
    wheel_speeds: Array
    """The newest. Those in `state` are only as new as the IMU's reading."""
    wheels_read: bool
    """Whether they are current readings."""
    wheel_latency: float
    """s that those readings usually take to arrive."""
    wheel_period: float
    """s between them."""
    regime: Regime
    slope: float
    """rad uphill, by the IMU."""
    pose_std: float
    """m of noise in the localiser's positions."""
    pivot: complex
    """m ahead of the pose and to its left, about which a skid steer turns."""
    model: Array
    delay_std: float
    """s by which the model's delay may be wrong."""
    settings: Settings


class Controllers:
    """Gives what `control.controller` wants. The PID stands in for whichever fails."""

    def __init__(self, model: RobotModel, mpc: type[Mpc], settings: Settings) -> None:
        base, auxiliary, chosen = model.base, model.auxiliary, settings.control.controller
        self._vehicle, self._parameters = base.vehicle, len(base.system.parameters)
        policy = auxiliary.policy if base.takes_torque and chosen != "pid" else None
        check_policy(policy, settings)
        self._policy = PolicyRunner(base.vehicle, policy, settings) if policy else None
        self._physics = Kernel(base.vehicle.system.step)
        self._pid = Pid(base, auxiliary.gains)
        self._mpc = mpc(base) if chosen == "mpc" else None
        self.kernels = [*(self._mpc.kernels if self._mpc else ()), *self._pid.kernels]
        """Those that another version of the model replaces. The policy stays until a restart."""
        self.compiled = self._mpc is None or self._mpc.compiled
        """False when a solver runs interpreted."""
        self._pid_drives = self._mpc is None
        self.plan: Array | None = None
        """The MPC's poses, if it made the last command."""
        self._goal: Array | None = None
        """Where the policy is driving to, if it is."""

    def reset(self) -> None:
        """Forget the motion so far, but not what was learned from it."""
        for each in (self._mpc, self._policy, self._pid):
            if each:
                each.reset()
        self.plan = None

    def tune(self, inputs: ControlInputs, most: float) -> float:
        """Keep the bandwidth under `most` rad/s. Return that of the controller which drives."""
        if self._mpc:
            self._mpc.delay_std, self._mpc.most_bandwidth = inputs.delay_std, most
        if self._mpc is None or self._pid_drives:
            return self._pid.bandwidth
        return self._mpc.bandwidth(inputs.settings)

    def target(
        self, inputs: ControlInputs, reference: Reference, horizon: HorizonStart, expected: Array
    ) -> Target:
        """Return what to head for, from the state in which the command will find the robot."""
        self._goal = None
        if self._policy and isinstance(reference, GoalReference):
            self._choose_way(self._policy, inputs, reference, horizon, expected)
        return reference.target(horizon)

    def command(
        self, inputs: ControlInputs, target: Target, expected: Array
    ) -> tuple[Array, str | None]:
        """Return a command, and the reason if the PID had to stand in."""
        dt, model, settings = inputs.dt, inputs.model, inputs.settings
        wanted = failure = self.plan = None
        if self._mpc and target.plain:
            self._mpc.reset()
        elif self._mpc:
            wanted = self._mpc.command(inputs.acts, expected, target, model, settings)
            self.plan, failure = None if wanted is None else self._mpc.poses, "the solver failed"
        elif self._policy and self._goal is not None:
            wanted = self._policy.command(dt, expected, self._goal, model[: self._parameters])
            failure = "the policy failed"
        self._pid_drives = wanted is None
        if wanted is None:
            lag = inputs.acts - inputs.measured
            return self._pid.command(dt, inputs.state, target, settings, lag), failure
        self._pid.reset()
        return wanted, None

    def limited(self, change: Array) -> None:
        """Take what the safety filter added to the last command."""
        if self._pid_drives:
            self._pid.unwind(change)

    def learn(self, inputs: ControlInputs, target: Target, command: Array) -> None:
        """Train the PID's feedforward on a command that the safety filter let pass.

        It also learns from the MPC's commands, so the PID is ready when it has to take over.
        """
        tracking = self._goal is None and not target.plain
        valid = inputs.regime is Regime.GRIP and inputs.wheels_read
        if tracking and valid and inputs.settings.adapt.enabled:
            self._pid.feedforward.learn(inputs.dt, inputs.state, target, command)

    def _choose_way(
        self,
        runner: PolicyRunner,
        inputs: ControlInputs,
        destination: GoalReference,
        horizon: HorizonStart,
        state: Array,
    ) -> None:
        """Let the policy drive or plan, for as long as it may and makes progress."""
        settings, goal = inputs.settings, destination.goal
        # The policy knows of no obstacle, and of no speed but its own.
        slowed = horizon.share < 1 or horizon.speed_limit < runner.pace.speed
        allowed = runner.pace.within(Pace.of(settings)) and not (slowed or horizon.obstacles)
        if allowed and not destination.begun:
            destination.by_policy = self._mpc is None
            far = math.dist(goal[:2], state[:2]) > routes.NEAR
            # Only the planned route was checked against the boundaries.
            if self._mpc and far and not settings.safety.bounded:
                self._roll_out(runner, self._mpc, inputs, destination, state)
        destination.begun = True

        if destination.by_policy:
            progress_checker = destination.progress_checker
            progress_checker.update(inputs.dt, state[POSE])
        elif isinstance(destination.way, PolicyRollout):
            progress_checker = destination.way.progress_checker
        else:
            return
        drive = self._vehicle.drive
        if progress_checker.stalled or not allowed:
            destination.way = routes.to_goal(state[POSE], state[TWIST], goal, drive, settings)
            destination.by_policy = False
        elif destination.by_policy and progress_checker.reached:
            destination.way = Governor(TimedPoses(np.array([-1.0]), goal[None]), drive)
            destination.by_policy = False
        self._goal = goal if destination.by_policy else None

    def _roll_out(
        self,
        runner: PolicyRunner,
        mpc: Mpc,
        inputs: ControlInputs,
        destination: GoalReference,
        state: Array,
    ) -> None:
        values, goal = inputs.model[: self._parameters], destination.goal
        if not math.isfinite(values.sum() + state.sum()):
            return

        def step(state: Array) -> list[Array]:
            torques = runner.command(ROLLOUT_STEP, state, goal, values)
            torques = np.zeros(self._vehicle.wheel_count) if torques is None else torques
            return [torques, *self._physics(state, torques, values, 0.0, ROLLOUT_STEP)]

        runner.reset()
        destination.way = rollout = PolicyRollout(self._vehicle, state, goal, step)
        mpc.start_from(rollout.opening)


def check_policy(policy: GoalPolicy | None, settings: Settings) -> None:
    """Raise InputError if a policy is to drive, and this one cannot."""
    if settings.control.controller != "policy" or settings.command.silence:
        return
    fix = "Train one with `ferro-learn fit LOG --robot ROBOT --learner goal_policy --out MODEL`"
    if not settings.command.takes_torque:
        raise InputError(
            "control.controller: a policy gives torques, and this base takes velocity. "
            "Choose pid or mpc."
        )
    if policy is None:
        raise InputError(
            f"control.controller: the model holds no policy. {fix}, and name that model."
        )
    if not policy.pace.within(Pace.of(settings)):
        pace = policy.pace
        raise InputError(
            f"control.controller: the policy drives at {pace.speed:g} m/s, "
            f"{pace.yaw_rate:.3g} rad/s and {pace.acceleration:g} m/s², which is more than "
            f"control.cruise_speed, control.acceleration and the safety limits now allow. {fix}."
        )
