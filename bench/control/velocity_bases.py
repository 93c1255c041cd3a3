"""Bases that take velocity: ours beside a tuned Kanayama controller, along trajectories.

Each base is 0.12 s late, 10% slow and deaf to 0.05 m/s, and takes on half its mass on the way.
The loop is told none of this. `--tune` searches the baseline's gains anew, on other seeds.
"""

from __future__ import annotations

import argparse
import cmath
import json
import math
from pathlib import Path

import numpy as np
from scipy.optimize import minimize

from bench.baselines.classic import Odometry, Output
from bench.trials import FIRST_SCORING_SEED
from ferro_learn_ros.core.messages import Array, Imu, Joints, Message, Pose, Trajectory
from ferro_learn_ros.runtime import Loop
from ferro_learn_ros.sim import BASES, COURSES, Course, Payload, Robot, Scene, drive
from ferro_learn_ros.sim.courses import stop_and_go

GAINS_FILE = Path(__file__).with_name("velocity_bases_gains.json")
ROBOTS = ("twist_differential", "twist_skid_steer")
FIRST_GAINS = {"along": 1.5, "across": 3.0, "heading": 2.0, "yaw_rate": 0.3, "pose_trust": 0.5}


def courses(robot: Robot) -> dict[str, Course]:
    dashes = Course(stop_and_go(robot, dashes=3), Scene(events=(Payload(6, robot.mass / 2),)))
    return {"eight": COURSES["payload"](robot), "dashes": dashes}


class Kanayama:
    """The tracking law, with gyro feedback. `lead` and the two scales make up for the base."""

    def __init__(self, robot: Robot, gains: dict[str, float]) -> None:
        self._gains = {"lead": 0.0, "speed_scale": 1.0, "turn_scale": 1.0} | gains
        self._radius = robot.wheel_radius
        self._odometry = Odometry(gains["pose_trust"])
        safety = robot.settings().safety
        self._limits = np.array([safety.max_speed, 0, safety.max_yaw_rate])

    def observe(self, message: Message) -> None:
        if isinstance(message, Joints):
            self._odometry.speed = float(np.mean(message.velocity)) * self._radius
        elif isinstance(message, Imu):
            self._odometry.add_gyro(message.time, float(message.gyro[2]), message.time < 0.9)
        elif isinstance(message, Pose):
            self._odometry.add_pose(message)
        elif isinstance(message, Trajectory):
            self._times, yaw = message.time, np.unwrap(message.yaw)
            rates = [np.gradient(each, message.time) for each in (message.x, message.y, yaw)]
            self._poses, self._rates = (message.x, message.y, yaw), (np.hypot(*rates[:2]), rates[2])

    def tick(self, now: float) -> Output:
        gains, (position, heading) = self._gains, self._odometry.pose
        x, y, yaw = (np.interp(now, self._times, each) for each in self._poses)
        speed, yaw_rate = (np.interp(now + gains["lead"], self._times, r) for r in self._rates)
        error = (complex(x, y) - position) * cmath.rect(1, -heading)
        steering = speed * (
            gains["across"] * error.imag + gains["heading"] * math.sin(yaw - heading)
        )
        forward = speed * math.cos(yaw - heading) + gains["along"] * error.real
        rate_error = (
            np.interp(now, self._times, self._rates[1]) + steering - self._odometry.yaw_rate
        )
        turning = yaw_rate + steering + gains["yaw_rate"] * rate_error
        command = np.array([gains["speed_scale"] * forward, 0, gains["turn_scale"] * turning])
        return Output(np.clip(command, -self._limits, self._limits))


def armed(robot: Robot) -> Loop:
    loop = Loop(robot.settings())
    loop.arm()
    return loop


def tune(robot: Robot, first: dict[str, float]) -> dict[str, float]:
    def gains(logs: Array) -> dict[str, float]:
        return dict(zip(first, np.exp(logs).round(3).tolist(), strict=True))

    def cost(logs: Array) -> float:
        runs = (drive(Kanayama(robot, gains(logs)), robot, c) for c in courses(robot).values())
        return sum(math.log(run.rms) for run in runs)

    start = np.log(list(first.values()))
    simplex = np.vstack([start, start + np.diag([0.15 if "scale" in n else 0.5 for n in first])])
    options = {"maxfev": 15 * len(first), "initial_simplex": simplex, "adaptive": True}
    return gains(minimize(cost, start, method="Nelder-Mead", options=options).x)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3, help="how many")
    parser.add_argument("--tune", action="store_true")
    args = parser.parse_args()
    if args.tune:
        tuned = {}
        for name in ROBOTS:
            plain = tune(BASES[name], FIRST_GAINS)
            extras = {"lead": 0.25, "speed_scale": 1.15, "turn_scale": 1.3}
            tuned[name] = {
                "Kanayama": plain,
                "with lead and scales": tune(BASES[name], plain | extras),
            }
        GAINS_FILE.write_text(json.dumps(tuned, indent=2) + "\n")

    seeds = range(FIRST_SCORING_SEED, FIRST_SCORING_SEED + args.seeds)
    print("| Robot | RMS error of | Ours | Baseline | | Ratio |\n|---|---|---|---|---|---|")
    for name in ROBOTS:
        robot = BASES[name]
        rows = []
        for what, course in courses(robot).items():
            own = np.mean([drive(armed(robot), robot, course, seed=seed).rms for seed in seeds])
            for label, gains in json.loads(GAINS_FILE.read_text())[name].items():
                runs = [drive(Kanayama(robot, gains), robot, course, seed=seed) for seed in seeds]
                rows.append((f"{what}, m", own, label, np.mean([run.rms for run in runs])))
        for what, own, label, other in rows:
            print(f"| {name} | {what} | {own:.4f} | {label} | {other:.4f} | {own / other:.2f} |")


if __name__ == "__main__":
    main()
