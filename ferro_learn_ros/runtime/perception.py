"""One tick's estimation: readings in; the state, the regime and a sample for adaptation out."""

from __future__ import annotations

import math

import numpy as np

from ferro_learn_ros.calibrate.samples import Sample
from ferro_learn_ros.core.messages import Array, Command, Estimate, Pose
from ferro_learn_ros.core.names import Regime
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.estimate.estimator import Estimator
from ferro_learn_ros.estimate.odometry import DeadReckoning, Odometry
from ferro_learn_ros.estimate.traction import SlideMeter, Traction, TractionMeter
from ferro_learn_ros.estimate.tuning import tuning
from ferro_learn_ros.estimate.wheel_reader import WheelReading
from ferro_learn_ros.runtime.applied_parameters import AppliedParameters
from ferro_learn_ros.runtime.command_history import CommandHistory
from ferro_learn_ros.runtime.input_validation import CheckedReading, ImuReading
from ferro_learn_ros.templates.bases import Base

_MISSED_READINGS = 3.0
"""Slow wheel data are stale only after this many of their periods, whatever the time-out."""
_POSE_TIMEOUT = 2.0
"""s without a pose, after which it no longer confirms the one encoder that is left."""


class Perception:
    """Runs the estimator, and adds what needs the model or the commands: forces and grip."""

    def __init__(
        self, base: Base, applied: AppliedParameters, commands: CommandHistory, settings: Settings
    ) -> None:
        vehicle, robot = base.vehicle, settings.robot
        self._takes_torque, self._has_mass = base.takes_torque, robot.mass is not None
        self._applied, self._commands, self._names = applied, commands, robot.wheel_names
        self._traction, self._slide = TractionMeter(vehicle), SlideMeter(vehicle)
        self.estimator = Estimator(vehicle, settings)
        self.motion, self.detector = self.estimator.motion, self.estimator.regimes
        self._reckoning = DeadReckoning(self.estimator, robot)
        self.torques = np.full(vehicle.wheel_count, math.nan)
        self._idle = [0.0] * vehicle.wheel_count
        self._last: tuple[float, Array] | None = None
        self._first_friction = applied.friction
        self._published: dict[str, Estimate] = {}
        self._recalled: dict[str, Estimate] = {}
        self._knew_separation = False

    @property
    def faults(self) -> dict[str, str]:
        """The sensors that are isolated, and how each has failed."""
        return self.estimator.faults

    @property
    def wheel_times(self) -> list[float]:
        """The stamp of each wheel's last valid reading."""
        return self.estimator.wheels.times

    @property
    def pose_time(self) -> float:
        """The stamp of the newest pose that tells where the robot is."""
        return self.estimator.pose_time

    def restart(self) -> None:
        """Forget the clock and the motion, and keep what was learned."""
        self.estimator.restart()
        self._last = None

    def sensor_fault(self, now: float, timeout: float) -> str | None:
        """Return why the sensors no longer tell the motion well enough to drive, if so."""
        times, unseen = self.wheel_times, now - self.pose_time > _POSE_TIMEOUT
        if len(times) == 2 and unseen and self._encoder_drifts():
            return "an encoder drifts, and without a pose it cannot be told which"
        if now - min(times) <= timeout:
            return None
        timeout = max(timeout, _MISSED_READINGS * self.estimator.wheels.period)
        # The gyro tells the turn, and any one wheel the speed. Without it, most must be left.
        left = sum(now - time <= timeout for time in times)
        if min(times) > -math.inf and left > (
            0 if self.estimator.has_gyro(now) else len(times) / 2
        ):
            return None
        name = self._names[times.index(min(times))]
        if self.faults.get(name, "silent") != "silent":
            return f"the wheel '{name}' is {self.faults[name]}, and too few sensors are left"
        return f"there are no current readings of the wheel '{name}'"

    def odometry(self, now: float) -> Odometry:
        """Add this tick's motion to the odometry, and return it."""
        return self._reckoning.update(now)

    def regime(self, now: float) -> Regime:
        """Return the regime, which is unknown without current wheel and IMU readings."""
        current = now - max(self.estimator.wheels.times) < tuning.longest_period
        return self.detector.regime if current else Regime.UNKNOWN

    def estimates(self) -> dict[str, Estimate]:
        """Return the parameters that the filter holds."""
        return self.estimator.estimates | self._recalled

    def recall(self, separation: Estimate | None, *, new_ground: bool) -> None:
        """Start from the separation of an earlier run, or of an earlier visit to this ground.

        It stands until the filter has its own. Later offers only echo the filter, and are ignored.
        """
        if separation and separation.identified and (new_ground or not self._knew_separation):
            self._recalled, self._knew_separation = {"wheel_separation": separation}, True
            self.estimator.seed({"wheel_separation": separation.value})

    def update(
        self, now: float, readings: list[CheckedReading], settings: Settings
    ) -> Sample | None:
        """Take a tick's readings. Return a sample if the filter took wheels among them."""
        estimator, commands = self.estimator, self._commands
        for reading in readings:
            if isinstance(reading, ImuReading):
                estimator.add_imu(now, reading.time, reading.gyro.tolist(), reading.accel.tolist())
            elif isinstance(reading, WheelReading):
                pushing = self._takes_torque and commands.covers(reading.time, reading.time)
                estimator.add_wheels(
                    now, reading, commands.last.tolist() if pushing else self._idle
                )
            elif isinstance(reading, Pose):
                estimator.add_pose(reading)
            elif isinstance(reading, Command):
                commands.add(reading.time, np.asarray(reading.values))
        efforts = estimator.fuse(now)
        if estimator.estimates is not self._published:
            self._published = estimator.estimates
            if self._published["wheel_separation"].identified:
                self._recalled, self._knew_separation = {}, True
            self._applied.accept_geometry(self.estimates())
        if self._encoder_drifts():  # which looked like ice until it was found out
            self._applied.grip.reset(self._first_friction)
        if not efforts:
            return None
        effort = efforts[0] if len(efforts) == 1 else np.mean(efforts, axis=0)
        return self._sample(now, effort, settings)

    def _encoder_drifts(self) -> bool:
        return bool(self.faults) and "drifting" in map(self.faults.get, self._names)

    def _sample(self, now: float, effort: Array, settings: Settings) -> Sample | None:
        estimator, applied = self.estimator, self._applied
        assert estimator.last is not None
        reading, wheels = estimator.last
        time, state = reading.time, self.motion.state_at(reading.time, wheels)
        last, self._last = self._last, (time, state)
        if last is None or not 1e-4 < time - last[0] < tuning.longest_period:
            return None
        then, before = last
        dt, sensing = time - then, estimator.filter.sensing
        self.torques, sent = effort, effort[:0]
        if not self._takes_torque:
            sent = self._commands.sent(then, time)
        elif math.isnan(sum(effort.tolist())):
            self.torques = self._commands.mean(then, time)

        traction: Traction | None = None
        if not math.isnan(sum(self.torques.tolist())):
            delivered = applied.delivered(state, self.torques)
            traction = self._traction.between(before, state, dt, delivered, applied.values)
        commanded = float(sent[0]) if len(sent) else 0.0
        sensitivity = settings.adapt.slip_sensitivity
        estimator.detect(now, dt, traction if self._has_mass else None, commanded, sensitivity)
        regime = self.detector.regime if sensing.gyro else Regime.GRIP
        sliding_speed = estimator.sliding_speed(traction)

        # An encoder that reads wrong would pass for a tyre without grip.
        whole = reading.whole and not (
            traction and any(each.drift.level for each in estimator.wheels.encoders)
        )
        if sensing.gyro and whole and regime is not Regime.AIRBORNE:
            if traction is not None:
                known = applied.estimates["friction"].identified
                applied.grip.update(traction, dt, sliding_speed, applied.friction, identified=known)
            elif not self._takes_torque:
                slide = self._slide.between(before, state, dt, applied.values)
                applied.grip.update_by_slide(slide, dt, sliding_speed, applied.friction)
        separation = estimator.estimates["wheel_separation"]
        return Sample(
            time=time,
            regime=regime if whole and not estimator.suspect else Regime.UNKNOWN,
            gyro=sensing.gyro,
            speed_std=wheels.body.speed_std if sensing.accelerometer else sensing.tread_std,
            sliding_speed=sliding_speed,
            vibration=estimator.vertical.vibration,
            bouncing=estimator.vertical.bouncing,
            radius=self.motion.radius,
            separation=separation.value,
            separation_std=separation.std,
            slope=self.motion.slope if estimator.measures_slope else 0.0,
            state=state,
            inputs=self.torques,
            commands=sent,
        )
