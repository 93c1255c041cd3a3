"""What the filter holds. `templates.sensor_model` has the equations of the calibrated states.

The IMU drives the prediction, on its own clock; without one, the wheels do.
"""

from __future__ import annotations

from typing import NamedTuple

SIZE = 28
X, Y, YAW = 0, 1, 2
"""Of whatever point the localiser tracks."""
VX, VY = 3, 4
"""Of the middle of the driven wheels."""
TILT_X, TILT_Y = 5, 6
"""The gravity that a slope adds to the accelerometer."""
TIPPING_X, TIPPING_Y = 7, 8
"""The gyro's bias in pitch and roll."""
BIAS_X, BIAS_Y = 9, 10
"""The accelerometer's."""
SLIPPERINESS = 11
"""1 / friction, by which a skid steer drifts in a turn."""
GAIN = 12
"""The share by which the accelerometer reads low."""
CREEP_X, CREEP_Y = 13, 14
"""How far rolling tyres give way to an acceleration; see `wheel_observation.creep_speed`."""
SOFTNESS = 15
"""Their slip ratio for each g of torque, where that is known. It also drags casters along."""
IMU_X, IMU_Y, IMU_DELAY, GYRO_BIAS, GYRO_SCALE = range(16, 21)
RADIUS, ASYMMETRY, SEPARATION = range(21, 24)
"""The sides' radii are the nominal one times RADIUS · (1 ∓ ASYMMETRY)."""
POSE_X, POSE_Y, POSE_YAW, POSE_DELAY = range(24, 28)

POSITION, VELOCITY, TILT, TIPPING, BIAS, IMU_PLACE, POSE_PLACE = (
    slice(first, first + 2) for first in (X, VX, TILT_X, TIPPING_X, BIAS_X, IMU_X, POSE_X)
)
PLACES = [IMU_X, IMU_Y, POSE_X, POSE_Y]


class Signals(NamedTuple):
    """What prediction integrates and smooths beside the state. Their history dates a reading."""

    x: float = 0.0
    y: float = 0.0
    yaw: float = 0.0
    """A pose that follows the twist, and that no localiser corrects."""
    gained_x: float = 0.0
    gained_y: float = 0.0
    """The sum of all predicted changes of the velocity, and of what `offset` took from them."""
    yaw_rate: float = 0.0
    smooth_yaw_rate: float = 0.0
    turning: float = 0.0
    """The excitation of the yaw rate."""
    yaw_acceleration: float = 0.0
    ax: float = 0.0
    ay: float = 0.0
    """Smoothed, in the robot's frame."""
    raw_ax: float = 0.0
    raw_ay: float = 0.0
    offset_x: float = 0.0
    offset_y: float = 0.0
    """The sum of all corrections to the accelerometer's bias and the tilt."""
    elapsed: float = 0.0
    rolled_x: float = 0.0
    rolled_y: float = 0.0
    """The velocity by the wheels alone."""
    reliance_x: float = 0.0
    reliance_y: float = 0.0
    """How much the reported velocity follows that, rather than the filter's."""


OFFSET = slice(Signals._fields.index("offset_x"), Signals._fields.index("elapsed"))


class Sensing(NamedTuple):
    """Which sensors are in use, and their noise."""

    gyro: bool = False
    accelerometer: bool = False
    imu_period: float = 0.0
    gyro_std: float = 0.0
    accel_std: float = 0.0
    tread_std: float = 0.0
    hopping: float = 0.0
    """m/s² of true vertical motion, which unloads the tyres."""
