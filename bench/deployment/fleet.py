"""A simulated fleet in which five robots wear: who is flagged, what it costs, and the same on Dask.

    python -m bench.deployment.fleet [FOLDER] [--robots 100] [--days 5] [--seed 100] [--dask ROBOTS]

FOLDER keeps the logs, the fits and the pages. The cluster listens on 127.0.0.1 only.
"""

from __future__ import annotations

import argparse
import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from bench.trials import FIRST_SCORING_SEED, print_table
from ferro_learn_ros.core.messages import Joints
from ferro_learn_ros.core.robot_file import dump_settings
from ferro_learn_ros.logs.bag_writer import BagWriter
from ferro_learn_ros.sim import ROBOTS, Payload, Robot, Scene, Sensors, Simulation, Wear

NOMINAL = ROBOTS["differential"]
RATE, SECONDS, HOLD = 20, 6, 1.2  # Hz; s of a log; s for which a request is held
SENSORS = Sensors(joint_rate=RATE, imu_rate=RATE, pose_rate=10)
SETTINGS = NOMINAL.settings({"control.rate": RATE})
FIRST_DAY, DAY = 1.8e9, 86400.0
WHEEL_GAIN = 0.15  # N·m per rad/s, of the loops that drive the wheels


def wheels(*which: int, **loss: float) -> tuple[Wear, ...]:
    return tuple(Wear(-2.0, 1.0, wheel, **loss) for wheel in which)


FAULTS = {
    "Both tyres lose 4%": lambda r, s: replace(r, wear=wheels(0, 1, radius=0.04 * s)),
    "Both tyres lose 6%": lambda r, s: replace(r, wear=wheels(0, 1, radius=0.06 * s)),
    "The left tyre loses 8%": lambda r, s: replace(r, wear=wheels(0, radius=0.08 * s)),
    "The bearings gain 0.4 N·m": lambda r, s: replace(r, wear=wheels(0, 1, friction=0.4 * s)),
    "The gears drag five times as much": lambda r, s: replace(
        r, joint_damping=r.joint_damping * (1 + 4 * s)
    ),
}
"""Each takes a robot, and how far the fault has come: 0 on the first day and 1 on the last."""


def built(rng: np.random.Generator) -> Robot:
    """Return one robot off the line."""
    spreads = {
        "mass": 0.03,
        "wheel_radius": 0.005,
        "wheel_separation": 0.005,
        "joint_damping": 0.15,
        "joint_friction": 0.2,
    }
    return replace(
        NOMINAL, **{n: getattr(NOMINAL, n) * rng.lognormal(0, s) for n, s in spreads.items()}
    )


def record(path: Path, robot: Robot, start: float, rng: np.random.Generator) -> None:
    """Drive at random, with the day's load and on the day's floor."""
    load = Payload(0.0, rng.uniform(0, 0.3) * robot.mass)
    scene = Scene(friction=rng.uniform(0.5, 0.9), events=(load,))
    simulation = Simulation(robot, scene, SENSORS, seed=int(rng.integers(2**31)), start=start)
    holds = int(SECONDS / HOLD) + 1
    speeds = rng.uniform(0.1, 0.5, holds) + 0.6 * (np.arange(holds) % 2)
    turns = rng.uniform(-1.2, 1.2, holds) * NOMINAL.wheel_separation / 2
    requests = np.column_stack([speeds - turns, speeds + turns]) / NOMINAL.wheel_radius
    with BagWriter(path, SETTINGS) as bag:
        for tick in range(1, SECONDS * RATE + 1):
            for message in simulation.advance(start + tick / RATE):
                bag.write(message, simulation.time)
                if isinstance(message, Joints):
                    lack = requests[int(tick / RATE / HOLD)] - message.velocity
                    simulation.command(WHEEL_GAIN * lack)


def simulate(folder: Path, count: int, days: int, seed: int) -> dict[str, str]:
    """Write the logs, unless they are there, and return each wearing robot's fault."""
    chosen = np.random.default_rng(seed).choice(count, len(FAULTS), replace=False)
    faults = {f"robot_{number}": fault for number, fault in zip(chosen, FAULTS, strict=True)}
    for number in range(count):
        rng, name = np.random.default_rng([seed, number]), f"robot_{number}"
        if (folder / name).exists():
            continue
        (folder / name).mkdir(parents=True)
        robot = built(rng)
        for day in range(days):
            share = day / (days - 1) if days > 1 else 1.0
            today = FAULTS[faults[name]](robot, share) if name in faults else robot
            start = FIRST_DAY + DAY * (day + rng.uniform(0, 0.3))
            record(folder / name / f"day_{day}", today, start, rng)
    return faults


def link_first(root: Path, name: str, count: int) -> None:
    """Make a smaller fleet of the first robots."""
    (root / name).mkdir(exist_ok=True)
    for number in range(count):
        if not (link := root / name / f"robot_{number}").exists():
            link.symlink_to(root / "logs" / link.name)


def start_fleet(root: Path, logs: str, out: str, *options: str) -> subprocess.Popen[bytes]:
    command = ["ferro-learn", "fleet", logs, "--robot", "robot.yaml", "--out", out, "--json"]
    with (root / f"{out}.json").open("w") as output:
        return subprocess.Popen([*command, *options], cwd=root, stdout=output)


def timed(root: Path, logs: str, out: str) -> tuple[dict, resource.struct_rusage]:
    usage = os.wait4(start_fleet(root, logs, out).pid, 0)[2]
    return json.loads((root / f"{out}.json").read_text()), usage


def on_dask(root: Path, logs: str, out: str, kill_after: int) -> dict:
    """Run on a real scheduler and two workers, one of which is killed in the midst of a job."""
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "scheduler.json")
        shared = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        shared += ["--scheduler-file", str(file)]
        worker = ["worker", "--nthreads", "1", "--no-nanny", "--local-directory", scratch]
        processes = [
            subprocess.Popen(["dask", *role, *shared], stderr=subprocess.DEVNULL)
            for role in (["scheduler", "--port", "0"], worker, worker)
        ]
        try:
            while not (file.exists() and file.read_text().endswith("}")):
                time.sleep(0.2)
            address = json.loads(file.read_text())["address"]
            client = start_fleet(root, logs, out, "--scheduler", address)
            while len(list((root / out).glob("fits/*/[!.]*"))) < kill_after:
                time.sleep(1.0)
            processes[-1].send_signal(signal.SIGKILL)
            client.wait()
        finally:
            for each in processes:
                each.kill()
                each.wait()
    return json.loads((root / f"{out}.json").read_text())


def findings_of(result: dict) -> dict:
    """Leave out what names the run's own folder."""
    return {
        name: (robot["flags"], [{**fit, "model": None} for fit in robot["fits"]])
        for name, robot in result["robots"].items()
    }


def measure(root: Path, options: argparse.Namespace) -> None:
    faults = simulate(root / "logs", options.robots, options.days, options.seed)
    (root / "robot.yaml").write_text(dump_settings(SETTINGS))
    link_first(root, "tenth", options.robots // 10)

    costs = []
    for logs in ["tenth"] * 2 * (options.robots >= 10) + ["logs"] * 2:
        result, usage = timed(root, logs, f"{logs}_out")
        seconds, memory = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
        costs.append(
            [len(result["robots"]), result["jobs"]["run"], f"{seconds:.1f}", round(memory)]
        )
    rows = [
        [
            faults.get(name, "None: a false alarm"),
            "; ".join(f"`{f['parameter']}` {f['kind']}" for f in result["robots"][name]["flags"])
            or "Missed",
        ]
        for name in dict.fromkeys([*faults, *result["flagged"]])
    ]
    rows.append([f"None: {options.robots - len(rows)} robots", "None"])
    title = f"{options.robots} robots, with {len(result['findings'])} logs that failed:"
    print_table(title, ["Fault, by the last day", "Flags"], rows)
    header = ["Robots", "Logs fitted", "CPU s", "Memory, MB"]
    print_table("The cost of a first run, and of a rerun:", header, costs)
    if options.dask:
        link_first(root, "part", options.dask)
        result = timed(root, "part", "logs_out")[0]
        remote = on_dask(root, "part", "dask_out", kill_after=options.dask * options.days // 3)
        same = findings_of(remote) == findings_of(result)
        print(
            f"Dask fitted {remote['jobs']['run']} logs again, with two workers, of which one "
            f"was killed. The results were {'exactly the same' if same else 'DIFFERENT'}."
        )
        sys.exit(not same)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--robots", type=int, default=100)
    parser.add_argument("--days", type=int, default=5)
    parser.add_argument("--seed", type=int, default=FIRST_SCORING_SEED)
    parser.add_argument("--dask", type=int, default=0, help="How many robots to fit again on Dask.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        measure((options.folder or Path(scratch)).absolute(), options)


if __name__ == "__main__":
    main()
