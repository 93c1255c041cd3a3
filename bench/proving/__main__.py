"""The proving ground: one table, of Gazebo, randomised robots and real logs.

    python -m bench.proving [--parts gazebo] [--only jackal/torque/ice] [--against OTHER_CHECKOUT]

A row is kept on disk, and measured again only when the code that it measures has changed.
"""

from __future__ import annotations

import argparse
import itertools
import math
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from bench.cache import DATA, REPOSITORY, cached
from bench.estimation import real_odometry
from bench.product import Product
from bench.proving import random_robots
from bench.proving.gazebo import trials
from bench.proving.gazebo.install import install
from bench.proving.table import EQUAL_BELOW, HEADER, Row, line, summary
from bench.real_logs import direct_fit
from bench.trials import FIRST_SCORING_SEED

PARTS = ("gazebo", "goals", "random", "fits", "logs")


def chosen(name: str, only: Sequence[str]) -> bool:
    return not only or any(part in name for part in only)


def gazebo_robots() -> list[str]:
    """Install Gazebo, and return the robots whose models are here."""
    install()
    present = [name for name, robot in trials.ROBOTS.items() if robot.file.exists()]
    if len(present) < len(trials.ROBOTS):
        print(f"The makers' models are not in {DATA / 'robots'}; left out.", file=sys.stderr)
    return present


def gazebo_rows(products: Sequence[Product], only: Sequence[str]) -> Iterator[Row]:
    rows = []
    for case in itertools.product(gazebo_robots(), trials.COURSES, trials.SENSORS):
        if chosen(name := "/".join(case), only):
            trial = trials.GazeboTrial(*case)
            errors, stops = zip(*map(trial.product_error, products), strict=True)
            ours, baseline = [1e3 * each for each in errors], 1e3 * trial.classic_error()
            rows.append(Row(name, "Tracking, mm", ours, baseline, EQUAL_BELOW, stops[0]))
            yield rows[-1]
    for interface in ("torque", "velocity"):
        yield from summary(f"gazebo/{interface}", [r for r in rows if interface in r.case])
    yield from summary("gazebo", rows)


def goal_rows(products: Sequence[Product], only: Sequence[str]) -> Iterator[Row]:
    for robot in gazebo_robots():
        if chosen(name := f"{robot}/goal", only):
            ends = [trials.GazeboTrial(robot).at_goal(product) for product in products]
            note = f"{1e3 * ends[0][0]:.0f} mm off, at {1e3 * ends[0][2]:.0f} mm/s"
            yield Row(name, "Heading at rest, °", [math.degrees(end[1]) for end in ends], note=note)


def log_rows() -> Iterator[Row]:
    """Score this checkout alone, beside plain wheel-and-gyro odometry and a direct fit."""
    if not DATA.is_dir():
        print(f"The real logs are not in {DATA}; left out.", file=sys.stderr)
        return
    version = Product().version
    for log, ours, plain in cached(f"odometry {version}", real_odometry.rows):
        yield Row(log, "Odometry over 5 s, m", [ours], plain, note="Plain wheels and gyro")
    for log, what, ours, direct in cached(f"direct fit {version}", direct_fit.rows):
        yield Row(log, what.capitalize(), [ours], direct, note="A direct least-squares fit")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--only", nargs="+", default=[], help="parts of Gazebo's rows' names")
    parser.add_argument("--robots", type=int, default=20, help="how many randomised ones")
    parser.add_argument("--first-seed", type=int, default=FIRST_SCORING_SEED)
    parser.add_argument("--tree", type=Path, default=REPOSITORY, help="the checkout to measure")
    parser.add_argument("--against", type=Path, help="another checkout, to measure beside it")
    parser.add_argument("--tune", type=int, metavar="TRIALS", help="search the classic's gains on")
    args = parser.parse_args()
    if args.tune:
        for robot in gazebo_robots():
            if chosen(robot, args.only):
                trials.tune_classic(robot, args.tune)
        return
    products = [Product(tree) for tree in (args.tree, args.against) if tree]
    seeds = range(args.first_seed, args.first_seed + args.robots)
    parts = {
        "gazebo": lambda: gazebo_rows(products, args.only),
        "goals": lambda: goal_rows(products, args.only),
        "random": lambda: random_robots.tracking_rows(products, seeds),
        "fits": lambda: random_robots.fit_rows(products, seeds),
        "logs": log_rows,
    }
    print(line(*HEADER), line(*["---"] * len(HEADER)), sep="\n")
    for part in args.parts:
        for row in parts[part]():
            print(row, flush=True)


if __name__ == "__main__":
    main()
