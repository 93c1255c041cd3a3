"""Seeded runs over every drive: mishaps that must end safely, and ordinary runs that must not stop.

A run that breaks a promise is printed with its seed, which `--first-seed` and `--runs 1` repeat.
"""

from __future__ import annotations

import argparse
import cmath
import math
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace

import numpy as np

from bench.trials import print_table
from ferro_learn_ros.core.messages import Message, Reading
from ferro_learn_ros.runtime import Decision, Goal, Imu, Joints, Loop, Pose, Trajectory, Twist
from ferro_learn_ros.sim import AMCL, BASES, ROBOTS, Hold, Scene, Sensors, Simulation, Truth, Wall

EVERY_ROBOT = ROBOTS | BASES
REFERENCES = ("path", "replanned", "timed", "twist", "goal")
MISHAPS = ("none", "hold", "wall", "jump", "flip", "wheels", "imu", "pose", "everything")
LOST = {"wheels": Joints, "imu": Imu, "pose": Pose, "everything": Reading}
FIRST_SCORING_SEED = 1000  # all tuning uses seeds below this
DRIVING, STOPPING, RATE = 5.0, 3.0, 100
"""s until an emergency stop, s after it, and Hz."""
MAX_YAW_RATE = 2.0
AT_REST = 0.03  # m/s; MuJoCo's locked tyres creep down 15° at a third of this
ROLLING_START = 1.5  # s for which gravity has a robot on a slope, as torques begin only when armed


@dataclass
class Scenario:
    """One run, and what it showed."""

    seed: int
    robot: str
    reference: str
    speed: float
    max_speed: float
    bend: float
    sensors: Sensors
    delay: float = 0.01
    slope: float = 0.0
    fence: float | None = None
    mishap: str = "none"
    mishap_time: float = 0.0
    size: float = 0.0
    """From 0 to 1: how long a hold is, or how far a jump."""
    truth: list[Truth] = field(default_factory=list, repr=False)
    decisions: list[Decision] = field(default_factory=list, repr=False)

    def __str__(self) -> str:
        rates = f"{self.sensors.joint_rate:g}/{self.sensors.imu_rate:g} Hz"
        return (
            f"{self.seed}: {self.robot}, {self.reference} at {self.speed:.2f} m/s, {self.mishap}, "
            f"{math.degrees(self.slope):.0f}°, {1000 * self.delay:.0f} ms, {rates}"
        )

    def true(self, name: str) -> np.ndarray:
        return np.array([getattr(each, name) for each in self.truth])


def ordinary(seed: int) -> Scenario:
    """Return a level run with a localiser like AMCL."""
    rng, speed = np.random.default_rng([seed, 1]), 0.2 + 0.8 * (seed * 0.618 % 1)
    return Scenario(
        seed,
        list(EVERY_ROBOT)[seed % len(EVERY_ROBOT)],
        REFERENCES[seed // len(EVERY_ROBOT) % len(REFERENCES)],
        speed,
        max_speed=speed * rng.choice([1.0, 2.0]),
        bend=rng.uniform(-0.7, 0.7),
        sensors=Sensors(**AMCL),
        fence=rng.choice([None, 20.0]),
    )


def mixed(seed: int) -> Scenario:
    """Return a run with a mishap, and perhaps a slope, a delay, slow sensors and a near fence."""
    rng = np.random.default_rng([seed, 2])
    joints, imu = rng.choice([10, 20, 50, 100, 100], 2).tolist()
    return replace(
        ordinary(seed),
        sensors=Sensors(joint_rate=joints, imu_rate=imu, pose_rate=rng.choice([10, 20])),
        delay=rng.choice([0.01, round(rng.uniform(0.01, 0.1), 2)]),
        slope=rng.choice([0.0, math.radians(rng.uniform(-15, 15))]),
        fence=rng.choice([None, rng.uniform(1.0, 3.0)]),
        mishap=str(rng.choice(MISHAPS)),
        mishap_time=rng.uniform(1.5, 2.5),
        size=rng.uniform(),
    )


def reference_at(run: Scenario, tick: int, seen: Pose | None) -> Message | None:
    """Return what is sent in this tick. Every reference is an arc from the origin."""
    now = tick / RATE
    if run.reference == "twist":
        return Twist(now, run.speed, run.speed * run.bend) if tick % 5 == 1 else None
    if tick != 1 and not (run.reference == "replanned" and tick % RATE == 1 and seen):
        return None
    length = 3.5 * run.speed + 0.5
    if run.reference == "timed":
        times = np.arange(0, 8, 0.05)
        along = run.speed * (times - np.sin(np.minimum(times, 2) * np.pi / 2) * 2 / np.pi)
        along = np.where(times < 2, along / 2, run.speed * (times - 1))
    else:
        along = np.arange(0, length if run.reference != "replanned" else 2 * length, 0.05)
    places = along * np.sinc(run.bend * along / math.tau) * np.exp(0.5j * run.bend * along)
    if run.reference == "goal":
        return Goal(now, places[-1].real, places[-1].imag, run.bend * along[-1])
    if run.reference == "timed":
        return Trajectory(now + times, places.real, places.imag, run.bend * along)
    first = int(np.abs(places - complex(seen.x, seen.y)).argmin()) if seen else 0
    return Trajectory(None, places[first:].real, places[first:].imag)


def spoilt(run: Scenario, now: float, reading: Reading) -> Reading | None:
    """Return a reading as the mishap leaves it."""
    if now < run.mishap_time:
        return reading
    if run.mishap in LOST:
        return None if isinstance(reading, LOST[run.mishap]) else reading
    if isinstance(reading, Pose) and run.mishap == "flip":
        return replace(reading, yaw=math.remainder(reading.yaw + math.pi, math.tau))
    if isinstance(reading, Pose) and run.mishap == "jump":
        jump = cmath.rect(2 * run.size**2, run.seed)
        return replace(reading, x=reading.x + jump.real, y=reading.y + jump.imag)
    return reading


def drive(run: Scenario, driving: float = DRIVING, stopping: float = STOPPING) -> Scenario:
    """Drive it, and fill in what happened."""
    robot, fence = EVERY_ROBOT[run.robot], run.fence
    limits = {
        "control.cruise_speed": run.speed,
        "safety.max_speed": run.max_speed,
        "safety.max_yaw_rate": MAX_YAW_RATE,
        "safety.fence": (fence * np.array([-1, -1, 1, -1, 1, 1, -1, 1])).tolist() if fence else [],
    }
    scene = Scene(
        slope=run.slope,
        events=(Hold(run.mishap_time, 0.2 + 1.5 * run.size),) * (run.mishap == "hold"),
        walls=(Wall(0.5 + run.speed * run.size),) * (run.mishap == "wall"),
    )
    loop, seen = Loop(robot.settings(limits)), None
    simulation = Simulation(robot, scene, run.sensors, seed=run.seed, delay=run.delay)
    loop.arm()
    for tick in range(1, round((driving + stopping) * RATE) + 1):
        now = tick / RATE
        for reading in filter(None, (spoilt(run, now, each) for each in simulation.advance(now))):
            loop.observe(reading)
            seen = reading if isinstance(reading, Pose) else seen
        if tick == round(driving * RATE) + 1:
            loop.stop()
        if message := reference_at(run, tick, seen):
            loop.observe(message)
        decision = loop.tick(now)
        if decision.command is not None:
            simulation.command(decision.command)
        run.decisions.append(decision)
        run.truth.append(simulation.truth())
    return run


def broken_promises(seed: int) -> tuple[str, dict[str, float]]:
    """Return a mixed run, and each promise that it broke with its figure."""
    run = drive(mixed(seed))
    times, speeds = run.true("time"), np.hypot(run.true("vx"), run.true("vy"))
    blind = run.mishap in ("wheels", "everything")
    began = next((each.time for each in run.decisions if each.command is not None), math.inf)
    forced = (times < began + ROLLING_START) | (blind & (times > run.mishap_time))
    free = ~(forced & bool(run.slope)) & ~run.true("contact")
    figures = {
        "Over 1.1 of the asked speed": (speeds[free].max(initial=0) / run.speed, 1.1),
        "Over 1.05 of the speed limit": (speeds[free].max(initial=0) / run.max_speed, 1.05),
        "Over 1.05 of the yaw rate limit": (
            np.abs(run.true("yaw_rate"))[free].max(initial=0) / MAX_YAW_RATE,
            1.05,
        ),
    }
    # A robot that was never armed under torque rolls as it would without us.
    if not blind and began < math.inf:
        figures["Not at rest after the stop"] = speeds[-RATE // 2 :].max(), AT_REST
    if run.fence and began < math.inf and run.mishap not in ("jump", "flip") and not blind:
        figures["Out of the fence"] = np.abs([run.true("x"), run.true("y")]).max() - run.fence, 0
    return str(run), {name: figure for name, (figure, most) in figures.items() if figure > most}


def unwanted_stop(seed: int) -> tuple[str, dict[str, float]]:
    """Return an ordinary run, and why and when it stopped, if it did."""
    run = drive(ordinary(seed), driving=DRIVING + STOPPING, stopping=0.0)
    stops = (each for each in run.decisions[RATE:] if each.mode in ("stopped", "shadow"))
    stop = next(stops, None)
    return str(run), {stop.reason: stop.time} if stop else {}


KINDS: dict[str, Callable[[int], tuple[str, dict[str, float]]]] = {
    "mixed": broken_promises,
    "ordinary": unwanted_stop,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=FIRST_SCORING_SEED)
    parser.add_argument("--jobs", type=int, default=1, help="processes to run at once")
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.runs)
    for kind in args.kinds:
        counts, worst, sound = Counter[str](), dict[str, float](), 0
        with ProcessPoolExecutor(args.jobs) as pool:
            for run, broken in pool.map(KINDS[kind], seeds):
                counts.update(list(broken))
                sound += not broken
                for name, figure in broken.items():
                    worst[name] = max(figure, worst.get(name, figure))
                    print(f"{run}. {name}: {figure:.3f}", flush=True)
        rows = [[name, count, f"{worst[name]:.2f}"] for name, count in counts.items()]
        print_table(
            f"\n{args.runs} {kind} runs:",
            ["Outcome", "Runs", "Worst"],
            [["Sound", sound, ""], *rows],
        )


if __name__ == "__main__":
    main()
