"""The state estimator: an extended Kalman filter that needs no mass or torque.

Every sensor is a measurement, so any may be slow, late or absent. The accelerometer carries the
velocity through slip, and the wheels anchor it while they grip. Each sensor's noise is measured
as it runs: on a floor that vibrates, the weight moves to the wheels by itself.
"""

from __future__ import annotations

import bisect
import math
from collections import deque

import numpy as np

from ferro_learn_ros.core.messages import Array, Numbers, Pose
from ferro_learn_ros.core.physics import GRAVITY, blend, wrap
from ferro_learn_ros.estimate import impact_filter
from ferro_learn_ros.estimate import motion_model as model
from ferro_learn_ros.estimate.motion_model import (
    AX,
    GAIN_X,
    GAIN_Y,
    GYRO_BIAS,
    SCALE,
    TILT_X,
    TILT_Y,
    VX,
    VY,
    YAW_RATE,
)
from ferro_learn_ros.estimate.noise import NoiseMeter
from ferro_learn_ros.estimate.smoother import Smoother
from ferro_learn_ros.estimate.wheel_observation import Odometer
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.templates.vehicle import POSE, TWIST, Vehicle

_LONGEST_STEP = 0.5
"""s. Over a longer silence the robot's motion is unknown, rather than extrapolated."""

_PERSISTENCE = 10.0
"""The tyre model's errors last about a second, so they weigh like noise this many times larger."""
_CREEP_WITHOUT_IMU = 0.01
"""m/s. With nothing to check them against, the wheels are believed to this."""
_STANDSTILL_VARIANCES = np.array([0.05**2, 0.05**2, 1e6])
_BLOCKED_VARIANCES = np.array([0.01**2, 0.05**2, 1e6])
"""Tighter than wheels are believed, whose tyres creep as they press on an obstacle."""

_LEAST_GETAWAY, _BLOCKED_GETAWAY = 0.25, 0.6
"""m/s². Even wet ice gives spinning wheels more. A body that leans on an obstacle feigns some."""
_IDLE_SPEED, _IDLE_TIME = 0.006, 0.2
"""m/s and s. Wheels this slow for this long stand still, and the body has stopped rocking."""
_PARKED_TIME = 1.5
"""s after which it no longer settles into the floor either."""
_PARKED_YAW_RATE = 0.002
"""rad/s by which a parked robot may sway."""
_GRAIN_SHARE = 0.25
"""Of the wheels' noise, which counts towards the gyro's bias: their rounding cancels over time."""

_LEAST_TILT = 0.25
"""m/s² of gravity along the robot. Less may be the accelerometer's bias."""
_LEAST_TILT_RATE = 0.04
"""rad/s of roll or pitch, above any gyro's bias, from which the slope is taken to be changing."""

_LEAST_SURGE, _SURGE_TIME = 0.15, 2.0
"""m/s² by which the acceleration must leave its mean over these s, to show the accelerometer's
gain. While it is steady there is only noise to learn from, which would raise the gain for ever."""
_MOST_GAIN = 0.12
"""Three times its first doubt. Strong vibration passes for surges, and would drive the gain to -1,
where every reading counts as an enormous acceleration."""

_POSE_OUTLIER = 50.0
"""Squared standard deviations beyond which a pose is a glitch or, if it lasts, a relocation."""
_POSE_TOLERANCE = 0.005
"""m and rad by which a pose may always differ."""
_POSES_TO_RELOCATE = 3


class MotionFilter:
    """Estimates the pose and twist at `time`, the stamp of the newest reading."""

    def __init__(self, vehicle: Vehicle) -> None:
        system = vehicle.system
        self._size = vehicle.size
        self._radius = system.parameters[system.index("wheel_radius")]
        self._odometer = Odometer(vehicle)
        self._predict = Kernel(model.prediction())
        self._by_imu = Kernel(model.imu_correction())
        self._by_twist = Kernel(model.twist_correction())
        self._by_pose = Kernel(model.pose_correction())

        self.mean = np.zeros(model.SIZE)
        self.mean[SCALE] = 1.0
        self.covariance = np.diag(model.START_STD**2)
        self.time: float | None = None
        self.smoother: Smoother | None = None
        """Offline, it is told of every step."""
        self.located = False
        """Whether a pose has ever come."""
        self.idle = self.parked = False
        """Whether the wheels stand still; and whether they long have, and the gyro agrees."""
        self._rolled = math.inf

        self.gyro_noise = NoiseMeter(floor=0.002, start=0.01)
        self.accel_noise = NoiseMeter(floor=0.05, start=0.2)
        self.tread_noise = NoiseMeter(floor=0.003, start=0.01)
        self._position_noise = NoiseMeter(floor=0.001, start=0.01)
        self._heading_noise = NoiseMeter(floor=0.001, start=0.01)
        self._tilt_rates = {TILT_X: 0.0, TILT_Y: 0.0}
        self._trend = self._steady = 0j
        """The recent and the lasting acceleration, as x + iy."""
        self.jolts = impact_filter.Jolts()
        self._outliers = 0
        self.travel = np.zeros(3)
        """A pose that follows the twist, and is never corrected."""
        self.travel_time = 0.0
        self._trail: deque[tuple[float, Array]] = deque(maxlen=400)

        still = np.zeros(vehicle.wheel_count)
        self.wheels = self._odometer.read(np.zeros(3), np.zeros(2), still, system.values())
        """What the wheels last said."""
        self._twist_then = np.zeros(3)

    @property
    def radius(self) -> float:
        """The wheels' rolling radius."""
        return self._radius.value * float(self.mean[SCALE])

    @property
    def speed_std(self) -> float:
        """The doubt in the forward speed."""
        return math.sqrt(self.covariance[VX, VX])

    @property
    def yaw_rate_std(self) -> float:
        """The doubt in the yaw rate."""
        return math.sqrt(self.covariance[YAW_RATE, YAW_RATE])

    @property
    def slope(self) -> float:
        """The angle uphill; zero unless it is clearly more than the accelerometer's bias."""
        tilt = float(self.mean[TILT_X])
        return tilt / GRAVITY if abs(tilt) > _LEAST_TILT else 0.0

    @property
    def force(self) -> Array:
        """What the ground gives the robot, m/s² in x and y: its acceleration and the slope."""
        return self.mean[AX:GYRO_BIAS] + self.mean[TILT_X : TILT_Y + 1]

    def state(self) -> Array:
        """Return the vehicle's state. Wheels not read since have kept pace with the body."""
        treads = self.wheels.treads + (self.mean[TWIST] - self._twist_then) @ self.wheels.tread_map
        return np.concatenate([self.mean[:AX], treads / self.radius])

    def rolling_treads(self) -> Array:
        """Return the m/s at which the wheels would turn if none slipped."""
        return self.state()[AX:] * self.radius - self.wheels.slip

    def place(self, x: float, y: float, yaw: float) -> None:
        """Declare where the robot stands."""
        self._forget(POSE)
        self.mean[POSE] = x, y, yaw

    def restart(self) -> None:
        """Forget the clock and the motion, and keep what is known about the sensors."""
        self.time = None
        self._rolled = math.inf
        self._trail.clear()
        self._forget(slice(VX, GYRO_BIAS))

    def add_imu(self, time: float, gyro: Array, accel: Array) -> None:
        """Take a reading in the robot's frame."""
        dt = self._advance(time)
        roll_rate, pitch_rate, yaw_rate = gyro.tolist()
        felt_x, felt_y, _ = accel.tolist()
        ax, ay = self.jolts.split(dt, felt_x, felt_y, self.accel_noise.std)
        if jump := dt * math.hypot(felt_x - ax, felt_y - ay):
            self.mean[VX:YAW_RATE] += dt * (felt_x - ax), dt * (felt_y - ay)
            self.covariance[[VX, VY], [VX, VY]] += (impact_filter.DOUBT * jump) ** 2
        self.gyro_noise.add([yaw_rate])
        self.accel_noise.add([ax, ay])
        for state, rate in ((TILT_X, -pitch_rate), (TILT_Y, roll_rate)):
            self._tilt_rates[state] += blend(dt, 0.2) * (rate - self._tilt_rates[state])
            if abs(self._tilt_rates[state]) > _LEAST_TILT_RATE:
                self.mean[state] += GRAVITY * rate * dt
                self.covariance[state, state] += (GRAVITY * self._tilt_rates[state]) ** 2 * 0.1 * dt

        stds = self.gyro_noise.std, self.accel_noise.std, self.accel_noise.std
        surge = self._trend - self._steady
        self._steady += blend(dt, _SURGE_TIME) * surge
        telling = (
            self._trend.real * (abs(surge.real) > _LEAST_SURGE),
            self._trend.imag * (abs(surge.imag) > _LEAST_SURGE),
        )
        self._correct(self._by_imu, (yaw_rate, ax, ay), stds, telling)
        for gain in (GAIN_X, GAIN_Y):
            if abs(self.mean[gain]) > _MOST_GAIN:
                self.mean[gain] = math.copysign(_MOST_GAIN, self.mean[gain])
        self._trend += blend(dt, 0.05) * (complex(*self.mean[AX:GYRO_BIAS].tolist()) - self._trend)

    def add_wheels(
        self, time: float, speeds: Array, values: Array, *, gyro: bool, grounded: bool = True
    ) -> None:
        """Take wheel speeds, NaN where a wheel was not read. `gyro` says that the IMU is alive."""
        self._advance(time)
        treads = self.radius * speeds
        self.tread_noise.add(treads.tolist())
        vx, vy, yaw_rate, ax = self.mean[VX : AX + 1].tolist()
        vx -= ((self.time or time) - time) * ax
        wheels = self._odometer.read((vx, vy, yaw_rate), self.force * gyro, treads, values)
        miss = abs(float(wheels.error[2]))
        if self._rolled == math.inf or max(map(abs, wheels.treads.tolist())) > _IDLE_SPEED:
            self._rolled = time
        self.idle = time - self._rolled > _IDLE_TIME
        resting = self.idle and grounded and miss < 4 * self.yaw_rate_std
        self.parked = resting and time - self._rolled > _PARKED_TIME

        if gyro:
            variances = (
                _PERSISTENCE * wheels.doubt
            ) ** 2 + wheels.sensitivity * self.tread_noise.std**2
            # The wheels misjudge a turn for long stretches, by their separation or unequal radii.
            # So the yaw rate is the gyro's alone; at rest, the wheels reveal its bias.
            grain, noise = math.sqrt(variances[2]), 2 * self.gyro_noise.std
            turning = max(abs(yaw_rate) - noise, 0) + max(miss - noise - grain, 0)
            unequal = 0.0 if resting else 3 * turning + 0.5 * abs(vx) / self._size
            unheld = 0.0 if grounded else _STANDSTILL_VARIANCES[2]
            variances[2] = _PARKED_YAW_RATE**2 + (_GRAIN_SHARE * grain) ** 2 + unequal**2 + unheld
            if self.jolts.size:  # The wheels spin on through an impact.
                variances[:2] += _STANDSTILL_VARIANCES[2]
        else:
            variances = wheels.sensitivity * (self.tread_noise.std**2 + _CREEP_WITHOUT_IMU**2)
        self._correct(self._by_twist, wheels.error, variances)
        self.wheels, self._twist_then = wheels, self.mean[TWIST].copy()

    def add_pose(self, pose: Pose) -> None:
        """Take a pose, however late: it is compared with where the robot was at its stamp."""
        self._advance(pose.time)
        then = self._travel_at(pose.time)
        forward, left, turn = (self.travel - then).tolist()
        cos, sin = math.cos(pose.yaw - then[2]), math.sin(pose.yaw - then[2])
        x, y, yaw = self.mean[POSE].tolist()
        dx, dy = pose.x + cos * forward - sin * left - x, pose.y + sin * forward + cos * left - y
        error = np.array([dx, dy, wrap(pose.yaw + turn - yaw)])

        variances = np.array([self._position_noise.std] * 2 + [self._heading_noise.std]) ** 2
        spread = self.covariance.diagonal()[POSE] + variances + _POSE_TOLERANCE**2
        self._outliers = self._outliers + 1 if error @ (error / spread) > _POSE_OUTLIER else 0
        if not self.located or self._outliers >= _POSES_TO_RELOCATE:
            self._relocate(self.mean[POSE] + error, variances)
        elif not self._outliers:
            self._position_noise.add([dx, dy])
            self._heading_noise.add([error[2]])
            self._correct(self._by_pose, error, variances, (self.time or pose.time) - pose.time)

    def add_standstill(self, *, blocked: bool) -> None:
        """Take the knowledge that the body is not going anywhere, whatever the wheels do."""
        if self.jolts.size:  # A rebound passes through rest.
            return
        # It must never overrule the accelerometer: a robot on ice gets away slowly.
        if abs(self._trend) > (_BLOCKED_GETAWAY if blocked else _LEAST_GETAWAY):
            return
        variances = _BLOCKED_VARIANCES if blocked else _STANDSTILL_VARIANCES
        self._correct(self._by_twist, -self.mean[TWIST], variances)

    def doubt_velocity(self, dt: float) -> None:
        """Take the knowledge that the velocity has drifted off, so that the wheels pull it back."""
        states = [VX, VY, model.BIAS_X, model.BIAS_Y]
        self.covariance[states, states] += dt * np.tile(self.wheels.error[:2] ** 2, 2)

    def forget_velocity(self) -> None:
        """Start the velocity anew from the wheels, after a time without a hold on the ground."""
        twist = self.wheels.plain_twist()
        self._forget(slice(VX, YAW_RATE))
        self._forget(slice(TILT_X, TILT_Y + 1))
        self.mean[VX:YAW_RATE] = twist[:2]
        self._twist_then = self.mean[TWIST].copy()

    def shift_gyro_bias(self, change: float) -> None:
        """Take the knowledge that the gyro's bias has moved by about this much."""
        bias = self.mean[GYRO_BIAS] + change
        self._forget(slice(GYRO_BIAS, GYRO_BIAS + 1))
        self.mean[GYRO_BIAS] = bias

    def _relocate(self, pose: Array, variances: Array) -> None:
        self.place(*pose)
        self.covariance[POSE, POSE] = np.diag(variances)
        # It may have been the velocity that was wrong.
        self.covariance[[VX, VY], [VX, VY]] += 0.1**2
        if not self.located:
            self.covariance[SCALE, SCALE] = (self._radius.std / self._radius.value) ** 2
        self.located, self._outliers = True, 0

    def _advance(self, time: float) -> float:
        """Predict to `time`, if that is ahead, and return the step."""
        dt = 0.0 if self.time is None else time - self.time
        self.time = time if self.time is None else max(time, self.time)
        if dt <= 0:
            return 0.0
        if dt > _LONGEST_STEP:
            self._forget(slice(VX, GYRO_BIAS))
            dt = _LONGEST_STEP
        if not self._trail:
            self._trail.append((time - dt, self.travel))
        if self.smoother:
            self.smoother.predict(self.mean, dt)
        self.mean, self.covariance, self.travel = self._predict(
            self.mean, self.covariance, self.travel, dt
        )
        self.travel_time += dt
        self._trail.append((time, self.travel))
        return dt

    def _correct(self, correction: Kernel, *measurement: Numbers | float) -> None:
        mean, covariance = self.mean, self.covariance
        self.mean, self.covariance = correction(mean, covariance, *measurement)
        if self.smoother and self.time is not None:
            self.smoother.correct(self.time, self.mean - mean, covariance, self.covariance)
        radius, bounds = self.radius, self._radius
        if not bounds.lower <= radius <= bounds.upper:
            self.mean[SCALE] = min(max(radius, bounds.lower), bounds.upper) / bounds.value

    def _forget(self, states: slice) -> None:
        self.mean[states] = 0.0
        self.covariance[states] = self.covariance[:, states] = 0.0
        self.covariance[states, states] = np.diag(model.START_STD[states] ** 2)

    def _travel_at(self, time: float) -> Array:
        """Return the uncorrected pose at `time`, whose changes are the robot's own motion."""
        later = bisect.bisect_left(self._trail, time, key=lambda entry: entry[0])
        if later in (0, len(self._trail)):
            return self._trail[0][1] if later == 0 and self._trail else self.travel
        (start, before), (end, after) = self._trail[later - 1], self._trail[later]
        return before + (after - before) * ((time - start) / (end - start))
