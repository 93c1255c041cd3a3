"""Hours of simulated duty on one loop: whether memory grows, or parameters drift.

Each hour has varied driving, which teaches, then cruising and parking, which do not.
A row is printed as each phase ends. Linux only.
"""

from __future__ import annotations

import argparse
import gc
import math
import resource
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from bench.trials import FIRST_SCORING_SEED
from ferro_learn_ros.runtime import Decision, Loop, Twist
from ferro_learn_ros.sim import ROBOTS, Sensors, Simulation

Request = Callable[[float], Twist | None]
PHASES: dict[str, tuple[float, Request]] = {
    "varied": (4, lambda t: Twist(t, 0.7 + 0.6 * math.sin(1.1 * t), 1.2 * math.sin(0.7 * t))),
    "straight": (8, lambda t: Twist(t, 0.8, 0.0)),
    "circling": (8, lambda t: Twist(t, 0.8, 0.3)),
    "parked": (40, lambda _: None),
}
"""The minutes of each hour, and what is requested."""
SENSOR_RATE = 25.0  # Hz
SETTLING = 10.0  # s of a phase, in which the change of speed still teaches
WATCHED = ("mass", "yaw_inertia", "friction", "wheel_radius", "wheel_separation")


class Duty:
    """An armed loop on its robot, which keeps no history of its own."""

    def __init__(self, robot: str, rate: float) -> None:
        self.loop = Loop(ROBOTS[robot].settings({"control.rate": rate}))
        sensors, seed = Sensors(joint_rate=SENSOR_RATE, imu_rate=SENSOR_RATE), FIRST_SCORING_SEED
        self.simulation = Simulation(ROBOTS[robot], sensors=sensors, seed=seed, delay=1 / rate)
        self.modes: Counter[str] = Counter()
        self.loop.arm()

    def run(self, seconds: float, request: Request) -> Decision:
        loop, simulation = self.loop, self.simulation
        for _ in range(round(seconds * loop.rate)):
            for reading in simulation.advance(simulation.time + 1 / loop.rate):
                loop.observe(reading)
            if twist := request(simulation.time):
                loop.observe(twist)
            decision = loop.tick(simulation.time)
            if decision.command is not None:
                simulation.command(decision.command)
            self.modes[decision.mode.value] += 1
        return decision


def resident_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=int, default=8)
    parser.add_argument("--robot", choices=ROBOTS, default="differential")
    parser.add_argument("--rate", type=float, default=50.0, help="Hz")
    args = parser.parse_args()
    duty = Duty(args.robot, args.rate)
    print("Each parameter in use at the end of a phase, and its change during it.\n")
    header = ["Hour", "Phase", "Memory, MB", "Python blocks", "CPU, s", *WATCHED, "Ticks by mode"]
    for row in (header, ["---"] * len(header)):
        print("| " + " | ".join(row) + " |")
    for hour in range(1, args.hours + 1):
        for name, (minutes, request) in PHASES.items():
            duty.modes.clear()
            before = duty.run(SETTLING, request).applied
            after = duty.run(60 * minutes - SETTLING, request).applied
            gc.collect()
            row = [hour, name, f"{resident_mb():.1f}", sys.getallocatedblocks()]
            row.append(round(time.process_time()))
            row += [f"{after[n]:.4g} ({after[n] / before[n] - 1:+.2%})" for n in WATCHED]
            print("| " + " | ".join(map(str, [*row, dict(duty.modes)])) + " |", flush=True)


if __name__ == "__main__":
    main()
