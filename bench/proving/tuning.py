"""`ferro-learn tune` on one 100 s bag, scored on the true robot along another route.

    python -m bench.proving.tuning [--seeds 100 101] [--gazebo jackal/velocity] [--rank]

With `--rank`, ten settings are driven on the twin and on the true robot, and their orders compared.
"""

from __future__ import annotations

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import spearmanr

from bench.product import Product, write_robot_file
from bench.proving.classic import classic
from bench.proving.gazebo import trials
from bench.proving.gazebo.install import install
from bench.proving.gazebo.simulation import drive_in_gazebo
from bench.proving.recordings import record
from bench.proving.table import line
from bench.trials import FIRST_SCORING_SEED
from ferro_learn_ros.core.robot_file import load_settings
from ferro_learn_ros.sim import Course, Run, Scene, drive, wander

BAG_SECONDS, ROUTE_SECONDS = 100.0, 30.0
TEN = ("--set", "control.bandwidth=2,3,4.5,6.5,10", "--set", "control.smoothing=1,4")
Subject = tuple[Path, Path, Callable[[Path], tuple[float, Run[Any]]]]
"""A bag, its robot file, and what drives the true robot with any file and gives the error."""


def randomised(product: Product, seed: int) -> Subject:
    recorded = record(seed, BAG_SECONDS)
    sample = recorded.sample
    course = sample.course(ROUTE_SECONDS, seed + 1000, payload=True)

    def run(file: Path) -> tuple[float, Run[Any]]:
        rate = product.start(file)
        driven = drive(product, sample.robot, course, sample.sensors, seed=seed + 1, rate=rate)
        return driven.rms, driven

    return *recorded.files(), run


def in_gazebo(product: Product, name: str, folder: Path) -> Subject:
    install()
    trial = trials.GazeboTrial(name, "payload")
    robot, sensors = trial.robot, trial.sensors
    pace = min(1.0, (robot.eight[1] / 0.8) ** 0.5)
    course = Course(wander(robot, BAG_SECONDS, pace=pace), Scene(friction=1.0))
    controller = classic(robot, replace(sensors, pose_xy=(0.0, 0.0)), trials.tuned_gains(name))
    bag = trials.bag_of(drive_in_gazebo(controller, robot, course, sensors), robot, folder / "bag")

    def run(file: Path) -> tuple[float, Run[Any]]:
        driven = trial.run(product, file)
        return trial.error(driven), driven

    return bag, trials.robot_file(product, name), run


def roughness(run: Run[Any]) -> float:
    commands = [each.command for each in run.decisions if each.command is not None]
    return float(np.sqrt(np.mean(np.diff(commands, axis=0) ** 2)))


def measure(product: Product, subject: Subject, folder: Path, options: list[str]) -> list[str]:
    (bag, file, run), started = subject, product.cpu_seconds()
    status, result = product.command(
        "tune", bag, "--robot", file, "--out", folder / "out", *options
    )
    cells = [f"{product.cpu_seconds() - started:.0f}", f"{result.get('twin_error') or np.nan:.0%}"]
    if status:
        return [
            *cells,
            *(each["code"] for each in result["findings"] if each["severity"] == "error"),
        ]
    (before, old), (after, new) = run(file), run(Path(result["robot"]))
    cells += [f"{1e3 * before:.1f}", f"{1e3 * after:.1f}", f"{after / before:.2f}"]
    cells += [f"{roughness(new) / roughness(old):.2f}"]
    if TEN[0] in options:
        model = {"control.model": result["model"]}
        files = (load_settings(file, model | each["set"]) for each in result["comparison"])
        true = [run(write_robot_file(each, folder / "trial.yaml"))[0] for each in files]
        twin = [each["tracking"] or np.inf for each in result["comparison"]]
        cells.append(f"{spearmanr(twin, true).statistic:.2f}")
    chosen = (f"{k}={v}" for k, v in result["changes"].items() if k != "control.model")
    return [*cells, *[""] * (TEN[0] not in options), " ".join(chosen)]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    seeds = range(FIRST_SCORING_SEED, FIRST_SCORING_SEED + 20)
    parser.add_argument("--seeds", nargs="*", type=int, default=seeds, help="of randomised robots")
    parser.add_argument("--gazebo", nargs="+", choices=trials.ROBOTS, default=[])
    parser.add_argument("--trials", help="by default as `tune` has it")
    parser.add_argument("--out", type=Path, help="keep each robot's report in this folder")
    parser.add_argument("--rank", action="store_true")
    args, product = parser.parse_args(), Product()
    options = list(TEN) if args.rank else ["--trials", args.trials] * bool(args.trials)
    header = ("Robot", "CPU s", "Twin's error", "Before, mm", "After, mm", "Ratio", "Roughness")
    print(line(*header, "Rank correlation", "Chosen"), line(*["---"] * (len(header) + 2)), sep="\n")
    for name in (*args.seeds, *args.gazebo):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(args.out or scratch, str(name))
            folder.mkdir(parents=True)
            random = isinstance(name, int)
            subject = randomised(product, name) if random else in_gazebo(product, name, folder)
            print(line(str(name), *measure(product, subject, folder, options)), flush=True)


if __name__ == "__main__":
    main()
