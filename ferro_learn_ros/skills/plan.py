"""A taught path, laid out from one pose to another, and timed for this robot."""

from __future__ import annotations

import cmath
import math
from dataclasses import dataclass, replace

import numpy as np

from ferro_learn_ros.control.reference import routes
from ferro_learn_ros.control.reference.targets import TimedPoses
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import wrap
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.skills import path_warping
from ferro_learn_ros.skills.interface import LONGEST

_MOST_BEND = 0.6
"""rad of a wrong first heading that is bent into the path. The rest is turned on the spot."""
_TURN_STEP = 0.03
"""rad between the poses of that turn."""
_SLOWEST, _SLOWEST_TURN = 0.1, 0.5
"""m/s and rad/s at which to drive what a new goal adds, where the teacher crept."""
_RETIMINGS = 4
"""To meet a duration, for which the ramps from and to rest leave less time."""
_BRIEFEST = 1e-3
"""s. No limits allow less, and the pace for it could overflow."""


@dataclass(frozen=True)
class Plan:
    """Poses, and for each step between them the pace that it was taught at."""

    poses: Array
    spans: Array
    """s that a step takes, at least. This keeps the pauses."""
    speeds: Array
    yaw_rates: Array
    """m/s and rad/s, at most. So a longer way takes longer, and is not driven faster."""

    @classmethod
    def of(cls, poses: Array, spans: Array) -> Plan:
        """Take a motion at its own pace."""
        lengths, turns = _steps(poses)
        fastest_turn = max(float((turns / spans).max()), _SLOWEST_TURN)
        speeds = np.maximum(lengths / spans, _SLOWEST)
        return cls(poses, spans, speeds, np.full_like(spans, fastest_turn))

    def reversed(self) -> Plan:
        """Return it from its end to its start."""
        return Plan(self.poses[::-1], self.spans[::-1], self.speeds[::-1], self.yaw_rates[::-1])

    def after(self, step: int) -> Plan:
        """Return it from one step on."""
        return Plan(self.poses[step:], self.spans[step:], self.speeds[step:], self.yaw_rates[step:])

    def between(self, start: Array, goal: Array, settings: Settings, *, pivot: bool) -> Plan:
        """Return it bent to new ends. With `pivot` it may begin with a turn on the spot."""
        lever = settings.robot.wheel_separation / 2
        ratio = path_warping.chord_ratio(self.poses, start, goal)
        wrong = 0.0 if ratio is None else wrap(start[2] - self.poses[0, 2] - cmath.phase(ratio))
        turn = math.copysign(max(abs(wrong) - _MOST_BEND, 0.0), -wrong) * pivot
        turned = start + np.array([0.0, 0.0, turn])
        plan = replace(self, poses=path_warping.bent(self.poses, turned, goal, lever, ratio))
        if abs(turn) < 1e-6:
            return plan
        poses = np.linspace(start, turned, 3 + int(abs(turn) / _TURN_STEP))
        first = Plan.of(poses, routes.cruising(poses, lever, settings))
        return Plan(
            np.vstack([first.poses[:-1], plan.poses]),
            np.append(first.spans, plan.spans),
            np.append(first.speeds, plan.speeds),
            np.append(first.yaw_rates, plan.yaw_rates),
        )

    def lasting(self, duration: float, settings: Settings) -> Plan:
        """Return it at the pace that takes this long, as far as the limits allow."""
        plan = self
        for _ in range(_RETIMINGS):
            slower = max(duration, _BRIEFEST) / plan._spans(settings, 0.0).sum()
            plan = Plan(
                plan.poses, plan.spans * slower, plan.speeds / slower, plan.yaw_rates / slower
            )
        return plan

    def timed(self, settings: Settings, speed: float = 0.0) -> TimedPoses:
        """Return the motion, from `speed` at the outer wheel to rest."""
        times = np.append(0.0, np.cumsum(self._spans(settings, speed)))
        if not times[-1] < 2 * LONGEST:  # Nor is NaN, which would pass every check of the way.
            raise InputError("Its path would take days. Give a nearer goal, or teach it again.")
        return TimedPoses(times, self.poses)

    def _spans(self, settings: Settings, speed: float) -> Array:
        safety, acceleration = settings.safety, settings.control.acceleration
        lengths, turns = _steps(self.poses)
        least: Array = np.maximum.reduce(
            [
                self.spans,
                lengths / np.minimum(self.speeds, routes.SPEED_SHARE * safety.max_speed),
                turns / np.minimum(self.yaw_rates, routes.YAW_RATE_SHARE * safety.max_yaw_rate),
                np.sqrt(lengths * turns / acceleration),
            ]
        )
        travel = lengths + turns * settings.robot.wheel_separation / 2
        top = travel / (least + 1e-12)
        speeds = np.concatenate([[speed], np.maximum(top[:-1], top[1:]), [0.0]])
        return np.maximum(least, routes.ramped(travel, speeds, acceleration))


def _steps(poses: Array) -> tuple[Array, Array]:
    """Return each step's length, and how far it turns."""
    dx, dy, turns = np.diff(poses, axis=0).T
    return np.hypot(dx, dy), np.abs(turns)
