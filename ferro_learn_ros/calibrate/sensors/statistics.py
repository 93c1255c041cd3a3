"""Statistics for the exports: a robot's speeds and accelerations, and its sensors' noise."""

from __future__ import annotations

import math

import numpy as np

from ferro_learn_ros.calibrate import tuning
from ferro_learn_ros.calibrate.sensors.dead_reckoning import DeadReckoner, Values
from ferro_learn_ros.calibrate.sensors.signals import STEP, Integral, Spans, clear_of
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.solve.losses import robust_std
from ferro_learn_ros.solve.noise import moving_mean


def statistics(reckoner: DeadReckoner, values: Values, excluded: Spans) -> dict[str, float]:
    """Return them by name, in SI units. Spans that are `excluded` do not count."""
    signals, times = reckoner.signals, reckoner.times[1:]
    unusable = [*excluded, *signals.breaks, *signals.wheels.gaps]
    usable = clear_of(unusable, times - tuning.WINDOW / 2, times + tuning.WINDOW / 2)
    rolled, (gyro, _) = reckoner.wheel_twist(values), reckoner.imu(values)
    velocity, yaw_rate = reckoner.twist(values, rolled, gyro)
    moving = usable & (np.abs(rolled[0]) + np.abs(rolled[1]) > tuning.RESTING_TURN)
    if not moving.any():
        return {}

    def mean(signal: Array, seconds: float) -> Array:
        return moving_mean(signal, round(seconds / STEP))

    found = {"wheel_rate": 1 / float(np.median(np.diff(signals.wheels.times)))}
    for axis, speed in (("x", velocity.real), ("y", rolled[0].imag), ("yaw", yaw_rate)):
        held, smooth = mean(speed, tuning.WINDOW / 4)[usable], mean(speed, tuning.LIMIT_TIME)
        change = mean(np.gradient(smooth, STEP), tuning.LIMIT_TIME)
        gain = (change * np.sign(smooth))[usable]
        found |= {
            f"{axis}_most_speed": held.max(),
            f"{axis}_least_speed": held.min(),
            f"{axis}_acceleration": gain.max(),
            f"{axis}_braking": -gain.min(),
            f"{axis}_change": np.sqrt(np.mean(mean(change, 1.0)[moving] ** 2)),
        }
    # Each wheel's noise is independent, and the speed is their mean.
    wheels = signals.wheels.values.shape[1]
    found["speed_noise"] = values["wheel_radius"] * _noise(signals.wheels) / math.sqrt(wheels)
    if (both := moving & reckoner.has_gyro).any():
        found["imu_rate"] = 1 / np.median(np.diff(signals.imu.times))
        found["gyro_noise"] = _noise(Integral(signals.imu.times, signals.imu.values[:, :1]))
        missed = mean(rolled[1] - yaw_rate, tuning.LIMIT_TIME)[both]
        found["wheel_yaw_rate_error"] = np.sqrt(np.mean(missed**2))
    return {name: float(value) for name, value in found.items() if math.isfinite(value)}


def _noise(sensor: Integral) -> float:
    """Return the standard deviation of one reading, from differences that smooth motion lacks."""
    rates = np.diff(sensor.values, axis=0) / np.diff(sensor.times)[:, None]
    # The trapezoidal rule averages neighbours, so every other rate is independent.
    bends = np.diff(rates[::2], 3, axis=0)
    bends = bends[bends != 0]
    return float(robust_std(bends)) / math.sqrt(10) if len(bends) else 0.0
