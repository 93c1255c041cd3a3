"""Watches for clear evidence that the robot file is wrong, which no robot should be driven against.

Each test ends for good once the readings have confirmed the file. So it costs nothing from then
on, and ice, a push or a lift cannot set it off. `ferro-learn check` finds the line to fix.
"""

from __future__ import annotations

import math

from ferro_learn_ros.core.physics import GRAVITY
from ferro_learn_ros.core.settings import RobotSettings
from ferro_learn_ros.estimate.wheel_reader import WheelReading
from ferro_learn_ros.runtime.input_validation import CheckedReading, ImuReading, InputValidator

_FIX = "; `ferro-learn check` says what to fix"
_NORMAL_READINGS = 10
"""Of gravity as the file has it, after which the IMU's mounting and unit are taken as right."""
_TURNING = 0.2
"""rad/s. Well above a gyro's bias."""
_REFUTED, _CONFIRMED = 0.5, 1.0
"""s of turning by which disagreement must outweigh agreement, or the other way round."""
_LONGEST_STEP = 0.2
"""s that one wheel reading can stand for."""


class ConfigCheck:
    """Compares gravity, the gyro and the wheels with what the robot file says of them."""

    def __init__(self, robot: RobotSettings, validator: InputValidator) -> None:
        self._robot, self._wheels = robot, validator.wheels
        self._normal = self._abnormal = 0
        self._gyro = (-math.inf, 0.0)
        self._time = math.inf
        self._agreement = 0.0
        self._unit_confirmed = False

    def contradiction(self, readings: list[CheckedReading], *, driving: bool) -> str | None:
        """Take a tick's readings, and return what contradicts the file, if anything does."""
        if self._normal < _NORMAL_READINGS or self._agreement < _CONFIRMED:
            for reading in readings:
                if isinstance(reading, ImuReading):
                    self._add_imu(reading)
                elif isinstance(reading, WheelReading) and self._agreement < _CONFIRMED:
                    self._add_wheels(reading, driving)
        if self._abnormal > _NORMAL_READINGS * self._normal:
            return f"gravity does not fit imu.rpy or imu.accel_unit{_FIX}"
        if not self._unit_confirmed and (unit := self._wheels.shown_unit()):
            if unit != self._robot.joint_velocity_unit:
                return f"the wheels' positions show that robot.joint_velocity_unit is {unit}"
            self._unit_confirmed = True
        if self._agreement < -_REFUTED:
            return f"the wheels and the gyro disagree on how the robot turns{_FIX}"
        return None

    def _add_imu(self, reading: ImuReading) -> None:
        self._gyro = (reading.time, float(reading.gyro[2]))
        if self._normal < _NORMAL_READINGS:
            x, y, up = (reading.accel / GRAVITY).tolist()
            # No gravity at all is harmless: the estimator does without it.
            in_g = 0.8 < abs(up) * GRAVITY < 1.2
            abnormal = in_g or up < -0.5 or up > 5 or math.hypot(x, y) > max(up, 0.8)
            self._abnormal += abnormal
            self._normal += not abnormal

    def _add_wheels(self, reading: WheelReading, driving: bool) -> None:
        robot, (seen, gyro) = self._robot, self._gyro
        dt, self._time = min(reading.time - self._time, _LONGEST_STEP), reading.time
        if dt <= 0 or abs(reading.time - seen) > _LONGEST_STEP:
            return
        speeds = reading.speeds.tolist()
        side = len(speeds) // 2
        left, right = sum(speeds[:side]) / side, sum(speeds[side:]) / side
        scale = robot.wheel_radius / robot.wheel_separation
        # The yaw rate by the wheels, and what it would be if the left side counted backwards.
        wheels, crossed = (right - left) * scale, (right + left) * scale
        if _fits(wheels, gyro):
            self._agreement += dt
        elif (
            any(_fits(other, gyro) for other in (crossed, -crossed, -wheels))
            or (abs(gyro) > 3 and _fits(wheels, math.radians(gyro), least=0.05))
            # Straight driving then looks like a spin. So does being stuck, which is why this
            # only keeps a robot from starting.
            or (left * right < 0 and abs(wheels) > 10 * abs(gyro) + _TURNING and not driving)
        ):
            self._agreement = max(self._agreement - dt, -2 * _REFUTED)
        elif self._agreement < 0 and abs(crossed) > _TURNING > abs(wheels) + abs(gyro):
            self._agreement += dt  # it drives straight, as it should; rare bumps must not add up


def _fits(wheels: float, gyro: float, least: float = _TURNING) -> bool:
    """Whether a yaw rate by the nominal wheels explains the gyro's, given some scrub."""
    return abs(gyro) > least and 0.5 < wheels / gyro < 3
