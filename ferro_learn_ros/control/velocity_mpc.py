"""Model predictive control of a base that takes velocity, through its lag, delay and dead band."""

from __future__ import annotations

import math
from typing import cast

import casadi as ca
import numpy as np

from ferro_learn_ros.control.mpc import Mpc
from ferro_learn_ros.control.reference.targets import Target
from ferro_learn_ros.control.safety.base_gain import WIDEST_DEAD_BAND
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import GRAVITY
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.templates.bases import Base, VelocityBase
from ferro_learn_ros.templates.vehicle import TWIST

_COMMAND_REPLANNING_WEIGHT = 3.0
"""1/s. On departing from the last tick's plan, as a dead band would let the command jump."""
_TRACTION_WEIGHT, _TRACTION_MARGIN = 50.0, 1.05
"""On asking a base that takes velocity for more than this multiple of the estimated grip."""
_TWIST_BANDWIDTH = 3.0
"""Times the bandwidth, when only a twist is held: slower would add to the base's own lag."""
_MOST_FEEDBACK = 0.8
"""Of what a reading still says once the delay has passed. Below one, any lag is stable."""
_BOOST_WEIGHT = 40.0
"""m/s³. A base that ramps gains nothing by a boost, and needs as long to take it back."""
_POSE_STD, _TWIST_STD = 0.18, 0.09
"""s, the delay's standard deviations at which the feedback is halved."""
_MOST_STD = 0.15
"""s. Any more caution, and the robot would stray further than it could ever oscillate."""
_MOST_BOOST = 1.5
"""A speed that is sent is at most this multiple of the one desired, plus a dead band."""
_LEAST_BOOST, _CORRECTION = 1.2, 0.3
"""Along a trajectory, even a slow base may make this multiple, and these m/s either way."""


class VelocityMpc(Mpc):
    """Keeps the body's acceleration within the grip, so a command never runs far ahead of it."""

    _heading_lever = 0.4

    def __init__(self, base: Base) -> None:
        super().__init__(base)
        self._lag, self._delay = map(base.system.index, ("command_lag", "command_delay"))
        self._gain, self._turn_gain = map(base.system.index, ("command_gain", "command_turn_gain"))
        self._dead_band = base.system.index("dead_band")

    def _boost_cost(self, weights: ca.SX, twist: ca.SX) -> ca.SX:
        base = cast("VelocityBase", self._base)
        return _BOOST_WEIGHT * weights * base.ramps * (base.settled - twist)

    def bandwidth(self, settings: Settings) -> float:
        """What is not known of the delay cannot be planned for, and would make it oscillate."""
        return super().bandwidth(settings) / (1 + (min(self.delay_std, _MOST_STD) / _POSE_STD) ** 2)

    def _bandwidth(self, target: Target, model: Array, settings: Settings) -> float:
        if target.holds_pose:
            return self.bandwidth(settings)
        std, bandwidth = min(self.delay_std, _MOST_STD), super().bandwidth(settings)
        # At the base's own pace a twist is only passed on, which needs no feedback at all.
        lag, delay = float(model[self._lag]), float(model[self._delay])
        wanted = min(
            _TWIST_BANDWIDTH * bandwidth, (1 + _MOST_FEEDBACK * math.exp(delay / lag)) / lag
        )
        own = min(1 / lag, wanted)
        return own + (wanted - own) / (1 + (std / _TWIST_STD) ** 4)

    def _command_cost(
        self, after: ca.SX, dt: ca.SX, planned: ca.SX, scale: ca.SX, _bandwidth: ca.SX
    ) -> ca.SX:
        vehicle, p = self._base.vehicle, self._base.vehicle.p
        vx, vy, yaw_rate = ca.vertsplit(after[TWIST])
        change = (after[TWIST] - vehicle.twist) / dt * ca.vertcat(1, vehicle.drive.sideways, 1)
        force = change[:2] + yaw_rate * ca.vertcat(-vy, vx)
        needed = ca.sqrt(ca.sumsqr(force) + (change[2] * p["track"] / 4) ** 2 + 1e-6)
        return ca.vertcat(
            _TRACTION_WEIGHT * ca.fmax(needed - _TRACTION_MARGIN * GRAVITY * vehicle.ground, 0),
            _COMMAND_REPLANNING_WEIGHT * (self._base.command - planned) / scale,
        )

    def _bounds(
        self, _state: Array, target: Target, _planned: Array, model: Array, settings: Settings
    ) -> tuple[Array, Array]:
        """However wrong the model, the robot goes not much faster than it was asked to."""
        drive = self._base.vehicle.drive
        upper = np.array(drive.command_limits(settings.safety))
        if not target.holds_pose:
            speed = math.hypot(*target.twists[0, :2])
            upper[0] = min(upper[0], _MOST_BOOST * speed + WIDEST_DEAD_BAND)
            return -upper, upper
        # Nor much the other way. A model that ice has misled could otherwise swing from full speed
        # forwards to backwards, and slip too much ever to be fixed.
        lower, spare = -upper, _CORRECTION + float(model[self._dead_band])
        gain, turn_gain = float(model[self._gain]), float(model[self._turn_gain])
        axes = [(axis, gain, spare) for axis in range(1 + drive.sideways)]
        if not (drive.turning_radius or drive.scrubs):  # Scrub must be overcome by brute force.
            axes.append((2, turn_gain, spare / self._size / turn_gain))
        for axis, share, either_way in axes:
            speeds = [0.0, *target.twists[:, axis].tolist()]
            boost = max(_MOST_BOOST, _LEAST_BOOST / share)
            lower[axis] = max(lower[axis], boost * min(speeds) - either_way)
            upper[axis] = min(upper[axis], boost * max(speeds) + either_way)
        return lower, upper
