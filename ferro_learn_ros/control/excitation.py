"""A short drive that excites every parameter, within a given space and speed."""

from __future__ import annotations

import math

import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.settings import Settings

_REST = 2.0
"""s at the start, for the gyro's bias."""
_PAUSE = 0.3
_LONGEST_HOLD = 1.5
"""s at one speed. More would show nothing new."""
_SHARE_OF_SPACE = 0.5
"""The rest is for drift, and for stopping."""
_CAR_CURVATURE = 0.3
"""Over the wheelbase: a steering angle that any car can reach."""


def excitation(settings: Settings, space: float, speed: float) -> Array:
    """Return rows of time, speed and yaw rate, to be joined by straight lines.

    Each move is at once undone by its reverse, so the robot keeps coming back to where it began.
    """
    robot, acceleration = settings.robot, settings.control.acceleration
    reach, lever = _SHARE_OF_SPACE * space, robot.wheel_separation / 2
    speed = min(speed, settings.safety.max_speed)
    turn = min(0.8 * settings.safety.max_yaw_rate, speed / lever, 1.5)
    # Crawling shows dead band and dry friction; the faster dashes show damping, mass and lag.
    moves = [(0.15 * speed, 0.0), (0.5 * speed, 0.0), (-speed, 0.0), (speed, 0.0)]
    if robot.drive == "ackermann":
        turn = min(turn, _CAR_CURVATURE / (robot.wheelbase or 1.0) * speed)
        moves += [(share * speed, share * side * turn) for share in (0.5, 1) for side in (1, -1)]
    else:
        moves += [
            (0.0, 0.4 * turn),
            (0.0, -turn),
            (0.5 * speed, turn / 2),
            (0.5 * speed, -turn / 2),
        ]
    rows = [(0.0, 0.0, 0.0), (_REST, 0.0, 0.0)]
    for linear, angular in moves:
        ramp = max((abs(linear) + lever * abs(angular)) / acceleration, _PAUSE)
        # A move covers speed * (ramp + hold). In a small space it is slowed until the ramps fit.
        seconds = reach / abs(linear) if linear else math.inf
        share = min(1.0, math.sqrt(seconds / (2 * ramp)))
        ramp, hold = share * ramp, min(_LONGEST_HOLD, seconds / share - share * ramp)
        for top in (share, -share):
            for span, level in ((ramp, top), (hold, top), (ramp, 0), (_PAUSE, 0)):
                rows.append((rows[-1][0] + span, level * linear, level * angular))
    return np.array(rows)
