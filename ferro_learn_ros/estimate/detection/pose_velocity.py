"""The speed and the yaw rate by the localiser, which decide between the IMU and the wheels."""

from __future__ import annotations

import cmath
import math

from ferro_learn_ros.core.messages import Pose
from ferro_learn_ros.core.physics import blend, wrap
from ferro_learn_ros.estimate.tuning import tuning


class PoseVelocity:
    """Compares the steps between poses with dead reckoning over the same times."""

    def __init__(self) -> None:
        self.time = -math.inf
        """Of the last pose that it could use."""
        self.speed = self.turn = 0.0
        """The forward speed and the yaw rate by dead reckoning, smoothed."""
        self.speed_error = self.turn_error = 0.0
        """The localiser's, less those."""
        self.speed_noise = self.turn_noise = 0.0
        self._last: tuple[float, complex, float, complex, float] | None = None

    @property
    def least_speed(self) -> float:
        """The m/s from which the localiser shows motion, beyond its noise."""
        return tuning.still_speed + tuning.false_alarms * self.speed_noise

    def current(self, time: float) -> bool:
        """Say whether the last pose is recent enough to use."""
        return time - self.time < 2 * tuning.comparison_time

    def turns(self, time: float) -> bool:
        """Say whether the localiser sees the robot turn."""
        least = tuning.least_motion + tuning.false_alarms * self.turn_noise
        return self.current(time) and abs(self.turn + self.turn_error) > least

    def add(self, pose: Pose, travel: list[float], offset: complex, stds: list[float]) -> None:
        """Take a pose, the dead-reckoned one at its time, the point tracked, and its noise."""
        place = complex(pose.x, pose.y) - offset * cmath.rect(1, pose.yaw)
        now = pose.time, place, pose.yaw, complex(*travel[:2]), travel[2]
        last, self._last = self._last or now, now
        dt, theirs, their_turn, ours, turn = (a - b for a, b in zip(now, last, strict=True))
        dt, their_turn, turn = dt.real, wrap(their_turn.real), turn.real
        theirs = (theirs * cmath.rect(1, -last[2] - their_turn / 2)).real
        ours = (ours * cmath.rect(1, -last[4] - turn / 2)).real
        # A step that no error of ours could explain is the localiser's own jump.
        jumped = abs(theirs - ours) > dt * (0.3 + 2 * abs(self.speed)) + 6 * stds[0]
        if (
            not 0 < dt < 2 * tuning.comparison_time
            or jumped
            or abs(their_turn - turn) > 3 * dt + 6 * stds[1]
        ):
            return
        share = blend(dt, tuning.comparison_time)
        self.speed += share * (ours / dt - self.speed)
        self.turn += share * (turn / dt - self.turn)
        self.speed_error += share * ((theirs - ours) / dt - self.speed_error)
        self.turn_error += share * ((their_turn - turn) / dt - self.turn_error)
        self.speed_noise, self.turn_noise = (std / tuning.comparison_time for std in stds)
        self.time = pose.time
