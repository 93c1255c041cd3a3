"""What the filter assumes of each state before any data, and how it reports the calibrated ones."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ferro_learn_ros.core.messages import Array, Estimate
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.estimate.kalman import state as s
from ferro_learn_ros.estimate.tuning import tuning
from ferro_learn_ros.templates.sensor_model import sensor_parameters
from ferro_learn_ros.templates.vehicle import Vehicle

_STATES = {
    "wheel_radius": s.RADIUS,
    "wheel_separation": s.SEPARATION,
    "tyre_creep": s.SOFTNESS,
    "gyro_bias": s.GYRO_BIAS,
    "gyro_scale": s.GYRO_SCALE,
    "imu_delay": s.IMU_DELAY,
    "imu_x": s.IMU_X,
    "imu_y": s.IMU_Y,
    "pose_x": s.POSE_X,
    "pose_y": s.POSE_Y,
    "pose_yaw": s.POSE_YAW,
}
_SIDES = {"left_wheel_radius": -1, "right_wheel_radius": 1}


class Prior(NamedTuple):
    """Of one state."""

    value: float
    std: float
    lower: float = -math.inf
    upper: float = math.inf
    wander: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """How it changes by itself: per √s, per √m driven and per √rad turned."""
    accuracy: float = 0.0
    """The error that the model's simplifications leave, however much data there is."""


class Priors:
    """The table of them, as columns. A radius is a share of the nominal one here."""

    def __init__(self, vehicle: Vehicle, settings: Settings) -> None:
        system, drive, robot = vehicle.system, vehicle.drive, settings.robot
        self._named = named = {each.name: each for each in system.parameters}
        named |= sensor_parameters(settings)
        self._radius = robot.wheel_radius
        self._origins = dict(
            zip(("imu_x", "imu_y", "pose_x", "pose_y"), 2 * robot.base_xy, strict=True)
        )
        size, separation = vehicle.size, named["wheel_separation"]
        # Tyres that scrub turn about a point that moves with the load, on a ground of their own.
        pivot = size / 50 + drive.scrubs * (robot.wheelbase or 0.0) / 10
        blur = separation.accuracy * (separation.value + drive.sideways * (robot.wheelbase or 0.0))

        def of(name: str, wander: tuple[float, float, float], accuracy: float) -> Prior:
            each = named[name]
            value, lower, upper = (
                self._to_state(name, v) for v in (each.value, each.lower, each.upper)
            )
            return Prior(value, each.std * self._scale(name), lower, upper, wander, accuracy)

        table = {
            (s.X, s.Y, s.YAW): Prior(0.0, 0.0),
            (s.VX, s.VY): Prior(0.0, 2.0),
            (s.TILT_X, s.TILT_Y): Prior(0.0, 0.1, -7.0, 7.0),
            (s.TIPPING_X, s.TIPPING_Y): Prior(0.0, 0.01, -0.3, 0.3, (5e-5, 0, 0)),
            (s.BIAS_X, s.BIAS_Y): Prior(0.0, 0.15, -1.5, 1.5, (1e-3, 0, 0)),
            (s.GAIN,): Prior(0.0, 0.03, -0.12, 0.12, (0, 1e-3, 0)),
            (s.CREEP_X, s.CREEP_Y): Prior(0.001, 0.004, -0.004, 0.08, (0, 2e-4, 0)),
            (s.SOFTNESS,): of("tyre_creep", (0, 2e-3, 0), 0.02),
            (s.SLIPPERINESS,): Prior(1.4, 2.0, 0.3, 10.0, (1.5, 0, 0)),
            (s.IMU_X,): of("imu_x", (0, 0, pivot / 10), pivot),
            (s.IMU_Y,): of("imu_y", (0, 0, pivot / 10), pivot),
            (s.IMU_DELAY,): of("imu_delay", (0, 2e-4, 2e-4), 0.007),
            (s.GYRO_BIAS,): of("gyro_bias", (5e-5, 0, 0), 0.0),
            (s.GYRO_SCALE,): of("gyro_scale", (0, 0, 5e-5), 5e-4),
            (s.RADIUS,): of("wheel_radius", (0, 1e-4, 0), 1.5e-3),
            (s.ASYMMETRY,): Prior(0.0, 0.008, -0.1, 0.1, (0, 1e-4, 0), 5e-4),
            (s.SEPARATION,): of(
                "wheel_separation", (0, 0, blur * (0.5 if drive.scrubs else 0.2)), blur
            ),
            (s.POSE_X,): of("pose_x", (0, 0, pivot / 10), pivot),
            (s.POSE_Y,): of("pose_y", (0, 0, pivot / 10), pivot),
            (s.POSE_YAW,): of("pose_yaw", (0, 1e-4, 0), 0.002),
            (s.POSE_DELAY,): Prior(0.0, 0.05, -0.5, 0.5, (0, 2e-4, 2e-4), 0.005),
        }
        rows = {state: prior for states, prior in table.items() for state in states}
        columns = zip(*(rows[state] for state in range(s.SIZE)), strict=True)
        self.value, self.std, self.lower, self.upper, wander, self.accuracy = map(np.array, columns)
        self.wander = wander**2
        self._stated_std = self.std.copy()
        self.std[s.PLACES] = tuning.place_std[0] * size
        self.opened_std = tuning.place_std[1] * size

    def states(self, values: Mapping[str, float]) -> dict[int, float]:
        """Return the states that stand for named values. Other names are left out."""
        found = {_STATES[n]: self._to_state(n, v) for n, v in values.items() if n in _STATES}
        if _SIDES.keys() <= values.keys():
            left, right = (values[name] for name in _SIDES)
            found.setdefault(s.RADIUS, (left + right) / 2 / self._radius)
            found[s.ASYMMETRY] = (right - left) / (right + left)
        return found

    def estimates(self, mean: Array, covariance: Array, prior: Array) -> dict[str, Estimate]:
        """Return the calibrated values by name. `prior` holds the variances that they started with.

        One that has no variance is taken as given.
        """
        variances = covariance.diagonal()
        variances = np.where(variances > 0, variances, self.std**2)
        # What the data show is reported under the stated priors, where those are wider.
        stds = np.sqrt(variances)
        shown = np.maximum(1 / variances[s.PLACES] - 1 / prior[s.PLACES], 0.0)
        stds[s.PLACES] = (shown + self._stated_std[s.PLACES] ** -2) ** -0.5
        inside, mean = (self.lower < mean) & (mean < self.upper), mean.copy()
        pulled = np.minimum(stds[s.PLACES] ** 2 / variances[s.PLACES] - 1, 1.0)
        mean[s.PLACES] += pulled * (mean - self.value)[s.PLACES]
        widest = 0.3 * self._stated_std
        widest[s.SEPARATION] = 0.04 * mean[s.SEPARATION] + 2 * self.accuracy[s.SEPARATION]
        known, values = (inside & (stds < widest)).tolist(), mean.tolist()
        reported = np.hypot(stds, self.accuracy).tolist()
        found = {
            name: Estimate(
                values[state] / self._scale(name) - self._origins.get(name, 0.0),
                reported[state] / self._scale(name),
                self._named[name].unit,
                known[state],
            )
            for name, state in _STATES.items()
        }
        both = found["wheel_radius"]
        for name, sign in _SIDES.items():
            shared = 2 * sign * float(covariance[s.RADIUS, s.ASYMMETRY])
            std = self._radius * math.sqrt(
                reported[s.RADIUS] ** 2 + reported[s.ASYMMETRY] ** 2 + shared
            )
            value = both.value * (1 + sign * values[s.ASYMMETRY])
            found[name] = Estimate(value, std, "m", both.identified and known[s.ASYMMETRY])
        return found

    def _scale(self, name: str) -> float:
        return 1 / self._radius if name == "wheel_radius" else 1.0

    def _to_state(self, name: str, value: float) -> float:
        return value * self._scale(name) + self._origins.get(name, 0.0)
