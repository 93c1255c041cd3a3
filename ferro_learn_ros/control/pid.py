"""The fallback: Kanayama's steering law on the nominal model, over a PI loop if need be."""

from __future__ import annotations

import math
from dataclasses import astuple, dataclass

import casadi as ca
import numpy as np

from ferro_learn_ros.control.feedforward import Feedforward
from ferro_learn_ros.control.reference.targets import Target
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.model.symbolic import clip, dense_function, in_frame, wrapped
from ferro_learn_ros.templates.bases import Base
from ferro_learn_ros.templates.vehicle import POSE, TWIST, advance

WIDEST_TUNING = 3.0
"""No model can take a gain further than this factor from its default, either way."""
_LARGEST_ERROR = 0.25
"""m. Larger errors are clipped, which keeps it stable."""
_BASE_CAUTION = 0.4
"""The share of the steering gains that stays stable behind a slow base's lag and delay."""


@dataclass(frozen=True)
class Gains:
    """The defaults are gentle, and hold with a mass that is wrong by a factor of two."""

    along: float = 2.0
    """1/s."""
    across: float = 6.0
    """1/m²."""
    heading: float = 4.0
    """1/s."""
    wheel: float = 10.0
    """1/s. This and the next are only for a base that takes torque."""
    wheel_integral: float = 40.0
    """1/s²."""

    @classmethod
    def default(cls, base: Base) -> Gains:
        """Return those that a base has until `fit --learner pid` tunes them."""
        caution = 1.0 if base.takes_torque else _BASE_CAUTION
        return cls(caution * cls.along, caution * cls.across, caution * cls.heading)


class Pid:
    """Gives torques or velocity commands. It uses no model, but for its own feedforward."""

    def __init__(self, base: Base, tuned: Gains | None = None) -> None:
        self._base, law = base, control_law(base)
        default = np.array(astuple(Gains.default(base)))
        wanted = astuple(tuned) if tuned else default
        gains = np.clip(wanted, default / WIDEST_TUNING, default * WIDEST_TUNING)
        state, integral, request, added, _, limits, dt = law.sx_in()
        lag, holds_pose = ca.SX.sym("lag"), ca.SX.sym("holds_pose")
        # The request is for when the command acts, so its pose is taken back to the state's time.
        pose = ca.if_else(holds_pose, advance(request[POSE], request[TWIST], -lag), state[POSE])
        results = law(state, integral, ca.vertcat(pose, request[TWIST]), added, gains, limits, dt)
        arguments = [state, integral, request, added, limits, dt, lag, holds_pose]
        self._law = Kernel(ca.Function("law", arguments, list(results)))
        self.kernels = [self._law]
        """Those that another version of the model replaces."""
        self.feedforward = Feedforward(base)
        along, _, _, wheel, _ = gains.tolist()
        self.bandwidth = math.sqrt(along * wheel) if base.takes_torque else 3 * along
        """rad/s at which it corrects a pose, roughly."""
        self._integral = np.zeros(base.command.numel())

    def reset(self) -> None:
        """Forget the integral."""
        self._integral[:] = 0.0

    def unwind(self, change: Array) -> None:
        """Take back as much of the integral as a limit took off the command."""
        least, most = np.minimum(-self._integral, 0.0), np.maximum(-self._integral, 0.0)
        self._integral += np.clip(change, least, most)

    def command(
        self, dt: float, state: Array, target: Target, settings: Settings, lag: float = 0.0
    ) -> Array:
        """Return a command for a target at the MPC's `TIMES`, from `lag` s after the state's."""
        request = np.append(target.poses[0], target.twists[0])
        added = self.feedforward(target) if settings.adapt.enabled else 0.0
        rest = law_limits(self._base, settings), dt, lag, target.holds_pose
        command, self._integral = self._law(state, self._integral, request, added, *rest)
        return command


def law_limits(base: Base, settings: Settings) -> Array:
    """Return the largest twist, and then the largest command."""
    drive, safety = base.vehicle.drive, settings.safety
    torques = [settings.robot.max_torque or 0.0] * base.command.numel()
    twist = [safety.max_speed, safety.max_speed * drive.sideways, safety.max_yaw_rate]
    return np.append(twist, torques if base.takes_torque else drive.command_limits(safety))


def control_law(base: Base) -> ca.Function:
    """Return (state, integral, request, feedforward, gains, limits, dt) -> command, integral.

    The request is a pose and a twist. The law is written once, so that tuning differentiates the
    very law that drives.
    """
    vehicle, count = base.vehicle, base.command.numel()
    drive, state, dt = vehicle.drive, vehicle.state, ca.SX.sym("dt")
    integral, limits = ca.SX.sym("integral", count), ca.SX.sym("limits", 3 + count)
    request, gains = ca.SX.sym("request", 6), ca.SX.sym("gains", 5)
    added = ca.SX.sym("added", 3 + count)

    off = request[POSE] - state[POSE]
    along, across = ca.vertsplit(_within(in_frame(off[:2], state[2]), _LARGEST_ERROR))
    turn = wrapped(off[2])
    speed, side_speed, yaw_rate = ca.vertsplit(request[3:])
    twist = ca.vertcat(
        speed * ca.cos(turn) + gains[0] * along,
        side_speed + gains[0] * across,
        yaw_rate + gains[1] * speed * across * (not drive.sideways) + gains[2] * turn,
    )
    twist = _within(twist + added[:3], limits[:3])
    if base.takes_torque:
        scale = ca.DM([each.scale for each in base.system.inputs])
        error = scale * (drive.treads(twist, vehicle.p) - vehicle.treads)
        summed = _within(integral + gains[4] * error * dt, limits[3:])
        command = added[3:] + gains[3] * error + summed
    else:
        command, summed = drive.command(twist, vehicle.p), integral
    results = [_within(command, limits[3:]), summed]
    nominal = ca.substitute(results, [vehicle.values], [ca.SX(base.system.values())])
    return dense_function("law", [state, integral, request, added, gains, limits, dt], nominal)


def _within(value: ca.SX, limit: ca.SX | float) -> ca.SX:
    """Clip, and take NaN for zero: fmin and fmax would make it the limit itself."""
    return ca.if_else(ca.fabs(value) < np.inf, clip(value, -limit, limit), 0)
