"""Checks whether the robot does what it is asked to.

All speeds are in m/s, and a turn counts by what the wheels travel.
"""

from __future__ import annotations

import math

from ferro_learn_ros.control.reference.targets import Target
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.names import Regime
from ferro_learn_ros.core.physics import blend
from ferro_learn_ros.runtime.checks.blocked_check import BlockedCheck, Vector, dot
from ferro_learn_ros.runtime.checks.hold_check import STILL, HoldCheck, Tracking
from ferro_learn_ros.templates.vehicle import POSE, TWIST

FAR_OFF = "the robot is far off its reference"
WRONG_WAY = "the robot moves the wrong way"
OSCILLATING = "the robot oscillates"

_SMOOTHING_TIME = 0.04
_FURTHEST = 1.1
"""m off the reference."""
_LEAST_ASKED = 0.01
"""A robot is asked to move from this speed."""
_PROOF_TIME = 0.5
"""s for which it must follow, for its wiring to be right."""
_WRONG_SPEED, _WRONG_TIME = 0.4, 0.1
"""It moves the wrong way once it has gained this speed backwards, and gains on for these s."""
_SWING, _SWING_SHARE, _ASKED_SWING = 0.15, 0.2, 0.04
"""A swing of its speed is this large, or this share of the speed. One of the reference is less."""
_LEAK, _SUSPECT, _LASTING = 0.8, 4.0, 14.0
"""Swings that are tolerated in a second, that lower the bandwidth, and that stop the robot."""
_BACK_OFF = 0.6
"""The share of the bandwidth that is then left."""


class ControlChecks:
    """Call `update` on every tick that has a target, and `reset` after any that has none."""

    def __init__(self, lever: float) -> None:
        self._lever = lever
        self._blocked = BlockedCheck(lever)
        self.bandwidth_share = 1.0
        """Below 1 once the robot has oscillated, until it is armed again."""
        self._followed = [0.0, 0.0]
        """s for which it has kept to a speed, and to a turn."""
        self.reset()

    def reset(self) -> None:
        """Forget the motion so far."""
        self.fault: str | None = None
        """Why the robot must stop."""
        self.warning: str | None = None
        """Why it drives more gently."""
        self.pushing = self.blocked = False
        """Whether it is asked to move, and whether it has long stood in spite of that."""
        self.hold = HoldCheck()
        self._blocked.reset()
        self._twist: Vector | None = None
        self._way: Vector = (0.0, 0.0, 0.0)
        self._one_way_for = self._wrong_for = self._best = self._progress = 0.0
        self._swings = {axis: (_Swings(), _Swings()) for axis in (0, 2)}
        self._oscillation = 0.0

    @property
    def followed(self) -> list[bool]:
        """Whether it has driven, and turned, as it was asked. Wrong wiring never allows both."""
        return [each > _PROOF_TIME for each in self._followed]

    def retry(self) -> None:
        """Let it try again, as somebody has armed it."""
        self._blocked.retry()
        self.bandwidth_share = 1.0

    def update(
        self, now: float, dt: float, target: Target, state: Array, response: float, regime: Regime
    ) -> None:
        """Take the estimated state, whose twist responds to a command within `response` s."""
        asked = self._metres((target.asked or target).twists[0])
        made = self._smoothed(state[TWIST], dt)
        size = math.hypot(*asked)
        self.pushing = size > _LEAST_ASKED and not target.rests
        way = (asked[0] / size, asked[1] / size, asked[2] / size) if self.pushing else self._way
        progress = 0.0 if regime is Regime.STUCK else dot(made, way)
        carries_on = not self._blocked.paused and dot(way, self._way) > -0.5
        self._note_following(dt, asked, made)
        self.blocked = self._blocked.update(
            now, dt, state[POSE], way, size * self.pushing, progress
        )
        tracking = Tracking(asked, made, progress, self.pushing, carries_on, response)
        self.hold.update(dt, tracking, regime, blocked=self.blocked)
        wrong = self._moves_wrong_way(dt, way, progress, response)
        swings = self._count_swings(dt, asked, made)
        self._way, self._progress = way, progress
        if swings > _SUSPECT:
            self.bandwidth_share = _BACK_OFF
        self.warning = f"{OSCILLATING}, so its bandwidth is lowered" if swings > _SUSPECT else None
        self.fault = None
        if target.error > _FURTHEST:
            self.fault = FAR_OFF
        elif wrong:
            self.fault = WRONG_WAY
        elif swings > _LASTING:
            self.fault = f"{OSCILLATING}. Lower control.bandwidth, or check the sensors' delays"

    def reset_timers(self) -> None:
        """Do not count this tick, as the robot stands, or strains, on purpose."""
        self._blocked.reset_timers()
        self._oscillation = self._one_way_for = 0.0

    def _metres(self, twist: Array) -> Vector:
        vx, vy, yaw_rate = twist.tolist()
        return vx, vy, self._lever * yaw_rate

    def _smoothed(self, twist: Array, dt: float) -> Vector:
        (x, y, turn), share = self._metres(twist), blend(dt, _SMOOTHING_TIME)
        a, b, c = self._twist or (x, y, turn)
        self._twist = a + share * (x - a), b + share * (y - b), c + share * (turn - c)
        return self._twist

    def _note_following(self, dt: float, asked: Vector, made: Vector) -> None:
        for i, axis in enumerate((0, 2)):
            follows = abs(made[axis] - asked[axis]) < abs(asked[axis]) / 3 - STILL
            if self._followed[i] <= _PROOF_TIME:
                self._followed[i] = (self._followed[i] + dt) * follows

    def _moves_wrong_way(self, dt: float, way: Vector, progress: float, response: float) -> bool:
        self._one_way_for = self._one_way_for + dt if dot(way, self._way) > 0.9 else 0.0
        # At first, the robot still responds to the earlier target.
        settled = self.pushing and self._one_way_for > response
        self._best = min(max(self._best, progress) if settled else progress, 0.0)
        wrong = progress < min(self._best - _WRONG_SPEED, self._progress)
        self._wrong_for = self._wrong_for + dt if wrong else 0.0
        return self._wrong_for > _WRONG_TIME

    def _count_swings(self, dt: float, asked: Vector, made: Vector) -> float:
        """Return the recent swings of the speed and the yaw rate that were not asked for."""
        size, count = max(_SWING, _SWING_SHARE * math.hypot(*asked)), -_LEAK * dt
        for axis, (own, given) in self._swings.items():
            count += own.turns(made[axis], size) - 2 * given.turns(asked[axis], _ASKED_SWING)
        # The robot follows the reference's swings later, so those leave some credit.
        self._oscillation = max(self._oscillation + count, -_SUSPECT)
        return self._oscillation


class _Swings:
    """Finds where a signal turns round."""

    def __init__(self) -> None:
        self._extreme, self._sign = 0.0, 1.0

    def turns(self, value: float, size: float) -> bool:
        """Say whether it has now come back by `size` from its last extreme."""
        back = self._sign * (self._extreme - value)
        if back < 0 or back > size:
            self._extreme, self._sign = value, -self._sign if back > size else self._sign
        return back > size
