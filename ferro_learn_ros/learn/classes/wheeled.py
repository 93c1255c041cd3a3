"""Random wheeled robots as they set off. The package docstring lists the ranges."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator
from scipy.signal import lfilter

from ferro_learn_ros.calibrate.initial_guess.warm_start import inverse_dynamics_of, points_of
from ferro_learn_ros.calibrate.samples import POINTS
from ferro_learn_ros.calibrate.tuning import SEGMENT_TIME
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.settings import RobotSettings
from ferro_learn_ros.learn.classes.mechanisms import Trial, between
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.templates.machines._examples import tones
from ferro_learn_ros.templates.vehicle import TWIST, WHEELS, Vehicle

_RUNS_A_ROBOT = 40
_STEP = SEGMENT_TIME / (POINTS - 1)
_POINTS = (20, 160)
_BANDWIDTH = 8.0
"""1/s, of the wheels' speed controller."""


def trials(rng: Generator) -> Iterator[Trial]:
    """Yield runs of robots whose files may be far off, without end."""
    while True:
        robot = _robot(rng)
        vehicle = Vehicle(robot)
        system = vehicle.system
        dynamics = inverse_dynamics_of(vehicle)
        step = Kernel(vehicle.system.step)
        for _ in range(_RUNS_A_ROBOT):
            values = _truth(vehicle, rng)
            states, torques = _driven(robot, step, values, rng)
            # The state filter's errors last for some samples.
            errors = lfilter([0.6], [1, -0.8], rng.normal(size=states.shape), axis=0)
            errors[:, WHEELS] /= robot.wheel_radius
            states += between(rng, 0.0005, 0.01) * errors
            torques = rng.normal(torques, between(rng, 0.005, 0.1) * np.abs(torques).mean())
            points = points_of(states, torques, _STEP, robot.wheel_radius, rng.normal(0, 0.003))
            if found := dynamics.fit([points]):
                yield dynamics, found, values[[system.index(p.name) for p in dynamics.parameters]]


def _robot(rng: Generator) -> RobotSettings:
    drive = rng.choice(["differential", "skid_steer", "mecanum"], p=[0.4, 0.4, 0.2])
    width, axles = between(rng, 0.2, 1.2), range(1 if drive == "differential" else 2)
    keys = {
        "drive": str(drive),
        "left_wheel_names": [f"left_{i}" for i in axles],
        "right_wheel_names": [f"right_{i}" for i in axles],
        "wheel_radius": width * rng.uniform(0.15, 0.3),
        "wheel_separation": width,
        "wheelbase": width * rng.uniform(0.6, 1.0),
        "mass": 120 * width**2 * between(rng, 0.5, 2),
    }
    robot = RobotSettings.model_validate(keys)
    stated = rng.choice([0, robot.wheel_inertia_guess * between(rng, 0.3, 3)]) or None
    return robot.model_copy(update={"wheel_inertia": stated})


def _truth(vehicle: Vehicle, rng: Generator) -> Array:
    guess = {each.name: each.value for each in vehicle.system.parameters}
    off = between(rng, *((0.8, 1.25) if rng.uniform() < 0.4 else (0.25, 4)))
    values = {"mass": guess["mass"] * off, "friction": rng.uniform(0.3, 1.1)}
    values["yaw_inertia"] = guess["yaw_inertia"] * off * between(rng, 0.6, 1.6)
    values["rolling_resistance"] = between(rng, 0.002, 0.03)
    for name in ("joint_damping", "joint_friction"):
        values[name] = guess[name] * off**0.5 * between(rng, 0.2, 5)
    spin = vehicle.system.parameters[vehicle.system.index("wheel_inertia")]
    values["wheel_inertia"] = spin.value * np.exp(rng.normal(0, 0.6 * spin.std / spin.value))
    return vehicle.system.values(values)


def _driven(
    robot: RobotSettings, step: Kernel, values: Array, rng: Generator
) -> tuple[Array, Array]:
    """Return the states and torques while each side's wheels follow a smooth speed."""
    count, radius = len(robot.wheel_names), robot.wheel_radius
    time, highest = _STEP * np.arange(int(between(rng, *_POINTS))), between(rng, 0.15, 0.6)
    sizes = between(rng, 0.2, 1.2) / (np.pi * highest) * np.array([1, rng.choice([0.01, 0.5])])
    ahead, turn = (tones(rng, sizes, highest)(time)).T
    ahead = 0.1 + (ahead - ahead[0]) * np.sign(ahead[1] - ahead[0])
    requests = (ahead[:, None] + np.outer(turn - turn[0], np.repeat([-1, 1], count // 2))) / radius
    states, torques = np.zeros((len(time) + 1, 6 + count)), np.zeros((len(time), count))
    states[0, TWIST][0], states[0, WHEELS] = ahead[0], requests[0]
    gain = _BANDWIDTH * values[0] * radius**2 / count
    for i, request in enumerate(requests):
        torques[i] = gain * (request - states[i, WHEELS])
        (states[i + 1],) = step(states[i], torques[i], values, 0.0, _STEP)
    return states, torques
