"""Following velocity commands: ours beside passing them straight to the base.

Each base is 0.13 s late, 10% slow and deaf to 0.05 m/s, and takes on half its mass on the way.
The loop is told none of this, and its first seconds of learning count. The floor is the error of
a perfect base behind that delay, which only foresight can beat.
"""

from __future__ import annotations

import argparse
import cmath
import math
from dataclasses import dataclass, field, replace

import numpy as np

from bench.baselines.classic import Output
from bench.control.velocity_bases import ROBOTS, armed
from bench.trials import FIRST_SCORING_SEED, print_table
from ferro_learn_ros.core.messages import Array, Message, Trajectory, Twist
from ferro_learn_ros.runtime import Loop
from ferro_learn_ros.sim import BASES, Course, Firmware, Payload, Robot, Scene, drive
from ferro_learn_ros.sim.courses import stop_and_go

DURATION, PERIOD, TICKS = 40.0, 0.05, 5  # s; s between commands; ticks in that
TIMES = np.arange(0, DURATION, PERIOD)
SMOOTHER = np.array([2.5, 3.2])  # m/s² and rad/s², the defaults of nav2_velocity_smoother
CRUISE, LOOKAHEAD, SLOWING_RADIUS = 0.5, 0.6, 0.9  # those of its regulated pure pursuit
LIMITED = Firmware(max_acceleration=1.0, max_yaw_acceleration=2.0)


def waves(rng: np.random.Generator) -> Array:
    """A twist that wanders smoothly."""
    paces, phases = rng.uniform(0.2, 1.2, (2, 3)), rng.uniform(0, math.tau, (2, 3))
    mean = np.sin(paces * TIMES[:, None, None] + phases).mean(axis=2)
    return np.clip(TIMES - 1, 0, 1)[:, None] * ((0.4, 0) + mean * (0.7, 1.2))


def pursuit(rng: np.random.Generator) -> Array:
    """What regulated pure pursuit and a smoother send to an ideal robot, on a path with corners."""
    legs = np.repeat(np.cumsum([0, *rng.uniform(-1.6, 1.6, 19)]), rng.integers(100, 250, 20))
    path = 0.01 * np.cumsum(np.exp(1j * legs))
    place, yaw, ahead, twists = 0j, 0.0, 0, [np.zeros(2)]
    for time in TIMES[1:]:
        while abs(path[ahead] - place) < LOOKAHEAD:
            ahead += 1
        carrot = (path[ahead] - place) * cmath.rect(1, -yaw)
        curvature = 2 * carrot.imag / abs(carrot) ** 2
        speed = (time > 1) * max(CRUISE / max(abs(curvature) * SLOWING_RADIUS, 1), CRUISE / 2)
        change = np.array([speed, speed * curvature]) - twists[-1]
        twists.append(twists[-1] + np.clip(change, -PERIOD * SMOOTHER, PERIOD * SMOOTHER))
        place += cmath.rect(PERIOD * twists[-1][0], yaw)
        yaw += PERIOD * twists[-1][1]
    return np.array(twists)


def steps(rng: np.random.Generator) -> Array:
    """A new twist every 3 s, as from a keyboard."""
    levels = rng.uniform((-0.2, -1), (0.9, 1), (len(TIMES), 2))
    return levels[((TIMES + 2) // 3).astype(int)] * (TIMES >= 1)[:, None]


KINDS = {"waves": waves, "pursuit": pursuit, "steps": steps, "limited": steps}


@dataclass
class Navigator:
    """Sends twists to a loop, or else straight to the base."""

    loop: Loop | None
    twists: Array
    _ticks: int = field(default=0, init=False)

    def observe(self, message: Message) -> None:
        if self.loop and not isinstance(message, Trajectory):
            self.loop.observe(message)

    def tick(self, now: float) -> Output:
        request = self.twists[self._ticks // TICKS]
        if self.loop and self._ticks % TICKS == 0:
            self.loop.observe(Twist(now, *request))
        self._ticks += 1
        return Output(self.loop.tick(now).command if self.loop else np.insert(request, 1, 0))


def driven(robot: Robot, loop: Loop | None, twists: Array, seed: int) -> Array:
    """Return the true speed and yaw rate at every tick."""
    course = Course(stop_and_go(robot), Scene(events=(Payload(15, robot.mass / 2),)))
    run = drive(Navigator(loop, twists), robot, course, seed=seed, duration=DURATION)
    return np.column_stack([run.true("vx"), run.true("yaw_rate")])


def measure(robot: Robot, kind: str, seed: int) -> Array:
    """Return the RMS errors of ours, of passing through and of the floor, as rows."""
    twists = KINDS[kind](np.random.default_rng(seed))
    desired, late = np.repeat(twists, TICKS, axis=0), round(100 * robot.firmware.delay) + 1
    perfect = np.vstack([np.zeros((late, 2)), desired[:-late]])
    runs = [driven(robot, loop, twists, seed) for loop in (armed(robot), None)]
    return np.sqrt(np.mean((np.array([*runs, perfect]) - desired) ** 2, axis=1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--robots", nargs="+", choices=ROBOTS, default=ROBOTS)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--seeds", type=int, default=3, help="how many")
    parser.add_argument("--first-seed", type=int, default=FIRST_SCORING_SEED)
    args = parser.parse_args()
    seeds, rows = range(args.first_seed, args.first_seed + args.seeds), []
    for name in args.robots:
        for kind in args.kinds:
            robot = replace(BASES[name], firmware=LIMITED) if kind == "limited" else BASES[name]
            ours, through, floor = np.mean([measure(robot, kind, seed) for seed in seeds], axis=0)
            cells = (ours, through, ours / through, floor / through)
            rows.append([name, kind, *(f"{speed:.3f}, {turn:.3f}" for speed, turn in cells)])
    print_table(
        "RMS error of the speed, m/s, and of the yaw rate, rad/s. `limited` is steps to a base "
        "with acceleration limits of its own.",
        ["Robot", "Commands", "Ours", "Passed through", "Ratio", "Floor's ratio"],
        rows,
    )


if __name__ == "__main__":
    main()
