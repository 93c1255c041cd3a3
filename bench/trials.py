"""What the simulated benchmarks share: options, drivers, the meaning of slip, and tables."""

from __future__ import annotations

import argparse
import itertools
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import yaml

from bench.baselines.classic import Classic, tuned_gains
from ferro_learn_ros.core.messages import Array, Message
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.runtime import Decision, Loop
from ferro_learn_ros.sim import ROBOTS, Course, Robot, Run, Sensors, Truth, drive

FIRST_SCORING_SEED = 100  # all tuning uses seeds below 10
SLIDING = 0.1  # m/s; about ten times the creep of a tyre that grips
SLIP_DEFINITION = (
    f"A wheel truly slips while it bears load and its contact patch slides more than {SLIDING} m/s "
    "faster than turning explains. Turning explains |yaw rate| × wheelbase on a skid steer, "
    "and nothing on a differential drive."
)


@dataclass(frozen=True)
class Trial:
    """One run of one case."""

    robot_name: str
    case: str
    seed: int
    overrides: dict[str, Any]
    pose: bool = True
    shadow: bool = False
    """The classic controller drives, and the loop only watches."""

    @property
    def robot(self) -> Robot:
        return ROBOTS[self.robot_name]

    @property
    def sensors(self) -> Sensors:
        return Sensors() if self.pose else Sensors(pose_rate=0)

    def settings(self, overrides: dict[str, Any] | None = None) -> Settings:
        no_pose = {} if self.pose else {"topics.pose": ""}
        return self.robot.settings({**no_pose, **self.overrides, **(overrides or {})})

    def classic(self) -> Classic:
        return Classic(self.robot.settings(), tuned_gains(self.robot_name, self.pose))

    def drive(self, controller: Any, course: Course, **options: Any) -> Run[Any]:
        return drive(controller, self.robot, course, self.sensors, seed=self.seed, **options)

    def run(self, course: Course) -> Run[Decision]:
        """Run a fresh loop over the course."""
        loop = Loop(self.settings())
        if self.shadow:
            return self.drive(_Watching(loop, self.classic()), course)
        loop.arm()
        return self.drive(loop, course, rate=loop.rate)


@dataclass
class _Watching:
    loop: Loop
    driver: Classic

    def observe(self, message: Message) -> None:
        self.loop.observe(message)
        self.driver.observe(message)

    def tick(self, now: float) -> Decision:
        return replace(self.loop.tick(now), command=self.driver.tick(now).command)


def options(description: str, cases: Iterable[str], seeds: int) -> argparse.ArgumentParser:
    """Return a parser with the options that choose a subset."""
    cases = list(cases)
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--robots", nargs="+", choices=ROBOTS, default=list(ROBOTS))
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases)
    parser.add_argument("--seeds", type=int, default=seeds, help="how many")
    parser.add_argument("--first-seed", type=int, default=FIRST_SCORING_SEED)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--jobs", type=int, default=1, help="processes to run at once")
    return parser


def run_trials(
    measure: Callable[[Trial], Any], args: argparse.Namespace, cases: Iterable[str], **fields: Any
) -> dict[tuple[str, str], list[Any]]:
    """Measure the chosen ones of `cases`. Return each seed's result, by robot and case."""
    overrides = {key: yaml.safe_load(text) for key, text in (s.split("=", 1) for s in args.set)}
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    chosen = [case for case in cases if case in args.cases]
    trials = [
        Trial(robot, case, seed, overrides, **fields)
        for robot, case, seed in itertools.product(args.robots, chosen, seeds)
    ]
    results: dict[tuple[str, str], list[Any]] = {}
    with ProcessPoolExecutor(args.jobs) as pool:
        for trial, result in zip(trials, pool.map(measure, trials), strict=True):
            results.setdefault((trial.robot_name, trial.case), []).append(result)
    return results


def true_parameters(robot: Robot, truth: Truth) -> dict[str, float]:
    """Return the parameters that have one true value. A skid steer's separation has none."""
    values = {
        "mass": truth.mass,
        "yaw_inertia": truth.yaw_inertia,
        "friction": float(truth.friction.mean()),
        "wheel_radius": float(truth.wheel_radius.mean()),
        "joint_damping": robot.joint_damping,
        "joint_friction": robot.joint_friction,
        "rolling_resistance": 0.0,
    }
    if robot.drive == "differential":
        values["wheel_separation"] = robot.wheel_separation
    return values


def truly_slipping(robot: Robot, run: Run[Any]) -> Array:
    """Return whether any wheel slips at each tick, by `SLIP_DEFINITION`."""
    scrub = np.abs(run.true("yaw_rate")) * (robot.wheelbase if robot.drive == "skid_steer" else 0)
    sliding = np.hypot(run.true("slip"), run.true("side_slip")) - scrub[:, None]
    return ((sliding > SLIDING) & (run.true("load") > 0)).any(axis=1)


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print a Markdown table, if it has rows."""
    if rows := list(rows):
        print(f"{title}\n")
        for row in (header, ["---"] * len(header), *rows):
            print("| " + " | ".join(map(str, row)) + " |")
        print(flush=True)


def median_and_worst(values: Sequence[float], scale: float, digits: int = 1) -> str:
    if not values:
        return "-"
    return f"{scale * np.median(values):.{digits}f} / {scale * max(values):.{digits}f}"


def tally(flags: Iterable[bool]) -> str:
    flags = list(flags)
    return f"{sum(flags)} of {len(flags)}"
