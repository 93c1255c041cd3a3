"""The state estimator: an extended Kalman filter that needs no mass, torque or friction.

Every sensor is a measurement, so any may be slow, late or absent. The accelerometer carries the
velocity through slip, and the wheels anchor it while they grip. Each sensor's noise is measured
as it runs: on a floor that vibrates, the weight moves to the wheels by itself.
"""

from __future__ import annotations

import bisect
import math
from collections import deque

import numpy as np

from ferro_learn_ros.core.messages import Array, Pose
from ferro_learn_ros.core.physics import GRAVITY, blend, wrap
from ferro_learn_ros.estimate.noise import NoiseMeter
from ferro_learn_ros.estimate.odometer import Odometer
from ferro_learn_ros.templates.vehicle import Vehicle

# The pose; the twist and acceleration in the robot's frame; sensor biases; the gravity that a slope
# adds to the accelerometer; and the true wheel radius over the stated one.
_SIZE = 16
(
    X,
    Y,
    YAW,
    VX,
    VY,
    YAW_RATE,
    AX,
    AY,
    GYRO_BIAS,
    BIAS_X,
    BIAS_Y,
    TILT_X,
    TILT_Y,
    SCALE,
    GAIN_X,
    GAIN_Y,
) = range(_SIZE)

_START_STD = np.array([0, 0, 0, 2, 0.1, 2, 1, 1, 0.02, 0.3, 0.3, 0.1, 0.1, 0, 0.04, 0.04])
_RADIUS_DOUBT = 0.02
# How fast each state may wander, per √s. The twist and the acceleration are left almost free.
_WANDER = np.array(
    [1e-3, 1e-3, 5e-4, 5e-3, 5e-3, 2, 10, 10, 1e-4, 3e-3, 3e-3, 3e-3, 3e-3, 1e-4, 1e-3, 1e-3]
)

_LONGEST_STEP = 0.5
"""s. Over a longer silence the robot's motion is unknown, rather than extrapolated."""

_PERSISTENCE = 10.0
"""The tyre model's errors last about a second, so they weigh like noise this many times as large."""
_CREEP_WITHOUT_IMU = 0.01
"""m/s."""

_LEAST_TILT = 0.25
"""m/s²."""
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
        values = vehicle.system.values()
        self._size = vehicle.size
        self._radius = float(values[vehicle.system.index("wheel_radius")])
        self._odometer = Odometer(vehicle)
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
        self._trend = np.zeros(2)
        self._outliers = 0
        self._odometry = np.zeros(3)
        self._trail: deque[tuple[float, Array]] = deque(maxlen=400)

        self.wheels = self._odometer.read(
            np.zeros(3), np.zeros(2), np.zeros(vehicle.wheel_count), values
        )
        """What the wheels last said."""
        self._twist_then = np.zeros(3)

    @property
    def radius(self) -> float:
        """The wheels' rolling radius."""
        return float(self._radius * self.mean[SCALE])

    @property
    def speed_std(self) -> float:
        """The doubt in the forward speed."""
        return math.sqrt(self.covariance[VX, VX])

    @property
    def slope(self) -> float:
        """rad uphill; zero unless it is clearly more than the accelerometer's bias."""
        tilt = float(self.mean[TILT_X])
        return tilt / GRAVITY if abs(tilt) > _LEAST_TILT else 0.0

    def state(self) -> Array:
        """Return the vehicle's state. Wheels not read since have kept pace with the body."""
        treads = self.wheels.treads + (self.mean[VX:AX] - self._twist_then) @ self.wheels.tread_map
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
        rows = _IMU_ROWS.copy()
        rows[1, AX], rows[2, AY] = 1 + self.mean[GAIN_X], 1 + self.mean[GAIN_Y]
        error = reading - rows @ self.mean
        # Taken from the trend, as this reading's own noise would bias the gain.
        rows[1, GAIN_X], rows[2, GAIN_Y] = self._trend
        self._correct(rows, error, np.diag(noise**2))
        self._trend += blend(dt, 0.05) * (self.mean[AX:GYRO_BIAS] - self._trend)

    def add_wheels(self, time: float, speeds: Array, values: Array, *, gyro: bool) -> None:
        """Take wheel speeds, NaN where a wheel was not read. `gyro` says that the IMU is alive."""
        self._advance(time)
        mean, radius = self.mean, self.radius
        self.tread_noise.add(radius * speeds)
        vx, vy, yaw_rate, ax, ay = mean[VX:GYRO_BIAS].tolist()
        vx -= ((self.time or time) - time) * ax
        twist = np.array([vx, vy, yaw_rate])
        force = np.array([ax + mean[TILT_X], ay + mean[TILT_Y]]) * gyro
        reading = self._odometer.read(twist, force, radius * speeds, values)

        persistent = _PERSISTENCE * reading.doubt
        noise = np.square(persistent) + reading.sensitivity * self.tread_noise.std**2
        if gyro:
            # The wheels misjudge a turn for long stretches, by their separation or unequal radii.
            # So the yaw rate is the gyro's alone; at rest, the wheels reveal its bias.
            unequal = 3 * abs(yaw_rate) + 0.5 * abs(vx) / self._size + 3 * abs(reading.error[2])
            noise[2] += unequal**2
        else:
            noise = reading.sensitivity * (self.tread_noise.std**2 + _CREEP_WITHOUT_IMU**2)
        rows = _IDENTITY[VX:AX].copy()
        rows[:, SCALE] = -vx, 0, -yaw_rate
        self._correct(rows, reading.error, np.diag(noise))
        self.wheels = reading
        self._twist_then = mean[VX:AX].copy()

    def doubt_velocity(self, dt: float) -> None:
        """Take the knowledge that the velocity has drifted off, so that the wheels pull it back."""
        error = self.wheels.error[:2]
        states = [VX, VY, BIAS_X, BIAS_Y]
        self.covariance[states, states] += dt * np.tile(error**2, 2)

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
        spread[VX, VX] += 0.01 * math.hypot(ax, ay) * math.sqrt(dt)
        spread[VY, VY] = spread[VX, VX]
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
