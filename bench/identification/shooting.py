"""The inverse engine by shooting, against the figures in docs/benchmarks_machines.md.

python -m bench.identification.shooting accuracy|coverage|terms|command|pendulum [--data FOLDER]
"""

from __future__ import annotations

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from bench.cache import DATA
from bench.identification.ode_problems import PROBLEMS, SIX_TERMS
from bench.trials import print_table
from ferro_learn_ros.engine import fit
from ferro_learn_ros.learn.result import Job
from ferro_learn_ros.learn.system.identify import identify

FIRST_SEED = 1000
"""Lower seeds served in development."""

SINGLE = {
    "states": ["theta", "theta_dot"],
    "parameters": {"I": {"bounds": [0, 0.01]}, "k": {"bounds": [0, 0.01]}},
    "constants": {"m": 0.14758, "a": 0.14775, "g": 9.81},
    "equations": {
        "theta": "theta_dot",
        "theta_dot": "(m*g*a*sin(theta) - k*theta_dot) / (I + m*a**2)",
    },
}
DOUBLE = {
    "states": ["theta1", "theta2", "theta1_dot", "theta2_dot"],
    "parameters": {
        **{name: {"bounds": [0.05, 0.2]} for name in ("m1", "m2", "a1", "a2")},
        "L1": {"bounds": [0.1, 0.3]},
        **{name: {"bounds": [0, 0.003]} for name in ("I1", "I2")},
        **{name: {"bounds": [0, 0.002]} for name in ("k1", "k2")},
    },
    "constants": {"g": 9.8086},
    "definitions": {
        "A": "I1 + m1*a1**2 + m2*L1**2",
        "B": "m2*L1*a2*cos(theta1 - theta2)",
        "C": "I2 + m2*a2**2",
        "S": "m2*L1*a2*sin(theta1 - theta2)",
        "joint": "k2*(theta2_dot - theta1_dot)",
        "f1": "(m1*a1 + m2*L1)*g*sin(theta1) - S*theta2_dot**2 - k1*theta1_dot + joint",
        "f2": "m2*a2*g*sin(theta2) + S*theta1_dot**2 - joint",
    },
    "equations": {
        "theta1": "theta1_dot",
        "theta2": "theta2_dot",
        "theta1_dot": "(C*f1 - B*f2) / (A*C - B**2)",
        "theta2_dot": "(A*f2 - B*f1) / (A*C - B**2)",
    },
}
PUBLISHED = {
    "single": (SINGLE, [1.091e-4, 2.239e-4]),
    "double": (
        DOUBLE,
        [0.09384, 0.1376, 0.10857, 0.11678, 0.17272, 4.375e-4, 1.269e-3, 2.371e-4, 1e-5],
    ),
}


def fits(problem, seeds: int, **damage):
    """Return each fit's errors and standard deviations, and how many fits had a warning."""
    outcomes = [
        identify(problem.machine, [problem.run(FIRST_SEED + seed, **damage)], Job())
        for seed in range(seeds)
    ]
    found = np.array([[(e.value, e.std) for e in each.parameters.values()] for each in outcomes])
    warned = sum(any(f.severity != "info" for f in each.findings) for each in outcomes)
    return found[:, :, 0] - problem.truth, found[:, :, 1], warned


def accuracy(_data: Path) -> None:
    ratios, rows = [], []
    for name, problem in PROBLEMS.items():
        began = time.process_time()
        errors, _, warned = fits(problem, 20)
        seconds, rms = (time.process_time() - began) / 20, np.sqrt(np.mean(errors**2, axis=0))
        ratios += list(rms / problem.bound())
        scales = np.abs(problem.truth) / 100, problem.bound(), problem.bound(known_start=True)
        cells = [", ".join(f"{each:.3g}" for each in rms / scale) for scale in scales]
        rows.append([f"{name}: {', '.join(problem.parameters)}", *cells, f"{seconds:.2f}", warned])
    rows.append(["All, RMS", "", f"**{np.sqrt(np.mean(np.square(ratios))):.2f}**", "", "", ""])
    header = ["Problem", "RMS error, %", "Over the bound", "Over the bound for a known start"]
    print_table("20 fits of each problem:", [*header, "CPU s a fit", "Fits with a warning"], rows)


def coverage(_data: Path) -> None:
    rows, damaged = [], {"dropout": 0.3, "outliers": 0.02}
    for name, damage in (("Gaussian noise", {}), ("With 30% dropout and 2% outliers", damaged)):
        held, warnings = [], 0
        for problem in PROBLEMS.values():
            errors, stds, warned = fits(problem, 40, **damage)
            held, warnings = [*held, *(np.abs(errors) <= 1.96 * stds).ravel()], warnings + warned
        rows.append([name, f"{np.mean(held):.1%} of {len(held)}", warnings])
    header = ["Data", "95% intervals that hold the truth", "Fits with a warning"]
    print_table("40 fits of each problem:", header, rows)


def terms(_data: Path) -> None:
    errors, _, _ = fits(SIX_TERMS, 20)
    right = np.all((errors + SIX_TERMS.truth != 0) == (SIX_TERMS.truth != 0), axis=1)
    print(f"Exactly the right three terms remain in {right.sum()} of 20 fits.\n")


def command(_data: Path) -> None:
    rows = []
    for name, problem in PROBLEMS.items():
        with tempfile.TemporaryDirectory() as folder:
            log, system = problem.write(Path(folder), problem.run(FIRST_SEED))
            base = [Path(sys.executable).with_name("ferro-learn"), "fit", log, "--system", system]
            seconds = []
            for more in ([], ["--out", Path(folder, "model")]):
                before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
                subprocess.run([*base, "--json", *more], check=True, capture_output=True)
                seconds.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)
        rows.append([name, *(f"{each:.1f}" for each in seconds)])
    header = ["Problem", "Alone", "With its model and report"]
    print_table("CPU seconds of a whole `ferro-learn fit`:", header, rows)


def prediction_error(machine, values, logs: list[Path], seconds: float) -> float:
    """Return the angles' RMS error over predictions that start from measured states."""
    errors = []
    for log in logs:
        rows = np.loadtxt(log, delimiter=",", skiprows=1)
        dt, states = rows[1, 0] - rows[0, 0], rows[:, 1:]
        steps = round(seconds / dt)
        for first in range(0, len(rows) - steps, steps):
            ahead = machine.rollout(states[first], np.zeros((steps, 0)), dt, values)
            errors.append((ahead - states[first : first + steps + 1])[1:, : states.shape[1] // 2])
    return float(np.sqrt(np.mean(np.square(errors))))


def pendulum(data: Path) -> None:
    rows = []
    for name, (system, published) in PUBLISHED.items():
        train, test = (sorted(data.glob(f"pendulum/{name}_{k}_*.csv")) for k in ("train", "test"))
        began = time.process_time()
        result = fit(system, *train)
        took = f"{time.process_time() - began:.0f}"
        print(result.parameters, *result.findings, sep="\n", file=sys.stderr)
        for seconds in (0.5, 2.5):
            errors = (
                prediction_error(result.bundle.machine, np.array(values), test, seconds)
                for values in (result.bundle.values, published)
            )
            rows.append([name, seconds, *(f"{each:.5f}" for each in errors), took])
    header = ["Pendulum", "Ahead, s", "Fitted", "Published parameters", "CPU s to fit"]
    print_table("The RMS angle error on the test runs, in rad:", header, rows)


if __name__ == "__main__":
    parts = {each.__name__: each for each in (accuracy, coverage, terms, command, pendulum)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--data", type=Path, default=DATA)
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](arguments.data)
