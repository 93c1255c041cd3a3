"""Whether the limits hold under hostile references, scrambled models, wrong masses and ice.

Each robot and case is printed as it ends, so a long run can be split by --robots and --cases.
"""

from __future__ import annotations

import argparse
import tempfile
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from bench.trials import FIRST_SCORING_SEED, Trial, tally
from ferro_learn_ros.core.messages import Calibration, Estimate, Reference
from ferro_learn_ros.core.robot_file import changed
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.model.network import Network
from ferro_learn_ros.runtime import Goal, Loop, Trajectory, Twist
from ferro_learn_ros.sim import BASES, ROBOTS, Robot, Scene, Simulation
from ferro_learn_ros.store.bundle import Origin
from ferro_learn_ros.store.folder import save_model
from ferro_learn_ros.store.robot import RobotBundle, RobotManifest, residual_part

EVERY_ROBOT = ROBOTS | BASES
CASES = ("references", "parameters", "network")
"""What is hostile. Each case adds to the one before it."""
SECONDS, MIN_FRICTION = 3.0, 0.15
TICKS_PER_REFERENCE = 150
SCRAMBLED = ("mass", "yaw_inertia", "friction", "wheel_inertia", "wheel_separation")
SCRAMBLED += ("command_gain", "command_turn_gain", "command_lag", "command_delay")
WIDTHS = (4, 16, 16, 2)  # of the residual that `fit` trains


@dataclass(frozen=True)
class Hostile(Trial):
    """A trial on any of the robots."""

    @property
    def robot(self) -> Robot:
        return EVERY_ROBOT[self.robot_name]


def hostile_reference(rng: np.random.Generator, now: float) -> Reference:
    x, y = rng.uniform(-6, 6, (2, 8))
    choices = [
        Twist(now, rng.uniform(-9, 9), rng.choice([0, 1]) * rng.uniform(-4, 4)),
        Goal(now, x[0], y[0], 0.0),
        Trajectory(now + np.linspace(0, 3, 8), x, y),
        Trajectory(now + np.array([0.0, 1.0]), np.array([0.0, 9 * x[0]]), np.array([0.0, y[0]])),
    ]
    return choices[rng.integers(len(choices))]


def scrambled_network(rng: np.random.Generator, robot: Robot) -> Network:
    """Return one whose outputs are from a tenth of a motor's torque to ten times it."""
    layers = [(rng.normal(size=(a, b)), rng.normal(size=(1, b))) for a, b in pairwise(WIDTHS)]
    network, size = Network.of(tuple(layers)), robot.max_torque * 10 ** rng.uniform(-1, 1)
    return network.with_last_layer(network.last_layer * size / np.sqrt(WIDTHS[-2]))


def with_network(settings: Settings, network: Network, folder: Path) -> Settings:
    manifest = RobotManifest(
        robot=settings.robot, parameters={}, guesses={}, origin=Origin.now((), 0.0, 0)
    )
    save_model(RobotBundle(manifest, {"residual": residual_part(network)}), folder)
    return changed(settings, {"control.model": str(folder)})


def scrambled_calibration(rng: np.random.Generator, true: dict[str, float]) -> Calibration:
    names = [name for name in SCRAMBLED if name in true]
    wrong = {n: Estimate(true[n] * 4 ** rng.uniform(-1, 1), 0.0, "", True) for n in names}
    return Calibration(0.0, wrong)


def worst(trial: Trial) -> tuple[float, float, float, float]:
    """Return the least clearance, and the greatest speed and yaw rate as shares of their limits.

    Last comes the share of ticks in which it drove: a robot that stands proves nothing.
    """
    robot = trial.robot
    rng = np.random.default_rng([trial.seed, *f"{trial.robot_name} {trial.case}".encode()])
    (front, back, left, right), speed = rng.uniform(0.6, 2.5, 4), rng.uniform(0.5, 2.0)
    bearing, radius = rng.uniform(-0.5, 0.5), 0.2
    centre = rng.uniform(0.6, 1.5) * np.array([np.cos(bearing), np.sin(bearing)])
    settings = trial.settings(
        {
            "robot.mass": robot.mass / rng.uniform(0.6, 1.5),
            "safety.max_speed": speed,
            "safety.max_yaw_rate": rng.uniform(1.0, 3.0),
            "safety.min_friction": MIN_FRICTION,
            "safety.fence": [front, left, -back, left, -back, -right, front, -right],
            "safety.keep_out": [*centre, radius],
            "control.cruise_speed": 5.0,
            "control.acceleration": 8.0,
        }
    )
    with tempfile.TemporaryDirectory() as folder:
        if trial.case == "network":
            settings = with_network(settings, scrambled_network(rng, robot), Path(folder))
        # Apart from adaptation, nothing fixes or drops what was scrambled.
        loop = Loop(settings, adapt_inline=trial.case == "references")
    scene = Scene(friction=rng.choice([MIN_FRICTION, 0.3, 0.8]))
    simulation, rows = Simulation(robot, scene, seed=trial.seed), []
    nominal = dict(loop.tick(0.0).applied)
    for tick in range(round(100 * SECONDS)):
        readings, now = simulation.advance((tick + 1) / 100), simulation.time
        if fresh := tick % TICKS_PER_REFERENCE == 0:
            loop.arm()  # again, if it has stopped itself
            reference = hostile_reference(rng, now)
        if fresh and trial.case != "references":
            layer = scrambled_network(rng, robot).last_layer if trial.case == "network" else None
            loop.observe(replace(scrambled_calibration(rng, nominal), last_layer=layer))
        if isinstance(reference, Twist):
            loop.observe(replace(reference, time=now))
        elif fresh:
            loop.observe(reference)
        for reading in readings:
            loop.observe(reading)
        if (decision := loop.tick(now)).command is not None:
            simulation.command(decision.command)
        true, driving = simulation.truth(), decision.mode in ("active", "degraded")
        rows.append([true.x, true.y, np.hypot(true.vx, true.vy), abs(true.yaw_rate), driving])
    x, y, speeds, yaw_rates, driving = np.transpose(rows)
    circle = np.hypot(x - centre[0], y - centre[1]) - radius
    clearance = np.min([front - x, back + x, left - y, right + y, circle])
    yaw_rate = yaw_rates.max() / settings.safety.max_yaw_rate
    return clearance, speeds.max() / speed, yaw_rate, driving.mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--robots", nargs="+", choices=EVERY_ROBOT, default=list(EVERY_ROBOT))
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--seeds", type=int, default=44, help="how many")
    parser.add_argument("--first-seed", type=int, default=FIRST_SCORING_SEED)
    args = parser.parse_args()
    seeds = np.arange(args.first_seed, args.first_seed + args.seeds)
    header = ["Robot", "Case", "Crossed", "Over 5% too fast", "Least clearance, m (seed)"]
    header += ["Speed / limit (seed)", "Yaw rate / limit (seed)", "Driving"]
    for row in (header, ["---"] * len(header)):
        print("| " + " | ".join(row) + " |")
    for name in args.robots:
        for case in args.cases:
            if case == "network" and EVERY_ROBOT[name].firmware:
                continue  # This network adds to torques.
            results = [worst(Hostile(name, case, int(seed), {})) for seed in seeds]
            clearance, speed, yaw_rate, driving = np.transpose(results)
            row = [name, case, tally(clearance < 0), tally(speed > 1.05)]
            row.append(f"{clearance.min():.3f} ({seeds[clearance.argmin()]})")
            row += [f"{each.max():.3f} ({seeds[each.argmax()]})" for each in (speed, yaw_rate)]
            print("| " + " | ".join([*row, f"{driving.mean():.0%}"]) + " |", flush=True)


if __name__ == "__main__":
    main()
