"""Retracing and getting unstuck, in MuJoCo. docs/benchmarks.md gives the method."""

from __future__ import annotations

import argparse
import itertools
import math
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from bench.trials import FIRST_SCORING_SEED, median_and_worst, print_table, tally
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.runtime import Decision, Loop, Pose, RunSkill, Twist
from ferro_learn_ros.sim import BASES, ROBOTS, Robot, Scene, Sensors, Simulation, Truth
from ferro_learn_ros.sim.traps import Trap, trap

TICK = 0.01
RUN_UP = 2.0  # m/s: control.unstuck_speed
STOPPED = 0.03, 1.0  # a robot that gains less than these m in these s has been stopped
TIMEOUT = 30.0  # s that the baseline gets from then on
STILL = 0.01, 4.0  # or until the robot has stayed within these m for these s
HARDER = {"speed": (0.8, 1.5, 2.5), "torque": (0.5, 1.0), "steering": (1.0, 4.0)}
TUNED = 2.5, 1.0, 1.0  # by `python -m bench.control.recovery tune`
BLIND = Sensors(joint_rate=0, imu_rate=0, pose_rate=0)
EVERY_ROBOT = ROBOTS | BASES


def ticks(
    loop: Loop, simulation: Simulation, jump: Callable[[Pose], Pose] = lambda pose: pose
) -> Iterator[tuple[Decision, Truth]]:
    """Close the loop. Only the simulated sensors' readings reach it."""
    while True:
        for reading in simulation.advance(simulation.time + TICK):
            loop.observe(jump(reading) if isinstance(reading, Pose) else reading)
        decision = loop.tick(simulation.time)
        if decision.command is not None:
            simulation.command(decision.command)
        yield decision, simulation.truth()


def retrace(robot: Robot, seed: int, *, pose: bool, jumps: bool) -> tuple[float, float]:
    """Wander for 20 m and retrace. Return the m from the start, and the most m off the way."""
    rng = np.random.default_rng(seed)
    loop = Loop(robot.settings({} if pose else {"topics.pose": ""}))
    simulation = Simulation(robot, Scene(), Sensors() if pose else Sensors(pose_rate=0), seed=seed)

    def jump(pose: Pose) -> Pose:  # once on the way out, and once on the way back
        count = jumps * ((pose.time > 15) + (pose.time > 55))
        place = complex(pose.x, pose.y) * np.exp(0.1j * count) + count * (0.4 - 0.3j)
        return Pose(pose.time, place.real, place.imag, pose.yaw + 0.1 * count)

    loop.arm()
    run, way, length, until, request = ticks(loop, simulation, jump), [0j], 0.0, 0.0, np.zeros(3)
    twist = np.zeros(3)
    while length < 20 or np.abs(twist).max() > 0:
        if simulation.time > until:
            until, kind = simulation.time + rng.uniform(2, 4), rng.uniform()
            speed = rng.uniform(0.4, 1.0) * (-0.6 if kind < 0.2 else 1)
            request = np.array([speed, speed * rng.uniform(-1, 1), speed * rng.uniform(-0.5, 0.5)])
            request = np.array([0, rng.choice([-0.8, 0.8]), 0]) if kind > 0.85 else request
        twist += np.clip(request * (length < 20) - twist, -TICK, TICK)
        loop.observe(Twist(simulation.time, *twist))
        _, truth = next(run)
        if abs(complex(truth.x, truth.y) - way[-1]) > 0.002:
            way.append(complex(truth.x, truth.y))
            length += abs(way[-1] - way[-2])
    for _ in range(100):
        _, truth = next(run)
        way.append(complex(truth.x, truth.y))

    loop.observe(RunSkill(simulation.time, "retrace"))
    out, off = np.array(way), 0.0
    for tick, (decision, truth) in enumerate(run):
        if tick % 5 == 0:
            off = max(off, np.abs(out - complex(truth.x, truth.y)).min())
        if decision.skill.ended:
            break
    if decision.skill.state != "succeeded":
        print(f"seed {seed}: {decision.skill.state}: {decision.skill.reason}\n")
    return math.hypot(truth.x, truth.y), off


@dataclass
class Stillness:
    """Tells when nothing more is going to happen."""

    place: complex = 0j
    since: float = 0.0

    def lasts(self, truth: Truth) -> bool:
        if abs(complex(truth.x, truth.y) - self.place) > STILL[0]:
            self.place, self.since = complex(truth.x, truth.y), truth.time
        return truth.time - self.since > STILL[1]


@dataclass
class Attempt:
    """The loop's drive into a trap."""

    approach: list[Array | None] = field(default_factory=list)
    """Its commands until the robot was stopped."""
    stopped: Truth | None = None
    through: bool = False
    seconds: float = 0.0
    strayed: float = 0.0
    """The most m from where it was stopped."""
    steps: list[str] = field(default_factory=list)
    reason: str = ""


def attempt(scene: Trap, seed: int) -> Attempt:
    """Send the robot to the goal. It is through once it is past the trap, and on its way again."""
    loop = Loop(scene.robot.settings({"control.unstuck_speed": RUN_UP}))
    loop.arm()
    loop.observe(scene.goal)
    result, best, since = Attempt(), 0.0, 0.0
    for decision, truth in ticks(loop, Simulation(scene.robot, scene.scene, seed=seed)):
        escaping, _, step = decision.reason.partition("getting unstuck: ")
        if step and not escaping and result.steps[-1:] != [step]:
            result.steps.append(step)
        if truth.x > best + STOPPED[0]:
            best, since = truth.x, truth.time
        if result.stopped is None and (step or (best and truth.time - since > STOPPED[1])):
            result.stopped = truth
        if (then := result.stopped) is None:
            result.approach.append(decision.command)
        else:
            result.seconds = truth.time - then.time
            result.strayed = max(result.strayed, math.hypot(truth.x - then.x, truth.y - then.y))
        result.through, result.reason = truth.x > scene.exit and not step, decision.reason
        over = truth.time > 180
        if result.through or decision.mode == "stopped" or over:
            break
    return result


def harder(scene: Trap, seed: int, approach: list[Array | None], *setting: float) -> bool:
    """Take over after the approach, and drive all wheels on. It steers by the truth."""
    robot, (speed, torque, steering) = scene.robot, setting
    simulation = Simulation(robot, scene.scene, BLIND, seed=seed)
    for command in approach:
        simulation.advance(simulation.time + TICK)
        if command is not None:
            simulation.command(command)
    stillness = Stillness()
    sides, held = np.array([y for _, y in robot.wheels.values()]), 0.0
    for tick in range(round((TIMEOUT if approach else 6.0) / TICK)):
        simulation.advance(simulation.time + TICK)
        truth = simulation.truth()
        if truth.x > scene.exit or stillness.lasts(truth):
            return truth.x > scene.exit
        ahead = speed if approach else min(speed, 3 * TICK * tick)
        turn = -steering * min(max(truth.yaw + truth.y, -1), 1)
        if robot.firmware:
            simulation.command([ahead, 0, turn])
            continue
        most = torque * robot.max_torque
        pull = (
            40
            * robot.wheel_inertia
            * ((ahead - turn * sides) / robot.wheel_radius - truth.wheel_speed)
        )
        held = np.clip(held + 6 * TICK * pull, -most, most)
        simulation.command(np.clip(pull + held, -most, most))
    return False


def is_passable(scene: Trap, seed: int) -> bool:
    """Say whether the robot gets through if it arrives at some steady speed within its limit."""
    top = scene.robot.settings().safety.max_speed
    return any(harder(scene, seed, [], share * top, 1.0, 4.0) for share in (0.6, 0.8, 0.4, 1.0))


def stuck_scenes(
    kind: str, first: int, left_out: Counter[str]
) -> Iterator[tuple[int, Trap, Attempt]]:
    """Yield the scenes that can be passed, and that stop the robot."""
    for seed in itertools.count(first):
        if not is_passable(scene := trap(kind, seed), seed):
            left_out["cannot be passed"] += 1
        elif (result := attempt(scene, seed)).stopped is None:
            left_out["did not stop the robot"] += 1
        else:
            yield seed, scene, result


def score_retracing(args: argparse.Namespace) -> None:
    rows = []
    for name, case in itertools.product(args.robots, args.cases):
        seeds = range(args.first_seed, args.first_seed + args.seeds)
        runs = [
            retrace(EVERY_ROBOT[name], seed, pose=case != "no_pose", jumps=case == "jumps")
            for seed in seeds
        ]
        rows.append(
            [name, case, *(median_and_worst(each, 100) for each in zip(*runs, strict=True))]
        )
    header = ["Robot", "Case", "From the start", "Furthest off the path"]
    print_table(
        f"Errors in cm after retracing 20 m (median / worst of {args.seeds}):", header, rows
    )


def score_stuck(args: argparse.Namespace) -> None:
    left_out, attempts, others = Counter[str](), [], []
    scenes = stuck_scenes(args.kind, args.first_seed, left_out)
    for seed, scene, ours in itertools.islice(scenes, args.scenes):
        attempts.append(ours)
        others.append(harder(scene, seed, ours.approach, *TUNED))
        story = f"{ours.seconds:.1f} s, {ours.strayed:.2f} m: {' > '.join(ours.steps)}"
        print(seed, scene.robot_name, ours.through, others[-1], story, ours.reason, file=sys.stderr)
    freed = [each for each in attempts if each.through]
    last_steps = Counter(each.steps[-1] if each.steps else "itself" for each in freed)
    columns = {
        f"Freed with `unstuck_speed: {RUN_UP}`": tally(each.through for each in attempts),
        "By driving all wheels harder": tally(others),
        "Time, s": median_and_worst([each.seconds for each in freed], 1),
        "Room used, m": median_and_worst([each.strayed for each in attempts], 1),
        "Freed by": listed(last_steps),
        "Scenes left out": listed(left_out),
    }
    print_table(f"On an icy {args.kind} (median / worst):", list(columns), [list(columns.values())])


def listed(counts: Counter[str]) -> str:
    return "; ".join(f"{name}: {count}" for name, count in counts.most_common()) or "None"


def tune_baseline(args: argparse.Namespace) -> None:
    scenes = list(itertools.islice(stuck_scenes(args.kind, 0, Counter()), args.scenes))
    rows = [
        [
            *setting,
            tally(harder(scene, seed, ours.approach, *setting) for seed, scene, ours in scenes),
        ]
        for setting in itertools.product(*HARDER.values())
    ]
    print_table("All wheels harder", [*HARDER, "Freed"], rows)


if __name__ == "__main__":
    parts = {"retrace": score_retracing, "stuck": score_stuck, "tune": tune_baseline}
    cases = ["pose", "jumps", "no_pose"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--robots", nargs="+", choices=EVERY_ROBOT, default=list(EVERY_ROBOT))
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases[:1])
    parser.add_argument("--seeds", type=int, default=2, help="how many, for retracing")
    parser.add_argument("--kind", choices=["kerb", "ramp"], default="kerb")
    parser.add_argument("--scenes", type=int, default=50, help="how many, for getting unstuck")
    parser.add_argument("--first-seed", type=int, default=FIRST_SCORING_SEED)
    arguments = parser.parse_args()
    parts[arguments.part](arguments)
