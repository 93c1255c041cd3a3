"""Model predictive control of a wheeled robot: what to minimise, and the plan from tick to tick.

Every term of the cost is an acceleration, so one bandwidth tunes a robot of any size. Effort is
charged on the body's acceleration, not on torque: a skid steer needs most of its torque just to
scrub, and must not be taught to avoid turning.
"""

from __future__ import annotations

import math

import casadi as ca
import numpy as np

from ferro_learn_ros.control.ilqr import Problem, build_iteration
from ferro_learn_ros.control.references import Target
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import GRAVITY, wrap
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.model.codegen import compile_function
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.templates.vehicle import POSE, TWIST, WHEELS, Vehicle

STEPS = np.linspace(0.03, 0.09, 16)
"""The horizon's intervals, s."""
TIMES = np.append(0.0, np.cumsum(STEPS))

_HEADING_LEVER = 0.15
"""Share of the wheel separation that turns a heading error into metres."""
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
_LARGEST_ERROR = 0.25
"""m. A target further off is brought nearer, so that the robot catches up calmly."""


class Mpc:
    """Improves its plan by one iLQR iteration a tick."""

    def __init__(self, vehicle: Vehicle) -> None:
        system = vehicle.system
        self._size = vehicle.size
        self._scale = np.array([each.scale for each in system.inputs])
        self._grip_limit = Kernel(_grip_limit(vehicle))
        self.problem = tracking_problem(vehicle)
        iteration = build_iteration(self.problem)
        compiled = compile_function(iteration)
        self.compiled = compiled is not None
        self._iterate = Kernel(compiled or iteration)
        self._states, self._count = len(system.states), len(system.inputs)
        self._plan = np.zeros((len(STEPS), iteration.size1_out(0)))
        self._time: float | None = None

    @property
    def poses(self) -> Array:
        """The planned poses, from now to the horizon."""
        return self._plan[:, POSE]

    def reset(self) -> None:
        """Forget the plan."""
        self._plan = np.zeros_like(self._plan)
        self._time = None

    def command(
        self, time: float, state: Array, target: Target, model: Array, settings: Settings
    ) -> Array | None:
        """Return the torques to act from `time`, or None if the solver failed.

        `state` is the one expected then, `target` is taken at `time + TIMES`, and `model` is the
        vector that the vehicle's `step` takes.
        """
        plan, cost = self._iterate(*self.arguments(time, state, target, model, settings))
        if not math.isfinite(cost[0] + plan.sum()):
            self.reset()
            return None
        self._plan, self._time = plan, time
        return plan[0, self._states : self._states + self._count]

    def arguments(
        self, time: float, state: Array, target: Target, model: Array, settings: Settings
    ) -> list[Array]:
        """Return this tick's arguments of the iteration, the last plan shifted to `time`."""
        guess = self._plan.copy()
        if self._time is not None:
            share = np.minimum((time - self._time) / STEPS[:-1], 1.0)[:, None]
            change = share * (guess[1:] - guess[:-1])
            guess[:-1] += change
            guess[-1, POSE] += change[-1, POSE]

        planned = guess[:, self._states : self._states + self._count]

        safety = settings.safety
        limits = np.array([safety.max_speed, safety.max_speed, safety.max_yaw_rate])
        twists = np.minimum(np.maximum(target.twists, -limits), limits)
        poses, holds_pose = _within_reach(target.poses, state[POSE]), float(target.holds_pose)
        accelerations = (twists[1:] - twists[:-1]) / STEPS[:, None]
        data = np.column_stack([poses[1:], twists[1:], accelerations, STEPS, planned])
        tuning = [settings.control.bandwidth, holds_pose, *limits[1:], self._size, self._scale[0]]

        (grip,) = self._grip_limit(state, planned[0], model)
        upper = np.minimum(grip, settings.robot.max_torque or 0.0)
        shared = np.concatenate([tuning, model])
        return [state, guess, data, shared, -upper, upper]


def _within_reach(poses: Array, pose: Array) -> Array:
    """Return `poses` within half a turn of the robot, and no further than it should chase."""
    dx, dy, turn = (poses[0] - pose).tolist()
    excess = max(0.0, 1 - _LARGEST_ERROR / (math.hypot(dx, dy) + 1e-9))
    shift: Array = np.array([excess * dx, excess * dy, turn - wrap(turn)])
    return poses - shift


def tracking_problem(vehicle: Vehicle) -> Problem:
    """Return the optimal control problem. Robots with the same layout get the same one."""
    pose, twist, acceleration = (ca.SX.sym(name, 3) for name in ("pose", "twist", "acceleration"))
    dt, planned = ca.SX.sym("dt"), ca.SX.sym("planned", vehicle.wheel_count)
    tuning = ca.SX.sym("tuning", 6)
    bandwidth, holds_pose, max_speed, max_yaw_rate, size, torque_scale = ca.vertsplit(tuning)
    data, shared = (
        ca.vertcat(pose, twist, acceleration, dt, planned),
        ca.vertcat(tuning, vehicle.model),
    )
    state, torque = vehicle.state, vehicle.torque
    after = ca.SX.sym("after", state.numel())

    lever = _HEADING_LEVER * size
    metres = ca.vertcat(1, 1, lever)
    driven = ca.vertcat(1, 0, lever)  # sideways motion is left to the tyres
    # Along a path the heading is only a means. As a command or a limit, the yaw rate is an end.
    rates = ca.vertcat(1, 1, _YAW_RATE_LEVER * size)
    following = holds_pose * _VELOCITY_WEIGHT * driven + (1 - holds_pose) * rates * ca.DM([1, 0, 1])
    reached = after[TWIST]
    slip = vehicle.p["wheel_radius"] * after[WHEELS] - vehicle.drive.treads(reached, vehicle.p)
    excess = ca.fmax(ca.fabs(reached) - ca.vertcat(max_speed, max_speed, max_yaw_rate), 0)
    errors = ca.vertcat(
        holds_pose * bandwidth**2 * metres * (after[POSE] - pose),
        bandwidth * following * (reached - twist),
        driven * ((reached - state[TWIST]) / dt - acceleration),
        bandwidth
        * (_SLIP_WEIGHT + _WEAR_WEIGHT * vehicle.ground)
        * slip
        / math.sqrt(vehicle.wheel_count),
        _TORQUE_WEIGHT * torque / torque_scale,
        _REPLANNING_WEIGHT * (torque - planned) / torque_scale,
        bandwidth * _LIMIT_WEIGHT * rates * excess,
    )
    step = vehicle.step(state, torque, vehicle.model, dt)
    return Problem(
        step=ca.Function("step", [state, torque, data, shared], [step]),
        residual=ca.Function(
            "residual", [state, torque, after, data, shared], [ca.sqrt(dt) * errors]
        ),
        horizon=len(STEPS),
    )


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
    return vehicle.function("grip_limit", [vehicle.state, vehicle.torque, vehicle.model], [limit])
