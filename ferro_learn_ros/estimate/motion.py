"""The robot's motion as the controllers use it."""

from __future__ import annotations

import cmath
import math
from collections.abc import Sequence

import casadi as ca
import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import GRAVITY, blend
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.estimate.kalman import state as s
from ferro_learn_ros.estimate.kalman.motion_filter import MotionFilter, WheelResiduals
from ferro_learn_ros.estimate.kalman.symbolic import tread_map
from ferro_learn_ros.estimate.tuning import tuning
from ferro_learn_ros.templates.vehicle import Vehicle


class Motion:
    """Of the middle of the driven wheels, at `time`.

    As in REP 105, the pose is `travel`, which never jumps, moved by what the localiser last showed.
    """

    def __init__(self, vehicle: Vehicle, settings: Settings, kalman: MotionFilter) -> None:
        self._filter, self._radius, self._size = kalman, settings.robot.wheel_radius, vehicle.size
        spread = np.array(ca.evalf(tread_map(vehicle.drive, vehicle.size)))[:-1]
        self._layout = list(zip(spread[:, 1].tolist(), np.sign(spread[:, 2]).tolist(), strict=True))
        """How each tread follows the sideways speed, and the turn."""
        self._base = complex(*settings.robot.base_xy)
        self._origin, self._heading, self._anchored = 0j, 0.0, math.inf
        self._offsets = kalman.priors.value[s.POSE_X :].tolist()
        self._unclear = [-math.inf] * len(self._offsets)
        """When each was last in question."""
        self._scrubs, self.pivot = vehicle.drive.scrubs, 0j
        """Where a skid steer's twist holds, from its pose. That moves with the load."""
        self.time: float | None = None
        self.silent = False
        """Whether no sensor tells the motion. `mean` then keeps the last twist that was known."""
        self.mean = np.zeros(6 + vehicle.wheel_count)
        """The vehicle's state. Each wheel's speed is that of one with the mean radius."""
        self.travel = np.zeros(3)
        """A pose that follows the twist, and is never corrected."""
        self.slip = np.zeros(vehicle.wheel_count)
        """m/s by which each tread outruns the ground, beyond scrub."""
        self.radius = self._radius * float(kalman.mean[s.RADIUS])
        """The wheels' mean rolling radius."""

    @property
    def located(self) -> bool:
        """Whether a pose has ever come."""
        return self._filter.located

    @property
    def slope(self) -> float:
        """The angle uphill; zero unless it is clearly more than the accelerometer's bias."""
        tilt, variance = self._filter.mean[s.TILT_X], self._filter.covariance[s.TILT_X, s.TILT_X]
        return math.asin(tilt / GRAVITY) if tilt**2 > tuning.least_tilt**2 + variance else 0.0

    @property
    def apparent_slope(self) -> float:
        """The angle uphill if the accelerometer had no bias. Only a turn tells the two apart."""
        return float(self._filter.mean[s.TILT_X] + self._filter.mean[s.BIAS_X]) / GRAVITY

    @property
    def std(self) -> Array:
        """The standard deviations of the pose and the twist."""
        variances, sensing = self._filter.covariance.diagonal().tolist(), self._filter.sensing
        turn = sensing.gyro_std**2 + variances[s.GYRO_BIAS]
        if not sensing.gyro:
            turn = (
                2 * sensing.tread_std**2 + self.mean[5] ** 2 * variances[s.SEPARATION]
            ) / self._size**2
        variances[5] = turn
        if self.silent:  # The robot may have stopped, or driven on.
            variances[3:6] = np.add(variances[3:6], self.mean[3:6] ** 2)
        return np.asarray(np.sqrt(variances[:6]))

    def state_at(self, time: float, wheels: WheelResiduals) -> Array:
        """Return the state at the stamp of a recent reading of the wheels."""
        (x, y, yaw), (vx, vy, yaw_rate) = self.mean[:3].tolist(), wheels.body[:3]
        dt = min(self._filter.time_of(time), time) - (time if self.time is None else self.time)
        step = dt * complex(vx, vy) * cmath.rect(1, yaw + dt * yaw_rate / 2)
        pose = x + step.real, y + step.imag, yaw + dt * yaw_rate
        return np.array([*pose, vx, vy, yaw_rate, *[t / self.radius for t in wheels.treads]])

    def of_base(self, age: float) -> tuple[float, float, float, float, float, float]:
        """Return the pose and the twist of `frames.base`, `age` s after `time`."""
        x, y, yaw, vx, vy, yaw_rate = self.mean[:6].tolist()
        velocity = complex(vx, vy) + 1j * yaw_rate * self._base
        place = complex(x, y) + (self._base + age * velocity) * cmath.rect(1, yaw)
        twist = (0.0, 0.0, 0.0) if self.silent else (velocity.real, velocity.imag, yaw_rate)
        return place.real, place.imag, yaw + age * yaw_rate, *twist

    def place(self, x: float, y: float, yaw: float) -> None:
        """Declare where the robot stands."""
        self._move(complex(x, y), yaw, self.travel.tolist())
        self.mean = np.concatenate([(x, y, yaw), self.mean[3:]])

    def anchor(self, time: float) -> None:
        """Follow the filter's pose, after the localiser has corrected it.

        The offsets that it learned count only once they have clearly been there for a while. Until
        then the robot is where the localiser says: an error of the tyre model can feign one.
        """
        kalman, priors = self._filter, self._filter.priors
        mean, variances = kalman.mean.tolist(), kalman.covariance.diagonal().tolist()
        late = mean[s.POSE_DELAY] = mean[s.POSE_DELAY] + max(-mean[s.IMU_DELAY], 0.0)
        share, self._anchored = blend(max(time - self._anchored, 0.0), 1.0), time
        for index, state in enumerate(range(s.POSE_X, s.SIZE)):
            stated, least = (
                priors.value[state],
                4 * math.sqrt(variances[state]) + 6 * priors.accuracy[state],
            )
            clear = late > least if state == s.POSE_DELAY else abs(mean[state] - stated) > least
            if not clear:
                self._unclear[index] = time
            lasts = time - self._unclear[index] > tuning.offset_time
            self._offsets[index] += share * (
                float(mean[state] if lasts else stated) - self._offsets[index]
            )
        (x, y, skew, delay), signals = self._offsets, s.Signals(*kalman.signals.tolist())
        yaw, late = mean[s.YAW] - skew, late - delay
        velocity = kalman.velocity + 1j * signals.yaw_rate * complex(*mean[s.POSE_PLACE])
        place = complex(*mean[s.POSITION]) - (complex(x, y) + late * velocity) * cmath.rect(1, yaw)
        self.pivot = self._scrubs * (complex(x, y) - complex(*mean[s.POSE_PLACE]))
        self._move(place, yaw - late * signals.yaw_rate, signals[:3])

    def update(self, wheels: WheelResiduals | None) -> None:
        """Follow the filter."""
        kalman, layout = self._filter, self._layout
        mean, (x, y, yaw, _, _, yaw_rate) = kalman.mean.tolist(), kalman.signals[:6].tolist()
        place, velocity, time = complex(x, y), kalman.velocity, kalman.time
        arm, self.radius = (mean[s.SEPARATION] + kalman.span) / 2, self._radius * mean[s.RADIUS]
        treads = [0.0] * len(layout)
        if wheels:  # Since they were read, they have kept pace with the body.
            body, self.slip = wheels.body, np.array(wheels.slips)
            gained, turn = velocity - complex(body.vx, body.vy), arm * (yaw_rate - body.yaw_rate)
            treads = [
                tread + gained.real + hand * gained.imag + side * turn
                for tread, (hand, side) in zip(wheels.treads, layout, strict=True)
            ]
        self.travel = np.array([place.real, place.imag, yaw])
        self.time = time - max(mean[s.IMU_DELAY], 0.0) if time > -math.inf else None
        place = self._origin + place * cmath.rect(1, self._heading)
        pose, twist = (
            (place.real, place.imag, yaw + self._heading),
            (velocity.real, velocity.imag, yaw_rate),
        )
        self.mean = np.array([*pose, *twist, *[tread / self.radius for tread in treads]])

    def _move(self, place: complex, yaw: float, travel: Sequence[float]) -> None:
        self._heading = yaw - travel[2]
        self._origin = place - complex(travel[0], travel[1]) * cmath.rect(1, self._heading)
