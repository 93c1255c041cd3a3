"""The movement primitive beside the movement_primitives package, and docking taught once.

The first part needs `pip install movement_primitives pytransform3d`.
"""

from __future__ import annotations

import argparse
import math
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench.trials import FIRST_SCORING_SEED, median_and_worst, print_table, tally
from ferro_learn_ros.core.messages import Array, Message, Pose
from ferro_learn_ros.core.physics import wrap
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.logs.bag_writer import BagWriter
from ferro_learn_ros.runtime import Decision, Loop, RunSkill, Twist
from ferro_learn_ros.sim import BASES, ROBOTS, Payload, Robot, Scene, Simulation
from ferro_learn_ros.skills import Dmp
from ferro_learn_ros.skills.path_warping import moved
from ferro_learn_ros.workflows.robot.demonstration import read_demonstration
from ferro_learn_ros.workflows.robot.teach import file_for, teach

EVERY_ROBOT = ROBOTS | BASES
MOTIONS = {
    "reach": lambda s: [3 * s**2 - 2 * s**3, 0.5 * np.sin(np.pi * s / 2) ** 2],
    "loop": lambda s: [s + 0.3 * np.sin(2 * np.pi * s), 0.3 * (1 - np.cos(2 * np.pi * s)) + s / 5],
    "scribble": lambda s: [s + 0.2 * np.sin(50 * s), 0.5 * s + 0.2 * np.sin(70 * s)],
}
DURATION, DT = 4.0, 0.01
GOALS, PEER_GOALS = 1000, 10
"""The peer gets only the first few, which can flatter its worst miss but not harm it."""
JOYSTICK = [(0.5, 0, 0), (1.3, 0.5, 0), (2.0, 0.5, 0.4), (0.7, 0, 0), (2.0, -0.4, 0.35)]
JOYSTICK += [(2.0, -0.25, 0), (2.0, 0, 0)]
"""s, m/s and rad/s: forwards and left, then backwards round into the dock, slowly at the end."""
PAYLOAD = 0.5
"""Of the robot's mass. The demonstration is driven without it."""
SPREAD, CAR_SPREAD = np.array([0.75, 0.75, math.pi]), np.array([0.4, 0.4, 0.3])
"""m and rad, either way from where the demonstration began."""
WITHIN = 0.02, math.radians(2)
ORIGIN = np.zeros(3)


class Peer:
    """The package's DMP with as many weights, on its compiled path, behind our interface."""

    def __init__(self, times: Array, positions: Array, step: str, int_dt: float) -> None:
        from movement_primitives.dmp import DMP

        self.dmp = DMP(positions.shape[1], DURATION, DT, n_weights_per_dim=100, int_dt=int_dt)
        self.dmp.imitate(times, positions)
        self.step = step
        self.start, self.goal = positions[0], positions[-1]

    def rollout(self, goal: Array | None = None) -> tuple[Array, Array]:
        self.dmp.configure(start_y=self.start, goal_y=self.goal if goal is None else goal)
        return self.dmp.open_loop(step_function=self.step)


def shape(motion: Callable[[Array], list[Array]], times: Array) -> Array:
    """Return a motion from rest to rest, as the peer assumes."""
    return np.column_stack(motion(np.sin(np.pi / 2 * times / DURATION) ** 2))


def cpu_ms(job: Callable[[], object], count: int = 9) -> float:
    def once() -> float:
        started = time.thread_time()
        job()
        return time.thread_time() - started

    return 1e3 * float(np.median([once() for _ in range(count)]))


def primitives() -> None:
    times, rows = np.linspace(0, DURATION, 401), []
    fitters = {
        "ours": Dmp.fit,
        "movement_primitives, RK4": lambda *shown: Peer(*shown, "rk4-cython", DT / 10),
        "movement_primitives, Euler": lambda *shown: Peer(*shown, "euler-cython", DT),
    }
    for name, motion in MOTIONS.items():
        shown = shape(motion, times)
        for label, fit in fitters.items():
            skill, rng = fit(times, shown), np.random.default_rng(FIRST_SCORING_SEED)
            goals, (at, path) = rng.uniform(-5, 5, (GOALS, 2)), skill.rollout()
            error = np.linalg.norm(path - shape(motion, at), axis=1).max()
            row = [name, label, f"{100 * error / np.ptp(shown, axis=0).max():.2f}"]
            costs = cpu_ms(lambda fit=fit, shown=shown: fit(times, shown)), cpu_ms(skill.rollout)
            weights = skill.weights if label == "ours" else skill.dmp.forcing_term.weights_
            for scrambled in (False, True):
                misses = []
                for goal in goals[: GOALS if label == "ours" else PEER_GOALS]:
                    if scrambled:
                        weights[:] = rng.normal(0, 1000, weights.shape)
                    end = skill.rollout(goal=goal)[1][-1]
                    misses.append(math.dist(end, goal) / math.dist(shown[0], goal))
                row.append(f"{100 * max(misses):.2g}")
            rows.append([*row, *(f"{cost:.2f}" for cost in costs)])
    header = ["Motion", "", "Replay, %", "Miss, %", "Scrambled, %", "Fit, ms", "Rollout, ms"]
    print_table("Worst errors, and median CPU time", header, rows)


@dataclass
class Drive:
    """A fresh loop on a robot that the localiser finds at `start`."""

    robot: Robot
    settings: Settings
    scene: Scene
    seed: int
    start: Array

    def __post_init__(self) -> None:
        self.loop, self.heard = Loop(self.settings), []
        self.simulation = Simulation(self.robot, self.scene, seed=self.seed)
        self.loop.arm()

    def tick(self, request: Message | None = None) -> Decision:
        simulation = self.simulation
        for reading in simulation.advance(simulation.time + 1 / self.loop.rate):
            seen = Pose(reading.time, *self._placed(reading)) if type(reading) is Pose else reading
            self.heard.append((seen, simulation.time))
            self.loop.observe(seen)
        if request:
            self.loop.observe(request)
        decision = self.loop.tick(simulation.time)
        if decision.command is not None:
            simulation.command(decision.command)
        return decision

    @property
    def pose(self) -> Array:
        return self._placed(self.simulation.truth())

    def _placed(self, pose: Pose) -> Array:
        return moved(np.array([pose.x, pose.y, pose.yaw]), ORIGIN, self.start)


def teach_docking(robot: Robot, settings: Settings, folder: Path, seed: int) -> Array:
    """Drive in by joystick, record a bag, and teach from it. Return where the dock truly is."""
    drive, stick = Drive(robot, settings, Scene(), seed, ORIGIN), np.zeros(2)
    for seconds, *request in JOYSTICK:
        for _ in range(round(seconds * drive.loop.rate)):
            stick += (request - stick) * 0.05  # A thumb takes a fifth of a second.
            drive.tick(Twist(drive.simulation.time, *stick))
    with BagWriter(folder / "bag", settings) as bag:
        for heard in drive.heard:
            bag.write(*heard)
    shown = read_demonstration(folder / "bag", settings, math.inf)
    shown = shown.motion(0, math.inf, robot.wheel_separation / 2)
    file = file_for("dock", settings, replace=False)
    teach(shown, settings, file, relative=False).save(replace=False)
    return drive.pose


def dock(robot: Robot, settings: Settings, seed: int) -> tuple[Drive, Decision]:
    spread = CAR_SPREAD if robot.drive == "ackermann" else SPREAD
    start = np.random.default_rng(seed).uniform(-spread, spread)
    scene = Scene(events=(Payload(0.0, PAYLOAD * robot.mass),))
    drive = Drive(robot, settings, scene, seed, start)
    for _ in range(30):
        drive.tick()
    decision = drive.tick(RunSkill(drive.simulation.time, "dock"))
    while not decision.skill.ended:
        decision = drive.tick()
    for _ in range(50):  # It is judged where it comes to rest.
        drive.tick()
    return drive, decision


def docking(names: list[str], seeds: range) -> None:
    rows = []
    for name in names:
        robot, distances, turns, states, seconds = EVERY_ROBOT[name], [], [], [], []
        with tempfile.TemporaryDirectory() as folder:
            settings = robot.settings({"control.skills": folder})
            place = teach_docking(robot, settings, Path(folder), seeds.stop)
            for seed in seeds:
                drive, decision = dock(robot, settings, seed)
                states.append(decision.skill.state)
                if decision.skill.state != "refused":
                    distances.append(math.dist(drive.pose[:2], place[:2]))
                    turns.append(abs(wrap(drive.pose[2] - place[2])))
                    seconds.append(decision.time)
        good = [d < WITHIN[0] and t < WITHIN[1] for d, t in zip(distances, turns, strict=True)]
        errors = median_and_worst(distances, 100), median_and_worst(turns, 180 / math.pi)
        counts = states.count("refused"), states.count("failed")
        rows.append([name, tally(good), *errors, median_and_worst(seconds, 1), *counts])
    header = [
        "Robot",
        "Within 2 cm and 2°",
        "Error, cm",
        "Error, °",
        "Time, s",
        "Refused",
        "Failed",
    ]
    print_table("Docking from new starts, with a payload (median / worst):", header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["primitives", "docking"])
    parser.add_argument("--robots", nargs="+", choices=EVERY_ROBOT, default=list(EVERY_ROBOT))
    parser.add_argument("--seeds", type=int, default=10, help="how many starts")
    parser.add_argument("--first-seed", type=int, default=FIRST_SCORING_SEED)
    args = parser.parse_args()
    if args.part == "primitives":
        primitives()
    else:
        docking(args.robots, range(args.first_seed, args.first_seed + args.seeds))


if __name__ == "__main__":
    main()
