"""Tunes the classic controller for each robot, and stores the gains in classic_gains.json.

A compass search over the logarithm of every gain minimises the geometric mean of the tracking
RMS. It carries on from the stored gains, so running it again can only search further.
"""

from __future__ import annotations

import argparse
import itertools
import json
import math
import time
from dataclasses import asdict, replace

from bench.baselines.classic import GAINS_FILE, Classic, Gains, gains_key, tuned_gains
from ferro_learn_ros.sim import COURSES, ROBOTS, Robot, Sensors, drive

# The courses that tell gains apart come first, so that a poor candidate is dropped early.
ORDER = ("eight", "tight_ice", "ice", "stop_go_ice", "rough", "payload")
HOPELESS = 0.1  # the summed log of RMS ratios at which a candidate is dropped
WORTHWHILE = 0.01  # the least fall in that sum that counts as better
FINE = {"separation": 0.25, "mass": 0.5}  # physical values take smaller steps than gains


def log_errors(
    robot: Robot, gains: Gains, pose: bool, share: float, rival: list[float] | None = None
) -> list[float] | None:
    """Return the log RMS of each course, or None if that does not beat `rival`."""
    sensors = Sensors() if pose else Sensors(pose_rate=0)
    found: list[float] = []
    for seed, name in enumerate(ORDER):  # tuning seeds stay below 10
        course, classic = COURSES[name](robot), Classic(robot.settings(), gains)
        run = drive(classic, robot, course, sensors, seed=seed, duration=share * course.duration)
        found.append(math.log(run.rms))
        if rival and seed > 0 and sum(found) - sum(rival[: len(found)]) > HOPELESS:
            return None
    return None if rival and sum(found) > sum(rival) - WORTHWHILE else found


def search(name: str, pose: bool, seconds: float, step: float, share: float) -> Gains:
    robot, best = ROBOTS[name], tuned_gains(name, pose)
    errors = log_errors(robot, best, pose, share)
    steps = {key: math.log(step) * FINE.get(key, 1) for key in asdict(best)}
    if not pose:
        del steps["pose_trust"]
    deadline = time.process_time() + seconds
    for key in itertools.cycle(steps):
        if time.process_time() > deadline:
            break
        for move in (steps[key], -steps[key]):
            candidate = replace(best, **{key: float(f"{getattr(best, key) * math.exp(move):.3g}")})
            if better := log_errors(robot, candidate, pose, share, errors):
                best, errors, steps[key] = candidate, better, move
                mean = 100 * math.exp(sum(errors) / len(errors))
                print(f"{gains_key(name, pose)}: {mean:.2f} cm with {key} {getattr(best, key)}")
                break
        else:
            steps[key] /= 2
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--robots", nargs="+", choices=ROBOTS, default=list(ROBOTS))
    parser.add_argument("--no-pose", action="store_true", help="tune for odometry alone")
    parser.add_argument("--seconds", type=float, default=120, help="of CPU time per robot")
    parser.add_argument("--step", type=float, default=1.6, help="the first factor tried")
    parser.add_argument("--share", type=float, default=0.6, help="of each course to drive")
    args = parser.parse_args()
    for name in args.robots:
        gains = search(name, not args.no_pose, args.seconds, args.step, args.share)
        stored = json.loads(GAINS_FILE.read_text())
        stored[gains_key(name, not args.no_pose)] = asdict(gains)
        GAINS_FILE.write_text(json.dumps(stored, indent=2) + "\n")


if __name__ == "__main__":
    main()
