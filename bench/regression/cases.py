"""Runs the regression set's cases on whichever `ferro_learn_ros` is on the path.

It uses public names alone, and nothing from `bench`, so that it can measure any release. A case
gives each value with the half-width of its 95% interval, or with None where it is a word or a flag.
"""

from __future__ import annotations

import hashlib
import io
import json
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import numpy as np

from ferro_learn_ros.runtime import Loop
from ferro_learn_ros.sim import BASES, COURSES, ROBOTS, drive

Values = dict[str, tuple[Any, float | None]]

DRIVES = (
    *((robot, course) for robot in ROBOTS for course in ("payload", "tight_ice")),
    *(("skid_steer", course) for course in ("eight", "ice", "stop_go_ice", "rough")),
    *((robot, "payload") for robot in BASES),
)
ERROR_SPREAD = 0.2  # the share by which an error varies from seed to seed
TIME_SHARE_SPREAD = 0.03

_HUSKY = """
preset: husky
robot: {joint_velocity_unit: m/s}
columns: {gyro: [wx, wy, wz], accel: [ax, ay, az], wheel_velocity: [velL, velR]}
"""
_OPTIODOM = """
robot: {drive: differential, left_wheel_names: [left], right_wheel_names: [right],
        wheel_radius: 0.042, wheel_separation: 0.2}
columns: {wheel_velocity: [velL, velR], pose: [x, y, yaw]}
"""
_PENDULUM = """
states: [theta, theta_dot]
parameters: {stiffness: 60.0, damping: 0.1}
equations: {theta: theta_dot, theta_dot: stiffness * sin(theta) - damping * theta_dot}
"""


def simulated(robot_name: str, course: str) -> Values:
    robot = {**ROBOTS, **BASES}[robot_name]
    loop = Loop(robot.settings())
    loop.arm()
    run = drive(loop, robot, COURSES[course](robot), seed=100, rate=loop.rate)
    commands = np.array([each.command for each in run.decisions if each.command is not None])
    roughness = float(np.sqrt(np.mean(np.diff(commands, axis=0) ** 2)))
    states = Counter(
        f"{kind} {getattr(each, kind)}" for each in run.decisions for kind in ("mode", "regime")
    )
    return {
        "commands": (hashlib.sha256(commands.round(9).tobytes()).hexdigest()[:8], 0.0),
        "tracking error": (run.rms, ERROR_SPREAD * run.rms),
        "command roughness": (roughness, ERROR_SPREAD * roughness),
        **_shares(states, len(run.decisions)),
        **_identified(
            {
                name: {"value": e.value, "std": e.std, "identified": e.identified}
                for name, e in run.decisions[-1].parameters.items()
            }
        ),
    }


def logged(verbs: tuple[str, ...], logs: list[Path], file: str | tuple[str, ...]) -> Values:
    """`file` is the text of a robot file or a system file, or else the options of `init`."""
    values: Values = {}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "file.yaml")
        if isinstance(file, str):
            path.write_text(file)
        else:
            values["init status"] = command("init", logs[0], *file, "--out", path)[0], None
        for verb in verbs if path.exists() else ():
            status, result = command(
                verb, *logs, "--system" if "equations" in file else "--robot", path
            )
            seconds: Counter[str] = Counter()
            for each in result.get("regimes", ()):
                seconds[f"regime {each['regime']}"] += each["end"] - each["start"]
            codes = {each["code"] for each in result["findings"] if each["severity"] != "info"}
            errors = result.get("prediction_error") or {}
            found = {
                "status": (status, None),
                "findings": (" ".join(sorted(codes)), None),
                **_identified(result.get("parameters", {})),
                **_shares(seconds, seconds.total()),
                **{f"{k} error": (v, ERROR_SPREAD * v) for k, v in errors.items() if v},
            }
            values |= {f"{verb} {name}": value for name, value in found.items()}
    return values


def command(*arguments: object) -> tuple[int, dict[str, Any]]:
    """Run `ferro-learn` in this process, which spares its imports. Return its status and JSON."""
    (program,) = entry_points(group="console_scripts", name="ferro-learn")
    printed, status, own = io.StringIO(), 0, sys.argv
    sys.argv = ["ferro-learn", *map(str, arguments), "--json"]
    try:
        with redirect_stdout(printed), redirect_stderr(io.StringIO()):
            program.load()()
    except SystemExit as end:
        status = int(end.code or 0)
    finally:
        sys.argv = own
    return status, json.loads(printed.getvalue())


def cases(data: Path) -> Iterator[tuple[str, Callable[[], Values]]]:
    for robot, course in DRIVES:
        yield f"sim/{robot}/{course}", partial(simulated, robot, course)
    if not data.is_dir():
        return
    both = ("fit", "replay")
    options = {"husky_odometry.bag": ("--preset", "husky")}
    for bag in sorted(data.glob("bags/*")):
        yield f"bags/{bag.name}", partial(logged, both, [bag], options.get(bag.name, ()))
    for run in sorted(data.glob("optiodom/*.csv")):
        yield f"optiodom/{run.stem}", partial(logged, both, [run], _OPTIODOM)
    for run in sorted(data.glob("f1tenth/*")):
        yield f"f1tenth/{run.name}", partial(logged, both, [run], ("--preset", "f1tenth"))
    yield "kobuki", partial(logged, both, [data / "kobuki"], ("--wheel-radius", "0.035"))
    for terrain in sorted(data.glob("borealtc/*")):  # an hour in all, so each one's shortest runs
        runs = sorted(terrain.iterdir(), key=lambda run: (run / "imu.csv").stat().st_size)
        for run in runs[:2]:
            yield f"borealtc/{terrain.name}/{run.name}", partial(logged, both, [run], _HUSKY)
    warthog = (Path(__file__).parents[1] / "real_logs" / "warthog.yaml").read_text()
    yield "warthog", partial(logged, ("fit",), [data / "warthog_drive.csv"], warthog)
    swings = [data / "pendulum" / "single_train_00.csv"]
    yield "pendulum", partial(logged, ("fit",), swings, _PENDULUM)


def _identified(parameters: dict[str, dict[str, Any]]) -> Values:
    return {k: (v["value"], 1.96 * v["std"]) for k, v in parameters.items() if v["identified"]}


def _shares(amounts: Counter[str], total: float) -> Values:
    return {f"share of {k}": (v / total, TIME_SHARE_SPREAD) for k, v in amounts.items()}


if __name__ == "__main__":
    folder, *wanted = sys.argv[1:]
    for name, measure in cases(Path(folder)):
        if not wanted or any(each in name for each in wanted):
            started = time.process_time()
            try:
                result = measure()
            except Exception as error:  # noqa: BLE001 - a crash is a result, and the rest count
                result = {"crash": (repr(error), None)}
            print(json.dumps([name, result, time.process_time() - started]), flush=True)
