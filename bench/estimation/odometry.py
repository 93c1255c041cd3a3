"""Odometry without a localiser: its drift against two baselines, and whether its doubt is honest.

The classic controller drives by a pose that none of the three odometries sees. Both baselines
are tuned afterwards, for each robot and course by itself, on the very runs that score them.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace

import numpy as np

from bench.trials import Trial, options, print_table, run_trials
from ferro_learn_ros.core.messages import Array, Message
from ferro_learn_ros.runtime import Decision, Imu, Joints, Loop, Pose
from ferro_learn_ros.sim import COURSES, Course, Robot, Scene
from ferro_learn_ros.sim.courses import ICE, stop_and_go
from ferro_learn_ros.sim.mjcf import GRAVITY


def wheelspin(robot: Robot) -> Course:
    """Dashes that ask for more than the ice gives."""
    return Course(stop_and_go(robot, 1.5 * ICE * GRAVITY, dashes=3), Scene(friction=ICE))


CASES = {name: COURSES[name] for name in ("ice", "tight_ice", "stop_go_ice", "rough", "eight")}
CASES["wheelspin"] = wheelspin
SEPARATIONS = np.linspace(0.95, 2.5, 63)  # times the drawn one
WHEEL_YAW_NOISES = (0.03, 0.3, 3.0, 30.0)  # rad/s, while moving
GYRO_NOISE, BIAS_STD, BIAS_WANDER, RESTING = 0.004, 0.01, 1e-4, 0.01
CHI2_95 = 7.815  # for three degrees of freedom


@dataclass
class Blindfolded:
    """A loop that watches without the pose, while another controller drives."""

    loop: Loop
    driver: object

    def observe(self, message: Message) -> None:
        self.driver.observe(message)
        if not isinstance(message, Pose):
            self.loop.observe(message)

    def tick(self, now: float) -> Decision:
        return replace(self.loop.tick(now), command=self.driver.tick(now).command)


@dataclass
class Result:
    """Drifts are RMS position errors over the run, in m."""

    ours: float
    plain: float
    tuned: Array
    """One for each separation."""
    ekf: Array
    """One for each tuning."""
    pose_nees: Array
    twist_nees: Array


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


def measure(trial: Trial) -> Result:
    robot, loop = trial.robot, Loop(trial.settings({"command.interface": "none"}))
    run = trial.drive(Blindfolded(loop, trial.classic()), CASES[trial.case](robot))
    # Odometry counts from the first pose, and a robot settles askew on a rough floor.
    dt, yaws = 1 / loop.rate, np.unwrap(run.true("yaw"))
    truth = (run.true("x") + 1j * run.true("y")) * np.exp(-1j * yaws[0])
    treads = loop.settings.robot.wheel_radius * np.array(
        [m.velocity for _, m in run.messages if isinstance(m, Joints)]
    )
    gyro = np.array([m.gyro[2] for _, m in run.messages if isinstance(m, Imu)])
    left, right = (side.mean(axis=1) for side in np.hsplit(treads, 2))
    speed, turn = (left + right) / 2, (right - left)[:, None] / robot.wheel_separation
    separation, noise = np.array(list(itertools.product(SEPARATIONS[2::3], WHEEL_YAW_NOISES))).T
    resting = np.abs(treads).max(axis=1) < RESTING
    fused = ekf_yaw_rates(gyro, turn / separation, resting, noise, dt)

    odometry = [each.odometry for each in run.decisions]
    errors = np.array([(each.x, each.y, each.yaw) for each in odometry])
    errors -= np.column_stack([truth.real, truth.imag, yaws - yaws[0]])
    weighed = np.linalg.solve([each.covariance for each in odometry], errors[:, :, None])[:, :, 0]
    names = ("vx", "vy", "yaw_rate")
    twists = np.array([[getattr(each.state, name) for name in names] for each in run.decisions])
    twists -= np.column_stack([run.true(name) for name in names])
    moving = np.abs(treads).max(axis=1) > RESTING
    return Result(
        ours=float(np.sqrt(np.mean(errors[:, 0] ** 2 + errors[:, 1] ** 2))),
        plain=float(drifts(speed, turn, truth, dt)[0]),
        tuned=drifts(speed, turn / SEPARATIONS, truth, dt),
        ekf=drifts(speed, fused, truth, dt),
        pose_nees=np.sum(errors * weighed, axis=1)[moving],
        twist_nees=np.sum((twists / [each.twist_std for each in odometry]) ** 2, axis=1)[moving],
    )


def main() -> None:
    args = options(__doc__, CASES, seeds=3).parse_args()
    rows = []
    for key, results in run_trials(measure, args, CASES).items():
        cells = [
            f"{100 * np.mean([getattr(each, name) for each in results], axis=0).min():.1f}"
            for name in ("ours", "plain", "tuned", "ekf")
        ]
        for name in ("pose_nees", "twist_nees"):
            nees = np.concatenate([getattr(each, name) for each in results])
            cells.append(f"{nees.mean():.1f}, {np.mean(nees < CHI2_95):.0%}")
        rows.append([*key, *cells])
    print_table(
        "RMS position error in cm. Then the mean squared error in units of the stated covariance, "
        "which is 3 if that is exact, and the share of the time inside its 95% region.",
        ["Robot", "Course", "Ours", "Wheels", "Wheels, tuned", "EKF, tuned", "Pose", "Twist"],
        rows,
    )


if __name__ == "__main__":
    main()
