"""What the robot should do next, in one form, whatever it was asked."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache
from typing import Protocol

import casadi as ca
import numpy as np

from ferro_learn_ros.core.messages import Array, Numbers, Twist
from ferro_learn_ros.core.settings import SafetySettings
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.templates.drives import Drive

STEPS = np.linspace(0.03, 0.09, 16)
"""The horizon's intervals, s."""
TIMES = np.append(0.0, np.cumsum(STEPS))
LARGEST_ERROR = 0.25
"""m. A target further off is brought nearer, so that the robot catches up calmly."""


@dataclass(frozen=True)
class Target:
    """Poses (x, y, yaw) and twists (vx, vy, yaw rate), one row for each time asked."""

    poses: Array
    twists: Array
    holds_pose: bool = True
    """False when only the twists matter."""
    plain: bool = False
    """True when the calibrated model is not to be trusted with it, so that the PID follows it."""


class Reference(Protocol):
    """Anything that the controllers can follow."""

    def target(self, times: Array, pose: Array) -> Target:
        """Return the target at `times`, for a robot that will be at `pose` at the first."""


class Timed:
    """Poses at set times, joined by cubic pieces. Before and after them it stands still."""

    def __init__(self, times: Array, poses: Array) -> None:
        if len(times) == 1:
            times, poses = np.append(times, times[0] + 1), np.vstack([poses, poses])
        self.times, self.poses = times, poses
        spans, change = np.diff(times)[:, None], np.diff(poses, axis=0)
        slopes = np.gradient(poses, times, axis=0)
        # A curve through a pause would otherwise overshoot it.
        paused = np.flatnonzero(~change.any(axis=1))
        slopes[paused] = slopes[paused + 1] = 0.0
        first, last = slopes[:-1] * spans, slopes[1:] * spans
        cubic = [poses[:-1], first, 3 * change - 2 * first - last, first + last - 2 * change]
        self._pieces, self._joins = np.column_stack([times[:-1], times[1:], *cubic]), times[1:-1]
        self._kernels: dict[int, Kernel] = {}

    def target(self, times: Array, pose: Array) -> Target:  # noqa: ARG002
        """Return the poses and twists at `times`."""
        if (count := len(times)) not in self._kernels:
            self._kernels[count] = Kernel(_along_cubics(count))
        pieces = self._pieces.take(self._joins.searchsorted(times), axis=0)
        poses, twists = self._kernels[count](times[:, None], pieces)
        return Target(poses.reshape(-1, 3), twists.reshape(-1, 3))


@cache
def _along_cubics(count: int) -> ca.Function:
    """Return (times, the piece that each falls in) -> (poses, twists)."""
    time, piece = ca.SX.sym("time"), ca.SX.sym("piece", 14)
    start, end, a, b, c, d = ca.vertsplit(piece, [0, 1, 2, 5, 8, 11, 14])
    inside = ca.fmin(ca.fmax(time, start), end)
    s = (inside - start) / (end - start)
    pose = a + s * (b + s * (c + s * d))
    dx, dy, turn = ca.vertsplit((b + s * (2 * c + 3 * s * d)) * (inside == time) / (end - start))
    cos, sin = ca.cos(pose[2]), ca.sin(pose[2])
    twist = ca.vertcat(cos * dx + sin * dy, cos * dy - sin * dx, turn)
    return ca.Function("cubic", [time, piece], [pose, twist]).map(count)


class Waiting:
    """A timed motion on a clock of its own, which slows when the robot falls behind."""

    patience = (0.1, 0.3)
    """m of lag at which the clock starts to slow, and at which it stands."""
    _LONGEST_TICK = 0.1
    """s. Over a longer gap the robot was not being driven."""

    def __init__(self, motion: Timed, lever: float, *, sideways: bool) -> None:
        self.motion, self._lever, self._sideways = motion, lever, sideways
        self.phase, self._pace = 0.0, 1.0
        """s on the motion's own clock."""
        self._last: float | None = None

    @property
    def progress(self) -> float:
        """From 0 to 1, which it reaches when the motion ends."""
        return min(self.phase / float(self.motion.times[-1]), 1.0)

    def target(self, times: Array, pose: Array) -> Target:
        """Advance the clock, and return the motion from there."""
        if self._last is not None:
            self.phase += self._pace * min(float(times[0]) - self._last, self._LONGEST_TICK)
        self._last = float(times[0])
        target = self.motion.target(self.phase + times - times[0], pose)
        dx, dy, turn = (target.poses[0] - pose).tolist()
        yaw = target.poses[0, 2]
        vx, vy, yaw_rate = target.twists[0].tolist()
        # Only lag along the way counts: waiting cannot fix an error to the side.
        ahead = (dx * math.cos(yaw) + dy * math.sin(yaw)) * vx
        ahead += (dy * math.cos(yaw) - dx * math.sin(yaw)) * vy * self._sideways
        ahead += self._lever**2 * math.remainder(turn, math.tau) * yaw_rate
        lag = ahead / (math.hypot(vx, vy * self._sideways, self._lever * yaw_rate) + 1e-3)
        self._pace = float(np.interp(lag, self.patience, (1.0, 0.0)))
        return target


class Steady:
    """A velocity command, carried on along its slopes for a little.

    Beyond the limits it is scaled down whole, which keeps its curve.
    """

    TIMEOUT = 0.5
    """s after which it is stale."""
    _MOST_LEAD = np.array([0.1, 0.1, 0.3])
    """m/s and rad/s. A ramp that ends without warning is overshot by this much at most."""

    def __init__(
        self, twist: Twist, limits: SafetySettings, drive: Drive, slopes: Numbers = (0, 0, 0)
    ) -> None:
        vx, vy, yaw_rate = twist.linear, twist.lateral * drive.sideways, twist.angular
        if drive.turning_radius:
            yaw_rate = math.copysign(min(abs(yaw_rate), abs(vx) / drive.turning_radius), yaw_rate)
        excess = max(1, math.hypot(vx, vy) / limits.max_speed, abs(yaw_rate) / limits.max_yaw_rate)
        self._twist = np.array([vx, vy, yaw_rate]) / excess
        self._time, self._slopes = twist.time, np.array(slopes if excess == 1 else (0, 0, 0))

    @property
    def speed(self) -> float:
        """m/s."""
        return math.hypot(*self._twist[:2])

    def target(self, times: Array, pose: Array) -> Target:
        """Return the twist, and the arc that it would drive."""
        ahead = times - times[0]
        turn = self._twist[2] * ahead
        vx, vy, _ = self._twist.tolist()
        chord = math.hypot(vx, vy) * ahead * np.sinc(turn / math.tau)
        heading = pose[2] + math.atan2(vy, vx) + turn / 2
        poses = pose + np.array([chord * np.cos(heading), chord * np.sin(heading), turn]).T
        # No more than the wish itself, so that a robot that is to stop never turns back.
        most = np.minimum(self._MOST_LEAD, np.abs(self._twist))
        lead = np.minimum(np.maximum((times - self._time)[:, None] * self._slopes, -most), most)
        return Target(poses, self._twist + lead, holds_pose=False)
