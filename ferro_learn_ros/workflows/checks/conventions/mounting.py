"""Rules for the accelerometer's unit, for how the IMU is mounted, and for its delay."""

from __future__ import annotations

import cmath
import math
from collections.abc import Iterator

import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import GRAVITY, angles, rotation
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.workflows.checks.conventions.quirk import Quirk
from ferro_learn_ros.workflows.checks.sensor_agreement import (
    LEAST_WINDOWS,
    SPIN,
    correlation,
    imu_delay,
    imu_motion,
    measured_gravity,
)
from ferro_learn_ros.workflows.checks.sensor_statistics import Survey

_STEEPEST_SLOPE, _SQUARE = math.radians(35), math.radians(8)
"""Gravity further from the vertical is no slope; a mounting nearer to an axis is along it."""
HEADING_TOLERANCE = math.radians(25)
_LEAST_DELAY = 0.06
"""s. The estimator learns a smaller error in `imu.delay` by itself."""


def gravity(survey: Survey, settings: Settings) -> Iterator[Quirk]:
    up = measured_gravity(survey)
    if up is None:
        return
    size, imu = float(np.linalg.norm(up)), settings.imu
    unit = "g" if 0.75 < size < 1.25 else "m/s^2" if 0.75 < size / GRAVITY < 1.25 else None
    removed = unit is None and size < GRAVITY / 4
    if unit and unit != imu.accel_unit:
        text = f"Gravity reads {size:.2f}, so the acceleration is in {unit}."
        yield Quirk("accel_unit", text, {"imu.accel_unit": unit})
    if not (unit or removed):
        text = f"Gravity reads {size:.3g}. Have the IMU's driver send m/s², which gives 9.81."
        yield Quirk("accel_unit", text)
    elif removed != imu.gravity_removed:
        text = f"The IMU's acceleration {'lacks' if removed else 'includes'} gravity."
        text = text if up.any() else "The IMU has a gyro and no accelerometer."
        yield Quirk("gravity_removed", text, {"imu.gravity_removed": removed})


def tilt(survey: Survey, settings: Settings) -> Iterator[Quirk]:
    up = measured_gravity(survey)
    if up is None or settings.imu.gravity_removed or not up.any():
        return
    up = up / np.linalg.norm(up)
    stated = rotation(*settings.imu.rpy)[2]
    # A slope moves gravity, but not the axis about which the robot turns.
    turns = survey.gyro[survey.moving]
    turns = turns[np.abs(turns @ up) > SPIN / 2]
    level = len(turns) >= LEAST_WINDOWS and _angle(turns @ up @ turns, up) < _SQUARE / 2
    off = _angle(up, stated)
    if off < (_SQUARE if level else _STEEPEST_SLOPE):
        return
    nearest = np.where(np.abs(up) == np.abs(up).max(), np.sign(up), 0.0)
    x, y, z = nearest if _angle(up, nearest) < (_SQUARE if level else 2 * _SQUARE) else up
    rpy = angles(rotation(math.atan2(y, z) if y or z else 0.0, math.atan2(-x, math.hypot(y, z)), 0))
    if off > math.pi - _STEEPEST_SLOPE:
        yield Quirk("imu_upside_down", "Gravity shows the IMU upside down.", {"imu.rpy": rpy})
    else:
        text = f"Gravity shows the IMU tipped by {math.degrees(off):.0f}°."
        yield Quirk("imu_rotated", text, {"imu.rpy": rpy})


def heading(survey: Survey, settings: Settings) -> Iterator[Quirk]:
    measured, imu = imu_motion(survey, settings).overall, settings.imu
    if measured is None:
        return
    if imu.gravity_removed and imu.accel_unit != "g" and 0.7 < abs(measured) * GRAVITY < 1.4:
        measured *= GRAVITY
        text = "The wheels show that the acceleration is in g."
        yield Quirk("accel_unit", text, {"imu.accel_unit": "g"})
    turn = -cmath.phase(measured)
    # Of another size, it is not the driving that was measured, but the robot rocking with it.
    if abs(turn) > HEADING_TOLERANCE and 0.5 < abs(measured) < 2:
        square = math.pi / 2 * round(turn / (math.pi / 2))
        turn = square if abs(turn - square) < HEADING_TOLERANCE else turn
        text = f"The driving shows the IMU turned by {abs(math.degrees(turn)):.0f}°."
        rpy = angles(rotation(0, 0, turn) @ rotation(*imu.rpy))
        yield Quirk("imu_rotated", text, {"imu.rpy": rpy})


def delay(survey: Survey, settings: Settings) -> Iterator[Quirk]:
    late = imu_delay(survey, settings) if survey.has_imu else None
    if late is not None and abs(late - settings.imu.delay) > _LEAST_DELAY:
        order = "after" if late > 0 else "before"
        text = f"The gyro shows each turn {abs(late):.2f} s {order} the wheels do."
        yield Quirk("imu_late", text, {"imu.delay": round(late, 3)})


def _angle(a: Array, b: Array) -> float:
    return math.acos(min(max(correlation(a, b), -1.0), 1.0))
