"""One tick's estimation: readings in; the state, the regime and a sample for adaptation out."""

from __future__ import annotations

import math

import numpy as np

from ferro_learn_ros.core.messages import Array, Command, Estimate, Pose
from ferro_learn_ros.core.names import Regime
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.estimate.motion import MotionFilter
from ferro_learn_ros.estimate.motion_model import GYRO_BIAS, SCALE
from ferro_learn_ros.estimate.regime import RegimeDetector
from ferro_learn_ros.estimate.samples import Sample
from ferro_learn_ros.estimate.traction import SlideMeter, TractionMeter
from ferro_learn_ros.runtime.belief import Belief
from ferro_learn_ros.runtime.commands import CommandHistory
from ferro_learn_ros.runtime.intake import Checked, Inertial, WheelReading
from ferro_learn_ros.templates.bases import Base

_IMU_TIMEOUT = 0.25
"""s of silence after which the wheels alone tell the motion."""
_LONGEST_INTERVAL = 0.35
"""s between wheel readings, beyond which their difference means nothing."""


class Perception:
    """Runs the filter, the regime detector and the two observers that act within a tick."""

    def __init__(self, base: Base, belief: Belief, commands: CommandHistory) -> None:
        vehicle = base.vehicle
        self._takes_torque = base.takes_torque
        self._belief, self._commands = belief, commands
        self._radius = vehicle.system.parameters[vehicle.system.index("wheel_radius")]
        self._traction, self._slide = TractionMeter(vehicle), SlideMeter(vehicle)
        self.motion = MotionFilter(vehicle)
        self.detector = RegimeDetector(self.motion, vehicle)
        self.torques = np.full(vehicle.wheel_count, math.nan)
        self.wheel_times = np.full(vehicle.wheel_count, -math.inf)
        self.imu_time = self.pose_time = -math.inf
        self._last: tuple[float, Array] | None = None

    def restart(self) -> None:
        """Forget the clock and the motion, and keep what was learned."""
        self.motion.restart()
        self.wheel_times[:] = self.imu_time = self.pose_time = -math.inf
        self._last = None

    def regime(self, now: float) -> Regime:
        """Return the regime, which is unknown without current wheel and IMU readings."""
        current = now - self.wheel_times.max() < _LONGEST_INTERVAL and self._has_gyro(now)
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

    def update(self, readings: list[Checked], settings: Settings) -> Sample | None:
        """Take a tick's readings. Return a sample if the wheels were among them."""
        motion, efforts = self.motion, []
        for reading in readings:
            if isinstance(reading, Inertial):
                motion.add_imu(reading.time, reading.gyro, reading.accel)
                dt = min(reading.time - self.imu_time, _IMU_TIMEOUT)
                self.detector.vertical.add(
                    reading.gyro, reading.accel, dt if dt < _IMU_TIMEOUT else 0.0
                )
                self.imu_time = reading.time
            elif isinstance(reading, WheelReading):
                gyro = self._has_gyro(reading.time)
                motion.add_wheels(
                    reading.time,
                    reading.speeds,
                    self._belief.values,
                    gyro=gyro,
                    grounded=self.detector.regime is not Regime.AIRBORNE,
                )
                self.wheel_times[~np.isnan(reading.speeds)] = reading.time
                efforts.append(reading.torques)
            elif isinstance(reading, Pose):
                motion.add_pose(reading)
                self.pose_time = reading.time
            elif isinstance(reading, Command):
                self._commands.add(reading.time, np.asarray(reading.values))
        if not efforts or motion.time is None:
            return None
        unseen = motion.time - self.pose_time > _LONGEST_INTERVAL
        if unseen and self.regime(motion.time) is Regime.STUCK:
            motion.add_standstill()
        return self._sample(motion.time, sum(efforts[1:], efforts[0]) / len(efforts), settings)

    def _has_gyro(self, time: float) -> bool:
        return time - self.imu_time < _IMU_TIMEOUT

    def _sample(self, time: float, effort: Array, settings: Settings) -> Sample | None:
        motion, belief, state = self.motion, self._belief, self.motion.state()
        last, self._last = self._last, (time, state)
        if last is None or not 1e-4 < time - last[0] < _LONGEST_INTERVAL:
            return None
        then, before = last
        dt, gyro = time - then, self._has_gyro(time)
        self.torques, sent = effort, effort[:0]
        if not self._takes_torque:
            sent = self._commands.sent(then, time)
        elif np.isnan(effort).any():
            self.torques = self._commands.mean(then, time)

        traction = None
        if not np.isnan(self.torques).any():
            delivered = belief.delivered(state, self.torques)
            traction = self._traction.between(before, state, dt, delivered, belief.values)
        regime = Regime.GRIP
        if gyro:
            regime = self.detector.update(dt, traction, belief.estimates["wheel_separation"].std)

            if self.detector.slip.drifted:
                motion.doubt_velocity(dt)

        grounded = regime is not Regime.AIRBORNE
        if traction is not None and gyro and grounded:
            known = belief.estimates["friction"].identified
            belief.grip.update(traction, dt, motion.speed_std, belief.friction, identified=known)
        elif gyro and grounded and not self._takes_torque:
            slide = self._slide.between(before, state, dt, belief.values)
            belief.grip.feel(slide, dt, motion.speed_std, belief.friction)
        observing = settings.control.estimate_disturbance and self._commands.covers(then, time)
        # Only the torque model knows of slip. Asking slipping wheels for more speed is no cure.
        if observing and (regime is Regime.GRIP or (regime is Regime.SLIP and self._takes_torque)):
            predicted = self._commands.predict(before, then, time, belief.model())
            belief.disturbance.update(predicted, state, dt, belief.values)
        else:
            belief.disturbance.fade(dt)
        vibration = self.detector.vertical.vibration
        return Sample(
            time,
            regime,
            gyro,
            motion.speed_std,
            vibration,
            motion.radius,
            motion.slope,
            state,
            self.torques,
            sent,
        )
