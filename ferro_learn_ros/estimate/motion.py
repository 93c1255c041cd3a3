"""The state estimator: an extended Kalman filter that needs no mass, torque or friction.

Every sensor is a measurement, so any may be slow, late or absent. The accelerometer carries the
velocity through slip, and the wheels anchor it while they grip. Each sensor's noise is measured
as it runs: on a floor that vibrates, the weight moves to the wheels by itself.
"""

from __future__ import annotations

import bisect
import math
from collections import deque

import casadi as ca
import numpy as np

from ferro_learn_ros.core.messages import Array, Pose
from ferro_learn_ros.core.physics import GRAVITY, blend, wrap
from ferro_learn_ros.estimate.noise import NoiseMeter
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.templates.vehicle import Vehicle

# The pose; the twist and acceleration in the robot's frame; sensor biases; the gravity that a slope
# adds to the accelerometer; and the true wheel radius over the stated one.
_SIZE = 14
X, Y, YAW, VX, VY, YAW_RATE, AX, AY, GYRO_BIAS, BIAS_X, BIAS_Y, TILT_X, TILT_Y, SCALE = range(_SIZE)

_START_STD = np.array([0, 0, 0, 2, 0.1, 2, 1, 1, 0.02, 0.3, 0.3, 0.1, 0.1, 0])
_RADIUS_DOUBT = 0.02
# How fast each state may wander, per √s. The twist and the acceleration are left almost free.
_WANDER = np.array([1e-3, 1e-3, 5e-4, 5e-3, 5e-3, 2, 10, 10, 1e-4, 3e-3, 3e-3, 3e-3, 3e-3, 1e-4])

_LONGEST_STEP = 0.5
"""s. Over a longer silence the robot's motion is unknown, rather than extrapolated."""

_CREEP = 0.005
"""m/s by which a tyre may creep for each m/s² that it transmits."""
_DRIFT_DOUBT, _SCRUB_DOUBT = 0.3, 0.04
"""The shares of a skid steer's drift and scrub that its model may miss."""
_PERSISTENCE = 10.0
"""Such errors last about a second, so they weigh like white noise this many times as large."""

_SLIP_DISTRUST = 10.0
"""A wheel that disagrees with the body by more than its noise counts as this much noisier."""

_LEAST_TILT_RATE = 0.04
"""rad/s of roll or pitch, above any gyro's bias, from which the slope is taken to be changing."""

_POSE_OUTLIER = 50.0
"""Squared standard deviations beyond which a pose is a glitch or, if it lasts, a relocation."""
_POSES_TO_RELOCATE = 3

_IMU_ROWS = np.zeros((3, _SIZE))
_IMU_ROWS[0, [YAW_RATE, GYRO_BIAS]] = 1
_IMU_ROWS[1, [AX, BIAS_X, TILT_X]] = _IMU_ROWS[2, [AY, BIAS_Y, TILT_Y]] = 1
_IDENTITY = np.eye(_SIZE)


class MotionFilter:
    """Estimates the pose and twist at `time`, the stamp of the newest reading."""

    def __init__(self, vehicle: Vehicle) -> None:
        self._count = vehicle.wheel_count
        self._size = vehicle.size
        self._radius = float(vehicle.system.values()[vehicle.system.index("wheel_radius")])
        self._friction = vehicle.system.index("friction")
        self._rolling = Kernel(_rolling(vehicle))
        self.mean = np.zeros(_SIZE)
        self.mean[SCALE] = 1.0
        self.covariance = np.diag(_START_STD**2)
        self.time: float | None = None
        self.located = False
        """Whether a pose has ever come."""

        self.gyro_noise = NoiseMeter(floor=0.002, start=0.01)
        self.accel_noise = NoiseMeter(floor=0.05, start=0.2)
        self.tread_noise = NoiseMeter(floor=0.003, start=0.01)
        self._position_noise = NoiseMeter(floor=0.001, start=0.01)
        self._heading_noise = NoiseMeter(floor=0.001, start=0.01)
        self._tilt_rates = {TILT_X: 0.0, TILT_Y: 0.0}
        self._outliers = 0
        self._odometry = np.zeros(3)
        self._trail: deque[tuple[float, Array]] = deque(maxlen=400)

        self.slip = np.zeros(self._count)
        """m/s by which each tread outran the ground at its last reading, beyond scrub."""
        self.side_slip = 0.0
        self.scrub = 0.0
        """m/s at which the tyres must slide to turn as they do."""
        self.turning = np.zeros(self._count)
        """How much each tread's speed depends on the separation, 1/s."""
        self._treads = np.zeros(self._count)
        self._tread_map = np.zeros((self._count, 3))
        self._twist_then = np.zeros(3)

    @property
    def radius(self) -> float:
        """The wheels' rolling radius."""
        return float(self._radius * self.mean[SCALE])

    @property
    def speed_std(self) -> float:
        """The doubt in the forward speed."""
        return math.sqrt(self.covariance[VX, VX])

    def state(self) -> Array:
        """Return the vehicle's state. Wheels not read since have kept pace with the body."""
        treads = self._treads + self._tread_map @ (self.mean[VX:AX] - self._twist_then)
        return np.concatenate([self.mean[:AX], treads / self.radius])

    def place(self, x: float, y: float, yaw: float) -> None:
        """Declare where the robot stands."""
        self.mean[:VX] = x, y, yaw
        self.covariance[:VX] = self.covariance[:, :VX] = 0.0

    def restart(self) -> None:
        """Forget the clock and the motion, and keep what is known about the sensors."""
        self.time = None
        self._trail.clear()
        self._forget(slice(VX, GYRO_BIAS))

    def add_imu(self, time: float, gyro: Array, accel: Array) -> None:
        """Take a reading in the robot's frame."""
        dt = self._advance(time)
        self.gyro_noise.add(gyro[2:])
        self.accel_noise.add(accel[:2])
        for state, rate in ((TILT_X, -gyro[1]), (TILT_Y, gyro[0])):
            self._tilt_rates[state] += blend(dt, 0.2) * (rate - self._tilt_rates[state])
            if abs(self._tilt_rates[state]) > _LEAST_TILT_RATE:
                self.mean[state] += GRAVITY * rate * dt
                self.covariance[state, state] += (GRAVITY * self._tilt_rates[state]) ** 2 * 0.1 * dt

        reading = np.array([gyro[2], accel[0], accel[1]])
        noise = np.array([self.gyro_noise.std, self.accel_noise.std, self.accel_noise.std])
        self._correct(_IMU_ROWS, reading - _IMU_ROWS @ self.mean, np.diag(noise**2))

    def add_wheels(self, time: float, speeds: Array, values: Array, *, gyro: bool) -> None:
        """Take wheel speeds, NaN where a wheel was not read. `gyro` says that the IMU is alive."""
        self._advance(time)
        count, mean = self._count, self.mean
        stated = self._radius * speeds
        self.tread_noise.add(stated)

        twist = mean[VX:AX].copy()
        twist[0] -= ((self.time or time) - time) * mean[AX]
        demand = mean[AX:GYRO_BIAS] / (GRAVITY * values[self._friction])
        expected, by_twist, by_separation, drift, scrub = self._rolling(twist, demand, values)
        measured = np.zeros(len(expected))
        measured[:count] = stated
        unread = np.isnan(measured)
        measured[unread] = expected[unread] / mean[SCALE]
        error = mean[SCALE] * measured - expected

        rows = np.zeros((len(expected), _SIZE))
        rows[:, VX:AX] = by_twist.T
        rows[:, SCALE] = -expected
        creep = _CREEP * math.hypot(mean[AX], mean[AY]) + 0.002 * abs(twist[0])
        doubt = np.sqrt(creep**2 + (_DRIFT_DOUBT * drift) ** 2 + (_SCRUB_DOUBT * scrub) ** 2)
        base = self.tread_noise.std**2 + doubt**2
        noise = np.diag(base + (_PERSISTENCE * doubt) ** 2 + 1e6 * unread)
        if gyro:
            # Between themselves the wheels err for long stretches, in a turn or from unequal radii.
            # Then the yaw rate is the gyro's alone; at rest, the wheels reveal its bias.
            turn = by_twist[2]
            unequal = 3 * abs(twist[2]) + 0.5 * abs(twist[0]) / self._size
            noise += unequal**2 * np.outer(turn, turn)
            spread = np.sqrt(base + self.covariance[VX, VX]) + 0.1 * np.abs(turn * twist[2])
            excess = np.maximum(np.abs(error) - 2 * spread, 0.0)
            noise += np.diag((_SLIP_DISTRUST * excess) ** 2)
            self.slip, self.side_slip = error[:count], float(error[count:].sum())
        else:
            self.slip, self.side_slip = np.zeros(count), 0.0
        self._correct(rows, error, noise)

        self.scrub, self.turning = float(scrub[0]), by_separation[:count]
        self._treads, self._tread_map = self.mean[SCALE] * measured[:count], by_twist.T[:count]
        self._twist_then = self.mean[VX:AX].copy()

    def add_pose(self, pose: Pose) -> None:
        """Take a pose, however late: it is compared with where the robot was at its stamp."""
        self._advance(pose.time)
        moved = self._odometry - self._odometry_at(pose.time)
        turned = pose.yaw + moved[2] - self._odometry[2]
        cos, sin = math.cos(turned), math.sin(turned)
        dx, dy = cos * moved[0] - sin * moved[1], sin * moved[0] + cos * moved[1]
        now = np.array([pose.x + dx, pose.y + dy, pose.yaw + moved[2]])
        error = now - self.mean[:VX]
        error[YAW] = wrap(error[YAW])

        lag = (self.time or pose.time) - pose.time
        cos, sin = lag * math.cos(pose.yaw), lag * math.sin(pose.yaw)
        rows = _IDENTITY[:VX].copy()
        rows[:2, VX:YAW_RATE] = [[-cos, sin], [-sin, -cos]]
        noise = np.array([self._position_noise.std] * 2 + [self._heading_noise.std]) ** 2
        surprise = np.sum(error**2 / (self.covariance.diagonal()[:VX] + noise + 0.005**2))
        self._outliers = self._outliers + 1 if surprise > _POSE_OUTLIER else 0
        if not self.located or self._outliers >= _POSES_TO_RELOCATE:
            self.place(*(self.mean[:VX] + error))
            self.covariance[:VX, :VX] = np.diag(noise)
            self.covariance[VX:YAW_RATE, VX:YAW_RATE] += 0.1**2 * np.eye(2)
            if not self.located:
                self.covariance[SCALE, SCALE] = _RADIUS_DOUBT**2
            self.located, self._outliers = True, 0
        elif not self._outliers:
            self._position_noise.add(error[:2])
            self._heading_noise.add(error[2:])
            self._correct(rows, error, np.diag(noise))

    def add_standstill(self) -> None:
        """Take the knowledge that the body is not going anywhere, whatever the wheels do."""
        self._correct(_IDENTITY[VX:YAW_RATE], -self.mean[VX:YAW_RATE], 0.05**2 * np.eye(2))

    def _advance(self, time: float) -> float:
        """Predict to `time`, if that is ahead, and return the step."""
        dt = 0.0 if self.time is None else time - self.time
        self.time = time if self.time is None else max(time, self.time)
        if dt <= 0:
            return 0.0
        if dt > _LONGEST_STEP:
            self._forget(slice(VX, GYRO_BIAS))
            dt = _LONGEST_STEP
        yaw, vx, vy, rate, ax, ay = self.mean[YAW:GYRO_BIAS].tolist()
        dvx, dvy = dt * (ax + rate * vy), dt * (ay - rate * vx)
        forward, left, turn = dt * (vx + dvx / 2), dt * (vy + dvy / 2), dt * rate
        cos, sin = math.cos(yaw + turn / 2), math.sin(yaw + turn / 2)
        dx, dy = cos * forward - sin * left, sin * forward + cos * left
        self.mean[:YAW_RATE] += dx, dy, turn, dvx, dvy

        heading = self._odometry[2] + turn / 2
        along, across = math.cos(heading), math.sin(heading)
        step = along * forward - across * left, across * forward + along * left, turn
        if not self._trail:
            self._trail.append((time - dt, self._odometry))
        self._odometry = self._odometry + step
        self._trail.append((time, self._odometry))

        jacobian = _IDENTITY.copy()
        jacobian[X, YAW:YAW_RATE] = -dy, dt * cos, -dt * sin
        jacobian[Y, YAW:YAW_RATE] = dx, dt * sin, dt * cos
        jacobian[YAW, YAW_RATE] = dt
        jacobian[VX, VY:AY] = turn, dt * vy, dt
        jacobian[VY, VX:GYRO_BIAS] = -turn, 1, -dt * vx, 0, dt
        # A slope stays put while the robot turns on it.
        cos, sin = math.cos(turn), math.sin(turn)
        jacobian[TILT_X:SCALE, TILT_X:SCALE] = rotation = np.array([[cos, sin], [-sin, cos]])
        self.mean[TILT_X:SCALE] = rotation @ self.mean[TILT_X:SCALE]
        # Noise that enters mid-step makes the next reading complete a trapezoid.
        spread = (jacobian + _IDENTITY) * (_WANDER * math.sqrt(dt) / 2)
        spread[SCALE] *= self.located
        self.covariance = jacobian @ self.covariance @ jacobian.T + spread @ spread.T
        return dt

    def _correct(self, rows: Array, error: Array, noise: Array) -> None:
        shared = rows @ self.covariance
        gain = np.linalg.solve(shared @ rows.T + noise, shared).T
        self.mean += gain @ error
        covariance = self.covariance - gain @ shared
        self.covariance = (covariance + covariance.T) / 2

    def _forget(self, states: slice) -> None:
        self.mean[states] = 0.0
        self.covariance[states] = self.covariance[:, states] = 0.0
        self.covariance[states, states] = np.diag(_START_STD[states] ** 2)

    def _odometry_at(self, time: float) -> Array:
        """Return the uncorrected pose at `time`, whose changes are the robot's own motion."""
        later = bisect.bisect_left(self._trail, time, key=lambda entry: entry[0])
        if later in (0, len(self._trail)):
            return self._trail[0][1] if later == 0 and self._trail else self._odometry
        (start, before), (end, after) = self._trail[later - 1], self._trail[later]
        return before + (after - before) * ((time - start) / (end - start))


def _rolling(vehicle: Vehicle) -> ca.Function:
    """Return what the wheels should read at a twist: each tread's speed, then no side slip."""
    drive, p = vehicle.drive, vehicle.p
    twist, demand, shift = ca.SX.sym("twist", 3), ca.SX.sym("demand", 2), ca.SX.sym("shift", 2)
    rolled = twist + ca.vertcat(shift, 0)
    expected = ca.vertcat(drive.treads(rolled, p), rolled[1])
    scrub = ca.mmax(ca.vertcat(*map(ca.norm_2, drive.slips(twist, drive.treads(twist, p), p))))
    results = [
        expected,
        ca.jacobian(expected, twist),
        ca.jacobian(expected, p["wheel_separation"]),
        ca.jtimes(expected, shift, shift) / 2,
        scrub,
    ]
    drift = drive.drift(twist, demand / ca.fmax(1, ca.norm_2(demand)), p)
    results = ca.substitute(results, [shift], [drift])
    return vehicle.function("rolling", [twist, demand, vehicle.values], results)
