"""Feedback-error learning in MuJoCo: the PID's effort and error, before and after it learns."""

from __future__ import annotations

import argparse
import math
from unittest import mock

import numpy as np

from bench.trials import FIRST_SCORING_SEED, print_table
from ferro_learn_ros.control.feedforward import Feedforward
from ferro_learn_ros.control.mpc import Mpc
from ferro_learn_ros.control.pid import Pid
from ferro_learn_ros.core.messages import Trajectory
from ferro_learn_ros.runtime import Loop
from ferro_learn_ros.sim import BASES, ROBOTS, Course, Friction, Scene, drive
from ferro_learn_ros.sim.courses import ICE, eight

ALL = {**ROBOTS, **BASES}
USUAL = ["differential", "skid_steer", "mecanum", "twist_differential", "twist_skid_steer"]
TRAINING = 120.0  # s


def course(robot, training: float) -> tuple[Trajectory, float]:
    """Return laps for at most that long, and then a brisker lap; and when that one starts."""
    exam = eight(robot, 1.1)
    if not training:
        return exam, 0.0
    lap = Course(eight(robot, laps=2)).duration - Course(eight(robot)).duration
    laps = eight(robot, laps=math.floor((training - Course(eight(robot)).duration) / lap) + 1)
    start = float(laps.time[-1])
    pairs = (laps.time, exam.time + start), (laps.x, exam.x), (laps.y, exam.y), (laps.yaw, exam.yaw)
    return Trajectory(*(np.append(a[:-1], b) for a, b in pairs)), start


def measure(robot, case: str, seed: int) -> str:
    """Return the RMS of the feedback's command and of the error, on the last lap."""
    reference, start = course(robot, 0.0 if case.startswith("none") else TRAINING)
    scene = Scene(events=(Friction(start, ICE),)) if case.endswith("ice") else Scene()
    loop = Loop(robot.settings({"control.controller": "mpc" if case == "mpc" else "pid"}))
    loop.arm()
    efforts, now, command, solve = [], [0.0], Pid.command, Mpc.command

    def watched(pid, dt, state, target, settings, lag):
        sent = command(pid, dt, state, target, settings, lag)
        added = pid.feedforward(target)
        if settings.command.takes_torque:
            feedback = sent - added[3:]
        else:
            feedback = (sent - added[:3] - target.twists[0]) * [1, 1, robot.wheel_separation / 2]
        efforts.extend([np.linalg.norm(feedback)] * (now[0] > start))
        return sent

    with (
        mock.patch.object(Pid, "command", watched),
        mock.patch.object(Mpc, "command", lambda *a: solve(*a) if now[0] < start else None),
        # The solver's failure would otherwise end the lap after 2 s.
        mock.patch("ferro_learn_ros.runtime.supervisor._LONGEST_DEGRADED", math.inf),
        mock.patch.object(Feedforward, "learn", unlearned(case, now, start)),
    ):
        run = drive(
            loop,
            robot,
            Course(reference, scene),
            seed=seed,
            before_tick=lambda truth: now.__setitem__(0, truth.time),
        )
    errors = run.errors[run.true("time") > start]
    return f"{np.sqrt(np.mean(np.square(efforts))):.3f}, {100 * np.sqrt(np.mean(errors**2)):.1f} cm"


def unlearned(case: str, now: list[float], start: float, learn=Feedforward.learn):
    """Return the learning step: none for a baseline, and on the last lap only if that is icy."""
    until = {"pid": start, "mpc": start, "pid_ice": math.inf}.get(case, 0.0)
    return lambda *a: learn(*a) if now[0] < until else None


def main() -> None:
    cases = {
        "none": "No learning",
        "pid": "Taught by the PID",
        "mpc": "Taught by the MPC",
        "none_ice": "On ice: no learning",
        "pid_ice": "On ice: taught on grip",
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--robots", nargs="+", choices=ALL, default=USUAL)
    parser.add_argument("--cases", nargs="+", choices=cases, default=list(cases))
    parser.add_argument("--seed", type=int, default=FIRST_SCORING_SEED)
    args = parser.parse_args()
    rows = [[n, *(measure(ALL[n], case, args.seed) for case in args.cases)] for n in args.robots]
    title = "The RMS feedback (N·m, or m/s with velocity control), and the RMS error:"
    print_table(title, ["Robot", *(cases[each] for each in args.cases)], rows)


if __name__ == "__main__":
    main()
