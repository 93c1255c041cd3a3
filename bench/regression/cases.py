"""The regression set's cases.

A case gives each value with the half-width of its 95% interval. A word or a flag has None, and a
checksum 0.
"""

from __future__ import annotations

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench.cache import DATA, REPOSITORY, fingerprint
from bench.product import Product, write_robot_file
from ferro_learn_ros.sim import BASES, COURSES, ROBOTS, drive

Values = dict[str, tuple[Any, float | None]]

DRIVES = (
    *((robot, course) for robot in ROBOTS for course in ("payload", "tight_ice")),
    *(("skid_steer", course) for course in ("eight", "ice", "stop_go_ice", "rough")),
    *((robot, "payload") for robot in BASES),
)
ERROR_SPREAD = 0.2  # the share by which an error varies from seed to seed
TIME_SHARE_SPREAD = 0.03

_WARTHOG_ROWS = 3600  # a quarter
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
parameters: {stiffness: {bounds: [10, 200]}, damping: {bounds: [0, 1]}}
equations: {theta: theta_dot, theta_dot: stiffness * sin(theta) - damping * theta_dot}
"""


def simulated(robot_name: str, course: str, product: Product, folder: Path) -> Values:
    robot = {**ROBOTS, **BASES}[robot_name]
    rate = product.start(write_robot_file(robot.settings(), folder / "robot.yaml"))
    run = drive(product, robot, COURSES[course](robot), seed=100, rate=rate)
    commands = np.array([each.command for each in run.decisions if each.command is not None])
    roughness = float(np.sqrt(np.mean(np.diff(commands, axis=0) ** 2)))
    states = Counter(
        f"{kind} {getattr(each, kind)}" for each in run.decisions for kind in ("mode", "regime")
    )
    return {
        "commands": (fingerprint(str(commands.round(9).tolist())), 0.0),
        "tracking error": (run.rms, ERROR_SPREAD * run.rms),
        "command roughness": (roughness, ERROR_SPREAD * roughness),
        **_shares(states, len(run.decisions)),
        **_identified(product.parameters()),
    }


def logged(
    verbs: tuple[str, ...], log: Path, file: str | tuple[str, ...], product: Product, folder: Path
) -> Values:
    """`file` is the text of a robot file or a system file, or else the options of `init`."""
    values: Values = {}
    path, kind = folder / "file.yaml", "--system" if "equations" in file else "--robot"
    if isinstance(file, str):
        path.write_text(file)
    else:
        values["init status"] = product.command("init", log, *file, "--out", path)[0], None
    for verb in verbs if path.exists() else ():
        status, result = product.command(verb, log, kind, path)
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


def warthog(product: Product, folder: Path) -> Values:
    lines = (DATA / "warthog_drive.csv").read_text().splitlines(keepends=True)
    (log := folder / "log.csv").write_text("".join(lines[: 1 + _WARTHOG_ROWS]))
    file = (REPOSITORY / "bench" / "real_logs" / "warthog.yaml").read_text()
    return logged(("fit",), log, file, product, folder)


def measure(product: Product, only: list[str]) -> Iterator[tuple[str, Values, float]]:
    """Give the name, the values and the product's CPU seconds of each case that is asked for."""
    for name, case in _cases():
        if not only or any(part in name for part in only):
            started = product.cpu_seconds()
            with tempfile.TemporaryDirectory() as folder:
                try:
                    values = case(product, Path(folder))
                except RuntimeError as crash:  # It is a result too, and the other cases count.
                    values = {"crash": (str(crash).splitlines()[-1], None)}
            yield name, values, product.cpu_seconds() - started


def _cases() -> Iterator[tuple[str, Callable[[Product, Path], Values]]]:
    for robot, course in DRIVES:
        yield f"sim/{robot}/{course}", partial(simulated, robot, course)
    if not DATA.is_dir():
        return
    husky = ("--preset", "husky")
    logs = {
        **{bag: husky * ("husky" in bag.name) for bag in sorted(DATA.glob("bags/*"))},
        **dict.fromkeys(sorted(DATA.glob("optiodom/*.csv")), _OPTIODOM),
        **dict.fromkeys(sorted(DATA.glob("f1tenth/*")), ("--preset", "f1tenth")),
        DATA / "kobuki": ("--wheel-radius", "0.035"),
    }
    for terrain in sorted(DATA.glob("borealtc/*")):  # an hour in all, so each one's shortest runs
        runs = sorted(terrain.iterdir(), key=lambda run: (run / "imu.csv").stat().st_size)
        logs |= dict.fromkeys(runs[:2], _HUSKY)
    for log, file in logs.items():
        yield str(log.relative_to(DATA)), partial(logged, ("fit", "replay"), log, file)
    yield "warthog", warthog
    swing = DATA / "pendulum" / "single_train_00.csv"
    yield "pendulum", partial(logged, ("fit",), swing, _PENDULUM)


def _identified(parameters: dict[str, dict[str, Any]]) -> Values:
    return {k: (v["value"], 1.96 * v["std"]) for k, v in parameters.items() if v["identified"]}


def _shares(amounts: Counter[str], total: float) -> Values:
    return {f"share of {k}": (v / total, TIME_SHARE_SPREAD) for k, v in amounts.items()}
