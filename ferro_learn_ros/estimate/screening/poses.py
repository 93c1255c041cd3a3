"""Rejects poses that repeat, and detects those that are only the wheels' odometry."""

from __future__ import annotations

import cmath
import math
from collections import deque

import numpy as np

from ferro_learn_ros.core.messages import Pose
from ferro_learn_ros.core.physics import wrap
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.estimate.cusum import Cusum
from ferro_learn_ros.estimate.tuning import tuning
from ferro_learn_ros.estimate.wheel_reader import WheelReading


class PoseScreen:
    """Rejects a pose that repeats to the last digit. It is also stale once the wheels roll."""

    def __init__(self) -> None:
        self._last = (math.nan,) * 3
        self._time = self._rolled = 0.0
        self.time = -math.inf
        """Of the newest pose that still tells where the robot is."""

    def passes(self, pose: Pose, speed: float) -> bool:
        """Take a pose, and say whether it is new. `speed` is the fastest tread's."""
        last, self._last = self._last, (pose.x, pose.y, pose.yaw)
        dt, self._time = pose.time - self._time, pose.time
        if new := self._last != last:
            self._rolled = 0.0
        elif speed > tuning.least_motion:
            self._rolled += speed * abs(dt)
        if self._rolled < 0.02:  # m: half the error that a fence allows for
            self.time = pose.time
        return new


class OwnOdometry:
    """Recognises a pose that was worked out from the wheels, and so cannot calibrate them.

    Such a pose never moves sideways, and covers just the distance that the nominal wheels roll.
    Its heading is theirs, or a gyro's. A pose from TF is so between the localiser's corrections.
    """

    def __init__(self, settings: Settings) -> None:
        robot = self._robot = settings.robot
        self._from_tf, self._base = settings.topics.pose_from_tf, complex(*robot.base_xy)
        self._sideways = robot.drive == "mecanum"
        self._span = robot.wheel_separation + self._sideways * (robot.wheelbase or 0.0)
        self._rolled: deque[tuple[float, float, float]] = deque(maxlen=100)
        self._angles = np.full(len(robot.wheel_names), math.nan)
        self._last: tuple[Pose, float, float] | None = None
        self._noisy = Cusum(3.0, 3.0)
        self._apart, self._driven, self._drifts = np.zeros((3, 2))
        self.distance = self.heading = True
        """Whether each may still be the wheels'."""
        self.recognised = False
        """Whether both have long been, and were never corrected."""

    def add_wheels(self, reading: WheelReading) -> None:
        """Follow the nominal wheels, from the first pose until they are ruled out."""
        if not (self.distance and self._last):
            return
        robot = self._robot
        then, distance, heading = self._rolled[-1] if self._rolled else (reading.time, 0.0, 0.0)
        steps, turns = (
            reading.speeds * (reading.time - then),
            (reading.angles - self._angles) * robot.wheel_signs,
        )
        steps, self._angles = np.where(np.abs(turns - steps) < 1, turns, steps), reading.angles
        left, right = (robot.wheel_radius * steps.reshape(2, -1).mean(axis=1)).tolist()
        if math.isfinite(left + right):
            self._rolled.append(
                (reading.time, distance + (left + right) / 2, heading + (right - left) / self._span)
            )

    def add_pose(self, pose: Pose) -> None:
        """Compare the step to a new pose with the wheels' over the same time."""
        if not self.distance:
            return
        times, *rolled = np.transpose(self._rolled or [(math.inf, math.nan, math.nan)])
        distance, heading = (float(np.interp(pose.time, times, each, math.nan)) for each in rolled)
        (last, *before), self._last = (
            self._last or (pose, distance, heading),
            (pose, distance, heading),
        )
        if not (dt := pose.time - last.time) > 0:
            return
        turn = wrap(pose.yaw - last.yaw)
        step = complex(pose.x - last.x, pose.y - last.y) * cmath.rect(1, -last.yaw - turn / 2)
        step -= 2j * math.sin(turn / 2) * self._base
        steps = np.array([step.real * (1 + turn**2 / 24), turn])
        corrected = not self._sideways and abs(step.imag) > abs(step.real * turn) / 2 + 2e-5
        self._apart += np.nan_to_num(steps - (distance - before[0], heading - before[1]))
        self._driven += np.abs(steps)
        share, slack = tuning.copy_tolerance
        drifted = np.abs(self._apart) > share * (1 + self._driven) + slack * np.abs(steps) / dt
        self._drifts += drifted & (not corrected)
        self._apart[drifted | corrected] = self._driven[drifted | corrected] = 0.0
        self.distance = bool(self._drifts[0] < 2) and not self._noisy.vote(corrected, 1.0)
        self.heading = bool(self._drifts[1] < 2) and self.distance
        self.recognised = self.heading and not self._from_tf and bool(self._driven.min() > 2.5)
