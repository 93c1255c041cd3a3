"""The estimator, which runs one way.

    readings -> screening -> filter -> residuals -> change tests -> faults and regime

Their results reach the filter only with the next reading: as its kind of observation, as a
standstill, or by raising a state's variance (`reopen`).
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Mapping, Sequence

import numpy as np

from ferro_learn_ros.core.messages import Array, Pose
from ferro_learn_ros.core.names import Regime
from ferro_learn_ros.core.physics import GRAVITY
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.estimate.detection.faults import FaultDetector
from ferro_learn_ros.estimate.detection.pose_velocity import PoseVelocity
from ferro_learn_ros.estimate.detection.slip_and_regime import Evidence, RegimeDetector
from ferro_learn_ros.estimate.detection.vertical_motion import VerticalMotion
from ferro_learn_ros.estimate.kalman import state as s
from ferro_learn_ros.estimate.kalman.gyro_zeroing import GyroZeroing
from ferro_learn_ros.estimate.kalman.motion_filter import Kind, MotionFilter, WheelResiduals
from ferro_learn_ros.estimate.kalman.state import Sensing
from ferro_learn_ros.estimate.kalman.wheel_observation import creep_speed
from ferro_learn_ros.estimate.motion import Motion
from ferro_learn_ros.estimate.screening.encoders import ScreenedWheels, WheelScreen
from ferro_learn_ros.estimate.screening.imu import ImuScreen
from ferro_learn_ros.estimate.screening.poses import OwnOdometry, PoseScreen
from ferro_learn_ros.estimate.traction import Traction
from ferro_learn_ros.estimate.tuning import tuning
from ferro_learn_ros.estimate.wheel_reader import WheelReading
from ferro_learn_ros.templates.vehicle import WHEELS, Vehicle


class Estimator:
    """Give it a tick's readings, call `fuse`, and then `detect` if the filter took wheels.

    Wheels and poses wait until the IMU has reached their time, so a late IMU looks like no slip.
    """

    def __init__(self, vehicle: Vehicle, settings: Settings) -> None:
        self._settings = settings
        self._scrubs = vehicle.drive.scrubs
        self.filter = MotionFilter(vehicle, settings)
        self.motion = Motion(vehicle, settings, self.filter)
        self.regimes, self.vertical = RegimeDetector(vehicle), VerticalMotion()
        self._zeroing = GyroZeroing(self.filter)
        self.faults: dict[str, str] = {}
        self.estimates = self.filter.estimates()
        """The calibration, by name. It is replaced ten times a second."""
        self._began = math.inf
        self.restart()

    def restart(self) -> None:
        """Forget the clock and the motion, and keep what was learned."""
        self.filter.restart()
        self._zeroing.interrupt()
        self._imu, self.wheels = ImuScreen(), WheelScreen(self._settings.robot)
        self._poses, self._own = PoseScreen(), OwnOdometry(self._settings)
        self._pose_velocity, self._diagnosis = PoseVelocity(), FaultDetector(self.wheels.encoders)
        self._wheel_queue: deque[ScreenedWheels] = deque(maxlen=1000)
        self._pose_queue: deque[Pose] = deque(maxlen=1000)
        self._efforts: list[Array] = []
        self._imu_used = self._stepped = self._located = -math.inf
        self._published = self._diverged = -math.inf
        self._calibrating = False
        self.last: tuple[ScreenedWheels, WheelResiduals] | None = None
        """The newest reading of the wheels that the filter has taken."""

    @property
    def pose_time(self) -> float:
        """The stamp of the newest pose that tells where the robot is."""
        return self._poses.time

    @property
    def wheel_speeds(self) -> Array:
        """rad/s by the newest reading, which may still be waiting for a slow or late IMU."""
        estimated = self.motion.mean[WHEELS]
        if not self._wheel_queue:
            return estimated
        read = np.array(self._wheel_queue[-1].treads) / self._settings.robot.wheel_radius
        return np.where(np.isnan(read), estimated, read)

    @property
    def suspect(self) -> bool:
        """Whether there are first signs of a drifting gyro, a diverging filter or a gentle lift."""
        diagnosis = self._diagnosis
        signs = (
            diagnosis.gyro.level > 0 or diagnosis.divergence.level > 0.5 or self.vertical.unsteady
        )
        return signs and self.filter.sensing.gyro

    @property
    def parked(self) -> bool:
        """Whether the wheels stand, and the gyro agrees."""
        sensing = self.filter.sensing
        steady = self._zeroing.parked and abs(self.motion.mean[5]) < 5 * sensing.gyro_std
        return self.filter.idle and (steady or not sensing.gyro)

    def residuals(self) -> dict[str, float]:
        """Return the newest residuals, in standard deviations or as shares of their thresholds."""
        found = {"pose": math.sqrt(self.filter.pose_square / 3), "gyro": self._diagnosis.gyro_ratio}
        found |= {"slip": self.regimes.slip_ratio, "contact": self.regimes.contact.strength}
        found["divergence"] = self._diagnosis.divergence.level
        body = self.last[1].body if self.last else None
        for name, axis in (("speed", 3), ("sideways", 4), ("turn", 5)):
            found[name] = body[axis] / body[axis + 3] if body else 0.0
        return found

    def has_gyro(self, now: float) -> bool:
        """Say whether the IMU is in use."""
        fresh = now - self._imu_used < max(0.25, 2.5 * self._imu.timing.period)
        return fresh and not (self._imu.fault(now) or self._diagnosis.gyro.alarm)

    def sliding_speed(self, traction: Traction | None) -> float:
        """Return the m/s beyond which a contact patch slides, rather than creeps.

        This is the one definition of sliding, which the grip tracker and the calibrator share.
        """
        assert self.last is not None
        body, creep = self.last[1].body, max(float(self.filter.mean[s.CREEP_X]), 0.0)
        force = GRAVITY * traction.proven if traction else math.hypot(body.ax, body.ay)
        crept: float = creep_speed(creep, abs(body.vx)) * min(force, GRAVITY)
        if traction and not self._scrubs:  # Scrub is sliding, however soft the tyres are.
            soft, force = self.estimates["tyre_creep"], max(map(abs, traction.force.tolist()))
            crept += (soft.value + 2 * soft.std) * abs(body.vx) * force
        hopped = tuning.hop_error * self.filter.sensing.hopping
        return tuning.sliding_speed + 2 * min(body.speed_std, tuning.slip_speed) + crept + hopped

    @property
    def measures_slope(self) -> bool:
        """Whether an accelerometer shows the slope. From a gyro alone it would drift."""
        return (
            self.vertical.has_gravity
            and self._imu.has_accelerometer
            and not self._settings.imu.gravity_removed
        )

    def seed(self, values: Mapping[str, float]) -> None:
        """Start from calibrated values. Names that are not the sensors' are ignored."""
        self.filter.seed(values)
        self.motion.update(None)
        self.estimates = self.filter.estimates()

    def add_imu(
        self, now: float, stamp: float, gyro: Sequence[float], accel: Sequence[float]
    ) -> None:
        """Take a reading in the robot's frame."""
        imu, vertical, kalman = self._imu, self.vertical, self.filter
        if not imu.passes(now, stamp, gyro, accel, self.wheels.fastest):
            return
        self._diagnosis.add_imu(now, gyro[2], accel[1])
        if self._diagnosis.gyro.alarm:
            return
        time, self._imu_used, self._stepped = imu.timing.time, now, now
        if self._wheel_queue:
            self._take_wheels(min(time, kalman.time + tuning.timing), now)
        if (dt := time - kalman.time) <= 0:
            return
        # Across a gap the turn and the speed are carried on, but no single force stands for it.
        unbroken = dt < tuning.longest_period or kalman.time == -math.inf
        dt = dt if dt < tuning.longest_period else imu.timing.period
        vertical.add(gyro, accel, dt, kalman.velocity.real, imu.accel_noise.std)
        period = max(dt, imu.timing.period)
        # Bouncing makes wheels hop. If they are read slowly, it counts as accelerometer noise.
        slow, (by_bouncing, by_rocking, harmless) = (
            self.wheels.period > tuning.slow_wheels,
            tuning.shaking,
        )
        shaking = max(
            slow * by_bouncing * vertical.bouncing,
            by_rocking * (vertical.rocking - harmless * (1 - slow / 3)),
        )
        noise = max(imu.accel_noise.std, shaking * (slow or not self.regimes.after_contact))
        hopping = (not slow) * max(vertical.bouncing - noise, 0.0)
        useful = (
            unbroken
            and imu.has_accelerometer
            and kalman.can_integrate(noise * math.sqrt(period), slow)
        )
        sensing = Sensing(
            True, useful, period, imu.gyro_noise.std, noise * useful, self.wheels.noise.std, hopping
        )
        kalman.add_imu(
            time,
            gyro,
            accel,
            sensing,
            GRAVITY * (unbroken and self.measures_slope),
            self._calibrating,
        )
        if imu.impact and self.regimes.regime is not Regime.STUCK:  # whose wheels catch and jerk
            self.regimes.contact.add_impact(complex(accel[0], accel[1]))
            for axis in (s.VX, s.VY):  # Sampling may miss a tenth of it.
                kalman.reopen(axis, imu.accel_change * dt / 10)

    def add_wheels(self, now: float, reading: WheelReading, commands: Sequence[float]) -> None:
        """Take the wheels' speeds. `commands` are the torques that we send; zeros if none."""
        kalman = self.filter
        screened = self.wheels.screen(now, reading, commands, kalman.rolling, kalman.sensing.gyro)
        self._wheel_queue.append(screened)
        self._began = min(self._began, now)
        if now < self._began + tuning.rolling_start[0]:
            # The accelerometer of a robot that rolls freely does not measure the slope.
            speed = sum(screened.treads) / len(screened.treads)
            if abs(speed) > tuning.least_motion and speed * sum(commands) <= 0:
                kalman.reopen(s.TILT_X, tuning.rolling_start[1])
        self._own.add_wheels(reading)

    def add_pose(self, pose: Pose) -> None:
        """Take a localiser's pose."""
        if not self._own.recognised and self._poses.passes(pose, self.wheels.fastest):
            self._pose_queue.append(pose)

    def fuse(self, now: float) -> list[Array]:
        """Give the filter the readings whose time it has reached, and update `motion`.

        Return the torques of the wheels' readings among them.
        """
        self._list_faults(now)
        gyro, kalman = self.has_gyro(now), self.filter
        if not gyro:
            kalman.sensing = Sensing(tread_std=self.wheels.noise.std)
            if self.regimes.regime is not Regime.UNKNOWN:
                self.regimes.reset()
        self._take_wheels(kalman.time + tuning.timing if gyro else math.inf, now)
        self._take_poses(now)
        if not kalman.valid:
            kalman.reset(self.motion.travel.tolist())
            self.last, self._efforts, self._diverged = None, [], now
        if not 0 <= now - self._published < 0.095:
            self._published, self.estimates = now, kalman.estimates()
        self.motion.update(self.last and self.last[1])
        self.motion.silent = now - max(self._stepped, self._located) > tuning.longest_period
        efforts, self._efforts = self._efforts, []
        return efforts

    def detect(
        self, now: float, dt: float, traction: Traction | None, commanded: float, sensitivity: float
    ) -> None:
        """Run the change tests on the `last` reading, which came `dt` after the one before."""
        assert self.last is not None
        (reading, wheels), kalman, diagnosis, regimes = (
            self.last,
            self.filter,
            self._diagnosis,
            self.regimes,
        )
        pose = self._pose_velocity if self._pose_velocity.current(reading.time) else None
        evidence = Evidence(
            dt,
            wheels,
            traction,
            kalman.sensing,
            self.vertical,
            pose,
            kalman.idle,
            commanded,
            *kalman.context(),
        )
        refuted = reading.whole and regimes.regime is not Regime.AIRBORNE
        refuted = refuted and diagnosis.watch_gyro(now, evidence, reading.lag)
        if kalman.sensing.gyro:
            regimes.update(evidence, sensitivity)
            diagnosis.update(evidence, regimes, refuted, reading.whole)
            if regimes.regime is Regime.GRIP and not (regimes.blocked or regimes.after_contact):
                kalman.adapt(wheels.body, dt)
        if (
            pose
            and reading.whole
            and not kalman.idle
            and regimes.regime in (Regime.GRIP, Regime.UNKNOWN)
        ):
            diagnosis.watch_scales(pose, dt)
        for cause in diagnosis.lost():
            kalman.recover(cause, wheels.body)

    def _list_faults(self, now: float) -> None:
        names = ("imu", "pose", "filter", *self._settings.robot.wheel_names)
        found = (
            self._imu.fault(now) or (self._diagnosis.gyro.alarm and "drifting"),
            self._own.recognised and "odometry",
            now - self._diverged < 1 and "diverged",
            *self.wheels.faults(now),
        )
        if self.faults or any(found):
            faults = {name: fault for name, fault in zip(names, found, strict=True) if fault}
            if faults != self.faults:
                self.faults, self._published = faults, -math.inf

    def _take_wheels(self, until: float, now: float) -> None:
        kalman, queue, regimes = self.filter, self._wheel_queue, self.regimes
        while queue and (time := kalman.time_of(queue[0].time - queue[0].lag)) <= until:
            reading, sensing, regime = queue.popleft(), kalman.sensing, regimes.regime
            # Only in calm driving can the sensors' disagreement come from their calibration alone.
            calm = regime is Regime.GRIP and not (self.suspect or regimes.stalling)
            # A pose still calibrates the wheels while the IMU is isolated.
            healthy = reading.whole and (kalman.located or "imu" not in self.faults)
            self._calibrating = healthy and not kalman.idle and (calm or not sensing.gyro)
            kind: Kind = "motion"
            if self._calibrating and sensing.gyro:
                kind = "wheels and imu" if sensing.accelerometer else "wheels and gyro"
            if not sensing.gyro:
                self._stepped = now
                if time > kalman.time:
                    kalman.coast(time, reading.treads, self._calibrating)
            contact = regime is Regime.CONTACT
            disturbed = contact or regime is Regime.AIRBORNE or regimes.blocked
            conditions = disturbed or regimes.after_contact, contact, self._standstill()
            wheels = kalman.add_wheels(time, reading, kind, conditions)
            self.last = reading, wheels
            if reading.whole:
                self._efforts.append(reading.torques)
            elif not all(map(math.isnan, reading.treads)):
                # A drive whose encoder has failed may not report its effort truly either.
                self._efforts.append(reading.torques + 0 * np.array(reading.treads))
            if (
                kalman.idle
                and sensing.gyro
                and not (
                    disturbed or self.vertical.unsteady or self._pose_velocity.turns(reading.time)
                )
            ):
                self._zeroing.add(time, wheels.body.yaw_rate + wheels.body.error_yaw)
            else:
                self._zeroing.interrupt()

    def _standstill(self) -> float:
        """Return the m/s within which the body is known to stand, or zero if it may move."""
        regimes, sensing = self.regimes, self.filter.sensing
        carried, stuck, blocked = tuning.standstill
        if regimes.carried:
            return carried
        held = regimes.blocked or (regimes.regime is Regime.STUCK and regimes.standing)
        # Slow wheels say so too, unless a base's own loops begin to spin them against an obstacle.
        pressed = regimes.blocked and regimes.standing and not self._settings.command.takes_torque
        if not held or self.wheels.fastest < (0.4 if pressed else 2) * tuning.still_speed:
            return 0.0
        if regimes.refuted and not regimes.blocked:
            # The filter has attributed the wheels' speed to a tilt, and would see a breakaway.
            for state in (s.VX, s.TILT_X):
                self.filter.reopen(state, abs(self.filter.velocity))
            return stuck
        # It must never overrule the accelerometer: a robot on ice gets away slowly.
        breakaway = tuning.breakaway[regimes.blocked] + sensing.accel_std
        if sensing.accelerometer and self.filter.acceleration > breakaway:
            return 0.0
        return blocked if regimes.blocked else stuck

    def _take_poses(self, now: float) -> None:
        kalman, queue = self.filter, self._pose_queue
        while queue:
            time = kalman.time_of(queue[0].time) - float(kalman.mean[s.POSE_DELAY])
            # A pose moves the filter on only while the other sensors are silent, not merely late.
            if time > kalman.time and now - self._stepped > tuning.longest_period:
                kalman.coast(time, [math.nan] * len(kalman.rolling), calibrating=False)
            elif time > kalman.time + tuning.timing and kalman.located:
                return
            self._own.add_pose(pose := queue.popleft())
            kind: Kind = "pose" if self._calibrating else "motion"
            if self.regimes.regime is Regime.SLIP and not self.faults:
                kind = "pose and imu"
            if self._own.distance:
                kind = "heading" if kind == "pose" and not self._own.heading else "place"
            kalman.add_pose(time, pose, kind)
            if not self._own.distance:
                offset, stds = (
                    complex(*kalman.mean[s.POSE_PLACE]),
                    [each.std for each in kalman.pose_noise],
                )
                self._pose_velocity.add(pose, kalman.signals_at(time).tolist(), offset, stds)
            self.motion.anchor(pose.time)
            self._located = now
