"""Estimates the slip ratio and slip angle by which the robot drifts, and compensates them."""

from __future__ import annotations

import cmath
from functools import cache

import casadi as ca

from ferro_learn_ros.control.reference.targets import STEPS, TIMES, Target
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import blend
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.model.symbolic import rotated
from ferro_learn_ros.templates.drives import Drive

_TIME_CONSTANT = 0.25
"""s."""
_TYPICAL_DRIFT, _MOST_DRIFT = 0.08, 0.2
"""Shares of the speed. More than the most is a jump of the pose, or a skid."""
_HARD_BEND = 1.0
"""m/s² sideways, beyond which the drift may be a skid. Steering against that asks still more."""
_SLOW = 0.15
"""m/s below which a bend is rather a turn on the spot."""


class DriftObserver:
    """Soft tyres, casters and cross slopes give a slip ratio and a slip angle that no force shows.

    Both are one complex number: the velocity by which predictions miss, over the predicted one.
    The target is moved to make up for them, and for a skid steer's pivot.
    """

    def __init__(self, drive: Drive) -> None:
        self._compensated = Kernel(_compensation(drive.sideways))
        self._drift = self.pivot = 0j
        """The pivot is the point that does not slide sideways in a turn, in m from the pose."""

    def reset(self) -> None:
        """Forget the estimate."""
        self._drift = 0j

    def fade(self, dt: float) -> None:
        """Let the estimate die away, while the model does not hold."""
        self._drift *= 1 - blend(dt, _TIME_CONSTANT)

    def update(
        self, before: Array, predicted: Array, actual: Array, dt: float, pose_std: float
    ) -> None:
        """Compare a state with its prediction from the one `dt` before.

        That counts as far as a typical drift stands out from the localiser's noise, `pose_std` m.
        """
        (start, yaw), (expected, _), (end, new_yaw) = map(_pose, (before, predicted, actual))
        swung = cmath.rect(1, new_yaw) - cmath.rect(1, yaw)
        velocity, missed = (expected - start) / dt, (end + self.pivot * swung - expected) / dt
        noise = pose_std / _TIME_CONSTANT / _TYPICAL_DRIFT
        shown = missed * velocity.conjugate() / (abs(velocity) ** 2 + noise**2)
        bend = abs(velocity) * (new_yaw - yaw) / dt
        shown /= 1 + (bend / _HARD_BEND) ** 4
        drift = self._drift + blend(dt, _TIME_CONSTANT) * (shown - self._drift)
        self._drift = drift / max(1.0, abs(drift) / _MOST_DRIFT)

    def compensated(self, target: Target, yaw: float) -> tuple[Array, Array]:
        """Return the model's poses and twists from this heading, for the robot to follow it."""
        if not target.holds_pose:
            return target.poses, target.twists
        factor, pivot = 1 / (1 + self._drift), self.pivot
        numbers = yaw, factor.real, factor.imag, pivot.real, pivot.imag
        poses, twists = self._compensated(target.poses, target.twists, numbers)
        return poses, twists


def _pose(state: Array) -> tuple[complex, float]:
    return complex(state.item(0), state.item(1)), state.item(2)


@cache
def _compensation(sideways: bool) -> ca.Function:
    """Return (poses, twists, [heading, 1 / (1 + drift), pivot]) -> the model's poses and twists."""
    poses, twists = (ca.SX.sym(name, 3, len(TIMES)) for name in ("poses", "twists"))
    yaw, factor, pivot = ca.vertsplit(numbers := ca.SX.sym("numbers", 5), [0, 1, 3, 5])
    vx, vy, yaw_rate = ca.vertsplit(twists)
    scale, angle = ca.norm_2(factor), ca.atan2(factor[1], factor[0])
    # A pose behind the pivot swings outwards in a bend, unless the robot points further in.
    crab = pivot[0] * yaw_rate * vx / (vx**2 + _SLOW**2)
    headings = poses[2, :] + crab + (0 if sideways else angle)
    places = poses[:2, 0] + scale * rotated(poses[:2, :] - poses[:2, 0], angle)
    places += rotated(pivot, headings) - rotated(pivot, yaw)
    velocities = scale * rotated(ca.vertcat(vx - pivot[1] * yaw_rate, vy), angle * sideways)
    swing = ca.diff(crab) / STEPS[None]
    results = [
        ca.vertcat(places, headings),
        ca.vertcat(velocities, yaw_rate + ca.horzcat(swing, 0)),
    ]
    return ca.Function("compensation", [poses, twists, numbers], results)
