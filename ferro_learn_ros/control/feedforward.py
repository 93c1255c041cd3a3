"""Inverse dynamics by feedback-error learning (Kawato, Furukawa and Suzuki, 1987).

Along each way that the robot can roll, the feedforward is linear in the desired acceleration, the
desired speed and its sign: inertia, drag and dry friction. Its error is whatever the driving
controller does on top of it. There is one such model for the twist to ask for, which learns a
base's lag, gain and dead band, or a skid steer's scrub; and one for the torques.
"""

from __future__ import annotations

import casadi as ca
import numpy as np

from ferro_learn_ros.control.reference.targets import TIMES, Target
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.model.symbolic import clip, dense_function
from ferro_learn_ros.templates.bases import Base
from ferro_learn_ros.templates.vehicle import POSE, WHEELS

# All is measured at the treads, so the same numbers suit a robot of any size.
_LEAST = ((-0.1, -0.5, -0.05), (0.0, -1.0, -0.5))
_MOST = ((0.8, 1.5, 0.15), (4.0, 3.0, 8.0))
"""Of the weights. For the twist: s, 1 and m/s. For the torques: 1, 1/s and m/s²."""
_RATES = (0.3, 1.0)
"""1/s at which the two learn: several times slower than the feedback loops that teach them."""
_TYPICAL = (0.5, 0.5, 1.0)
"""Sizes of the features, by which each learns about as fast as the others."""
_ROLLING = 0.03
"""m/s over which the sign builds."""
_HARDEST = 4.0
"""m/s². A desired acceleration beyond this is a step in the reference."""
_MOST_SPEED_ERROR, _MOST_POSE_ERROR = 0.25, 0.5
"""m/s, and m or rad. Further from the reference, feedback is catching up, and nothing is
learned."""
_PERIOD = 0.05
"""s between two updates."""
_AHEAD = 2
"""The row of a target up to which its acceleration is taken."""


class Feedforward:
    """Starts at zero, and learns while the robot drives."""

    def __init__(self, base: Base) -> None:
        self._output, self._update = map(Kernel, _functions(base))
        self.weights = np.zeros(self._update.function.size1_out(0))
        self._waited = 0.0

    def __call__(self, target: Target) -> Array:
        """Return what to add to the twist, and then to the torques. Rows are at `TIMES`."""
        return self._output(self.weights, target.twists[0], target.twists[_AHEAD])[0]

    def learn(self, dt: float, state: Array, target: Target, command: Array) -> None:
        """Take the command that a controller gave for this target, and that the robot obeys."""
        self._waited += dt
        if self._waited < 0.99 * _PERIOD:
            return
        request = target.twists[0], target.twists[_AHEAD], target.poses[0]
        (self.weights,) = self._update(self.weights, *request, state, command, self._waited)
        self._waited = 0.0


def _functions(base: Base) -> tuple[ca.Function, ca.Function]:
    """Return (weights, twist, later twist) -> the feedforward; and the step that learns it."""
    vehicle, command = base.vehicle, base.command
    drive, state, ways = vehicle.drive, vehicle.state, vehicle.drive.directions
    twist, later, pose = (ca.SX.sym(name, 3) for name in ("twist", "later", "pose"))
    dt = ca.SX.sym("dt")
    spread = ca.horzcat(*(drive.treads(way, vehicle.p) for way in ca.horzsplit(ways)))
    levers = ca.sqrt(ca.sum1(spread**2).T / vehicle.wheel_count)
    shares = spread @ ca.diag(1 / levers)

    def rolled(twist: ca.SX) -> ca.SX:
        return levers * (ways.T @ twist)

    def gathered(by_wheel: ca.SX) -> ca.SX:
        return shares.T @ by_wheel / vehicle.wheel_count

    change = (later - twist) / TIMES[_AHEAD]
    if base.takes_torque:
        change += twist[2] * ca.vertcat(-twist[1], twist[0], 0)
        unit = base.system.inputs[0].scale
        asked = gathered(vehicle.p["wheel_radius"] * state[WHEELS])
        done = [asked - rolled(twist), gathered(command / unit)]
    else:
        done = [rolled(drive.obey(command, lambda speed: speed, vehicle.p) - twist)]
    speeds, accelerations = rolled(twist), clip(rolled(change), -_HARDEST, _HARDEST)
    features = ca.horzcat(accelerations, speeds, ca.tanh(speeds / _ROLLING))
    weights = [ca.SX.sym("weights", *features.shape) for _ in done]
    outputs = [ca.sum2(each * features) for each in weights]
    torques = unit * shares @ outputs[1] if base.takes_torque else ca.SX(command.numel(), 1)

    # Normalised least mean squares, projected into the bounds.
    scaled = features @ ca.diag(1 / np.square(_TYPICAL))
    sizes, learned = 1 + ca.sum2(scaled * features), []
    for i, each in enumerate(weights):
        moved = each + dt * _RATES[i] * ca.diag((done[i] - outputs[i]) / sizes) @ scaled
        least, most = (np.tile(bound[i], (ways.size2(), 1)) for bound in (_LEAST, _MOST))
        learned.append(clip(moved, least, most))
    off = pose - state[POSE]
    misses = ca.vertcat(
        rolled(twist - vehicle.twist) / _MOST_SPEED_ERROR,
        ca.vertcat(off[:2], 2 * ca.sin(off[2] / 2)) / _MOST_POSE_ERROR,
        rolled(change) / _HARDEST,
    )
    # NaN passes no comparison, so nothing is learned from it either.
    valid = ca.logic_and(ca.sumsqr(misses) < 1, ca.sumsqr(ca.vertcat(*done)) < np.inf)
    before = ca.veccat(*weights)
    results = [
        ca.vertcat(ways @ (outputs[0] / levers), torques),
        ca.if_else(valid, ca.veccat(*learned), before),
    ]
    added, after = ca.substitute(results, [vehicle.values], [ca.SX(base.system.values())])
    return (
        dense_function("feedforward", [before, twist, later], [added]),
        dense_function("update", [before, twist, later, pose, state, command, dt], [after]),
    )
