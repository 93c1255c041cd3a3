"""The runs in Gazebo: each model, under torque and velocity, by course and by sensors."""

from __future__ import annotations

import cmath
import json
import math
import tempfile
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from scipy.integrate import cumulative_trapezoid
from scipy.special import jn_zeros

from bench.baselines.classic import Gains
from bench.cache import CACHE, cached, fingerprint
from bench.product import Product
from bench.proving.classic import classic, gains_by_rule, search
from bench.proving.gazebo.models import MODELS, GazeboRobot
from bench.proving.gazebo.simulation import drive_in_gazebo
from ferro_learn_ros.core.messages import Command, Goal, Trajectory
from ferro_learn_ros.logs.bag_writer import BagWriter
from ferro_learn_ros.sim import AMCL, Course, Firmware, Payload, Run, Scene, Sensors
from ferro_learn_ros.sim.courses import eight

GAINS_FILE = Path(__file__).with_name("classic_gains.json")
BASE = Firmware(gain=1.0, delay=0.06, dead_band=0.005, smoothing=0.06, max_acceleration=3.0)
"""What stands between a velocity command and Gazebo's joint servos."""
ROBOTS = {
    f"{name}/{interface}": replace(robot, firmware=BASE if interface == "velocity" else None)
    for name, robot in MODELS.items()
    for interface in ("torque", "velocity")
    if interface == "velocity" or robot.drive != "ackermann"
}
COURSES = ("eight", "payload", "ramp", "ice")
SENSORS = ("clean", "flawed")
RAMP = math.radians(5)
SCORING_SEED = 100
_CAR_EIGHT, _CAR_SECONDS = 56.0, 30.0  # m round, in bends of 3.7 m; s
_GOAL_SECONDS = 22.0


@dataclass(frozen=True)
class GazeboTrial:
    """One row of the table."""

    robot_name: str
    course_name: str = "eight"
    sensors_name: str = "clean"
    seed: int = SCORING_SEED

    @property
    def robot(self) -> GazeboRobot:
        return ROBOTS[self.robot_name]

    @property
    def sensors(self) -> Sensors:
        robot = self.robot
        clean = Sensors(imu_xyz=robot.imu_xyz, pose_xy=(robot.base_x, 0.0))
        if self.sensors_name != "flawed":
            return replace(clean, **AMCL) if self.sensors_name == "amcl" else clean
        moved = np.add(robot.imu_xyz, np.multiply(robot.wheel_separation, (0.25, -0.15, 0.1)))
        imu = {"imu_xyz": tuple(moved.tolist()), "imu_delay": 0.03, "gyro_scale": 1.02}
        pose = {
            "pose_rate": 10.0,
            "pose_latency": 0.08,
            "position_noise": 0.008,
            "yaw_noise": 0.008,
        }
        slow = {"joint_rate": 50.0, "encoder_counts": 4096, "imu_rate": 50.0}
        return replace(clean, **imu, **pose, **slow, vibration=0.6)

    @property
    def course(self) -> Course:
        """For the middle of the driven wheels."""
        robot = self.robot
        load = Payload(0.0, robot.mass / 2, (-0.1 * robot.wheelbase, 0.1 * robot.wheel_separation))
        scenes = {
            "payload": {"events": (load,)},
            "ramp": {"slope": RAMP},
            "ice": {"friction": robot.ice},
        }
        return Course(_eight(robot), Scene(**{"friction": 1.0} | scenes.get(self.course_name, {})))

    def run_classic(self, gains: Gains, duration: float | None = None) -> Run[Any]:
        """It is told where the localiser's frame lies, and so gets the axle's pose."""
        sensors = replace(self.sensors, pose_xy=(0.0, 0.0))
        controller = classic(self.robot, sensors, gains)
        options = {"seed": self.seed, "duration": duration}
        return drive_in_gazebo(controller, self.robot, self.course, sensors, **options)

    def run(self, product: Product, robot_file: Path, goal: Goal | None = None) -> Run[Any]:
        """Its references are for the frame that the localiser tracks."""
        course, rate = self.course, product.start(robot_file)
        path = course.reference
        place = path.x + 1j * path.y + self.robot.base_x * np.exp(1j * path.yaw)
        course = Course(
            goal or Trajectory(path.time, place.real, place.imag, path.yaw), course.scene
        )
        options = {"seed": self.seed, "rate": rate, "duration": goal and _GOAL_SECONDS}
        return drive_in_gazebo(product, self.robot, course, self.sensors, **options)

    def error(self, run: Run[Any]) -> float:
        """Return the RMS distance, m, of the localiser's frame from where it should have been."""
        path, time = self.course.reference, run.true("time")
        wanted = path.x + 1j * path.y + self.robot.base_x * np.exp(1j * path.yaw)
        true = run.true("x") + 1j * run.true("y") + self.robot.base_x * np.exp(1j * run.true("yaw"))
        return float(np.sqrt(np.mean(abs(true - np.interp(time, path.time, wanted)) ** 2)))

    def classic_error(self) -> float:
        gains = tuned_gains(self.robot_name)
        return cached(f"{self._key} {gains}", lambda: self.error(self.run_classic(gains)))

    def product_error(self, product: Product) -> tuple[float, str]:
        """Return it, with the reason for a stop if there was one."""

        def measure() -> tuple[float, str]:
            run = self.run(product, robot_file(product, self.robot_name))
            stops = (each.reason for each in run.decisions if each.mode == "stopped")
            return self.error(run), next(stops, "")

        return cached(f"{self._key} {product.version}", measure)

    def at_goal(self, product: Product) -> tuple[float, float, float]:
        """Return how far from a goal it ends, in m and rad, and its speed then."""

        def measure() -> tuple[float, float, float]:
            size = 6.0 if self.robot.drive == "ackermann" else self.robot.eight[0]
            goal = Goal(0.0, 0.8 * size, 0.7 * size, math.pi / 2)
            end = self.run(product, robot_file(product, self.robot_name), goal).truth[-1]
            place = complex(end.x, end.y) + cmath.rect(self.robot.base_x, end.yaw)
            turn = abs(math.remainder(end.yaw - goal.yaw, math.tau))
            return abs(place - complex(goal.x, goal.y)), turn, end.speed

        return cached(f"goal {_GOAL_SECONDS} {self._key} {product.version}", measure)

    @property
    def _key(self) -> str:
        return f"{self} {self.robot} {self.sensors} {self.course.scene} {HARNESS}"


HARNESS = 1
"""Raise it with any change to these runs that their description does not show."""


def _eight(robot: GazeboRobot) -> Trajectory:
    if robot.drive == "ackermann":  # The usual one bends too tightly. This heading closes one too.
        time = np.arange(0, _CAR_SECONDS + 2, 0.02)
        speed = (
            np.sin(
                np.interp(time, (1, 5, _CAR_SECONDS - 3, _CAR_SECONDS + 1), (0, 1, 1, 2))
                * math.pi
                / 2
            )
            ** 2
        )
        speed *= _CAR_EIGHT / (_CAR_SECONDS - 4)
        way = cumulative_trapezoid(speed, time, initial=0)
        heading = np.exp(1j * jn_zeros(0, 1) * (1 - np.cos(math.tau * way / _CAR_EIGHT)))
        place = cumulative_trapezoid(speed * heading, time, initial=0)
        return Trajectory(time, place.real, place.imag, np.angle(heading))
    size, peak = robot.eight
    path = eight(replace(robot, wheel_separation=0.52 * size / 2.4), peak)
    # A mecanum robot turns only half as far as its path, and moves sideways for the rest.
    return replace(path, yaw=np.unwrap(path.yaw) / 2) if robot.drive == "mecanum" else path


def tuned_gains(robot_name: str) -> Gains:
    stored = json.loads(GAINS_FILE.read_text()) if GAINS_FILE.exists() else {}
    if robot_name in stored:
        return Gains(**stored[robot_name])
    path = _eight(ROBOTS[robot_name])
    speed = abs(np.gradient(path.x + 1j * path.y, path.time)).max()
    return gains_by_rule(ROBOTS[robot_name], 0.75 * float(speed))


def tune_classic(robot_name: str, trials: int) -> None:
    """Search on from the stored gains, on other seeds and the first half of three courses."""

    def error(trial: GazeboTrial, gains: Gains) -> float:
        return trial.error(trial.run_classic(gains, min(trial.course.duration / 2, 10.0)))

    cases = ("payload", "clean", 1), ("ramp", "flawed", 2), ("ice", "clean", 3)
    errors = [partial(error, GazeboTrial(robot_name, *case)) for case in cases]
    gains = search(ROBOTS[robot_name], tuned_gains(robot_name), errors, trials)
    stored = json.loads(GAINS_FILE.read_text()) if GAINS_FILE.exists() else {}
    GAINS_FILE.write_text(json.dumps(stored | {robot_name: asdict(gains)}, indent=1) + "\n")


def bag_of(run: Run[Any], robot: GazeboRobot, folder: Path) -> Path:
    """Write a run's readings and commands."""
    sent = [
        (t.time, Command(t.time, d.command)) for t, d in zip(run.truth, run.decisions, strict=True)
    ]
    with BagWriter(folder, robot.settings()) as bag:
        for arrival, message in sorted(run.messages[1:] + sent, key=lambda entry: entry[0]):
            bag.write(message, arrival)
    return folder


def robot_file(product: Product, robot_name: str) -> Path:
    """Return the file that `init` writes from a bag, with what only its owner can add."""
    robot, trial = ROBOTS[robot_name], GazeboTrial(robot_name, seed=0)
    folder = CACHE / "gazebo" / fingerprint(f"{robot} {HARNESS}")
    bag, file = folder / "bag", folder / f"{product.version}.yaml"
    if not bag.exists():
        bag_of(trial.run_classic(tuned_gains(robot_name)), robot, bag)
    if not file.exists():
        with tempfile.TemporaryDirectory() as scratch:
            status, result = product.command(
                "init", bag, *robot.init, "--out", Path(scratch, "r.yaml")
            )
            if status:
                raise RuntimeError(f"init refused {robot_name}: {result['findings']}")
            written = yaml.safe_load(Path(scratch, "r.yaml").read_text())
        sections, own = written["/**"]["ros__parameters"], robot.settings()
        edits = {"topics.pose": own.topics.pose, **robot.edits}
        if "--preset" not in robot.init:
            edits["safety.max_speed"] = own.safety.max_speed
            edits["safety.max_yaw_rate"] = own.safety.max_yaw_rate
        if not robot.firmware:
            sections["robot"].setdefault("mass", round(robot.mass))
            edits |= {"command.interface": "effort", "robot.max_torque": robot.max_torque}
            edits["command.topic"] = own.command.topic
        for key, value in edits.items():
            section, name = key.split(".")
            sections.setdefault(section, {})[name] = value
        file.write_text(yaml.safe_dump(written))
    return file
