"""Logs of the randomised robots, driven as a person would with a joystick, and kept on disk.

No part of the product drives, so a recording stays the same whatever changes there.
"""

from __future__ import annotations

import pickle
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench.cache import CACHE, fingerprint
from bench.product import write_robot_file
from ferro_learn_ros.core.messages import Array, Command, Reading
from ferro_learn_ros.logs.bag_writer import BagWriter
from ferro_learn_ros.sim import RandomRobot, Robot, Simulation, Truth, random_robot

RATE = 100.0


@dataclass(frozen=True)
class DriveRecord:
    """One drive of one randomised robot."""

    sample: RandomRobot
    messages: list[tuple[float, Reading]]
    """The sensors' readings and the commands, each after its time of arrival."""
    truth: list[Truth]
    """At `RATE`, for scoring only."""
    folder: Path

    @property
    def true_parameters(self) -> dict[str, float]:
        return self.sample.true_parameters(self.truth, RATE)

    def files(self) -> tuple[Path, Path]:
        """Return it as a bag, and its owner's robot file."""
        bag, settings = self.folder / "bag", self.sample.robot.settings()
        if not bag.exists():
            with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
                with BagWriter(Path(scratch, "bag"), settings) as writer:
                    for arrival, message in self.messages:
                        writer.write(message, arrival)
                Path(scratch, "bag").rename(bag)
        return bag, write_robot_file(settings, self.folder / "robot.yaml")


def record(
    seed: int,
    seconds: float = 80.0,
    *,
    amcl: bool = False,
    payload: bool = False,
    ice: bool = False,
) -> DriveRecord:
    """Drive the robot of that seed along a random route, or read that drive from the cache."""
    sample = random_robot(seed, amcl=amcl)
    course = sample.course(seconds, seed, payload=payload, ice=ice)
    folder = CACHE / "drives" / fingerprint(f"{sample} {course.scene} {seconds:g} {seed}")
    stored = folder / "drive.pickle"
    if not stored.exists():
        simulation = Simulation(sample.robot, course.scene, sample.sensors, seed=seed)
        joystick, path = _Joystick(sample.robot), course.reference
        ticks = np.arange(1, round(seconds * RATE) + 1) / RATE
        yaw = np.unwrap(path.yaw)
        velocity = np.gradient(path.x + 1j * path.y, path.time) * np.exp(-1j * yaw)
        axes = velocity.real, velocity.imag, np.gradient(yaw, path.time)
        twists = np.column_stack([np.interp(ticks, path.time, axis) for axis in axes])
        messages, truth = [], []
        for now, twist in zip(ticks.tolist(), twists, strict=True):
            messages += [(now, message) for message in simulation.advance(now)]
            truth.append(simulation.truth())
            simulation.command(command := joystick.command(twist, truth[-1].wheel_speed))
            messages.append((now, Command(now, command)))
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
            pickle.dump((messages, truth), file)
        Path(file.name).replace(stored)
    return DriveRecord(sample, *pickle.loads(stored.read_bytes()), folder)


class _Joystick:
    """Passes a twist on to a velocity base, or holds it with a PI loop on each wheel."""

    def __init__(self, robot: Robot) -> None:
        self._robot = robot
        x, y = np.array(list(robot.wheels.values())).T
        rollers = np.array(robot.rollers)
        self._scrub = 1.5 if robot.drive == "skid_steer" else 1.0
        self._spread = np.array([np.ones_like(x), rollers, rollers * x - y]) / robot.wheel_radius
        self._integral = np.zeros_like(x)
        self._steering = 0.0

    def command(self, twist: Array, wheel_speeds: Array) -> Array:
        robot, twist = self._robot, twist * (1.0, self._robot.drive == "mecanum", self._scrub)
        if robot.drive == "ackermann":
            if abs(twist[0]) > 0.01:
                self._steering = np.arctan(robot.wheelbase * twist[2] / twist[0])
            return np.array([twist[0], self._steering])
        if robot.firmware:
            return twist
        pull = 25 * robot.wheel_inertia * (twist @ self._spread - wheel_speeds)
        self._integral = (self._integral + 3 * pull / RATE).clip(
            -robot.max_torque, robot.max_torque
        )
        return (pull + self._integral).clip(-robot.max_torque, robot.max_torque)
