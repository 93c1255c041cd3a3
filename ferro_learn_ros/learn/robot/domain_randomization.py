"""Samples goals, physics and noise, for training and testing the goal policy."""

from __future__ import annotations

import math

import numpy as np

from ferro_learn_ros.calibrate.prediction_error import model_vector
from ferro_learn_ros.control.policy import CONDITIONS, STEEPEST, Pace
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.templates.vehicle import POSE, TWIST, WHEELS, Vehicle

_ESTIMATION_ERROR = {
    "mass": 0.12,
    "yaw_inertia": 0.2,
    "friction": 0.2,
    "wheel_separation": 0.03,
    "wheel_inertia": 0.2,
    "rolling_resistance": 0.5,
    "joint_damping": 0.5,
    "joint_friction": 0.5,
}
"""The standard deviation of the logarithm of a true value over the one that the policy is given."""
_PUSH = 0.25
"""m/s², the standard deviation of a steady push that the policy is not given."""
_POSE_NOISE, _SPEED_NOISE = 0.001, 0.005
"""m or rad, and m/s, that are left in the filter's state."""


def draw_starts(pace: Pace, count: int, rng: np.random.Generator) -> Array:
    """Return rows of poses around a goal at the origin: many near it, and some out of sight."""
    distance = 1.4 * pace.sight * rng.random(count) ** 1.5
    bearing, yaw = rng.uniform(-math.pi, math.pi, (2, count))
    return np.column_stack([distance * np.cos(bearing), distance * np.sin(bearing), yaw])


def draw_models(vehicle: Vehicle, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return rows of parameters as adaptation might tell them, and the true model behind each."""
    system = vehicle.system
    assumed = np.tile(model_vector(vehicle, system.values()), (count, 1))
    for name, (least, most) in CONDITIONS.items():
        # Half lie about the fitted value, where the robot will mostly be.
        spread = np.where(rng.random(count) < 0.5, 1.0, rng.random(count))
        assumed[:, system.index(name)] *= (least * (most / least) ** rng.random(count)) ** spread
    assumed[:, system.index("slope")] = STEEPEST * rng.uniform(-1, 1, count) ** 5
    true = assumed.copy()
    for name, std in _ESTIMATION_ERROR.items():
        true[:, system.index(name)] *= np.exp(rng.normal(0, std, count))
    for i, push in enumerate(system.disturbances, len(system.parameters)):
        true[:, i] = rng.normal(0, _PUSH * push.scale, count)
    return assumed[:, : len(system.parameters)], true


def sensor_noise(vehicle: Vehicle) -> Array:
    """Return the standard deviation of each part of the estimated state."""
    system = vehicle.system
    noise = np.zeros(len(system.states))
    noise[POSE], noise[TWIST] = _POSE_NOISE, _SPEED_NOISE
    noise[WHEELS] = _SPEED_NOISE / system.values()[system.index("wheel_radius")]
    return noise
