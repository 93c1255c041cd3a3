"""Model predictive control of a wheeled robot: what to minimise, and the plan from tick to tick.

Every term of the cost is an acceleration, so one bandwidth tunes a robot of any size. Effort is
charged on the body's acceleration, not on torque: a skid steer needs most of its torque just to
scrub, and must not be penalised for turning.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from functools import cache, lru_cache

import casadi as ca
import numpy as np

from ferro_learn_ros.control.ilqr import Problem, build_iteration
from ferro_learn_ros.control.reference.targets import STEPS, TIMES, Target
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import GRAVITY
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.model.symbolic import clip, dense_function
from ferro_learn_ros.templates.bases import Base
from ferro_learn_ros.templates.vehicle import POSE, TWIST, WHEELS, Vehicle

_HEADING_LEVER = 0.15
"""Share of the wheel separation that turns a heading error into metres."""
_LARGE_HEADING_ERROR = 0.5
"""rad from which that share grows, or a plan could turn round and follow the path backwards."""
_YAW_RATE_LEVER = 0.6
_VELOCITY_WEIGHT = 0.3
_SLIP_WEIGHT = 0.2
_WEAR_WEIGHT = 0.6
"""On slip, times the friction. Slip is cheap on ice, where drifting is the way to turn."""
_TORQUE_WEIGHT = 0.015
_LIMIT_WEIGHT = 10.0
_REPLANNING_WEIGHT = 0.1
"""On departing from the last tick's plan. A skid steer can share its torque in many ways that are
almost equally good, and would otherwise hop between them."""
_GRIP_MARGIN = 1.3
"""Torque may exceed the estimated grip by this factor, or better ground would never be found."""


class Mpc(ABC):
    """Improves its plan by one iLQR iteration a tick."""

    _heading_lever = _HEADING_LEVER

    def __init__(self, base: Base) -> None:
        system = base.system
        self._base, self._size = base, base.vehicle.size
        self._scale = [each.scale for each in system.inputs]
        self.problem = self._tracking_problem()
        iteration = _iteration(self.problem.step.serialize(), self.problem.residual.serialize())
        self._iterate = Kernel(iteration)
        self.compiled = self._iterate.compile() is not None
        self.kernels = [self._iterate]
        """Those that another version of the model replaces."""
        self._states, self._count = len(system.states), len(system.inputs)
        self._plan = np.zeros((len(STEPS), iteration.size1_out(0)))
        self._stage_data = Kernel(_stage_data(self._states, self._count))
        self._time: float | None = None
        self.delay_std = 0.0
        """s by which the model's delay may be wrong."""
        self.most_bandwidth = math.inf
        """rad/s that the command's delay and the sensors' rates allow."""

    @property
    def poses(self) -> Array:
        """The planned poses, from now to the horizon."""
        return self._plan[:, POSE]

    def reset(self) -> None:
        """Forget the plan."""
        self._plan = np.zeros_like(self._plan)
        self._time = None

    def start_from(self, stages: Array) -> None:
        """Take each stage's state and command as the plan that the next tick improves."""
        self.reset()
        self._plan[:, : stages.shape[1]] = stages

    def command(
        self, time: float, state: Array, target: Target, model: Array, settings: Settings
    ) -> Array | None:
        """Return the command to act from `time`, or None if the solver failed.

        `state` is the one expected then, `target` is taken at `time + TIMES`, and `model` is the
        vector that the base's `step` takes.
        """
        plan, cost = self._iterate(*self.arguments(time, state, target, model, settings))
        if not math.isfinite(cost.item() + np.vdot(plan, plan)):
            self.reset()
            return None
        self._plan, self._time = plan, time
        return plan[0, self._states : self._states + self._count]

    def arguments(
        self, time: float, state: Array, target: Target, model: Array, settings: Settings
    ) -> list[Array]:
        """Return this tick's arguments of the iteration, the last plan shifted to `time`."""
        limits = min(target.top_speed, settings.safety.max_speed), settings.safety.max_yaw_rate
        elapsed = 0.0 if self._time is None else time - self._time
        guess, planned, data = self._stage_data(
            self._plan, target.poses, target.twists, (state[2], elapsed, *limits)
        )
        bounds = self._bounds(state, target, planned, model, settings)
        tuning = [self._bandwidth(target, model, settings), target.holds_pose, *limits, self._size]
        # Commands are charged in this unit.
        scale = [each / settings.control.smoothing for each in self._scale]
        return [state, guess, data, np.concatenate([tuning + scale, model]), *bounds]

    def _tracking_problem(self) -> Problem:
        """Return the optimal control problem. Robots with the same layout get the same one."""
        base, vehicle = self._base, self._base.vehicle
        state, command = vehicle.state, base.command
        pose, twist, acceleration = (ca.SX.sym(name, 3) for name in ("pose", "twist", "change"))
        planned, scale = (ca.SX.sym(name, command.numel()) for name in ("planned", "scale"))
        dt, after = ca.SX.sym("dt"), ca.SX.sym("after", state.numel())
        tuning = ca.SX.sym("tuning", 5)
        bandwidth, holds_pose, max_speed, max_yaw_rate, size = ca.vertsplit(tuning)
        data = ca.vertcat(pose, twist, acceleration, dt, planned)
        shared = ca.vertcat(tuning, scale, base.model)

        lever = self._heading_lever * size
        metres = ca.vertcat(1, 1, lever)
        driven = ca.vertcat(1, vehicle.drive.sideways, lever)  # the rest is left to the tyres
        # Along a path the heading is only a means. As a command or a limit, the yaw rate is an end.
        rates = ca.vertcat(1, 1, _YAW_RATE_LEVER * size)
        commanded = (1 - holds_pose) * rates * ca.DM([1, vehicle.drive.sideways, 1])
        following, reached = holds_pose * _VELOCITY_WEIGHT * driven + commanded, after[TWIST]
        excess = ca.fmax(ca.fabs(reached) - ca.vertcat(max_speed, max_speed, max_yaw_rate), 0)
        off = after[POSE] - pose
        off[2] *= ca.hypot(1, off[2] / _LARGE_HEADING_ERROR)
        errors = ca.vertcat(
            holds_pose * bandwidth**2 * metres * off,
            bandwidth * following * (reached - twist),
            driven * ((reached - state[TWIST]) / dt - acceleration),
            self._command_cost(after, dt, planned, scale, bandwidth),
            self._boost_cost(commanded, twist),
            bandwidth * _LIMIT_WEIGHT * rates * excess,
        )
        step = base.step(state, command, base.model, dt)
        return Problem(
            step=ca.Function("step", [state, command, data, shared], [step]),
            residual=ca.Function(
                "residual", [state, command, after, data, shared], [ca.sqrt(dt) * errors]
            ),
            horizon=len(STEPS),
        )

    def bandwidth(self, settings: Settings) -> float:
        """Return the rad/s at which it corrects a pose."""
        return min(settings.control.bandwidth, self.most_bandwidth)

    def _bandwidth(self, _target: Target, _model: Array, settings: Settings) -> float:
        return self.bandwidth(settings)

    def _boost_cost(self, _weights: ca.SX, _twist: ca.SX) -> ca.SX:
        """Return what it costs to ask for other than a commanded twist, to reach it sooner."""
        return ca.SX(0, 1)

    @abstractmethod
    def _command_cost(
        self, after: ca.SX, dt: ca.SX, planned: ca.SX, scale: ca.SX, bandwidth: ca.SX
    ) -> ca.SX:
        """Return what a step's command costs, apart from how well the robot then follows."""

    @abstractmethod
    def _bounds(
        self, state: Array, target: Target, planned: Array, model: Array, settings: Settings
    ) -> tuple[Array, Array]:
        """Return the least and the greatest value of each part of the command."""


class TorqueMpc(Mpc):
    """Bounds each wheel's torque by its tyre's grip."""

    def __init__(self, base: Base) -> None:
        super().__init__(base)
        self._grip_limit = Kernel(_grip_limit(base.vehicle))
        self.kernels.append(self._grip_limit)

    def _command_cost(
        self, after: ca.SX, _dt: ca.SX, planned: ca.SX, scale: ca.SX, bandwidth: ca.SX
    ) -> ca.SX:
        vehicle, torque = self._base.vehicle, self._base.command
        rolling = vehicle.drive.treads(after[TWIST], vehicle.p)
        slip = vehicle.p["wheel_radius"] * after[WHEELS] - rolling
        weight = _SLIP_WEIGHT + _WEAR_WEIGHT * vehicle.ground
        return ca.vertcat(
            bandwidth * weight * slip / math.sqrt(vehicle.wheel_count),
            _TORQUE_WEIGHT * torque / scale[0],
            _REPLANNING_WEIGHT * (torque - planned) / scale[0],
        )

    def _bounds(
        self, state: Array, _target: Target, planned: Array, model: Array, settings: Settings
    ) -> tuple[Array, Array]:
        (grip,) = self._grip_limit(state, planned, model)
        largest = np.minimum(grip, settings.robot.max_torque or 0.0)
        return -largest, largest


@lru_cache(8)
def _iteration(*serialised: str) -> ca.Function:
    """Return the iteration of a step and a residual. Loops that share them share it."""
    step, residual = map(ca.Function.deserialize, serialised)
    return build_iteration(Problem(step, residual, len(STEPS)))


@cache
def _stage_data(states: int, inputs: int) -> ca.Function:
    """Return (plan, target poses, target twists, [heading, s since the plan, limits]) -> results.

    They are the plan shifted by that time, its first input, and each stage's data.
    """
    poses, twists = (ca.SX.sym(name, 3, len(TIMES)) for name in ("poses", "twists"))
    plan = ca.SX.sym("plan", states + inputs + states * inputs, len(STEPS))
    yaw, elapsed, limits = ca.vertsplit(numbers := ca.SX.sym("numbers", 4), [0, 1, 2, 4])
    change = ca.diff(plan, 1, 1) @ ca.diag(ca.fmin(elapsed / STEPS[:-1], 1))
    guess = plan + ca.horzcat(change, ca.SX(plan.size1(), 1))
    guess[POSE, -1] += change[POSE, -1]
    planned = guess[states : states + inputs, :]
    # The target is brought within half a turn.
    shift = ca.vertcat(0, 0, math.tau * ca.floor((poses[2, 0] - yaw) / math.tau + 0.5))
    largest = limits[[0, 0, 1]]
    allowed = clip(twists, -largest, largest)
    data = ca.vertcat(
        poses[:, 1:] - shift,
        allowed[:, 1:],
        ca.diff(allowed, 1, 1) @ ca.diag(1 / STEPS),
        STEPS[None],
        planned,
    )
    return ca.Function("stage_data", [plan, poses, twists, numbers], [guess, planned[:, 0], data])


def _grip_limit(vehicle: Vehicle) -> ca.Function:
    """Return (state, torque, model) -> what each tyre can pass on, and what is lost before it."""
    p = vehicle.p
    grips = ca.vertcat(*(p[f"grip_{i}"] for i in range(vehicle.wheel_count)))
    # The wheel needs torque of its own to keep up with the body.
    carried = vehicle.load * p["wheel_radius"] + GRAVITY * p["wheel_inertia"] / p["wheel_radius"]
    losses = ca.fabs(vehicle.applied[3:] - vehicle.torque)
    limit = ca.substitute(
        _GRIP_MARGIN * p["friction"] * grips * carried + losses, vehicle.torque, 0
    )
    limit += ca.fabs(vehicle.delivered - vehicle.torque)
    return dense_function("grip_limit", [vehicle.state, vehicle.torque, vehicle.model], [limit])
