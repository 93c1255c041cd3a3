"""Real logs: `fit` beside a direct least-squares fit, and beside what `replay` ends with.

python -m bench.real_logs.direct_fit
"""

from __future__ import annotations

import math
import tempfile
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

from bench.real_logs.bags import DATA, LOGS, command
from bench.trials import print_table
from ferro_learn_ros.calibrate.sensors.fit import SIDES, SensorProblem
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.robot_file import settings_from
from ferro_learn_ros.logs import open_log
from ferro_learn_ros.workflows.robot.raw_signals import RawReadings, signals_of

NOMINAL = (0.042, 0.042, 0.2)
"""OptiOdom's robot: each side's radius, and the separation."""
OPTIODOM = {
    "robot.drive": "differential",
    "robot.left_wheel_names": ["left"],
    "robot.right_wheel_names": ["right"],
    "robot.wheel_radius": NOMINAL[0],
    "robot.wheel_separation": NOMINAL[2],
    "columns.wheel_velocity": ["velL", "velR"],
    "columns.pose": ["x", "y", "yaw"],
}
COMPARED = ("bags/turtlebot3_real", "kobuki", "optiodom/free_2354_1.csv", "borealtc/asphalt/04")


def path_errors(geometry: Array, rows: Array) -> Array:
    """Return wheel odometry less the pose along a whole run, as x + iy."""
    left, right = (geometry[:2] * rows[1:, 1:3] * np.diff(rows[:, :1], axis=0)).T
    turns = (right - left) / geometry[2]
    steps = (left + right) / 2 * np.exp(1j * (rows[0, 5] + np.cumsum(turns) - turns / 2))
    poses = rows[:, 3] + 1j * rows[:, 4]
    return poses[0] + np.cumsum(steps) - poses[1:]


def optiodom(folder: Path, fitted: str = "free_2354_1.csv") -> tuple[float, ...]:
    """Fit one run. Return the other runs' mean worst error in m: ours, direct and nominal."""
    runs = {each.name: np.loadtxt(each, delimiter=",", skiprows=1) for each in folder.glob("*.csv")}
    rows, settings = runs.pop(fitted), settings_from(OPTIODOM, "OptiOdom")
    direct = least_squares(
        lambda each: path_errors(each, rows).view(float), NOMINAL, x_scale=NOMINAL
    )
    readings = RawReadings.of(open_log(folder / fitted, settings), settings, 0.0, math.inf)
    found = SensorProblem(signals_of([readings]), settings).solve().identified
    ours = [found[name] for name in (*SIDES, "wheel_separation")]
    return tuple(
        float(
            np.mean([np.abs(path_errors(np.array(geometry), each)).max() for each in runs.values()])
        )
        for geometry in (ours, direct.x, NOMINAL)
    )


def rows() -> list[tuple[str, str, float, float]]:
    """Return the log, what is compared, our figure and the direct fit's."""
    return [
        (f"optiodom/{run.name}", "held-out path error, m", *optiodom(run.parent, run.name)[:2])
        for run in sorted((DATA / "optiodom").glob("free_*.csv"))
    ]


def agreement(log: str) -> list[list[str]]:
    """Return each parameter that both `replay` and `fit` identify, and how far apart they are."""
    with tempfile.TemporaryDirectory() as folder:
        robot = Path(folder, "robot.yaml")
        command("init", DATA / log, *LOGS[log][1:], "--out", robot)
        online, whole = (
            command(job, DATA / log, "--robot", robot)[1]["parameters"] for job in ("replay", "fit")
        )
    table = []
    for name, one in online.items():
        if one["identified"] and name in whole and (other := whole[name])["identified"]:
            apart = abs(one["value"] - other["value"]) / math.hypot(one["std"], other["std"])
            cells = [f"{each['value']:.4f} ± {1.96 * each['std']:.4f}" for each in (one, other)]
            table.append([log, name, *cells, f"{apart:.1f}"])
    return table


def main() -> None:
    table = [[log, what, f"{ours:.4f}", f"{direct:.4f}"] for log, what, ours, direct in rows()]
    print_table("Against a direct fit.", ["Fitted to", "", "Ours", "Direct"], table)
    header = ["Log", "Parameter", "replay", "fit", "Standard deviations apart"]
    print_table("Online and offline.", header, [row for log in COMPARED for row in agreement(log)])


if __name__ == "__main__":
    main()
