"""Odometry without a pose on real logs, beside plain wheels and gyro.

Errors are RMS over every 5 s, each started from the true pose. Where a log has no truth, the
speed is compared with the treads'.
"""

from __future__ import annotations

import numpy as np

from bench.cache import DATA
from bench.estimation import drives
from bench.estimation.drives import Drive
from bench.trials import print_table
from ferro_learn_ros.core.messages import Array, Pose

WINDOW = 5.0  # s
RATE = 25.0  # Hz of the ticks


def window_error(times: Array, poses: Array, truth: dict[str, Array]) -> float:
    """Return the RMS error over `WINDOW`. Without a true heading, that of the distance."""
    ends = np.searchsorted(times, times + WINDOW)
    starts, ends = np.flatnonzero(ends < len(times)), ends[ends < len(times)]
    true = np.interp(times, truth["time"], truth["x"] + 1j * truth["y"])
    places = poses[:, 0] + 1j * poses[:, 1]
    ours, theirs = places[ends] - places[starts], true[ends] - true[starts]
    if "yaw" in truth:
        turned = np.interp(times, truth["time"], truth["yaw"]) - poses[:, 2]
        errors = ours * np.exp(1j * turned[starts]) - theirs
    else:
        errors = np.abs(ours) - np.abs(theirs)
    return float(np.sqrt(np.mean(np.abs(errors) ** 2)))


def errors(drive: Drive) -> tuple[float, float]:
    """Return ours, and that of plain odometry."""
    decisions = drive.without(Pose).replay(RATE)
    times = np.array([each.time for each in decisions])
    ours = np.array([(each.odometry.x, each.odometry.y, each.odometry.yaw) for each in decisions])
    plain = drive.plain_odometry(times)
    return window_error(times, ours, drive.truth), window_error(times, plain, drive.truth)


def rows() -> list[tuple[str, float, float]]:
    """Return each log that has a truth, with our error and the plain one in m."""
    found = [drives.f1tenth(DATA, run) for run in ("ds3", "ds5")] + [drives.husky_outdoors(DATA)]
    found += [drives.optiodom(DATA, path.stem) for path in sorted(DATA.glob("optiodom/*.csv"))]
    return [(drive.name, *errors(drive)) for drive in found]


def speeds(drive: Drive) -> list[str]:
    decisions, (stamps, treads) = drive.replay(RATE), drive.treads()
    times, velocity = np.transpose([(d.time, complex(d.state.vx, d.state.vy)) for d in decisions])
    apart = np.abs(velocity - np.interp(times.real, stamps, treads.mean(axis=1)))
    values = np.abs(treads).max(), np.abs(velocity).max(), np.sqrt(np.mean(apart**2))
    return [drive.name, *(f"{value:.2f}" for value in values)]


def main() -> None:
    cells = [[name, f"{100 * ours:.1f}", f"{100 * plain:.1f}"] for name, ours, plain in rows()]
    print_table("RMS error over 5 s, cm.", ["Log", "Ours", "Wheels and gyro"], cells)
    runs = ("sandy_loam/06", "sandy_loam/08", "sandy_loam/12", "asphalt/02", "ice/04", "snow/10")
    found = [*(drives.borealtc(DATA, run) for run in runs), drives.kobuki(DATA)]
    header = ["Log", "Fastest tread", "Our fastest", "RMS difference"]
    print_table("Speeds, m/s.", header, map(speeds, found))


if __name__ == "__main__":
    main()
