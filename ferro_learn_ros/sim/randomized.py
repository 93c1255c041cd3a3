"""Robots of 1 to 300 kg from a seed, each with its own share of the flaws that real ones have."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ferro_learn_ros.sim.courses import Course, wander
from ferro_learn_ros.sim.mjcf import GRAVITY
from ferro_learn_ros.sim.robots import Caster, Firmware, Robot
from ferro_learn_ros.sim.scene import Friction, Payload, Scene
from ferro_learn_ros.sim.sensors import AMCL, Sensors
from ferro_learn_ros.sim.world import Truth

KINDS = (
    ("differential", False),
    ("skid_steer", True),
    ("mecanum", False),
    ("differential", True),
    ("skid_steer", False),
    ("ackermann", True),
    ("differential", False),
    ("mecanum", True),
    ("differential", True),
    ("skid_steer", True),
)
"""A seed's last digit picks the drive, and whether it takes velocity."""


@dataclass(frozen=True)
class RandomRobot:
    """A robot, its sensors and its floor. `robot.settings()` knows of none of the flaws."""

    robot: Robot
    sensors: Sensors
    friction: float
    payload: Payload
    """Off centre. Only a `course` that asks for it brings it."""

    def course(
        self, duration: float = 80.0, seed: int = 0, *, payload: bool = False, ice: bool = False
    ) -> Course:
        """Return a random route. A payload comes a third of the way in, and ice at two thirds."""
        events: list[Payload | Friction] = [replace(self.payload, time=duration / 3)] * payload
        events += [Friction(2 * duration / 3, 0.2)] * ice
        scene = Scene(friction=self.friction, events=tuple(events))
        return Course(wander(self.robot, duration, seed), scene)

    def true_parameters(self, truth: Sequence[Truth], rate: float = 100.0) -> dict[str, float]:
        """Return the parameters that have one true value, for scoring a run at `rate` Hz.

        The radii are the rolling ones, and the separation is the effective one, over all of
        `truth`. The rest are as at its end.
        """
        robot, sensors, last = self.robot, self.sensors, truth[-1]
        left, right = np.mean([each.wheel_radius for each in truth], axis=0).reshape(2, -1).mean(1)
        values = {
            "wheel_radius": (left + right) / 2,
            "left_wheel_radius": left,
            "right_wheel_radius": right,
            "imu_x": sensors.imu_xyz[0],
            "imu_y": sensors.imu_xyz[1],
            "imu_delay": sensors.imu_delay,
            "gyro_scale": sensors.gyro_scale,
            "command_delay": 1 / rate + robot.delay,
            # The model's is the grip that is left on the driven wheels, beside any caster.
            "friction": last.friction.mean() * last.load.sum() / (last.mass * GRAVITY),
        }
        if robot.drive != "skid_steer":  # whose effective separation varies with the turn
            values["wheel_separation"] = _effective_separation(robot, truth)
        if robot.firmware:
            values["command_gain"] = robot.firmware.gain * (left + right) / 2 / robot.wheel_radius
            values["dead_band"] = robot.firmware.dead_band
        else:
            values["mass"] = last.mass
            values["yaw_inertia"] = last.yaw_inertia + last.mass * math.hypot(*last.mass_xy) ** 2
            values["wheel_inertia"] = robot.wheel_inertia
        return {name: float(value) for name, value in values.items()}


def _effective_separation(robot: Robot, truth: Sequence[Truth]) -> float:
    """Return the separation that turns true tread speeds into the true yaw rate, before any ice."""
    gripping = [each for each in truth if each.friction.min() >= truth[0].friction.min()]
    sides = np.array([each.wheel_radius * each.wheel_speed for each in gripping])
    sides = sides.reshape(len(gripping), 2, -1)
    treads = sides[..., -1] if robot.drive == "ackermann" else sides.mean(axis=2)
    yaw_rate = np.array([each.yaw_rate for each in gripping])
    span = float((treads[:, 1] - treads[:, 0]) @ yaw_rate / (yaw_rate @ yaw_rate))
    return span - robot.wheelbase * (robot.drive == "mecanum")


def random_robot(seed: int, *, amcl: bool = False) -> RandomRobot:
    """Return the robot of that seed. With `amcl`, its pose is slow, noisy and late, and jumps."""
    draw = _Draw(seed)
    robot = _robot(draw, *KINDS[seed % len(KINDS)])
    size = robot.wheel_separation
    sensors = Sensors(
        joint_rate=draw.choice(25.0, 50.0, 100.0, 100.0),
        encoder_counts=draw.choice(2048, 4096, 16384, 65536),
        imu_rate=draw.choice(50.0, 100.0, 100.0, 200.0),
        gyro_noise=draw.scale(0.001, 0.01),
        accel_noise=draw.scale(0.02, 0.15),
        pose_rate=draw.choice(10.0, 20.0, 50.0),
        position_noise=draw.scale(0.001, 0.008),
        yaw_noise=draw.scale(0.001, 0.008),
        imu_xyz=(draw.flaw(-0.5, 0.5) * size, draw.flaw(-0.4, 0.4) * size, draw(0, 0.5) * size),
        imu_tilt=(draw.flaw(-0.02, 0.02), draw.flaw(-0.02, 0.02)),
        imu_delay=draw.flaw(0.0, 0.06),
        gyro_scale=1 + draw.flaw(-0.03, 0.03),
        accel_scale=draw.choice(0.0, *[draw(0.98, 1.02)] * 5),
        vibration=draw.flaw(0.1, 1.5),
    )
    place = draw(-0.15, 0.0 if robot.caster else 0.15) * robot.wheelbase, draw(-0.2, 0.2) * size
    payload = Payload(0.0, draw(0.2, 0.6) * robot.mass, place)
    localiser: dict[str, Any] = AMCL if amcl else {}
    return RandomRobot(robot, replace(sensors, **localiser), draw(0.5, 1.0), payload)


class _Draw:
    """Random numbers, by the kinds that a robot needs. A call gives a uniform one."""

    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)

    def __call__(self, low: float, high: float) -> float:
        return float(self._rng.uniform(low, high))

    def scale(self, low: float, high: float) -> float:
        return math.exp(self(math.log(low), math.log(high)))

    def flaw(self, low: float, high: float) -> float:
        """Return 0 for the four robots in ten that are free of it."""
        return self(low, high) if self(0, 1) < 0.6 else 0.0

    def choice(self, *options: Any) -> Any:
        return options[self._rng.integers(len(options))]


def _robot(draw: _Draw, drive: Any, takes_velocity: bool) -> Robot:
    mass = draw.scale(1.0, 300.0)
    size = 0.16 * mass**0.35 * draw(0.85, 1.2)  # through a TurtleBot3, a Jackal and a Warthog
    radius = size * draw(0.17, 0.28)
    lengths = {"differential": (1.0, 1.5), "ackermann": (1.1, 1.6)}
    wheelbase = size * draw(*lengths.get(drive, (0.6, 0.95)))
    holding = mass * radius / (2 if drive == "differential" else 4)  # N·m a wheel for 1 m/s²
    mean_radius = draw(0.98, 1.03)
    unequal = draw.flaw(-0.008, 0.008)
    robot = Robot(
        drive=drive,
        mass=mass,
        guessed_mass=mass * draw(0.75, 1.25),
        wheel_radius=radius,
        wheel_separation=size,
        wheelbase=wheelbase,
        mass_height=size * draw(0.12, 0.3),
        max_torque=holding * (draw(10, 15) if drive == "skid_steer" else draw(5, 12)),
        wheel_inertia=holding * radius * draw(0.1, 0.3),
        joint_damping=holding * radius * draw(0.03, 0.25),
        joint_friction=holding * draw(0.03, 0.25),
        max_steering_angle=draw(0.4, 0.6),
        radius_scales=(mean_radius + unequal, mean_radius - unequal),
        separation_scale=draw(0.96, 1.08),
        mass_xy=(draw.flaw(-0.08, 0.08) * wheelbase, draw.flaw(-0.06, 0.06) * size),
        tyre_width=draw.flaw(0.2, 0.6) * radius * (drive != "mecanum"),
        tyre_softness=draw.scale(0.5, 2.5),
        stiction=holding * draw.flaw(0.03, 0.25),
        backlash=draw.flaw(0.002, 0.025) * (drive != "mecanum"),
        motor_delay=draw.flaw(0.0, 0.03),
    )
    speed = math.sqrt(robot.scale)  # m/s, the fastest of a random route
    if top_speed := draw.flaw(3.0, 8.0) * speed:
        robot = replace(robot, no_load_speed=top_speed / radius)
    if drive == "differential":
        caster = draw.choice(Caster(draw(0.02, 0.15)), Caster(0.8, draw(0.2, 0.4) * radius))
        behind = -draw(0.15, 0.35) * wheelbase / 2
        robot = replace(robot, caster=caster, mass_xy=(behind, robot.mass_xy[1]))
    if takes_velocity:
        limit = draw.flaw(1.5, 4.0) or math.inf
        firmware = Firmware(
            gain=draw(0.85, 1.05),
            delay=draw(0.02, 0.2),
            dead_band=draw.flaw(0.01, 0.06) * speed,
            smoothing=draw.scale(0.02, 0.2),
            max_acceleration=limit,
            max_deceleration=limit * draw(1.0, 2.0),
            max_yaw_acceleration=limit * draw(2.0, 4.0) / size,
            loop_gain=draw(40.0, 80.0),
            integral_rate=draw(3.0, 10.0),
        )
        robot = replace(robot, firmware=firmware)
    return robot
