"""Calibrates the effective wheel separation, from how the wheels and the gyro turn together."""

from __future__ import annotations

import casadi as ca
import numpy as np

from ferro_learn_ros.calibrate.calibrator import Jump, Observation, RollingCalibrator
from ferro_learn_ros.calibrate.samples import POINTS, Segment
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import GRAVITY
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.templates.vehicle import TWIST, Vehicle

_NAME = "wheel_separation"
_LEAST_YAW_RATE = 0.15
"""rad/s. Slower turns show the gyro's bias and unequal radii as much as the separation."""
_MOST_DEMAND = 0.5
"""The share of the grip beyond which the robot drifts through a turn rather than rolls."""
_SHAKE = 0.02
"""rad/s by which a body shakes about its vertical, for each m/s² of vertical jolts."""
_RIGID_RARITY = 200.0
"""Without scrub the ground does not change the separation, so a jump needs about a second of
evidence. By then a robot that was picked up, or an encoder that drifts, has given itself away."""
_TRAPEZOID = np.array([1, 2, 2, 2, 2, 1]) / 10


class KinematicCalibration:
    """Needs no torque, so it serves every base."""

    def __init__(self, vehicle: Vehicle) -> None:
        system = vehicle.system
        self._parameter = system.parameters[system.index(_NAME)]
        self._friction = system.index("friction")
        error = vehicle.treads - vehicle.drive.treads(vehicle.twist, vehicle.p)
        # Only the part that a turn makes: the forward speed is not known apart from the wheels.
        turn = ca.jacobian(vehicle.drive.treads(ca.DM([0, 0, 1]), vehicle.p), vehicle.p[_NAME])
        spread = vehicle.p[_NAME] * vehicle.twist[2] + ca.dot(turn, error) / ca.sumsqr(turn)
        arguments = [vehicle.state, vehicle.values]
        self._spreads = Kernel(vehicle.function("spread", arguments, [spread]).map(POINTS))
        # The error is taken in the gyro's reading, where the noise is. Dividing by that reading,
        # or choosing turns by it, would make the separation come out low.
        separation, data = ca.SX.sym("separation"), ca.SX.sym("spread_and_yaw_rate", 2)
        residual = ca.Function("residual", [separation, data], [data[0] / separation - data[1]])
        jump = Jump({_NAME: 0.7}, 0.0 if vehicle.drive.scrubs else _RIGID_RARITY)
        self.calibrator = RollingCalibrator([self._parameter], residual, [jump])

    def observation(self, segment: Segment, values: Array) -> Observation | None:
        """Return what a segment shows, or None if it is no clean turn."""
        if not (segment.gyro and segment.gripping):
            return None
        vx, _, yaw_rate = (_TRAPEZOID @ segment.states)[TWIST]
        spreads = self._spreads(segment.states, values)[0].ravel()  # m/s, right less left
        spread, separation = _TRAPEZOID @ spreads, self.calibrator.values[_NAME]
        turn = abs(spread) / separation
        demand = abs(vx) * turn / (GRAVITY * values[self._friction])
        if turn < _LEAST_YAW_RATE or demand > _MOST_DEMAND:
            return None
        if not 1 / self._parameter.upper < yaw_rate / spread < 1 / self._parameter.lower:
            return None
        # While the turn changes, a small lag between the sensors looks like another separation.
        change = np.ptp(spreads) / segment.duration
        noise = (0.002 + 0.005 * abs(vx) + 0.03 * change) / separation
        noise += self._parameter.accuracy * turn + _SHAKE * segment.vibration
        return Observation(segment.time, np.array([spread, yaw_rate]), noise, 1, frozenset([_NAME]))
