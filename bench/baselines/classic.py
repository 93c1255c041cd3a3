"""The baseline: Kanayama's tracking law over a PI loop on each wheel, with feed-forward.

It gets the same messages and the same delay as our loop, and the aids that a careful engineer
would add: gyro zeroing, yaw-rate feedback, anti-windup, and a pose fused at its own stamp.
`tune_classic.py` finds its gains.
"""

from __future__ import annotations

import cmath
import json
import math
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ferro_learn_ros.core.messages import Array, Imu, Joints, Message, Pose, Trajectory
from ferro_learn_ros.core.settings import Settings

GAINS_FILE = Path(__file__).with_name("classic_gains.json")
ODOMETRY_HISTORY = 100  # samples; far more than a pose is late by
SCRUB_YAW_RATE = 0.1  # rad/s over which the scrub feed-forward changes sign


@dataclass(frozen=True)
class Gains:
    """All are positive, so that a search can scale them."""

    along: float
    """1/s: speed per metre of error along the path."""
    across: float
    """1/m²: yaw rate per metre of error across the path, and per m/s."""
    heading: float
    """1/m: yaw rate per radian of heading error, and per m/s."""
    reach: float
    """m of error beyond which the correction grows no more. Chasing harder on ice spins it."""
    yaw_rate: float
    """Yaw rate asked per rad/s that the gyro lacks."""
    separation: float
    """Effective over drawn."""
    wheel_p: float
    """N·m per rad/s, over the wheel's inertia."""
    wheel_i: float
    """1/s: the integral gain over the proportional one."""
    mass: float
    """What feed-forward accelerates, over the robot file's guess."""
    scrub: float
    """N fed forward to each side in a turn, per kg."""
    lead: float
    """s by which feed-forward looks ahead."""
    pose_trust: float
    """The odds that a pose is given against odometry."""


def tuned_gains(robot: str, pose: bool) -> Gains:
    return Gains(**json.loads(GAINS_FILE.read_text())[gains_key(robot, pose)])


def gains_key(robot: str, pose: bool) -> str:
    return robot if pose else f"{robot}, no pose"


class Output(NamedTuple):
    """A tick's torques."""

    command: Array


class Odometry:
    """Wheel speed and gyro, integrated. Each pose moves the frame that this happens in.

    Points in the plane are complex numbers.
    """

    def __init__(self, pose_trust: float) -> None:
        self.speed = self.yaw_rate = 0.0
        self._blend = pose_trust / (1 + pose_trust)
        self._history = deque([(0.0, 0j, 0.0)], ODOMETRY_HISTORY)
        self._shift, self._turn = 0j, 0.0
        self._bias, self._parked_samples = 0.0, 0

    @property
    def pose(self) -> tuple[complex, float]:
        return self._in_world(*self._history[-1][1:])

    def add_gyro(self, time: float, gyro: float, parked: bool) -> None:
        if parked:
            self._parked_samples += 1
            self._bias += (gyro - self._bias) / self._parked_samples
        last_time, position, yaw = self._history[-1]
        last_rate, self.yaw_rate = self.yaw_rate, gyro - self._bias
        turned = 0.0 if parked else (last_rate + self.yaw_rate) / 2 * (time - last_time)
        position += cmath.rect(self.speed * (time - last_time), yaw + turned / 2)
        self._history.append((time, position, yaw + turned))

    def add_pose(self, pose: Pose) -> None:
        _, *then = next(past for past in reversed(self._history) if past[0] <= pose.time)
        position, yaw = self._in_world(*then)
        position += self._blend * (complex(pose.x, pose.y) - position)
        self._turn += self._blend * math.remainder(pose.yaw - yaw, math.tau)
        self._shift = position - then[0] * cmath.rect(1, self._turn)

    def _in_world(self, position: complex, yaw: float) -> tuple[complex, float]:
        return self._shift + position * cmath.rect(1, self._turn), yaw + self._turn


class Classic:
    """Follows one evenly timed `Trajectory` from the origin."""

    def __init__(self, settings: Settings, gains: Gains) -> None:
        self._robot, self._gains = settings.robot, gains
        self._period = 1 / settings.control.rate
        self._odometry = Odometry(gains.pose_trust)
        per_side = len(self._robot.left_wheel_names)
        self._sides = [-1] * per_side + [1] * per_side
        self._wheel_speeds = [0.0] * len(self._sides)
        self._integrals = [0.0] * len(self._sides)

    def observe(self, message: Message) -> None:
        if isinstance(message, Joints):
            self._wheel_speeds = message.velocity.tolist()
            mean = sum(self._wheel_speeds) / len(self._sides)
            self._odometry.speed = mean * self._robot.wheel_radius
        elif isinstance(message, Imu):
            parked = message.time < self._departure
            self._odometry.add_gyro(message.time, float(message.gyro[2]), parked)
        elif isinstance(message, Pose):
            self._odometry.add_pose(message)
        elif isinstance(message, Trajectory):
            self._tabulate(message)

    def tick(self, now: float) -> Output:
        gains, robot = self._gains, self._robot
        row = self._table[min(round(now / self._period), len(self._table) - 1)]
        x, y, yaw, speed, yaw_rate, speed_ahead, rate_ahead, accel, yaw_accel = row
        position, heading = self._odometry.pose
        error = (complex(x, y) - position) * cmath.rect(1, -heading)
        error /= max(1.0, abs(error) / gains.reach)
        steering = speed * (gains.across * error.imag + gains.heading * math.sin(yaw - heading))
        forward = speed_ahead * math.cos(yaw - heading) + gains.along * error.real
        turning = rate_ahead + steering
        turning += gains.yaw_rate * (yaw_rate + steering - self._odometry.yaw_rate)

        radius, arm = robot.wheel_radius, gains.separation * robot.wheel_separation / 2
        mass_share = gains.mass * robot.mass / len(self._sides)
        scrub = gains.scrub * math.tanh(rate_ahead / SCRUB_YAW_RATE)
        torques = []
        for i, side in enumerate(self._sides):
            lag = (forward + side * arm * turning) / radius - self._wheel_speeds[i]
            feedback = gains.wheel_p * robot.wheel_inertia * lag
            feed_forward = mass_share * radius * (accel + side * (arm * yaw_accel + scrub))
            torque = feed_forward + feedback + self._integrals[i]
            if abs(torque) < robot.max_torque or torque * lag < 0:
                self._integrals[i] += gains.wheel_i * feedback * self._period
            torques.append(torque)
        return Output(np.array(torques))

    def _tabulate(self, path: Trajectory) -> None:
        """Work out the reference and its derivatives for every tick."""
        yaw = np.unwrap(path.yaw)
        speed = np.hypot(np.gradient(path.x, path.time), np.gradient(path.y, path.time))
        rates = [speed, np.gradient(yaw, path.time)]
        accelerations = [np.gradient(rate, path.time) for rate in rates]
        ticks = np.arange(0, path.time[-1], self._period)
        present = [np.interp(ticks, path.time, c) for c in (path.x, path.y, yaw, *rates)]
        ahead = [np.interp(ticks + self._gains.lead, path.time, c) for c in rates + accelerations]
        self._table = np.column_stack(present + ahead).tolist()
        self._departure = path.time[np.argmax(speed > 0)] - self._gains.lead
