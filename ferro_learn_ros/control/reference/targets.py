"""What the robot should do next, in one form, whatever it was asked."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cache
from typing import Protocol

import casadi as ca
import numpy as np

from ferro_learn_ros.control.reference.obstacles import Obstacles
from ferro_learn_ros.core.messages import Array, Numbers, Twist
from ferro_learn_ros.core.physics import clamp
from ferro_learn_ros.core.settings import SafetySettings, Settings
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.model.symbolic import clip, in_frame
from ferro_learn_ros.templates.drives import Drive

STEPS = np.linspace(0.03, 0.09, 16)
"""The horizon's intervals, s."""
TIMES = np.append(0.0, np.cumsum(STEPS))


@dataclass(slots=True)
class Target:
    """Poses (x, y, yaw) and twists (vx, vy, yaw rate), one row for each of `TIMES`."""

    poses: Array
    twists: Array
    holds_pose: bool = True
    """False when only the twists matter."""
    plain: bool = False
    """True when the calibrated model is not to be trusted with it, so that the PID follows it."""
    rests: bool = False
    """True when the robot is to brake and hold, which needs no controller."""
    obstructed: bool = False
    """True when it rests because of an obstacle."""
    top_speed: float = math.inf
    """m/s, the most that the reference asks for."""
    error: float = 0.0
    """m by which the robot is off its reference. Two radians count as one."""
    asked: Target | None = None
    """The target before it was adapted to a robot that lags, if it was."""

    @classmethod
    def standing(cls, pose: Array) -> Target:
        """Return the target of staying at a pose."""
        return cls(np.tile(pose, (len(TIMES), 1)), np.zeros((len(TIMES), 3)))

    def slowed_to(self, speed: float) -> Target:
        """Return the same twists, scaled down whole to these m/s if they are faster."""
        if self.top_speed <= speed:
            return self
        return replace(self, twists=self.twists * speed / self.top_speed, asked=self)


@dataclass(slots=True)
class HorizonStart:
    """Where this tick's command will find the robot, and what it may do from there."""

    time: float
    pose: Array
    twist: Array
    settings: Settings
    bandwidth: float = 6.0
    """rad/s, of the controller that will follow the target."""
    speed_limit: float = math.inf
    """m/s."""
    share: float = 1.0
    """Of the speed that a reference asks for."""
    obstacles: Obstacles | None = None
    held: bool = False
    """Whether something holds the robot back."""
    measured_yaw_rate: float = 0.0
    """rad/s. It does not come from the model, which expects a stopped base to stand."""


class Reference(Protocol):
    """Anything that the controllers can follow."""

    def target(self, horizon: HorizonStart) -> Target:
        """Return the target from the horizon's start. It is called once a tick."""


class TimedPoses:
    """Poses at set times, joined by cubic pieces. Before and after them it stands still."""

    def __init__(self, times: Array, poses: Array) -> None:
        if len(times) == 1:
            times, poses = np.append(times, times[0] + 1), np.vstack([poses, poses])
        self.times, self.poses = times, poses
        spans, change = np.diff(times)[:, None], np.diff(poses, axis=0)
        slopes = np.gradient(poses, times, axis=0)
        # A curve would otherwise overshoot a pause, or either end of a turn on the spot.
        stays = np.pad(np.abs(change) < 1e-9, ((1, 1), (0, 0)))
        in_place, straight = stays[:, 0] & stays[:, 1], stays[:, 2]
        stands = in_place[:-1] | in_place[1:]
        slopes[stands, :2] = 0.0
        slopes[stands & (straight[:-1] | straight[1:]), 2] = 0.0
        first, last = slopes[:-1] * spans, slopes[1:] * spans
        cubic = [poses[:-1], first, 3 * change - 2 * first - last, first + last - 2 * change]
        self._pieces, self._joins = np.column_stack([times[:-1], times[1:], *cubic]), times[1:-1]
        middles = (1.5 * change - (first + last) / 4) / spans
        self.top_speed = float(np.hypot(*np.vstack([slopes, middles])[:, :2].T).max())
        """m/s."""
        self._kernels: dict[int, Kernel] = {}

    def at(self, times: Array) -> Target:
        """Return the poses and twists at `times`."""
        if (count := len(times)) not in self._kernels:
            self._kernels[count] = Kernel(_along_cubics(count))
        pieces = self._pieces.take(self._joins.searchsorted(times), axis=0)
        poses, twists = self._kernels[count](times, pieces)
        return Target(poses.reshape(-1, 3), twists.reshape(-1, 3))


@cache
def _along_cubics(count: int) -> ca.Function:
    """Return (times, the piece that each falls in) -> (poses, twists)."""
    time, piece = ca.SX.sym("time"), ca.SX.sym("piece", 14)
    start, end, a, b, c, d = ca.vertsplit(piece, [0, 1, 2, 5, 8, 11, 14])
    inside = clip(time, start, end)
    s = (inside - start) / (end - start)
    pose = a + s * (b + s * (c + s * d))
    rate = (b + s * (2 * c + 3 * s * d)) * (inside == time) / (end - start)
    twist = ca.vertcat(in_frame(rate[:2], pose[2]), rate[2])
    cubic = ca.Function("cubic", [time, piece], [pose, twist]).map(count)
    times, pieces = ca.SX.sym("times", count), ca.SX.sym("pieces", 14, count)
    return ca.Function("cubics", [times, pieces], list(cubic(times.T, pieces)))


class VelocityReference:
    """A velocity command, carried on along its slopes for a little.

    Beyond the limits it is scaled down whole, which keeps its curve.
    """

    TIMEOUT = 0.5
    """s after which it is stale."""
    _MOST_LEAD = np.array([0.1, 0.1, 0.3])
    """m/s and rad/s. A ramp may end without warning, so the lead never raises the top speed."""

    def __init__(
        self, twist: Twist, limits: SafetySettings, drive: Drive, slopes: Numbers = (0, 0, 0)
    ) -> None:
        vx, vy, yaw_rate = twist.linear, twist.lateral * drive.sideways, twist.angular
        if drive.turning_radius:
            yaw_rate = math.copysign(min(abs(yaw_rate), abs(vx) / drive.turning_radius), yaw_rate)
        excess = max(1, math.hypot(vx, vy) / limits.max_speed, abs(yaw_rate) / limits.max_yaw_rate)
        self._twist = np.array([vx, vy, yaw_rate]) / excess
        self._time, self._slopes = twist.time, np.array(slopes if excess == 1 else (0, 0, 0))

    def target(self, horizon: HorizonStart) -> Target:
        """Return the twist, and the arc that it would drive."""
        pose, speed = horizon.pose, math.hypot(*self._twist[:2].tolist())
        share = min(horizon.share, horizon.speed_limit / (speed + 1e-9))
        twist = share * self._twist
        vx, vy, yaw_rate = twist.tolist()
        turn = yaw_rate * TIMES
        chord = share * speed * TIMES * np.sinc(turn / math.tau)
        heading = pose[2] + math.atan2(vy, vx) + turn / 2
        poses = pose + np.array([chord * np.cos(heading), chord * np.sin(heading), turn]).T
        # No more than the command itself, so that a robot that is to stop never turns back.
        most = np.minimum(self._MOST_LEAD, np.abs(twist)) * (share == 1)
        lead = clamp((horizon.time - self._time + TIMES)[:, None] * self._slopes, most)
        rests = not (vx or vy or yaw_rate)
        return Target(poses, twist + lead, holds_pose=False, rests=rests, top_speed=share * speed)
