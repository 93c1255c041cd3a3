"""Odometry without a localiser: its drift against baselines, and whether its covariance is honest.

Recorded drives are replayed without their pose: the courses, under the classic controller, and
randomised robots with flawed sensors. The EKF is tuned afterwards, on the very run that scores it.
"""

from __future__ import annotations

import itertools

import numpy as np

from bench.estimation.drives import Drive, course_drive, random_drive
from bench.trials import options, print_table
from ferro_learn_ros.core.messages import Array, Imu, Pose
from ferro_learn_ros.sim import COURSES, ROBOTS, Course, Robot, Scene
from ferro_learn_ros.sim.courses import ICE, stop_and_go
from ferro_learn_ros.sim.mjcf import GRAVITY


def wheelspin(robot: Robot) -> Course:
    """Dashes that ask for more than the ice gives."""
    return Course(stop_and_go(robot, 1.5 * ICE * GRAVITY, dashes=3), Scene(friction=ICE))


CASES = {name: COURSES[name] for name in ("ice", "tight_ice", "stop_go_ice", "rough", "eight")}
CASES["wheelspin"] = wheelspin
SEPARATIONS = np.linspace(1.0, 2.5, 21)  # times the drawn one
WHEEL_YAW_NOISES = (0.03, 0.3, 3.0, 30.0)  # rad/s, while moving
GYRO_NOISE, BIAS_STD, BIAS_WANDER, RESTING = 0.004, 0.01, 1e-4, 0.01
COLUMNS = ("x", "y", "yaw", "vx", "vy", "yaw_rate")
CHI2_95 = 7.815  # for three degrees of freedom


def ekf_yaw_rates(gyro: Array, by_wheels: Array, resting: Array, noise: Array, dt: float) -> Array:
    """Fuse the two yaw rates, for many tunings at once. The state is the rate and the gyro's bias.

    With the rate left free between samples, that filter has this closed form. At rest it
    believes the wheels fully, and so finds the bias.
    """
    bias, variance, rates = np.zeros(len(noise)), np.full(len(noise), BIAS_STD**2), []
    for reading, wheels, rests in zip(gyro, by_wheels, resting, strict=True):
        variance = variance + BIAS_WANDER**2 * dt
        spread = variance + GYRO_NOISE**2 + (0.0 if rests else noise**2)
        surprise = (reading - bias - wheels) / spread
        rates.append(reading - bias - (variance + GYRO_NOISE**2) * surprise)
        bias, variance = bias + variance * surprise, variance - variance**2 / spread
    return np.array(rates)


def drifts(speed: Array, yaw_rates: Array, truth: Array, dt: float) -> Array:
    """Integrate one speed with each column of yaw rates."""
    yaw = dt * (np.cumsum(yaw_rates, axis=0) - yaw_rates / 2)
    path = dt * np.cumsum(speed[:, None] * np.exp(1j * yaw), axis=0)
    return np.sqrt(np.mean(np.abs(path - truth[:, None]) ** 2, axis=0))


def tuned_ekf(drive: Drive, truth: Array) -> float:
    """Return the least RMS error of any tuning. The wheels and the gyro must come together."""
    stamps, treads = drive.treads()
    dt, gyro = stamps[1] - stamps[0], np.array([m.gyro[2] for m in drive.of(Imu)])
    left, right = (side.mean(axis=1) for side in np.hsplit(treads, 2))
    turn = (right - left)[:, None] / drive.settings.robot.wheel_separation
    separation, noise = np.array(list(itertools.product(SEPARATIONS, WHEEL_YAW_NOISES))).T
    fused = ekf_yaw_rates(gyro, turn / separation, np.abs(treads).max(axis=1) < RESTING, noise, dt)
    return float(drifts((left + right) / 2, fused, truth, dt).min())


def measure(drive: Drive, *, ekf: bool) -> list[str]:
    """Return a row of the table."""
    decisions = drive.without(Pose).replay()
    times = np.array([each.time for each in decisions])
    true = {name: np.interp(times, drive.truth["time"], drive.truth[name]) for name in COLUMNS}
    # Odometry counts from the first pose, and a robot settles askew on a rough floor.
    path = (true["x"] + 1j * true["y"]) * np.exp(-1j * true["yaw"][0])
    poses = np.column_stack([path.real, path.imag, true["yaw"] - true["yaw"][0]])
    odometry = [each.odometry for each in decisions]
    errors = np.array([(each.x, each.y, each.yaw) for each in odometry]) - poses
    ours, plain = (
        np.sqrt(np.mean(np.sum(each[:, :2] ** 2, axis=1)))
        for each in (errors, drive.plain_odometry(times) - poses)
    )
    weighed = np.linalg.solve([each.covariance for each in odometry], errors[:, :, None])[:, :, 0]
    twists = np.array([(d.state.vx, d.state.vy, d.state.yaw_rate) for d in decisions])
    twists -= np.column_stack([true[name] for name in COLUMNS[3:]])
    twists /= [each.twist_std for each in odometry]
    squares = np.sum(errors * weighed, axis=1), np.sum(twists**2, axis=1)
    return [
        drive.name,
        *(f"{100 * each:.1f}" for each in (ours, plain)),
        f"{100 * tuned_ekf(drive, path):.1f}" if ekf else "",
        *(f"{np.mean(each < CHI2_95):.0%}" for each in squares),
    ]


def main() -> None:
    parser = options(__doc__, CASES, seeds=1)
    parser.add_argument("--randomised", type=int, default=10, help="how many such robots")
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    rows = [
        measure(course_drive(robot, case, CASES[case](ROBOTS[robot]), seed), ekf=True)
        for robot, case, seed in itertools.product(args.robots, args.cases, seeds)
    ]
    seeds = range(args.first_seed, args.first_seed + args.randomised)
    rows += [measure(random_drive(seed), ekf=False) for seed in seeds]
    print_table(
        "RMS position error in cm, and the share of the time inside the stated 95% region.",
        ["Drive", "Ours", "Wheels and gyro", "EKF, tuned", "Pose", "Twist"],
        rows,
    )


if __name__ == "__main__":
    main()
