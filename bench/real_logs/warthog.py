"""A real Warthog: predict 2 s of driving from its commands, with a model fitted to other driving.

The first two thirds go through `ferro-learn fit --robot warthog.yaml`. The last third is predicted
by the bundle's `rollout` from each window's first speed and yaw rate, and compared with the lidar.
"""

from __future__ import annotations

import tempfile
from pathlib import Path

import numpy as np

from bench import cache
from ferro_learn_ros.cli.fit_robot import fit_robot
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import wrap
from ferro_learn_ros.store import load_model
from ferro_learn_ros.store.robot import RobotBundle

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
    lines = DATA.read_text().splitlines()
    rows = np.genfromtxt(lines, delimiter=",", names=True)
    split = len(rows) * 2 // 3
    with tempfile.TemporaryDirectory() as folder:
        model = fitted(lines[: 1 + split], Path(folder))
    for name, part in (("Fitted two thirds", rows[:split]), ("Held-out third", rows[split:])):
        position, heading = np.median(errors(model, part), axis=0)
        print(f"{name}: median error {position:.3f} m, {heading:.3f} rad")


if __name__ == "__main__":
    main()
