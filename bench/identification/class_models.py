"""What the class models give on held-out machines, and what they save against a cold start."""

from __future__ import annotations

import argparse
import math
import os
import tempfile
from contextlib import nullcontext
from dataclasses import replace
from unittest.mock import patch

import numpy as np

from bench.identification.class_machines import MACHINES, Case
from bench.trials import FIRST_SCORING_SEED, Trial, median_and_worst, print_table, tally
from ferro_learn_ros.calibrate.initial_guess.class_models import ClassModelInput, network_of
from ferro_learn_ros.calibrate.initial_guess.initialiser import Initialiser
from ferro_learn_ros.calibrate.initial_guess.warm_start import WarmStart
from ferro_learn_ros.core.system_file import system_file_from
from ferro_learn_ros.learn.mechanism.fit import first_estimate, refine
from ferro_learn_ros.learn.result import Job
from ferro_learn_ros.learn.system.identify import identify
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.runtime import Loop
from ferro_learn_ros.sim import ROBOTS, Course
from ferro_learn_ros.sim.courses import eight, stop_and_go
from ferro_learn_ros.templates.machines import machine_of, template

TOLERANCE = 0.05
SHARES = (0.15, 0.3, 0.6)  # of the log that is fitted
WRONG_MASSES = (1 / 3, 1, 3)  # in the robot file, times the true one
METHODS = ["cold", "auto", "inverse_dynamics"]  # The first is shooting from the file's guesses.
SETTING_OFF, DRIVING = 1.0, 5.0  # s


def errors(case: Case, names, values) -> np.ndarray:
    found = dict(zip(names, values, strict=True))
    return np.abs([found[name] / value - 1 for name, value in case.truth.items()])


def first(classes: list[str], seeds: range) -> None:
    rows = []
    for name in classes:
        make, seconds = MACHINES[name]
        found: dict[float, list] = {share * seconds: [] for share in SHARES}
        for seed in seeds:
            case = make(np.random.default_rng(seed), max(found))
            mechanism = template(case.keys["template"]).mechanism(system_file_from(case.keys))
            reader, run = Initialiser(mechanism.machine(), mechanism), case.run
            for length, results in found.items():
                early, balance = run.time < length, reader.dynamics
                best = reader.fit(
                    [Run("", run.time[early], run.inputs[early], run.measured[early])]
                )
                read = ClassModelInput(name, balance, best).corrected(network_of(name))
                starts = balance.guess, balance.values(best.place), read
                results.append([errors(case, mechanism.file.parameters, each) for each in starts])
        for length, results in found.items():
            each = np.minimum(np.array(results), 10)
            middle, mean = np.median(each, axis=(0, 2)), np.mean(each, axis=(0, 2))
            cells = [f"{100 * a:.1f} / {100 * b:.1f}" for a, b in zip(middle, mean, strict=True)]
            rows.append([name, f"{length:g}", *cells, f"{np.mean(each[:, 2] < TOLERANCE):.0%}"])
    print_table(
        "Error of the first estimate, %, over all parameters and machines (median / mean):",
        [
            "Class",
            "Log, s",
            "File's guess",
            "Inverse dynamics alone",
            "With the network",
            "Within 5%",
        ],
        rows,
    )


def fitted(case: Case, start: str) -> tuple[np.ndarray, float]:
    """Return the errors, and the processor time, with that of a compiler on an empty cache."""
    began, file = sum(os.times()[:4]), system_file_from(case.keys)
    machine = machine_of(file)
    with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, XDG_CACHE_HOME=cache):
        if start == "cold":
            outcome = identify(machine, [case.run], Job())
        else:
            _, outcome = refine(first_estimate(file, machine, [case.run]), [case.run], Job(start))
    values = [each.value if outcome.converged else math.inf for each in outcome.parameters.values()]
    return errors(case, outcome.parameters, values), sum(os.times()[:4]) - began


def refined(classes: list[str], seeds: range, starts: list[str]) -> None:
    for name in classes:
        make, seconds = MACHINES[name]
        cases, rows = [make(np.random.default_rng(seed), seconds) for seed in seeds], []
        for start in starts:
            missed, times = zip(*(fitted(case, start) for case in cases), strict=True)
            every, names = np.ravel(missed), list(cases[0].truth) * len(cases)
            beyond = sorted({n for n, e in zip(names, every, strict=True) if e > TOLERANCE})
            figures = tally(every <= TOLERANCE), median_and_worst(every.tolist(), 100, 2)
            rows.append([start, *figures, median_and_worst(times, 1), ", ".join(beyond) or "-"])
        header = ["Method", "Within 5%", "Error, %", "Time, s", "Beyond 5%"]
        print_table(f"{name}, fitted to {seconds:g} s (median / worst):", header, rows)


def mass_errors(trial: Trial, share: float, *, warm: bool) -> np.ndarray:
    """Return the error of the estimated mass at each tick, from when the robot sets off."""
    robot = trial.robot
    path = eight(robot) if trial.case == "eight" else stop_and_go(robot, 1.0)
    loop = Loop(replace(trial, overrides={"robot.mass": share * robot.mass}).settings())
    loop.arm()
    with nullcontext() if warm else patch.object(WarmStart, "add"):
        run = trial.drive(loop, Course(path), duration=SETTING_OFF + DRIVING)
    masses = np.array([each.parameters["mass"].value for each in run.decisions])
    return np.abs(masses / robot.mass - 1)[run.true("time") > SETTING_OFF]


def wheeled(seeds: range) -> None:
    trials = [Trial(r, c, seed, {}) for r in ROBOTS for c in ("dash", "eight") for seed in seeds]
    rows = []
    for share in WRONG_MASSES:
        for start in ("cold", "class model"):
            runs = np.array([mass_errors(each, share, warm=start != "cold") for each in trials])
            time = np.linspace(0, DRIVING, runs.shape[1])
            settled = [time[each > TOLERANCE].max(initial=0) for each in runs]
            median = np.median([math.inf if each == DRIVING else each for each in settled])
            early, last = runs[:, np.searchsorted(time, 2.0)], runs[:, -1]
            figures = (median_and_worst(each.tolist(), 100) for each in (early, last))
            rows.append(
                [f"{share:.2g}", start, *figures, tally(last <= TOLERANCE), f"{median:.1f}"]
            )
    print_table(
        "The estimated mass's error after setting off (median / worst):",
        ["Stated / true", "Start", "After 2 s, %", "After 5 s, %", "Within 5%", "From, s (median)"],
        rows,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["first", "refined", "wheeled"])
    parser.add_argument("--classes", nargs="+", choices=MACHINES, default=list(MACHINES))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--seeds", type=int, default=1, help="how many")
    parser.add_argument("--first-seed", type=int, default=FIRST_SCORING_SEED)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    if options.what == "wheeled":
        wheeled(seeds)
    elif options.what == "first":
        first(options.classes, seeds)
    else:
        refined(options.classes, seeds, options.methods)


if __name__ == "__main__":
    main()
