"""A real Warthog: predict 2 s of driving from its commands, with a model fitted to other driving.

The first two thirds are fitted with `warthog.yaml`, alone and with each residual. The last third is
predicted from each window's first speed and yaw rate, and compared with the lidar.
"""

from __future__ import annotations

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from bench import cache
from bench.trials import print_table
from ferro_learn_ros.cli.fit_robot import fit_robot
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import wrap
from ferro_learn_ros.core.robot_file import load_settings
from ferro_learn_ros.learn.robot.physics_fit import Physics
from ferro_learn_ros.learn.robot.replayed_logs import ReplayedLogs
from ferro_learn_ros.logs import open_log
from ferro_learn_ros.store import load_model
from ferro_learn_ros.store.robot import RobotBundle
from ferro_learn_ros.workflows.robot.fit import fit, robot_learner

DATA = cache.DATA / "warthog_drive.csv"
ROBOT = Path(__file__).with_suffix(".yaml")
RADIUS, SEPARATION = 0.3, 1.1652
PERIOD, WINDOW = 0.05, 40


def twist(left: Array, right: Array) -> Array:
    """Return what wheel speeds amount to. The log has its commands as wheel speeds."""
    return RADIUS * np.stack([(left + right) / 2, 0 * left, (right - left) / SEPARATION], axis=-1)


def fitted(lines: list[str], folder: Path) -> RobotBundle:
    """Fit these lines of the log, its header among them."""
    (folder / "log.csv").write_text("\n".join(lines))
    fit_robot([folder / "log.csv"], ROBOT, None, folder / "model", seed=0, as_json=False)
    return load_model(folder / "model")


def errors(model: RobotBundle, rows: Array) -> Array:
    """Return each window's final error, in metres and in radians."""
    found = []
    for window in rows.reshape(-1, WINDOW):
        first, last = window[0], window[-1]
        start = np.zeros(len(model.system.states))
        start[3], start[5] = twist(first["wheel_left"], first["wheel_right"])[0], first["gyro_z"]
        # No sensor gives the sideways speed, so it is the one that the model would settle at.
        start[4] = -model.manifest.guesses.get("side_drift", 0.0) * start[3] * start[5]
        commands = twist(window["cmd_left"], window["cmd_right"])[:-1]
        x, y, yaw = model.rollout(start, commands, PERIOD)[-1, :3]
        position = np.hypot(x - last["lidar_x"], y - last["lidar_y"])
        found.append((position, abs(wrap(yaw - last["lidar_yaw"]))))
    return np.array(found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--learners", nargs="+", default=["neural_ode", "sindy", "local_linear"])
    parser.add_argument("--seed", type=int, default=0)
    args, settings, lines = parser.parse_args(), load_settings(ROBOT), DATA.read_text().splitlines()
    rows = np.genfromtxt(lines, delimiter=",", names=True)
    split = len(rows) * 2 // 3
    with tempfile.TemporaryDirectory() as folder:
        (log := Path(folder, "log.csv")).write_text("\n".join(lines[: 1 + split]))
        plain = fit([open_log(log, settings)], settings)
    bundle, driving = plain.bundle, {"log": plain.segments}
    physics = Physics(bundle.manifest.parameters, bundle.manifest.guesses, converged=True)
    base = bundle.base(settings.robot, "twist")
    logs = ReplayedLogs(settings, base, physics, driving, seed=args.seed)
    table = []
    for learner in (None, *args.learners):
        parts = robot_learner(learner, settings).fit_robot(logs).parts
        found = errors(replace(bundle, parts=parts), rows[split:])
        name = (learner if parts else f"{learner}, not kept") if learner else "physics"
        figures = (*np.median(found, axis=0), *np.sqrt(np.mean(found**2, axis=0)))
        table.append([name, *(f"{each:.3f}" for each in figures)])
    header = ["Model", "Median, m", "Median, rad", "RMS, m", "RMS, rad"]
    print_table("Errors 2 s ahead, on the held-out third:", header, table)


if __name__ == "__main__":
    main()
