"""A real Warthog: predict 2 s of driving from its commands, with a model fitted to other driving.

The first two thirds go through the offline calibration of `ferro-learn fit`. The
last third is predicted from each window's first speed and yaw rate, and compared with the lidar.
"""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np
from scipy.signal import savgol_filter

from ferro_learn_ros.core.messages import Array, Command, Imu, Joints
from ferro_learn_ros.core.names import Regime
from ferro_learn_ros.core.physics import wrap
from ferro_learn_ros.core.robot_file import settings_from
from ferro_learn_ros.estimate.samples import Sample, Stretcher
from ferro_learn_ros.learn.physics import Physics, calibrate, with_response
from ferro_learn_ros.runtime import Adapter, Loop
from ferro_learn_ros.templates.bases import base_of

DATA = Path(os.environ.get("FERRO_LEARN_DATA", "../shared/data")) / "warthog_drive.csv"
RADIUS, SEPARATION, WHEELBASE = 0.3, 1.1652, 0.915
PERIOD, WINDOW = 0.05, 40
SETTINGS = settings_from(
    {
        "robot.drive": "skid_steer",
        "robot.left_wheel_names": ["lf", "lr"],
        "robot.right_wheel_names": ["rf", "rr"],
        "robot.wheel_radius": RADIUS,
        "robot.wheel_separation": SEPARATION,
        "robot.wheelbase": WHEELBASE,
        "command.interface": "twist",
        "command.listen_only": True,
    },
    "the Warthog",
)


def twist(left: Array, right: Array) -> Array:
    """Return what wheel speeds amount to. The log has its commands as wheel speeds."""
    return RADIUS * np.stack([(left + right) / 2, 0 * left, (right - left) / SEPARATION], axis=-1)


def through_loop(rows: Array) -> list[Array]:
    """Return the samples that the loop makes of the wheels and the IMU."""
    loop, adapter, samples = Loop(SETTINGS, adapt_inline=False), Adapter(SETTINGS), []
    for row in rows:
        time, speeds = row["time"], np.repeat([row["wheel_left"], row["wheel_right"]], 2)
        loop.observe(Command(time, twist(row["cmd_left"], row["cmd_right"])))
        loop.observe(Imu(time, [0, 0, row["gyro_z"]], [row[f"accel_{axis}"] for axis in "xyz"]))
        loop.observe(Joints(time, SETTINGS.robot.wheel_names, velocity=speeds))
        loop.tick(time)
        samples += list(new := loop.drain_samples())
        loop.observe(adapter.update(new))
    return samples


def from_lidar(rows: Array) -> list[Array]:
    """Return samples whose twist is the lidar's and the gyro's.

    The loop cannot take these poses, as each window has a frame of its own.
    """
    windows = rows.reshape(-1, WINDOW)
    places = windows["lidar_x"] + 1j * windows["lidar_y"]
    rates = [
        savgol_filter(axis, 9, 1, deriv=1, delta=PERIOD) for axis in (places.real, places.imag)
    ]
    velocity = ((rates[0] + 1j * rates[1]) * np.exp(-1j * windows["lidar_yaw"])).ravel()
    wheels = np.repeat([rows["wheel_left"], rows["wheel_right"]], 2, axis=0)
    states = np.vstack(
        [np.zeros((3, len(rows))), velocity.real, velocity.imag, rows["gyro_z"], wheels]
    )
    commands, unknown = twist(rows["cmd_left"], rows["cmd_right"]), np.full(4, np.nan)
    return [
        Sample(time, Regime.GRIP, True, 0.0, 0.0, RADIUS, 0.0, state, unknown, command).row()
        for time, state, command in zip(rows["time"][1:], states.T[1:], commands, strict=False)
    ]


def fit(samples: list[Array]) -> Physics:
    base = base_of(SETTINGS.robot, "twist")
    stretcher = Stretcher(len(base.system.states))
    stretches = [stretch for stretch in map(stretcher.add, samples) if stretch]
    return with_response(base, stretches, calibrate(base.vehicle, stretches))


def errors(physics: Physics, rows: Array) -> Array:
    """Return each window's final error, in metres and in radians."""
    base = base_of(SETTINGS.robot, "twist", guesses=physics.guesses)
    found = []
    for window in rows.reshape(-1, WINDOW):
        first, last = window[0], window[-1]
        start = np.zeros(len(base.system.states))
        start[3], start[5] = twist(first["wheel_left"], first["wheel_right"])[0], first["gyro_z"]
        start[4] = -physics.guesses.get("side_drift", 0.0) * start[3] * start[5]
        commands = twist(window["cmd_left"], window["cmd_right"])[:-1]
        x, y, yaw = base.rollout(start, commands, PERIOD)[-1, :3]
        position = np.hypot(x - last["lidar_x"], y - last["lidar_y"])
        found.append((position, abs(wrap(yaw - last["lidar_yaw"]))))
    return np.array(found)


def main() -> None:
    rows = np.genfromtxt(DATA, delimiter=",", names=True)
    split = len(rows) * 2 // 3
    for label, read in (("the lidar and the gyro", from_lidar), ("wheels and IMU", through_loop)):
        print(f"\nFitted to {label}")
        physics = fit(read(rows[:split]))
        for name in (each.name for each in base_of(SETTINGS.robot, "twist").response):
            each = physics.estimates[name]
            print(
                f"  {name}: {each.value:.3f} ± {each.std:.3f}", "" if each.identified else "unused"
            )
        for name, part in (("Fitted two thirds", rows[:split]), ("Held-out third", rows[split:])):
            position, heading = np.median(errors(physics, part), axis=0)
            print(f"  {name}: median error {position:.3f} m, {heading:.3f} rad")


if __name__ == "__main__":
    main()
