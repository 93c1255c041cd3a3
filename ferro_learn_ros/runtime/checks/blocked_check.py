"""Detects that the robot pushes without getting anywhere.

Progress is measured on the pose, because wheels that spin against a wall look like speed.
"""

from __future__ import annotations

import cmath
import math

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import wrap

Vector = tuple[float, float, float]
"""Forwards, to the left, and what the wheels travel in a turn."""

_BLOCKED_TIME, _LEAST_PROGRESS = 5.1, 0.03
"""s without gaining these m, after which it stops pushing."""
_CREEPING = 0.05
"""m/s. A localiser's noise hides the progress of a slower robot, so its speed counts too."""
_MOST_REGRESS = 0.1
"""m. No more than this has to be regained, after a push or a jump of the pose."""
_PAUSE = 0.5
"""s without pushing, after which the count starts anew. A new plan begins with a shorter one."""
_RETRY_TIME = 2.0
"""s for which nothing must ask the same of it, before it tries again. Planners repeat sooner."""


class BlockedCheck:
    """Remembers the direction in which the robot is blocked, also across new references."""

    def __init__(self, lever: float) -> None:
        self._lever = lever
        self._blocked_way: Vector | None = None
        self._last_refused = -math.inf
        self.reset()

    def reset(self) -> None:
        """Forget the motion so far."""
        self._pose: list[float] | None = None
        self._blocked_for = self._advance = self._idle_for = 0.0

    def retry(self) -> None:
        """Let it try every direction again."""
        self._blocked_way = None

    def reset_timers(self) -> None:
        """Do not count this tick, as the robot stands on purpose."""
        self._blocked_for = 0.0

    @property
    def paused(self) -> bool:
        """Whether nothing has been asked of the robot for a while."""
        return self._idle_for > _PAUSE

    def update(
        self, now: float, dt: float, pose: Array, way: Vector, asked: float, speed: float
    ) -> bool:
        """Say whether it is blocked. Both speeds are along `way`, and `asked` is 0 at rest."""
        self._advance = max(self._advance + dot(self._step_to(pose), way), -_MOST_REGRESS)
        self._idle_for = 0.0 if asked else self._idle_for + dt
        if self._advance > _LEAST_PROGRESS or now > self._last_refused + _RETRY_TIME:
            self._blocked_way = None
        if self._advance > _LEAST_PROGRESS or self.paused:
            self._blocked_for = self._advance = 0.0
        self._blocked_for += dt * (asked > _CREEPING or speed < asked / 4)
        if self._blocked_for > _BLOCKED_TIME:
            self._blocked_way = way
        blocked = asked > 0 and dot(way, self._blocked_way or (0.0, 0.0, 0.0)) > 0.5
        if blocked:
            self._last_refused = now
        return blocked

    def _step_to(self, pose: Array) -> Vector:
        x, y, yaw = now = pose.tolist()
        (last_x, last_y, last_yaw), self._pose = self._pose or now, now
        step = complex(x - last_x, y - last_y) * cmath.rect(1.0, -yaw)
        return step.real, step.imag, self._lever * wrap(yaw - last_yaw)


def dot(a: Vector, b: Vector) -> float:
    """Return the scalar product."""
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
