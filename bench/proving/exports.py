"""What `export --to nav2` writes for randomised bases, beside their true limits and delay.

    python -m bench.proving.exports [--seeds 101 103]

Each base is driven twice: smoothly, which reaches no limit, and in steps, as from a keyboard.
"""

from __future__ import annotations

import argparse
import math
import tempfile
from pathlib import Path

import numpy as np

from bench.product import Product, write_robot_file
from bench.proving.recordings import RATE, record
from bench.proving.table import line
from bench.trials import FIRST_SCORING_SEED
from ferro_learn_ros.core.messages import Command
from ferro_learn_ros.logs.bag_writer import BagWriter
from ferro_learn_ros.sim import Scene, Simulation, random_robot

SECONDS, HOLD = 60.0, 2.0
LIMITS = ("ax_max", "ax_min", "az_max")


def in_steps(seed: int, folder: Path) -> tuple[Path, Path]:
    """Return a bag in which the speed or the turn steps every `HOLD`, and its robot file."""
    sample, rng = random_robot(seed), np.random.default_rng(seed)
    robot, root = sample.robot, math.sqrt(sample.robot.scale)
    simulation = Simulation(robot, Scene(friction=sample.friction), sample.sensors, seed=seed)
    settings, speed, turn = robot.settings(), 0.0, 0.0
    with BagWriter(folder / "bag", settings) as bag:
        for tick in range(1, round(SECONDS * RATE)):
            for message in simulation.advance(tick / RATE):
                bag.write(message, tick / RATE)
            if not tick % round(HOLD * RATE):
                if rng.random() < 0.6:
                    speed, turn = (0.0 if speed else rng.choice((1.5, 1.5, 1.0, -1.0)) * root), 0.0
                else:
                    speed, turn = speed / 2, 0.0 if turn else rng.choice((-1.5, 1.5))
            steered = robot.drive == "ackermann"
            command = np.array([speed, 0.2 * turn] if steered else [speed, 0.0, turn / root])
            simulation.command(command)
            bag.write(Command(tick / RATE, command), tick / RATE)
    return folder / "bag", write_robot_file(settings, folder / "robot.yaml")


def row(product: Product, seed: int, steps: bool) -> list[str]:
    robot = random_robot(seed).robot
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        bag, file = in_steps(seed, folder) if steps else record(seed, 100.0).files()
        product.command("fit", bag, "--robot", file, "--out", folder / "model")
        _, result = product.command(
            "export", folder / "model", "--to", "nav2", "--out", folder / "nav2.yaml"
        )
    found, base = result["values"]["controller_server"]["FollowPath"], robot.firmware
    # The base limits its setpoint, which its gain and its true dimensions then scale.
    gain = base.gain * np.mean(robot.radius_scales)
    turning = base.max_yaw_acceleration / robot.separation_scale
    true = gain * np.array([base.max_acceleration, -base.max_deceleration, turning])
    delay = 1e3 * (found.get("model_delay_vx", math.nan) - robot.delay - 1 / RATE)
    limits = (
        f"{found[name] / each - 1:+.0%}" if name in found else "left out"
        for name, each in zip(LIMITS, true, strict=True)
    )
    return [f"{seed}: {robot.drive}", "steps" if steps else "smooth", f"{delay:+.0f}", *limits]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "--seeds", nargs="+", type=int, default=range(FIRST_SCORING_SEED, FIRST_SCORING_SEED + 20)
    )
    args, product = parser.parse_args(), Product()
    print(line("Robot", "Commands", "Delay's error, ms", *LIMITS), line(*["---"] * 6), sep="\n")
    for seed in (each for each in args.seeds if random_robot(each).robot.firmware):
        for steps in (False, True):
            print(line(*row(product, seed, steps)), flush=True)


if __name__ == "__main__":
    main()
