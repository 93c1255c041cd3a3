"""The goal policy in MuJoCo: trained from one log, then as the controller and as a warm start."""

from __future__ import annotations

import argparse
import math
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np

from bench.estimation.residuals import record
from bench.trials import FIRST_SCORING_SEED, print_table, tally
from ferro_learn_ros.control.mpc import Mpc
from ferro_learn_ros.control.policy import PolicyRunner
from ferro_learn_ros.core.physics import wrap
from ferro_learn_ros.runtime import Goal, Loop
from ferro_learn_ros.runtime.controllers import Controllers
from ferro_learn_ros.sim import BASES, ROBOTS, Course, Payload, Scene, Simulation, drive
from ferro_learn_ros.sim.courses import eight
from ferro_learn_ros.store.folder import load_robot_model, save_model
from ferro_learn_ros.workflows.robot.fit import fit

DRIVES = {name: {**ROBOTS, **BASES}[name] for name in ("differential", "skid_steer", "mecanum")}
NEAR, ALIGNED = 0.05, math.radians(5)
RADIUS, FAR = 3.0, 1.5  # m around the robot in which goals lie; and the nearest that is far
RESTING = 0.7  # s without motion that end a drive
GOALS_A_RUN = 5


@dataclass
class Drive:
    """How the drive to one goal ended."""

    distance: float
    heading: float
    seconds: float
    """Until it was within `NEAR` and `ALIGNED` for good."""
    fastest: float
    aside: float
    """m, the furthest from the straight line."""
    ticks: list[float]


def scenes(robot):
    """The log was made in the first alone."""
    return {
        "as logged": Scene(),
        "payload": Scene(events=(Payload(0.0, robot.mass / 2),)),
        "slippery": Scene(friction=0.3),
        "rough slope": Scene(roughness=0.0005, slope=0.03),
    }


def train(robot, folder: Path, seed: int) -> list[str]:
    settings = robot.settings()
    (loop := Loop(settings)).arm()
    run = drive(loop, robot, Course(eight(robot, 1.5, 1.5)), seed=seed)
    log = record(folder.with_name(f"{folder.name}_bag"), settings, run)
    started = time.process_time()
    result = fit([log], settings, learner="goal_policy", seed=seed)
    took = time.process_time() - started
    save_model(result.bundle, folder)
    reached = result.bundle.manifest.scores["goal_policy"]["reached"]
    return [f"{log.duration:.0f}", f"{took:.0f}", f"{reached:.0%}"]


def step_time(settings) -> str:
    base = load_robot_model(settings).base
    pilot, values = (
        PolicyRunner(base.vehicle, load_robot_model(settings).auxiliary.policy, settings),
        base.system.values(),
    )
    times = []
    for state in np.random.default_rng(0).normal(size=(5000, len(base.system.states))):
        started = time.thread_time()
        pilot.command(0.01, state, np.zeros(3), values)
        times.append(time.thread_time() - started)
    return "{:.0f} / {:.0f}".format(*1e6 * np.quantile(times, [0.5, 0.99]))


def run_goals(robot, settings, scene, seed: int, nearest: float) -> list[Drive]:
    """Drive to one goal after another, each until the robot rests or its time is up."""
    rng, simulation, drives = np.random.default_rng(seed), Simulation(robot, scene, seed=seed), []
    (loop := Loop(settings)).arm()
    for _ in range(GOALS_A_RUN):
        distance, truth = rng.uniform(nearest, RADIUS), simulation.truth()
        bearing, turn = truth.yaw + rng.uniform(-math.pi, math.pi, 2)
        x, y = truth.x + distance * math.cos(bearing), truth.y + distance * math.sin(bearing)
        loop.observe(Goal(simulation.time, x, y, turn))
        start = moved = away = simulation.time
        fastest, aside, ticks = 0.0, 0.0, []
        while (now := simulation.time) - start < 2 * distance + 10 and now - moved < RESTING:
            readings, started = simulation.advance(now + 0.01), time.thread_time()
            for reading in readings:
                loop.observe(reading)
            command = loop.tick(simulation.time).command
            ticks.append(time.thread_time() - started)
            if command is not None:
                simulation.command(command)
            truth = simulation.truth()
            miss, speed = math.hypot(truth.x - x, truth.y - y), math.hypot(truth.vx, truth.vy)
            heading, fastest = abs(wrap(truth.yaw - turn)), max(fastest, speed)
            across = (truth.y - y) * math.cos(bearing) - (truth.x - x) * math.sin(bearing)
            aside = max(aside, abs(across))
            moved = now if speed > 0.015 or abs(truth.yaw_rate) > 0.03 else moved
            away = now if miss > NEAR or heading > ALIGNED else away
        drives.append(Drive(miss, heading, away - start, fastest, aside, ticks))
    return drives


def row(drives: list[Drive]) -> list[str]:
    distances = np.array([each.distance for each in drives])
    headings = np.array([each.heading for each in drives])
    return [
        tally((distances < NEAR) & (headings < ALIGNED)),
        "{:.1f} / {:.1f}".format(*100 * np.quantile(distances, [0.5, 1])),
        "{:.1f} / {:.1f}".format(*np.degrees(np.quantile(headings, [0.5, 1]))),
        f"{np.mean([each.seconds for each in drives]):.2f}",
        f"{max(each.fastest for each in drives):.2f}",
        f"{max(each.aside for each in drives):.2f}",
        f"{1e3 * np.median(np.concatenate([each.ticks for each in drives])):.2f}",
        f"{1e3 * np.median([each.ticks[0] for each in drives]):.1f}",
    ]


def measure(name: str, folder: Path, args: argparse.Namespace) -> None:
    robot, model, seeds = DRIVES[name], folder / name, range(args.seed, args.seed + args.runs)
    alone = robot.settings({"control.model": str(model), "control.controller": "policy"})
    if not model.exists():
        header = ["Log, s", "Fit, CPU s", "Held-out goals in the model", "Step, µs: median / p99"]
        trained = [*train(robot, model, args.seed), step_time(alone)]
        print_table(f"Training for `{name}`:", header, [trained])

    def goals(settings, scene, nearest=0.0, first=0):
        return [d for s in seeds for d in run_goals(robot, settings, scene, first + s, nearest)]

    rows = []
    if "policy" in args.cases:
        for i, (label, scene) in enumerate(scenes(robot).items()):
            rows.append([f"Policy, {label}", *row(goals(alone, scene, first=1000 * i))])
    if "warm_start" in args.cases:
        warm = robot.settings({"control.model": str(model)})
        with mock.patch.object(Controllers, "_roll_out"):
            rows.append(["MPC, from the planned route", *row(goals(warm, Scene(), FAR))])
        with mock.patch.object(Mpc, "start_from"):
            rows.append(["MPC, from the policy's route", *row(goals(warm, Scene(), FAR))])
        rows.append(["MPC, from its route and torques", *row(goals(warm, Scene(), FAR))])
    header = ["Case", "Within 5 cm and 5°", "Miss, cm", "Miss, °", "Mean time, s", "Top speed, m/s"]
    header += ["Furthest off the straight line, m", "Tick, ms", "First tick, ms"]
    print_table(f"Goals of `{name}` (median / worst):", header, rows)


def main() -> None:
    parser, cases = argparse.ArgumentParser(description=__doc__), ["policy", "warm_start"]
    parser.add_argument("--robots", nargs="+", choices=DRIVES, default=list(DRIVES))
    parser.add_argument("--cases", nargs="*", choices=cases, default=cases)
    parser.add_argument("--runs", type=int, default=5, help=f"of {GOALS_A_RUN} goals, in each case")
    parser.add_argument("--seed", type=int, default=FIRST_SCORING_SEED)
    parser.add_argument("--models", type=Path, help="a folder in which to keep and reuse them")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in args.robots:
            measure(name, args.models or Path(folder), args)


if __name__ == "__main__":
    main()
