"""The filter's calibration of randomised robots, which it watches on a random route with a pose."""

from __future__ import annotations

import argparse

import numpy as np

from bench.estimation.drives import random_drive
from bench.trials import FIRST_SCORING_SEED, print_table, tally

TARGETS = {
    "left_wheel_radius": (0.002, "0.2%"),
    "right_wheel_radius": (0.002, "0.2%"),
    "wheel_separation": (0.005, "0.5%"),
    "imu_x": (0.03, "3 cm"),
    "imu_y": (0.03, "3 cm"),
    "imu_delay": (0.015, "15 ms"),
    "gyro_scale": (0.004, "0.4%"),
}
Z_95, FAR_OFF = 1.96, 4.0
RATE = 25.0  # Hz of the ticks; the filter takes every reading whatever this is


def errors(seed: int, seconds: float) -> dict[str, tuple[bool, float, bool]]:
    """Return for each value: if identified, its error in standard deviations, if on target."""
    drive = random_drive(seed, seconds)
    parameters, found = drive.replay(RATE)[-1].parameters, {}
    for name in TARGETS.keys() & drive.parameters.keys():
        estimate, true, (target, label) = parameters[name], drive.parameters[name], TARGETS[name]
        error, allowed = abs(estimate.value - true), target * (true if "%" in label else 1)
        found[name] = estimate.identified, error / estimate.std, error < allowed
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--robots", type=int, default=200)
    parser.add_argument("--seconds", type=float, default=80.0)
    parser.add_argument("--first-seed", type=int, default=FIRST_SCORING_SEED)
    args = parser.parse_args()
    runs = [errors(args.first_seed + k, args.seconds) for k in range(args.robots)]
    rows = []
    for name, (_, label) in TARGETS.items():
        known, off, near = np.transpose([run[name] for run in runs if name in run])
        sure = known > 0
        held, far = tally(off <= Z_95), tally(off[sure] > FAR_OFF)
        rows.append([f"`{name}`", held, tally(sure), far, label, tally(near[sure] > 0)])
    print_table(
        "The last two counts are of the identified values.",
        [
            "Parameter",
            "95% interval holds",
            "Identified",
            "4 deviations off",
            "Target",
            "Within it",
        ],
        rows,
    )


if __name__ == "__main__":
    main()
