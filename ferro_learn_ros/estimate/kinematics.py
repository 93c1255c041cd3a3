"""Calibrates the effective wheel separation, from how the wheels and the gyro turn together."""

from __future__ import annotations

import casadi as ca
import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import GRAVITY
from ferro_learn_ros.estimate.calibrator import Jump, RollingCalibrator, Segment
from ferro_learn_ros.estimate.samples import Stretch
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.templates.vehicle import TWIST, Vehicle

_NAME = "wheel_separation"
_LEAST_YAW_RATE = 0.15
"""rad/s. Slower turns show the gyro's bias and unequal radii as much as the separation."""
_MOST_DEMAND = 0.5
"""The share of the grip beyond which the robot drifts through a turn rather than rolls."""
_TRAPEZOID = np.array([1, 2, 2, 2, 2, 1]) / 10


class KinematicCalibration:
    """Needs no torque, so it serves every base."""

    def __init__(self, vehicle: Vehicle) -> None:
        system = vehicle.system
        self._parameter = system.parameters[system.index(_NAME)]
        self._friction = system.index("friction")
        error = vehicle.treads - vehicle.drive.treads(vehicle.twist, vehicle.p)
        # Only the part that a turn makes: the forward speed is not known apart from the wheels.
        turn = ca.jacobian(error, vehicle.p[_NAME])
        implied = vehicle.p[_NAME] - ca.dot(turn, error) / ca.sumsqr(turn)
        self._implied = Kernel(
            vehicle.function("implied", [vehicle.state, vehicle.values], [implied])
        )
        separation, data = ca.SX.sym("separation"), ca.SX.sym("data")
        residual = ca.Function("residual", [separation, data], [separation - data])
        self.calibrator = RollingCalibrator([self._parameter], residual, [Jump({_NAME: 0.7})])

    def segment(self, stretch: Stretch, values: Array) -> Segment | None:
        """Return what a stretch shows, or None if it is no clean turn."""
        state = _TRAPEZOID @ stretch.states
        vx, _, yaw_rate = state[TWIST]
        demand = abs(vx * yaw_rate) / (GRAVITY * values[self._friction])
        if not (stretch.gyro and stretch.gripping):
            return None
        if abs(yaw_rate) < _LEAST_YAW_RATE or demand > _MOST_DEMAND:
            return None
        (implied,) = self._implied(state, values)
        if not self._parameter.lower < implied[0] < self._parameter.upper:
            return None
        # While the turn changes, a small lag between the sensors looks like another separation.
        change = np.ptp(stretch.states[:, TWIST][:, 2]) / stretch.duration
        error = 0.002 + 0.005 * abs(vx) + 0.03 * change * self._parameter.value
        noise = error / abs(yaw_rate) + self._parameter.accuracy * self._parameter.value
        return Segment(stretch.time, implied, noise, 1, frozenset([_NAME]))
