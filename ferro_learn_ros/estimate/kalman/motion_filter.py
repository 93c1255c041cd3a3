"""The one filter: an extended Kalman filter that needs no mass or torque.

Readings enter by the `add_` methods, and the only other way in is to reopen a state. It knows
nothing of faults or regimes: its caller says which kind of observation a reading is.
"""

from __future__ import annotations

import bisect
import cmath
import math
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from ferro_learn_ros.core.messages import Array, Estimate, Pose
from ferro_learn_ros.core.physics import blend, wrap
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.estimate.kalman import state as s
from ferro_learn_ros.estimate.kalman.prediction import (
    PredictionInputs,
    pose_observation,
    prediction,
)
from ferro_learn_ros.estimate.kalman.priors import Priors
from ferro_learn_ros.estimate.kalman.state import Sensing, Signals
from ferro_learn_ros.estimate.kalman.symbolic import inverse
from ferro_learn_ros.estimate.kalman.wheel_observation import (
    WheelInputs,
    WheelSummary,
    wheel_observation,
)
from ferro_learn_ros.estimate.screening.encoders import ScreenedWheels
from ferro_learn_ros.estimate.screening.noise import NoiseMeter, ProcessNoise
from ferro_learn_ros.estimate.tuning import tuning
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.templates.vehicle import Vehicle

Kind: TypeAlias = Literal[
    "place",
    "wheels",
    "motion",
    "wheels and gyro",
    "wheels and imu",
    "pose and imu",
    "heading",
    "pose",
    "rest",
]
Diverged: TypeAlias = Literal["velocity", "separation", "radius", "turn"]

_POSE, _MOTION = range(s.VX), range(s.GAIN)
_VELOCITY = range(s.SLIPPERINESS)
_TURNING, _ACCELEROMETER = (s.ASYMMETRY, s.SEPARATION, s.IMU_DELAY), (s.GAIN, s.IMU_X, s.IMU_Y)
_CORRECTS: dict[Kind, Sequence[int]] = {
    "place": _POSE,
    "wheels": _VELOCITY,
    "motion": _MOTION,
    "wheels and gyro": (*_VELOCITY, *_TURNING),
    "wheels and imu": (*_MOTION, *_TURNING, *_ACCELEROMETER, *range(s.CREEP_X, s.IMU_X)),
    "pose and imu": (*_MOTION, *_ACCELEROMETER, s.GYRO_BIAS, *range(s.POSE_X, s.SIZE)),
    "heading": (*_POSE, *_TURNING, s.GYRO_BIAS, s.GYRO_SCALE, s.POSE_DELAY),
    "pose": range(s.SIZE),
    "rest": (s.GYRO_BIAS, *_TURNING),
}
"""The states that each kind of observation may correct. The uncertainty of the others still counts,
as in Schmidt's filter. So only a pose calibrates a scale, and a slipping wheel calibrates
nothing."""
_FIXED = (s.RADIUS, s.SOFTNESS, s.GYRO_SCALE, s.GYRO_BIAS)
"""They are fixed, with no variance, until a pose (or a rest) makes them observable."""
_LONGEST_STEP, _HISTORY = 2.0, 1.5
"""s. Over a longer silence the motion is unknown; and an older reading cannot be dated."""


class WheelResiduals(NamedTuple):
    """One reading of the wheels against the filter. Lists have one entry a wheel, in m/s."""

    body: WheelSummary
    treads: list[float]
    """At the reading's stamp. A wheel that was not read is taken to roll."""
    slips: list[float]
    """By which each tread outruns the ground, beyond scrub."""
    excess: list[float]
    """The same, beyond noise and creep; and then the body's sideways slip."""


class MotionFilter:
    """Estimates the `state` at `time`, which is on the IMU's clock."""

    def __init__(self, vehicle: Vehicle, settings: Settings) -> None:
        self.priors, self._count = Priors(vehicle, settings), vehicle.wheel_count
        self.span = vehicle.drive.sideways * (settings.robot.wheelbase or 0.0)
        """m that a turn's spread of tread speeds has beyond the separation."""
        self._predict = Kernel(prediction(settings.robot))
        self._wheels = Kernel(wheel_observation(settings.robot))
        self._pose = Kernel(pose_observation())
        self._inverses: dict[int, Kernel] = {}
        self._masks = {
            kind: np.isin(range(s.SIZE), each)[:, None] * 1.0 for kind, each in _CORRECTS.items()
        }
        for kind in ("wheels and gyro", "wheels and imu"):  # Few wheels tell a turn that finely.
            self._masks[kind][s.GYRO_BIAS] = settings.robot.drive == "differential"
        self._gentle = tuning.opening[1] / (1 + vehicle.drive.scrubs)
        self._turn_to_open = tuning.opening[0]
        """rad until the sensors' places are opened; infinite once they are."""
        self._start, self._variances = self.priors.value.copy(), self.priors.std**2
        self.reset()

    def reset(self, travel: Sequence[float] = ()) -> None:
        """Start anew, from where dead reckoning had got to."""
        self.mean, self.signals = self._start.copy(), np.array(Signals(*travel))
        self.covariance = np.diag(self._variances * ~np.isin(range(s.SIZE), _FIXED))
        self.sensing, self.located = Sensing(), False
        self.pose_noise = [NoiseMeter(floor=0.001, start=0.03) for _ in tuning.pose_walk]
        self._pose_walk = [ProcessNoise(least, 1.0) for least in tuning.pose_walk]
        """Of the position, and of the heading."""
        self._inertial_noise = ProcessNoise(*tuning.inertial_noise)
        self.pose_square, self._outlier = 0.0, False
        """The last pose's squared normalised residual."""
        self._ages = np.zeros(3)
        self.restart()

    def restart(self) -> None:
        """Forget the clock and the velocity, and keep what is known about the sensors."""
        self.time = self._read = self._posed = self._overdue = self._rolled = -math.inf
        self._times: list[float] = []
        self._history: list[Array] = []
        self._forget([s.VX, s.VY], self._variances[s.VX])
        self.mean[s.VELOCITY] = self.signals[-4:-2] = 0.0
        self._last_accel: complex | None = None
        self.velocity = 0j
        """The one to report, as vx + i·vy: the filter's own, or the wheels' if that is better."""
        self.rolling = [0.0] * self._count
        """m/s at which the treads would last have turned, had none slipped."""
        self.idle = False
        """Whether the wheels stand still."""
        self._speed = self._slope = self._surge = self._turn = self._turn_rate = 0.0
        self._integrated = 0.0
        """s for which the accelerometer had been integrated beyond the wheels' last reading."""

    @property
    def valid(self) -> bool:
        """Whether the state is finite, and no variance is negative."""
        variances = self.covariance.diagonal().tolist()
        return math.isfinite(sum(variances) + sum(self.mean.tolist())) and min(variances) >= 0

    @property
    def acceleration(self) -> float:
        """The size of the smoothed one."""
        signals = Signals(*self.signals.tolist())
        return math.hypot(signals.ax, signals.ay)

    def estimates(self) -> dict[str, Estimate]:
        """Return the calibration, by name."""
        return self.priors.estimates(self.mean, self.covariance, self._variances)

    def context(self) -> tuple[float, float, float, float, float, float, float]:
        """Return what the change tests need of the calibration, as `Evidence` ends with it."""
        mean, variances = self.mean.tolist(), self.covariance.diagonal().tolist()
        signals = Signals(*self.signals.tolist())
        lever = math.sqrt(variances[s.IMU_X] + variances[s.IMU_Y])
        return (
            mean[s.TILT_X],
            (mean[s.SEPARATION] + self.span) / 2,
            2 * lever * (abs(signals.yaw_acceleration) + signals.yaw_rate**2),
            mean[s.GYRO_BIAS],
            mean[s.GYRO_SCALE],
            math.sqrt(variances[s.GYRO_SCALE]) / mean[s.GYRO_SCALE],
            abs(mean[s.IMU_DELAY]) + 2 * math.sqrt(variances[s.IMU_DELAY]),
        )

    def time_of(self, stamp: float) -> float:
        """Return a time of the wheels' clock on the filter's."""
        return stamp + float(self.mean[s.IMU_DELAY])

    def signals_at(self, time: float) -> Array:
        """Return the signals as they were, or the newest."""
        later = bisect.bisect_left(self._times, time)
        if not 0 < later < len(self._times):
            return self._history[0] if later == 0 and self._history else self.signals
        start, end = self._times[later - 1 : later + 1]
        before = self._history[later - 1]
        return before + (time - start) / (end - start) * (self._history[later] - before)

    def can_integrate(self, noise: float, slow_wheels: bool) -> bool:
        """Say whether an accelerometer of this many m/s per √s is still of use."""
        drift = math.hypot(self._inertial_noise.density, noise) * (3 if slow_wheels else 1)
        return drift < tuning.useless_noise * (1.0 if self.sensing.accelerometer else 0.5)

    def seed(self, values: Mapping[str, float]) -> None:
        """Start from values that an earlier fit found. Driving must still confirm them."""
        priors = self.priors
        for state, value in priors.states(values).items():
            self.mean[state] = self._start[state] = min(
                max(value, priors.lower[state]), priors.upper[state]
            )
            if state != s.GYRO_BIAS:  # which changes with every start
                self._variances[state] = (priors.std[state] / (1 if state in s.PLACES else 3)) ** 2
            self._forget([state], self._variances[state] * (self.covariance[state, state] > 0))

    def reopen(self, state: int, std: float) -> None:
        """Add this standard deviation to a state's uncertainty."""
        error = np.zeros(s.SIZE)
        error[state] = std
        # A wrong tilt has been integrated since the time of the wheels' last reading.
        error[s.VELOCITY] -= self._integrated * error[s.TILT]
        self.covariance += np.outer(error, error)

    def recover(self, diverged: Diverged, body: WheelSummary) -> None:
        """Raise the variances of the states that have diverged."""
        error, separation = math.hypot(body.error_x, body.error_y), self.mean[s.SEPARATION]
        turn = 0.3 * self.mean[s.GYRO_SCALE] * self.sensing.gyro
        tilt = error / tuning.divergence_time  # which would have gained that error unnoticed
        stds = {
            "velocity": {s.VX: error, s.VY: error, s.TILT_X: tilt, s.TILT_Y: tilt},
            "separation": {s.SEPARATION: 0.3 * separation},
            "radius": {s.RADIUS: 0.1, s.SEPARATION: 0.1 * separation},
            "turn": {
                s.GYRO_SCALE: turn,
                s.GYRO_BIAS: turn * body.yaw_rate,
                s.SEPARATION: 0.3 * separation,
            },
        }
        for state, std in stds[diverged].items():
            self.reopen(state, std)
        if diverged == "velocity":
            self._inertial_noise.add(math.inf, 0.25)
            self._open_places()
        else:  # That explains the drift that was attributed to the localiser.
            self._pose_walk = [ProcessNoise(least, 1.0) for least in tuning.pose_walk]

    def adapt(self, body: WheelSummary, dt: float) -> None:
        """Adapt the accelerometer's process noise to the residuals of wheels that grip."""
        if not self.sensing.accelerometer:
            self._inertial_noise.add(0.0, dt / 5)
        elif not (body.pulled and body.offset):
            square = ((body.error_x / body.std_x) ** 2 + (body.error_y / body.std_y) ** 2) / 2
            self._inertial_noise.add(square, min(dt, 0.1))

    def add_imu(
        self,
        time: float,
        gyro: Sequence[float],
        accel: Sequence[float],
        sensing: Sensing,
        gravity: float,
        calibrating: bool,
    ) -> None:
        """Move on to `time`. `gravity` is the gravity that the accelerometer measures."""
        force = complex(accel[0], accel[1])
        if sensing.accelerometer and not self.sensing.accelerometer:
            # At first it may stand on any slope. Since then the tilt has been roughly followed.
            unknown = (
                2 * (abs(force) - tuning.least_tilt)
                if self._last_accel is None
                else tuning.least_tilt
            )
            for axis in (s.TILT_X, s.TILT_Y):
                self.reopen(axis, min(max(unknown, 0.0), 2.5))
            if self._read > self.time - tuning.longest_period:
                self._forget([s.VX, s.VY], tuning.still_speed**2)
        # Some drivers give the mean since their last reading, and others a sample.
        mean, self.sensing = ((self._last_accel or force) + 3 * force) / 4, sensing
        if abs(force - mean) > tuning.impact / 4:  # No part of an impact may come a reading late.
            mean = force
        self._last_accel = force if sensing.accelerometer or self._last_accel is not None else None
        self._advance(time, calibrating, 0.0, 0.0, *gyro, mean.real, mean.imag, gravity)

    def coast(self, time: float, treads: Sequence[float], calibrating: bool) -> None:
        """Move on to `time` without an IMU, turning as these treads do."""
        self._advance(time, calibrating, *self._sides(treads))

    def add_wheels(
        self, time: float, reading: ScreenedWheels, kind: Kind, conditions: tuple[bool, bool, float]
    ) -> WheelResiduals:
        """Take a reading of that time. `conditions` is what `WheelInputs` ends with."""
        gap = reading.time - self._read if self._read > -math.inf else 0.0
        dt, self._read = min(max(gap, 1e-4), tuning.longest_period), reading.time
        self._overdue = max(time, self.time) + max(3 * dt, 2 * tuning.smoothing)
        age, then, count, signals = (
            self.time - time,
            self.signals_at(time),
            self._count,
            self.signals,
        )
        ahead, age = min(max(-age, 0.0), tuning.timing), max(age, 0.0)
        rolling = WheelInputs(
            dt,
            ahead,
            reading.lag,
            self._turn,
            self._turn_rate,
            self._surge,
            self._inertial_noise.density,
            *conditions,
        )
        read = reading.treads + reading.pushes
        residual, rows, noise, report = self._wheels(
            self.mean, self.covariance, signals, then, self.sensing, rolling, read
        )
        values = report.tolist()
        body, wheels = WheelSummary(*values[: -3 * count - 1]), values[-3 * count - 1 :]
        if kind == "motion" or body.misfit > tuning.slip_speed / 3:
            kind = "motion" if self.sensing.accelerometer else "wheels"
        change = self._correct(residual, rows, noise, kind)
        self._integrated = age * self.sensing.accelerometer
        dx, dy = (
            change[s.VELOCITY] + self._integrated * (change[s.TILT] + change[s.BIAS])
        ).tolist()
        self._follow_wheels(time, dt, reading.treads, body.yaw_rate + body.error_yaw)

        if self._turn_to_open < 0 or (body.offset and self._turns_gently()):
            self._open_places()

        before = self.velocity
        signals[-4:] = (
            body.rolled_x + age * self._surge,
            body.rolled_y,
            body.reliance_x,
            body.reliance_y,
        )
        self._blend()
        # The velocity has been wrong since about halfway to the last reading.
        missed = (self.velocity - before) * cmath.rect(
            min(gap, _LONGEST_STEP) / 2 + age, signals[2]
        )
        signals[:2] += missed.real, missed.imag

        dx, dy = (
            dx + body.reliance_x * (body.lead_x - dx),
            dy + body.reliance_y * (body.lead_y - dy),
        )
        treads, slips = wheels[:count], [slip - dx for slip in wheels[count : 2 * count]]
        self.rolling = [tread - slip for tread, slip in zip(treads, slips, strict=True)]
        force = self.signals_at(time + reading.lag)[11:13].tolist()
        body = WheelSummary(body.vx + dx, body.vy + dy, *body[2:-2], *force)
        return WheelResiduals(body, treads, slips, wheels[2 * count :])

    def add_rest(self, yaw_rate: float, variance: float) -> bool:
        """Take the mean yaw rate that was estimated on standing wheels. Say whether it is bias."""
        self._release(s.GYRO_BIAS)
        residual, bias = (
            self.mean[s.GYRO_SCALE] * yaw_rate,
            self.covariance[s.GYRO_BIAS, s.GYRO_BIAS],
        )
        if fits := bool(residual**2 < tuning.false_alarms**2 * (variance + bias)):
            self._correct(
                np.array([residual]), np.eye(1, s.SIZE, s.GYRO_BIAS), np.array([[variance]]), "rest"
            )
        return fits

    def add_pose(self, time: float, pose: Pose, kind: Kind) -> None:
        """Take a pose of that time, however late.

        A lone outlier is dropped. A second is a jump, which moves the pose and nothing else.
        """
        gap, self._posed = min(abs(time - self._posed), tuning.bias_time), time
        times = max(self.time - time, 0.0), min(max(time - self.time, 0.0), tuning.longest_period)
        expected, rows = self._pose(
            self.mean, self.signals, self.signals_at(time), self.sensing, times
        )
        residual = np.array([pose.x, pose.y, pose.yaw]) - expected
        residual[2] = wrap(residual[2])
        position, heading = self.pose_noise
        variances = np.array([position.std, position.std, heading.std]) ** 2
        x, y, yaw = (
            residual**2 / ((rows @ self.covariance * rows).sum(axis=1) + variances)
        ).tolist()
        self.pose_square = (x + y + yaw) * self.located
        outlier = self.pose_square > tuning.pose_gate
        # An offset shows by degrees, unlike a jump.
        if tuning.pose_gate / 2 < x + y < 10 * tuning.pose_gate and self._turns_gently():
            self._open_places()
        if not self.located or (outlier and self._outlier):
            stated = np.zeros(3) if pose.std is None else np.array(pose.std)
            self._locate(residual, np.maximum(variances, stated**2), time)
        elif not outlier:
            position.add(residual[:2].tolist())
            heading.add(residual[2:].tolist())
            if s.GYRO_BIAS in _CORRECTS[kind] and self.sensing.gyro:
                # A heading that keeps needing correction is as likely a gyro that has changed.
                excess = self._pose_walk[1].density - tuning.pose_walk[1]
                change = excess / tuning.bias_time * math.sqrt(gap)
                self.reopen(s.GYRO_BIAS, change)
                self.reopen(s.GYRO_SCALE, change)  # as much at 1 rad/s
            self._correct(residual, rows, np.diag(variances), kind)
            self._blend()
        for walk, square in zip(self._pose_walk, ((x + y) / 2, yaw), strict=True):
            walk.add(square, 0.1 * (self.pose_square > 0))
        self._outlier = outlier and not self._outlier

    def _advance(self, time: float, calibrating: bool, *inputs: float) -> None:
        if (dt := time - self.time) > _LONGEST_STEP:
            self.restart()
            dt = 0.0
        if time > self._overdue:  # The wheels have fallen silent, or there is a gap.
            self._surge = self.signals[-2:] = 0.0
        position, heading = self._pose_walk
        step = PredictionInputs(
            dt,
            self._inertial_noise.density,
            position.density,
            heading.density,
            calibrating,
            self._surge,
            *inputs,
        )
        self.mean, self.signals, transition, noise = self._predict(
            self.mean, self.signals, self.sensing, step
        )
        self.covariance = transition.dot(self.covariance).dot(transition.T)
        variances = self.covariance.ravel()[:: s.SIZE + 1]
        variances += noise[: s.SIZE]
        self._ages += noise[s.SIZE :]
        if self._ages[0] > 0.1:  # However long it drives, no less is known than at the start.
            self._ages[1:] *= calibrating
            self._turn_to_open -= self._ages[2]
            variances += (
                (variances > 0) * (variances < self._variances) * (self.priors.wander @ self._ages)
            )
            self._ages[:] = 0.0
        self._blend()
        self.time = time
        self._times.append(time)
        self._history.append(self.signals)
        if time - self._times[0] > 2 * _HISTORY:
            old = bisect.bisect(self._times, time - _HISTORY)
            del self._times[:old], self._history[:old]

    def _turns_gently(self) -> bool:
        """Say whether the robot turns, and too gently for any tyre to slide."""
        turning = Signals(*self.signals.tolist()).turning
        return turning != 0 and math.hypot(turning * self._speed, self._surge) < self._gentle

    def _open_places(self) -> None:
        if self._turn_to_open < math.inf:
            # What driving has shown stays. Only the share that the prior decided can be wrong.
            share = self.covariance[s.PLACES, s.PLACES] / self._variances[s.PLACES]
            self._turn_to_open = math.inf
            self._variances[s.PLACES] += self.priors.opened_std**2
            self.covariance[s.PLACES, s.PLACES] += (share * self.priors.opened_std) ** 2

    def _blend(self) -> None:
        vx, vy = self.mean[s.VELOCITY].tolist()
        rolled_x, rolled_y, reliance_x, reliance_y = self.signals[-4:].tolist()
        self.velocity = complex(
            vx + reliance_x * (rolled_x - vx), vy + reliance_y * (rolled_y - vy)
        )

    def _sides(self, treads: Sequence[float]) -> tuple[float, float]:
        if math.isnan(sum(treads)):
            treads = [r if math.isnan(t) else t for t, r in zip(treads, self.rolling, strict=True)]
        half = self._count // 2
        return sum(treads[:half]) / half, sum(treads[half:]) / half

    def _follow_wheels(
        self, time: float, dt: float, treads: Sequence[float], yaw_rate: float
    ) -> None:
        (left, right), share = self._sides(treads), blend(dt, tuning.smoothing)
        speed, (least, settling) = (left + right) / 2, tuning.idle
        self._turn_rate = share * (yaw_rate - self._turn) / dt
        self._turn += self._turn_rate * dt
        # Of two slopes the gentler counts, so that neither a step nor noise is extrapolated.
        slope = self._slope + share * ((speed - self._speed) / dt - self._slope)
        self._surge = min(slope, self._slope, key=abs) * (slope * self._slope > 0)
        self._speed, self._slope = speed, slope
        if any(abs(tread) > least for tread in (*treads, left, right)):
            self._rolled = time
        self.idle = time - self._rolled > settling

    def _locate(self, residual: Array, variances: Array, time: float) -> None:
        # A new heading also turns the way that was driven since the pose's stamp.
        since = complex(*(self.signals - self.signals_at(time))[:2])
        swung = (
            since
            * cmath.rect(1, self.mean[s.YAW] - self.signals[2])
            * (cmath.rect(1, residual[2]) - 1)
        )
        self.mean[: s.VX] += residual + np.array([swung.real, swung.imag, 0.0])
        self._forget(list(_POSE), variances)
        for state in _FIXED:
            self._release(state)
        self.located = True

    def _release(self, state: int) -> None:
        """Give a state its variance, and loosen what was calibrated against it."""
        if not self.covariance[state, state]:
            self.reopen(state, std := math.sqrt(self._variances[state]))
            self.reopen(s.SEPARATION, std * self.mean[s.SEPARATION] * (state != s.SOFTNESS))
            self.reopen(s.ASYMMETRY, std * self.mean[s.SEPARATION] * (state == s.GYRO_BIAS))

    def _correct(self, residual: Array, rows: Array, noise: Array, kind: Kind) -> Array:
        """Update by Joseph's form, which holds for any gain. Return the change of the mean."""
        if (size := len(residual)) not in self._inverses:
            self._inverses[size] = Kernel(inverse(size))
        shared = rows.dot(self.covariance)
        spread = shared.dot(rows.T) + noise
        gain = self._masks[kind] * shared.T.dot(self._inverses[size](spread)[0].reshape(size, size))
        change: Array = gain.dot(residual)
        self.mean = np.minimum(np.maximum(self.mean + change, self.priors.lower), self.priors.upper)
        if self.sensing.accelerometer:
            self.signals[s.OFFSET] += change[s.TILT] + change[s.BIAS]
        half = 0.5 * self.covariance - gain.dot(shared - 0.5 * spread.dot(gain.T))
        self.covariance = half + half.T
        return change

    def _forget(self, states: list[int], variances: Array | float) -> None:
        self.covariance[states] = self.covariance[:, states] = 0.0
        self.covariance[states, states] = variances
