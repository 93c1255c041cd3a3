"""How well and how soon mass and friction are found, and whether the uncertainty is honest."""

from __future__ import annotations

import argparse
import math
from functools import partial

import numpy as np

from bench.trials import (
    SLIP_DEFINITION,
    Trial,
    median_and_worst,
    options,
    print_table,
    run_trials,
    tally,
    true_parameters,
    truly_slipping,
)
from ferro_learn_ros.core.messages import Array, Trajectory
from ferro_learn_ros.runtime import Decision
from ferro_learn_ros.sim import BENCHMARK_COURSES, COURSES, Course, Friction, Payload, Run, Scene
from ferro_learn_ros.sim.courses import EASY, ICE, ROUGH, eight, stop_and_go
from ferro_learn_ros.sim.mjcf import GRAVITY

MASS_CASES = ("first_guess", "added_payload")
MASS_TOLERANCE, ACCELERATION_TIME = 0.05, 2.0
DASH = 1.0  # m/s² at the peak; a dash then lasts over 2 s on every robot

# The path, the floor's new friction, and the peak demand as a share of it.
FRICTION_CASES = {
    "dash_on_ice": (partial(stop_and_go, dashes=4), ICE, 1.3),
    "dash_on_wet": (partial(stop_and_go, dashes=4), 0.4, 1.3),
    "turn_on_ice": (eight, ICE, 1.15),
}
FRICTION_TOLERANCE, SLIP_TIME = 0.1, 0.5

UNEXCITED = {
    "parked": ("mass", "yaw_inertia", "friction", "wheel_radius", "wheel_separation"),
    "straight": ("yaw_inertia", "friction", "wheel_separation"),
    "straight_rough": ("yaw_inertia", "wheel_separation"),  # bumps may make a light wheel slide
}
Z_95 = 1.96


def departures(path: Trajectory) -> Array:
    """Return the times at which the reference leaves a standstill."""
    moving = np.hypot(np.diff(path.x), np.diff(path.y)) > 1e-9
    return path.time[1:-1][moving[1:] & ~moving[:-1]]


def relative_errors(run: Run[Decision], name: str, true: Array) -> Array:
    return np.abs([decision.parameters[name].value for decision in run.decisions] / true - 1)


def mass(trial: Trial) -> tuple[float, bool, float]:
    """Return the error after 2 s, whether it was identified, and when it settled for good."""
    path = stop_and_go(trial.robot, DASH, dashes=3)
    start, events = departures(path)[0], ()
    if trial.case == "added_payload":
        start = departures(path)[1]
        events = (Payload(start - 0.2, trial.robot.mass / 2),)
    run = trial.run(Course(path, Scene(events=events)))
    time, errors = run.true("time"), relative_errors(run, "mass", run.true("mass"))
    due = np.searchsorted(time, start + ACCELERATION_TIME)
    last_outside = time[errors > MASS_TOLERANCE].max(initial=start)
    settled = math.inf if errors[-1] > MASS_TOLERANCE else last_outside - start
    return errors[due], run.decisions[due].parameters["mass"].identified, settled


def friction(trial: Trial) -> tuple[float, bool, float, float]:
    """Return the error after 0.5 s of slip, whether identified, the time slid, the last error."""
    make_path, value, demand = FRICTION_CASES[trial.case]
    path = make_path(trial.robot, demand * value * GRAVITY)
    starts = departures(path)
    change = starts[1] - 0.2 if len(starts) > 1 else 0.3 * path.time[-1]
    run = trial.run(Course(path, Scene(events=(Friction(change, value),))))
    time = run.true("time")
    slid = np.cumsum(truly_slipping(trial.robot, run) & (time > change)) * (time[1] - time[0])
    errors = relative_errors(run, "friction", run.true("friction")[:, 0])
    due = min(np.searchsorted(slid, SLIP_TIME), len(time) - 1)
    return errors[due], run.decisions[due].parameters["friction"].identified, slid[-1], errors[-1]


def coverage(trial: Trial) -> dict[str, tuple[bool, bool]]:
    """Return whether each interval holds the truth at the end, and whether it is identified."""
    run = trial.run(COURSES[trial.case](trial.robot))
    true = true_parameters(trial.robot, run.truth[-1]) | {"gyro_bias": run.gyro_bias}
    return {
        name: (abs(estimate.value - true[name]) <= Z_95 * estimate.std, estimate.identified)
        for name, estimate in run.decisions[-1].parameters.items()
        if name in true
    }


def unexcited(trial: Trial) -> set[str]:
    """Return the unexcited parameters that were called identified on any tick."""
    path = stop_and_go(trial.robot, EASY, dashes=3)
    if trial.case == "parked":
        path = Trajectory(path.time, 0 * path.x, path.y, path.yaw)
    run = trial.run(Course(path, Scene(roughness=ROUGH if trial.case == "straight_rough" else 0)))
    return {
        name
        for name in UNEXCITED[trial.case]
        if any(decision.parameters[name].identified for decision in run.decisions)
    }


def report_mass(args: argparse.Namespace, **fields: bool) -> None:
    rows = []
    for key, results in run_trials(mass, args, MASS_CASES, **fields).items():
        errors, identified, settled = zip(*results, strict=True)
        within = tally(error <= MASS_TOLERANCE for error in errors)
        times = median_and_worst(settled, 1)
        rows.append([*key, median_and_worst(errors, 100), within, tally(identified), times])
    print_table(
        "Mass, 2 s after a dash begins (median / worst):",
        ["Robot", "Case", "Error, %", "Within 5%", "Identified", "Stays within 5% after, s"],
        rows,
    )


def report_friction(args: argparse.Namespace, **fields: bool) -> None:
    rows = []
    for key, results in run_trials(friction, args, FRICTION_CASES, **fields).items():
        errors, identified, slid, last = zip(*results, strict=True)
        within = tally(error <= FRICTION_TOLERANCE for error in errors)
        rest = median_and_worst(last, 100), median_and_worst(slid, 1, 2)
        rows.append([*key, median_and_worst(errors, 100), within, tally(identified), *rest])
    print_table(
        "Friction, once the wheels have slipped for 0.5 s in all, or else at the run's end "
        f"(median / worst). {SLIP_DEFINITION}",
        ["Robot", "Case", "Error, %", "Within 10%", "Identified", "Last error, %", "Slipped, s"],
        rows,
    )


def report_coverage(args: argparse.Namespace, **fields: bool) -> None:
    results = run_trials(coverage, args, BENCHMARK_COURSES, **fields)
    rows = []
    for name in dict.fromkeys(name for runs in results.values() for name in runs[0]):
        found = [(key[0], *run[name]) for key in results for run in results[key] if name in run]
        by_robot = [tally(held for who, held, _ in found if who == robot) for robot in args.robots]
        share = f"{np.mean([held for _, held, _ in found]):.0%}"
        rows.append([name, *by_robot, share, tally(held for _, held, sure in found if sure)])
    print_table(
        "Runs whose 95% interval holds the truth at the end of a course:",
        ["Parameter", *args.robots, "All", "Where identified"],
        rows,
    )


def report_unexcited(args: argparse.Namespace, **fields: bool) -> None:
    rows = [
        [*key, tally(map(bool, results)), ", ".join(sorted(set().union(*results))) or "-"]
        for key, results in run_trials(unexcited, args, UNEXCITED, **fields).items()
    ]
    print_table(
        "Runs in which an unexcited parameter was ever called identified:",
        ["Robot", "Case", "Runs", "Parameters"],
        rows,
    )


def main() -> None:
    parser = options(__doc__, [*MASS_CASES, *FRICTION_CASES, *BENCHMARK_COURSES, *UNEXCITED], 5)
    parser.add_argument("--no-pose", action="store_true")
    parser.add_argument("--shadow", action="store_true", help="let the classic controller drive")
    args = parser.parse_args()
    for report in (report_mass, report_friction, report_coverage, report_unexcited):
        report(args, pose=not args.no_pose, shadow=args.shadow)


if __name__ == "__main__":
    main()
