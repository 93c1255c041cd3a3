"""Chooses what makes a command: the MPC, the goal policy or the PID."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ferro_learn_ros.control.mpc import Mpc
from ferro_learn_ros.control.pid import Pid
from ferro_learn_ros.control.policy import GoalPolicy, Pace, Pilot
from ferro_learn_ros.control.reference import routes
from ferro_learn_ros.control.reference.goals import REHEARSAL_STEP, Destination, Rehearsal
from ferro_learn_ros.control.reference.governor import Governor
from ferro_learn_ros.control.reference.targets import Horizon, Reference, Target, Timed
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.names import Regime
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.store.robot import RobotModel
from ferro_learn_ros.templates.vehicle import POSE, TWIST


@dataclass(slots=True)
class Situation:
    """What one tick's command is made from."""

    now: float
    dt: float
    """s since the last tick."""
    acts: float
    """When the command will reach the wheels."""
    measured: float
    """The time of `state`."""
    state: Array
    wheels_read: bool
    """Whether the wheel speeds in `state` are current readings."""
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
        self._pilot = Pilot(base.vehicle, policy, settings) if policy else None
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
        for each in (self._mpc, self._pilot, self._pid):
            if each:
                each.reset()
        self.plan = None

    def tune(self, situation: Situation, most: float) -> float:
        """Keep the bandwidth under `most` rad/s. Return that of the controller which drives."""
        if self._mpc:
            self._mpc.delay_std, self._mpc.most_bandwidth = situation.delay_std, most
        if self._mpc is None or self._pid_drives:
            return self._pid.bandwidth
        return self._mpc.bandwidth(situation.settings)

    def target(
        self, situation: Situation, reference: Reference, horizon: Horizon, expected: Array
    ) -> Target:
        """Return what to head for, from the state in which the command will find the robot."""
        self._goal = None
        if self._pilot and isinstance(reference, Destination):
            self._choose_way(self._pilot, situation, reference, horizon, expected)
        return reference.target(horizon)

    def command(
        self, situation: Situation, target: Target, expected: Array
    ) -> tuple[Array, str | None]:
        """Return a command, and the reason if the PID had to stand in."""
        dt, model, settings = situation.dt, situation.model, situation.settings
        wanted = failure = self.plan = None
        if self._mpc and target.plain:
            self._mpc.reset()
        elif self._mpc:
            wanted = self._mpc.command(situation.acts, expected, target, model, settings)
            self.plan, failure = None if wanted is None else self._mpc.poses, "the solver failed"
        elif self._pilot and self._goal is not None:
            wanted = self._pilot.command(dt, expected, self._goal, model[: self._parameters])
            failure = "the policy failed"
        self._pid_drives = wanted is None
        if wanted is None:
            lag = situation.acts - situation.measured
            return self._pid.command(dt, situation.state, target, settings, lag), failure
        self._pid.reset()
        return wanted, None

    def limited(self, change: Array) -> None:
        """Take what the safety filter added to the last command."""
        if self._pid_drives:
            self._pid.unwind(change)

    def learn(self, situation: Situation, target: Target, command: Array) -> None:
        """Teach the PID's feedforward from a command that the safety filter let pass.

        The MPC teaches it too, so the PID is ready on the day that it has to stand in.
        """
        tracking = self._goal is None and not target.plain
        sound = situation.regime is Regime.GRIP and situation.wheels_read
        if tracking and sound and situation.settings.adapt.enabled:
            self._pid.feedforward.learn(situation.dt, situation.state, target, command)

    def _choose_way(
        self,
        pilot: Pilot,
        situation: Situation,
        destination: Destination,
        horizon: Horizon,
        state: Array,
    ) -> None:
        """Let the policy drive or rehearse, for as long as it may and gets somewhere."""
        settings, goal = situation.settings, destination.goal
        # The policy knows of no obstacle, and of no speed but its own.
        slowed = horizon.share < 1 or horizon.speed_limit < pilot.pace.speed
        allowed = pilot.pace.within(Pace.of(settings)) and not (slowed or horizon.obstacles)
        if allowed and not destination.begun:
            destination.piloted = self._mpc is None
            far = math.dist(goal[:2], state[:2]) > routes.NEAR
            # Only the planned route was checked against the boundaries.
            if self._mpc and far and not settings.safety.bounded:
                self._rehearse(pilot, self._mpc, situation, destination, state)
        destination.begun = True

        if destination.piloted:
            headway = destination.headway
            headway.note(situation.dt, state[POSE])
        elif isinstance(destination.way, Rehearsal):
            headway = destination.way.headway
        else:
            return
        drive = self._vehicle.drive
        if headway.stalled or not allowed:
            destination.way = routes.to_goal(state[POSE], state[TWIST], goal, drive, settings)
            destination.piloted = False
        elif destination.piloted and headway.reached:
            destination.way = Governor(Timed(np.array([-1.0]), goal[None]), drive)
            destination.piloted = False
        self._goal = goal if destination.piloted else None

    def _rehearse(
        self, pilot: Pilot, mpc: Mpc, situation: Situation, destination: Destination, state: Array
    ) -> None:
        values, goal = situation.model[: self._parameters], destination.goal
        if not math.isfinite(values.sum() + state.sum()):
            return

        def step(state: Array) -> list[Array]:
            torques = pilot.command(REHEARSAL_STEP, state, goal, values)
            torques = np.zeros(self._vehicle.wheel_count) if torques is None else torques
            return [torques, *self._physics(state, torques, values, 0.0, REHEARSAL_STEP)]

        pilot.reset()
        destination.way = rehearsal = Rehearsal(self._vehicle, state, goal, step)
        mpc.start_from(rehearsal.opening)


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
