"""One tick's estimation: readings in; the state, the regime and a sample for adaptation out."""

from __future__ import annotations

import math

import numpy as np

from ferro_learn_ros.calibrate.samples import Sample
from ferro_learn_ros.core.messages import Array, Command, Estimate, Pose
from ferro_learn_ros.core.names import Regime
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.estimate.imu_health import ImuHealth
from ferro_learn_ros.estimate.motion_filter import MotionFilter
from ferro_learn_ros.estimate.motion_model import GYRO_BIAS, SCALE
from ferro_learn_ros.estimate.odometry import DeadReckoning, Odometry
from ferro_learn_ros.estimate.pose_health import PoseHealth
from ferro_learn_ros.estimate.regime import RegimeDetector
from ferro_learn_ros.estimate.traction import SlideMeter, TractionMeter
from ferro_learn_ros.estimate.wheel_health import WheelHealth
from ferro_learn_ros.estimate.wheel_reader import WheelReading
from ferro_learn_ros.runtime.applied_parameters import AppliedParameters
from ferro_learn_ros.runtime.command_history import CommandHistory
from ferro_learn_ros.runtime.intake import Checked, Inertial
from ferro_learn_ros.templates.bases import Base

_IMU_TIMEOUT = 0.25
"""s without a sound reading after which the wheels alone tell the motion, at the latest."""
_MISSED_READINGS = 3.0
"""Slow wheel data are stale only after this many of their periods, whatever the time-out."""
_LONGEST_INTERVAL = 0.35
"""s between wheel readings, beyond which their difference means nothing."""
_POSE_TIMEOUT = 2.0
"""s without a pose, after which it no longer bears out the one encoder that is left."""


class Perception:
    """Runs the filter, the regime detector and the two observers that act within a tick."""

    def __init__(self, base: Base, applied: AppliedParameters, commands: CommandHistory) -> None:
        vehicle = base.vehicle
        self._takes_torque = base.takes_torque
        self._applied, self._commands = applied, commands
        self._radius = vehicle.system.parameters[vehicle.system.index("wheel_radius")]
        self._traction, self._slide = TractionMeter(vehicle), SlideMeter(vehicle)
        self.motion = MotionFilter(vehicle)
        self.detector = RegimeDetector(self.motion, vehicle)
        self.torques = np.full(vehicle.wheel_count, math.nan)
        self.wheel_times = [-math.inf] * vehicle.wheel_count
        self.imu_time = self.pose_time = -math.inf
        self._last: tuple[float, Array] | None = None
        self._separation = vehicle.system.index("wheel_separation")
        self._first_friction = applied.friction
        self._max_torque = (vehicle.drive.robot.max_torque or 0.0) * base.takes_torque
        self._names = vehicle.drive.robot.wheel_names
        self._imu, self._wheels = ImuHealth(self.motion), WheelHealth(self.motion, len(self._names))
        self._pose = PoseHealth(self.motion)
        self._no_pushes = np.zeros(len(self._names))
        self._reckoning = DeadReckoning(self.motion, vehicle)
        self.faults: dict[str, str] = {}

    def restart(self) -> None:
        """Forget the clock and the motion, and keep what was learned."""
        self.motion.restart()
        self.wheel_times = [-math.inf] * len(self._names)
        self.imu_time = self.pose_time = -math.inf
        self._last = None
        self._imu, self._wheels = ImuHealth(self.motion), WheelHealth(self.motion, len(self._names))

    def blindness(self, now: float, timeout: float) -> str | None:
        """Return why the sensors no longer tell the motion well enough to drive, if so."""
        timeout = max(timeout, _MISSED_READINGS * self._wheels.period)
        times, unseen = self.wheel_times, now - self.pose_time > _POSE_TIMEOUT
        if len(times) == 2 and unseen and self._encoder_drifts():
            return "an encoder drifts, and without a pose it cannot be told which"
        if now - min(times) <= timeout:
            return None
        # The gyro tells the turn, and any one wheel the speed. Without it, most must be left.
        left = sum(now - time <= timeout for time in times)
        if min(times) > -math.inf and left > (0 if self._has_gyro(now) else len(times) / 2):
            return None
        name = self._names[times.index(min(times))]
        if self.faults.get(name, "silent") != "silent":
            return f"the wheel '{name}' is {self.faults[name]}, and too few sensors are left"
        return f"there are no current readings of the wheel '{name}'"

    def odometry(self, now: float) -> Odometry:
        """Add this tick's motion to the odometry, and return it."""
        regime, separation = self.regime(now), float(self._applied.values[self._separation])
        doubt = min(abs(self._applied.estimates["wheel_separation"].std) / separation, 1.0)
        self._reckoning.update(
            stuck=regime is Regime.STUCK,
            carried=regime is Regime.AIRBORNE and self.detector.carried,
            separation_share=None if self._has_gyro(now) else doubt,
        )
        return self._reckoning.odometry

    def regime(self, now: float) -> Regime:
        """Return the regime, which is unknown without current wheel and IMU readings."""
        current = now - max(self.wheel_times) < _LONGEST_INTERVAL and self._has_gyro(now)
        return self.detector.regime if current else Regime.UNKNOWN

    def estimates(self) -> dict[str, Estimate]:
        """Return the parameters that the filter holds."""
        mean, covariance, radius = self.motion.mean, self.motion.covariance, self._radius
        bias_std = math.sqrt(covariance[GYRO_BIAS, GYRO_BIAS])
        share = math.sqrt(covariance[SCALE, SCALE]) * radius.value / radius.std or 1.0
        radius_std = math.hypot(share * radius.std, radius.accuracy * radius.value)
        return {
            "wheel_radius": Estimate(self.motion.radius, radius_std, "m", share < 0.3),
            "gyro_bias": Estimate(float(mean[GYRO_BIAS]), bias_std, "rad/s", bias_std < 0.004),
        }

    def update(self, now: float, readings: list[Checked], settings: Settings) -> Sample | None:
        """Take a tick's readings. Return a sample if the wheels were among them."""
        motion, efforts = self.motion, []
        for reading in readings:
            if isinstance(reading, Inertial):
                self._add_imu(now, reading)
            elif isinstance(reading, WheelReading):
                efforts += self._add_wheels(now, reading)
            elif isinstance(reading, Pose):
                # A stuck robot's pose may repeat too, but a fence cannot afford the doubt.
                if settings.safety.bounded and not self._pose.passes(reading):
                    continue
                motion.add_pose(reading)
                self._imu.drift.add_pose(reading)
                self.pose_time = reading.time
            elif isinstance(reading, Command):
                self._commands.add(reading.time, np.asarray(reading.values))
        faults = zip(
            ("imu", *self._names), (self._imu.fault(now), *self._wheels.faults(now)), strict=True
        )
        self.faults = {name: fault for name, fault in faults if fault}
        if self._encoder_drifts():  # which looked like ice until it was found out
            self._applied.grip.reset(self._first_friction)
        if not efforts or motion.time is None:
            return None
        unseen = motion.time - self.pose_time > _LONGEST_INTERVAL
        if self.detector.blocked or (unseen and self.regime(motion.time) is Regime.STUCK):
            motion.add_standstill(blocked=self.detector.blocked)
        effort = efforts[0] if len(efforts) == 1 else np.mean(efforts, axis=0)
        return self._sample(motion.time, effort)

    def _add_imu(self, now: float, reading: Inertial) -> None:
        time, gyro, accel = reading.time, reading.gyro, reading.accel
        if self._imu.passes(now, time, gyro, accel):
            self.motion.add_imu(time, gyro, accel)
            dt, self.imu_time = time - self.imu_time, time
            self.detector.vertical.add(gyro, accel, dt if dt < _IMU_TIMEOUT else 0.0)

    def _add_wheels(self, now: float, reading: WheelReading) -> list[Array]:
        """Return the reading's torques, or nothing if no wheel of it can be believed."""
        time, gyro = reading.time, self._has_gyro(reading.time)
        pushing = self._max_torque and self._commands.covers(time, time)
        pushes = self._commands.last / self._max_torque if pushing else self._no_pushes
        speeds = self._wheels.screen(now, time, reading.speeds, reading.angles, pushes, gyro=gyro)
        read = [wheel for wheel, speed in enumerate(speeds.tolist()) if not math.isnan(speed)]
        blind = not (self._wheels.whole or read)
        if blind and not gyro:
            return []
        grounded = not gyro or self.detector.regime is not Regime.AIRBORNE
        self.motion.add_wheels(time, speeds, self._applied.values, gyro=gyro, grounded=grounded)
        for wheel in read:
            self.wheel_times[wheel] = time
        if blind:
            return []
        # A drive whose encoder has failed may not report its effort truly either.
        return [
            reading.torques
            if self._wheels.whole
            else np.where(np.isnan(speeds), np.nan, reading.torques)
        ]

    def _encoder_drifts(self) -> bool:
        return "drifting" in map(self.faults.get, self._names)

    def _has_gyro(self, time: float) -> bool:
        return time - self.imu_time < _IMU_TIMEOUT and "imu" not in self.faults

    def _sample(self, time: float, effort: Array) -> Sample | None:
        motion, applied, state = self.motion, self._applied, self.motion.state()
        last, self._last = self._last, (time, state)
        if last is None or not 1e-4 < time - last[0] < _LONGEST_INTERVAL:
            return None
        then, before = last
        dt, gyro = time - then, self._has_gyro(time)
        self.torques, sent = effort, effort[:0]
        if not self._takes_torque:
            sent = self._commands.sent(then, time)
        elif math.isnan(sum(effort.tolist())):
            self.torques = self._commands.mean(then, time)

        traction = None
        if not math.isnan(sum(self.torques.tolist())):
            delivered = applied.delivered(state, self.torques)
            traction = self._traction.between(before, state, dt, delivered, applied.values)
        regime = Regime.GRIP
        if gyro:
            regime = self.detector.update(dt, traction, applied.estimates["wheel_separation"].std)

            if self.detector.slip.drifted:
                motion.doubt_velocity(dt)
            # On two wheels, one that slips without any force also looks like being in the air.
            unloaded = regime is Regime.AIRBORNE and not self.detector.vertical.raised
            slipping = self.detector.slip.slipping if regime is Regime.SLIP or unloaded else ()
            self._wheels.check_slip(dt, slipping, traction)
        else:
            self.detector.reset()
        whole = self._wheels.whole
        if whole and regime is not Regime.AIRBORNE and self._imu.audible(time):
            separation = float(applied.values[self._separation])
            self._imu.drift.update(time, dt, self.detector.vertical.vibration, separation)

        # An encoder that reads wrong would pass for a tyre without grip, or another separation.
        whole = whole and not (traction and self._wheels.suspect)
        grounded = whole and regime is not Regime.AIRBORNE
        if traction is not None and gyro and grounded:
            known = applied.estimates["friction"].identified
            applied.grip.update(traction, dt, motion.speed_std, applied.friction, identified=known)
        elif gyro and grounded and not self._takes_torque:
            slide = self._slide.between(before, state, dt, applied.values)
            applied.grip.feel(slide, dt, motion.speed_std, applied.friction)
        vibration = self.detector.vertical.vibration
        doubted = gyro and (self._imu.drift.suspect or self.detector.vertical.unsteady)
        return Sample(
            time,
            regime if whole and not doubted else Regime.UNKNOWN,  # which teaches nothing
            gyro,
            motion.speed_std,
            vibration,
            motion.radius,
            motion.slope,
            state,
            self.torques,
            sent,
        )
