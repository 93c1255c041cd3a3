"""Tracking error on every course: our loop against its baselines, with a pose and without."""

from __future__ import annotations

from functools import cache, partial

import numpy as np
from scipy.stats import gmean

from bench.trials import Trial, options, print_table, run_trials, true_parameters
from ferro_learn_ros.runtime import Loop
from ferro_learn_ros.sim import BENCHMARK_COURSES, COURSES, Robot, Simulation, Truth

CONTROLLERS = {
    "ours": "Ours",
    "fixed": "Adaptation off",
    "true": "True parameters",
    "classic": "Classic",
}
WITHOUT_POSE = ("ours", "classic")


@cache
def steady_parameters(robot: Robot) -> dict[str, float]:
    """Return the rolling radius, and the effective separation in a turn on the spot."""
    simulation = Simulation(robot)
    sides = -np.sign([y for _, y in robot.wheels.values()])
    wanted = sides * 2 * robot.wheel_separation / robot.wheel_radius  # fast enough to break loose
    truth = simulation.truth()
    for tick in range(1, 200):
        simulation.command(40 * robot.wheel_inertia * (wanted - truth.wheel_speed))
        simulation.advance(tick / 100)
        truth = simulation.truth()
    tread = np.mean(sides * truth.wheel_radius * truth.wheel_speed)
    return {
        "wheel_radius": float(truth.wheel_radius.mean()),
        "wheel_separation": float(2 * tread / truth.yaw_rate),
    }


def rms(controller: str, trial: Trial) -> float:
    course = COURSES[trial.case](trial.robot)
    if controller == "classic":
        return trial.drive(trial.classic(), course).rms
    loop = Loop(trial.settings({"adapt.enabled": controller == "ours"}))
    loop.arm()
    told = None

    def tell_truth(truth: Truth) -> None:
        nonlocal told
        values = true_parameters(trial.robot, truth) | steady_parameters(trial.robot)
        if values != told:
            loop.impose(told := values)

    hook = tell_truth if controller == "true" else None
    return trial.drive(loop, course, rate=loop.rate, before_tick=hook).rms


def report(title: str, errors: dict[str, dict[tuple[str, str], float]]) -> None:
    """Print the RMS by robot and course, and ours over each baseline's."""
    keys = list(next(iter(errors.values())))
    baselines = [name for name in errors if name != "ours" and "ours" in errors]

    def row(robot: str, course: str, chosen: list[tuple[str, str]]) -> list[str]:
        means = {name: gmean([errors[name][key] for key in chosen]) for name in errors}
        ratios = [f"{means['ours'] / means[name]:.2f}" for name in baselines]
        return [robot, course, *(f"{100 * mean:.2f}" for mean in means.values()), *ratios]

    rows = []
    for robot in dict.fromkeys(robot for robot, _ in keys):
        own = [key for key in keys if key[0] == robot]
        rows += [*(row(*key, [key]) for key in own), row(robot, "**geometric mean**", own)]
    rows.append(row("all", "**geometric mean**", keys))
    over = [f"Ours over {CONTROLLERS[name].lower()}" for name in baselines]
    print_table(title, ["Robot", "Course", *map(CONTROLLERS.get, errors), *over], rows)


def main() -> None:
    parser = options(__doc__, COURSES, seeds=3)
    parser.set_defaults(cases=BENCHMARK_COURSES)
    parser.add_argument("--controllers", nargs="+", choices=CONTROLLERS, default=list(CONTROLLERS))
    parser.add_argument("--pose", choices=("with", "without", "both"), default="both")
    args = parser.parse_args()
    for label, pose in (("with", True), ("without", False)):
        names = [name for name in args.controllers if pose or name in WITHOUT_POSE]
        if args.pose not in (label, "both") or not names:
            continue
        errors = {}
        for name in names:
            results = run_trials(partial(rms, name), args, COURSES, pose=pose)
            errors[name] = {key: gmean(values) for key, values in results.items()}
        report(f"RMS error in cm {label} a pose, geometric mean of {args.seeds} seeds:", errors)


if __name__ == "__main__":
    main()
