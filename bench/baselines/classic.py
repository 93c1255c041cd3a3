"""The baseline: Kanayama's tracking law over a PI loop on each wheel, with feed-forward.

It gets the same messages and the same delay as our loop, and the extras that a careful engineer
would add: gyro zeroing, yaw-rate feedback, anti-windup, and a pose fused at its own stamp.
A base that takes velocity has the wheel loops itself. `tune_classic.py` finds the gains.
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
LEAST_STEERING_SPEED = 0.1  # m/s below which a yaw rate no longer tells a steering angle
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
    """Effective over nominal. It also scales a yaw rate or a steering angle that is sent."""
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
    spin: float = 0.0
    """1/s: yaw rate per radian of heading error at any speed, for turns on the spot."""
    speed_scale: float = 1.0
    """Makes up for a velocity base that is slower than it is told."""


def tuned_gains(robot: str, pose: bool) -> Gains:
    return Gains(**json.loads(GAINS_FILE.read_text())[gains_key(robot, pose)])


def gains_key(robot: str, pose: bool) -> str:
    return robot if pose else f"{robot}, no pose"


class Output(NamedTuple):
    """A tick's torques, or its velocity."""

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
        position += self.speed * cmath.rect(time - last_time, yaw + turned / 2)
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
        self._takes_torque, safety = settings.command.takes_torque, settings.safety
        self._limits = np.array([safety.max_speed, safety.max_speed, safety.max_yaw_rate])
        self._period = 1 / settings.control.rate
        self._odometry = Odometry(gains.pose_trust)
        per_side = len(self._robot.left_wheel_names)
        self._sides = [-1] * per_side + [1] * per_side
        self._mecanum = self._robot.drive == "mecanum"
        self._rollers = [-1, 1, 1, -1] if self._mecanum else [0] * len(self._sides)
        self._wheel_speeds = [0.0] * len(self._sides)
        self._integrals = [0.0] * len(self._sides)

    def observe(self, message: Message) -> None:
        if isinstance(message, Joints):
            self._wheel_speeds = message.velocity.tolist()
            ahead, aside = sum(self._wheel_speeds), np.dot(self._rollers, self._wheel_speeds)
            mean = complex(ahead, aside) / len(self._sides)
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
        x, y, yaw, speed, _, yaw_rate, speed_ahead, aside_ahead, rate_ahead, *accelerations = row
        position, heading = self._odometry.pose
        error = (complex(x, y) - position) * cmath.rect(1, -heading)
        error /= max(1.0, abs(error) / gains.reach)
        velocity = complex(speed_ahead, aside_ahead) * cmath.rect(1, yaw - heading)
        velocity += gains.along * error
        steering = (abs(speed) * gains.heading + gains.spin) * math.sin(yaw - heading)
        if not self._mecanum:
            velocity, steering = velocity.real, steering + speed * gains.across * error.imag
        turning = rate_ahead + steering
        turning += gains.yaw_rate * (yaw_rate + steering - self._odometry.yaw_rate)
        if self._takes_torque:
            return Output(self._torques(velocity, turning, rate_ahead, accelerations))
        if robot.drive == "ackermann":
            curvature = turning * velocity / (velocity**2 + LEAST_STEERING_SPEED**2)
            angle = gains.separation * math.atan(robot.wheelbase * curvature)
            return Output(np.array([gains.speed_scale * velocity, angle]))
        velocity *= gains.speed_scale
        twist = [velocity.real, velocity.imag, gains.separation * turning]
        return Output(np.clip(twist, -self._limits, self._limits))

    def _torques(
        self, velocity: complex, turning: float, rate_ahead: float, accelerations: list[float]
    ) -> Array:
        gains, robot, (accel, side_accel, yaw_accel) = self._gains, self._robot, accelerations
        span = robot.wheel_separation + (robot.wheelbase if self._mecanum else 0.0)
        radius, arm = robot.wheel_radius, gains.separation * span / 2
        mass_share = gains.mass * robot.mass / len(self._sides)
        scrub = gains.scrub * math.tanh(rate_ahead / SCRUB_YAW_RATE)
        torques = []
        for i, (side, roller) in enumerate(zip(self._sides, self._rollers, strict=True)):
            tread = velocity.real + roller * velocity.imag + side * arm * turning
            lag = tread / radius - self._wheel_speeds[i]
            feedback = gains.wheel_p * robot.wheel_inertia * lag
            demand = accel + roller * side_accel + side * (arm * yaw_accel + scrub)
            torque = mass_share * radius * demand + feedback + self._integrals[i]
            if abs(torque) < robot.max_torque or torque * lag < 0:
                self._integrals[i] += gains.wheel_i * feedback * self._period
            torques.append(torque)
        return np.array(torques)

    def _tabulate(self, path: Trajectory) -> None:
        """Work out the reference and its derivatives for every tick."""
        yaw = np.unwrap(path.yaw)
        velocity = np.gradient(path.x + 1j * path.y, path.time) * np.exp(-1j * yaw)
        rates = [velocity.real, velocity.imag, np.gradient(yaw, path.time)]
        accelerations = [np.gradient(rate, path.time) for rate in rates]
        ticks = np.arange(0, path.time[-1], self._period)
        present = [np.interp(ticks, path.time, c) for c in (path.x, path.y, yaw, *rates)]
        ahead = [np.interp(ticks + self._gains.lead, path.time, c) for c in rates + accelerations]
        self._table = np.column_stack(present + ahead).tolist()
        self._departure = path.time[np.argmax(np.any(rates, axis=0))] - self._gains.lead
