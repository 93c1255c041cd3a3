"""A real Husky on five terrains (BorealTC): the effective separation, and being stuck.

Its wheels report at 6.5 Hz, with no torque. Thresholds were chosen while looking at the runs in
DEVELOPMENT; all others are scored apart.
"""

from __future__ import annotations

import argparse
import math
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench.cache import DATA
from bench.trials import print_table
from ferro_learn_ros.calibrate.sensors.fit import SensorProblem
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.logs import open_log
from ferro_learn_ros.runtime import Imu, Joints, Loop
from ferro_learn_ros.runtime.adapter import Adapter
from ferro_learn_ros.workflows.robot.raw_signals import RawReadings, signals_of

WHEELS = ("front_left", "rear_left", "front_right", "rear_right")
HUSKY = Settings(
    robot={
        "drive": "skid_steer",
        "left_wheel_names": WHEELS[:2],
        "right_wheel_names": WHEELS[2:],
        "wheel_radius": 0.165,
        "wheel_separation": 0.57,
        "wheelbase": 0.512,
        "joint_velocity_unit": "m/s",
    },
    columns={
        "wheel_velocity": ("velL", "velR"),
        "gyro": ("wx", "wy", "wz"),
        "accel": ("ax", "ay", "az"),
    },
)
MEASURED = {"asphalt": 0.88, "flooring": 0.80, "ice": 0.80, "sandy_loam": 0.97}  # m
STUCK = {  # s
    "snow/04": (4.3, 21.8),
    "snow/05": (4.7, 41.9),
    "snow/06": (13.4, 48.7),
    "snow/13": (54.1, 70.5),
    "snow/14": (2.0, 18.0),
    "snow/21": (0.2, 32.4),
    "asphalt/05": (50.7, 73.0),
}
DEVELOPMENT = (
    *("snow/00", "snow/04", "snow/05", "snow/09", "snow/13"),
    *("asphalt/05", "asphalt/06", "flooring/00", "flooring/04", "ice/00", "sandy_loam/04"),
)
DRIVING = 0.02  # m/s of either side


@dataclass
class Result:
    """What one run showed."""

    name: str
    seconds: Counter[str]
    folder: Path
    online: float | None
    """The separation at the end of the run, if identified."""


def replay(folder: Path) -> Result:
    name = f"{folder.parent.name}/{folder.name}"
    imu, wheels = (
        np.loadtxt(folder / file, delimiter=",", skiprows=1) for file in ("imu.csv", "wheels.csv")
    )
    loop, adapter = Loop(HUSKY, adapt_inline=False), Adapter(HUSKY)
    start, end = STUCK.get(name, (0.0, 0.0))
    seconds: Counter[str] = Counter()
    last = wheels[0, 0]
    batches = np.split(imu, np.searchsorted(imu[:, 0], wheels[:, 0]))
    for (time, _, _, left, right), batch in zip(wheels, batches, strict=False):
        for row in batch:
            loop.observe(Imu(row[0], row[1:4], row[4:]))
        loop.observe(Joints(time, WHEELS, velocity=[left, left, right, right]))
        decision = loop.tick(time)
        loop.observe(adapter.update(loop.drain_samples()))
        if max(abs(left), abs(right)) > DRIVING:
            kind = "listed" if start < time <= end else "other"
            for key in (kind, f"{kind} {decision.regime}", *["fault"] * bool(decision.faults)):
                seconds[key] += time - last
        last = time
    separation = decision.parameters["wheel_separation"]
    return Result(name, seconds, folder, separation.value if separation.identified else None)


def pooled_separation(results: list[Result]) -> float:
    """Fit one separation to all these runs, as `ferro-learn fit` does."""
    readings, start = [], 0.0
    for result in results:
        readings.append(
            RawReadings.of(log := open_log(result.folder, HUSKY), HUSKY, start, math.inf)
        )
        start += log.duration
    return SensorProblem(signals_of(readings), HUSKY).solve().values["wheel_separation"]


def report_separation(results: list[Result]) -> None:
    rows = []
    for terrain, measured in MEASURED.items():
        runs = [each for each in results if each.name.startswith(terrain)]
        fitted = pooled_separation(runs)
        online = " ".join(f"{each.online:.2f}" for each in runs if each.online)
        rows.append([terrain, measured, f"{fitted:.3f}", f"{fitted / measured - 1:+.1%}", online])
    header = ["Terrain", "Measured", "Fitted to its runs", "Error", "Online, at each run's end"]
    print_table("Effective separation, m.", header, rows)


def report_regimes(results: list[Result]) -> None:
    groups = {
        "development": [each for each in results if each.name in DEVELOPMENT],
        "held out": [each for each in results if each.name not in DEVELOPMENT],
        "all": results,
    }
    rows = []
    for name, runs in groups.items():
        total = sum((each.seconds for each in runs), Counter())
        if listed := total["listed"]:
            other = ("other stuck", "other slip", "other contact", "other airborne", "fault")
            found = f"{total['listed stuck'] / listed:.1%} of {listed:.0f} s"
            shares = [f"{total[key] / total['other']:.1%}" for key in other]
            rows.append([name, found, f"{total['other']:.0f} s", *shares])
    header = ["Runs", "Stuck time found", "Other driving", "Called stuck", "Slip", "Contact"]
    print_table("Regimes.", [*header, "Airborne", "Sensor fault"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default=DATA)
    parser.add_argument("--development", action="store_true", help="only those runs")
    parser.add_argument("--jobs", type=int, default=1, help="processes to run at once")
    args = parser.parse_args()
    root = Path(args.data) / "borealtc"
    folders = [root / n for n in DEVELOPMENT] if args.development else sorted(root.glob("*/*"))
    if not root.is_dir():
        parser.error(f"{root} is missing; give --data")
    with ProcessPoolExecutor(args.jobs) as pool:
        results = list(pool.map(replay, folders))
    report_separation(results)
    report_regimes(results)


if __name__ == "__main__":
    main()
