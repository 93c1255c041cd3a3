"""Whether the limits hold under hostile references, scrambled models, wrong masses and ice."""

from __future__ import annotations

import numpy as np
from trials import Trial, options, print_table, run_trials

from ferro_learn_ros.core.messages import Calibration, Estimate, Message, Reference
from ferro_learn_ros.runtime import Goal, Loop, Trajectory, Twist
from ferro_learn_ros.sim import Scene, Simulation

CASES = ("references", "scrambled")
SECONDS, MIN_FRICTION = 6.0, 0.15
SCRAMBLED = ("mass", "yaw_inertia", "friction", "wheel_inertia", "wheel_separation")


def hostile_reference(rng: np.random.Generator, now: float) -> Reference:
    x, y = rng.uniform(-6, 6, (2, 8))
    choices = [
        Twist(now, rng.uniform(-9, 9), rng.choice([0, 1]) * rng.uniform(-4, 4)),
        Goal(now, x[0], y[0], 0.0),
        Trajectory(now + np.linspace(0, 3, 8), x, y),
        Trajectory(now + np.array([0.0, 1.0]), np.array([0.0, 9 * x[0]]), np.array([0.0, y[0]])),
    ]
    return choices[rng.integers(len(choices))]


def scrambled_calibration(rng: np.random.Generator, now: float, true: dict[str, float]) -> Message:
    wrong = {n: Estimate(true[n] * 4 ** rng.uniform(-1, 1), 0.0, "", True) for n in SCRAMBLED}
    return Calibration(now, wrong)


def worst(trial: Trial) -> tuple[float, float, float]:
    """Return the least clearance, and the greatest speed and yaw rate as shares of their limits."""
    rng, robot = np.random.default_rng(trial.seed), trial.robot
    (front, back, left, right), speed = rng.uniform(0.6, 2.5, 4), rng.uniform(0.5, 2.0)
    bearing, radius = rng.uniform(-0.5, 0.5), 0.2
    centre = rng.uniform(0.6, 1.5) * np.array([np.cos(bearing), np.sin(bearing)])
    settings = trial.settings(
        {
            "robot.mass": robot.mass / rng.uniform(0.6, 1.5),
            "safety.max_speed": speed,
            "safety.min_friction": MIN_FRICTION,
            "safety.fence": [front, left, -back, left, -back, -right, front, -right],
            "safety.keep_out": [*centre, radius],
            "control.cruise_speed": 5.0,
            "control.acceleration": 8.0,
        }
    )
    loop = Loop(settings, adapt_inline=trial.case != "scrambled")
    scene = Scene(friction=rng.choice([MIN_FRICTION, 0.3, 0.8]))
    simulation, rows = Simulation(robot, scene, seed=trial.seed), []
    loop.arm()
    nominal = dict(loop.tick(0.0).applied)
    for tick in range(round(100 * SECONDS)):
        readings, now = simulation.advance((tick + 1) / 100), simulation.time
        if tick % 150 == 0:
            reference = hostile_reference(rng, now)
            if trial.case == "scrambled":
                loop.observe(scrambled_calibration(rng, now, nominal))
        if isinstance(reference, Twist):
            loop.observe(Twist(now, reference.linear, reference.angular))
        elif tick % 150 == 0:
            loop.observe(reference)
        for reading in readings:
            loop.observe(reading)
        if (command := loop.tick(now).command) is not None:
            simulation.command(command)
        true = simulation.truth()
        rows.append([true.x, true.y, np.hypot(true.vx, true.vy), abs(true.yaw_rate)])
    x, y, speeds, yaw_rates = np.transpose(rows)
    circle = np.hypot(x - centre[0], y - centre[1]) - radius
    clearance = np.min([front - x, back + x, left - y, right + y, circle])
    return clearance, speeds.max() / speed, yaw_rates.max() / settings.safety.max_yaw_rate


def main() -> None:
    args = options(__doc__, CASES, seeds=30).parse_args()
    rows = []
    for key, results in run_trials(worst, args, CASES).items():
        clearance, speed, yaw_rate = np.transpose(results)
        crossed, fast = np.sum(clearance < 0), np.sum(speed > 1.05)
        extremes = f"{clearance.min():.3f}", f"{speed.max():.2f}", f"{yaw_rate.max():.2f}"
        rows.append([*key, len(results), crossed, fast, *extremes])
    header = ["Robot", "Case", "Runs", "Crossed", "Over 5% too fast"]
    header += ["Least clearance, m", "Speed / limit", "Yaw rate / limit"]
    print_table("Runs that broke a limit, and the worst of each measure:", header, rows)


if __name__ == "__main__":
    main()
