"""What the pretrained network saves against a cold start, on machines drawn from their bounds."""

from __future__ import annotations

import argparse
import time

import numpy as np

from bench.baselines.kalman.cases import CART
from ferro_learn_ros.calibrate.machine.parameter_network import Reader, Span
from ferro_learn_ros.calibrate.machine.signal_ranges import envelope_of
from ferro_learn_ros.core.system_file import system_file_from
from ferro_learn_ros.learn.pretraining import pretrain
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.machine import Machine, build_machine
from ferro_learn_ros.workflows.system.replay import follow

SAMPLES, PERIOD = 400, 0.01
SPRING = {
    "states": ["x", "v"],
    "parameters": {"stiffness": {"bounds": [10, 10000]}, "damping": {"bounds": [0.1, 2]}},
    "equations": {"x": "v", "v": "-stiffness * x - damping * v"},
    "measurements": {"x": "x"},
}
LORENZ = {
    "states": ["x", "y", "z"],
    "parameters": {"a": {"bounds": [4, 30]}, "b": {"bounds": [20, 80]}, "c": {"bounds": [1, 6]}},
    "equations": {"x": "a * (y - x)", "y": "x * (b - z) - y", "z": "x * y - c * z"},
    "measurements": {"x": "x"},
}
CASES = {
    # The system, its first state, the size of its input, and the noise.
    "cart": (CART, [0, 0], 150.0, 0.005),
    "spring, stiffness over three decades": (SPRING, [1, 0], 0.0, 0.1),
    "the same, in heavy noise": (SPRING, [1, 0], 0.0, 0.5),
    "Lorenz, from x alone": (LORENZ, [5, 5, 20], 0.0, 0.2),
}


def drawn(machine: Machine, start: list, push: float, noise: float, seed: int) -> tuple:
    rng, times = np.random.default_rng(seed), PERIOD * np.arange(SAMPLES)
    truth = Span(machine).values(rng.uniform(0.05, 0.95, len(machine.file.parameters)))
    rates, phases = rng.uniform(1, 8, (2, 4, len(machine.file.inputs)))
    inputs = push / 2 * np.sin(rates * times[:, None, None] + phases).sum(axis=1)
    states = machine.rollout(np.array(start, float), inputs[:-1], PERIOD, truth, PERIOD / 4)
    return Run("", times, inputs, states[:, :1] + rng.normal(0, noise, (SAMPLES, 1))), truth


def settled(machine: Machine, track, truth: np.ndarray) -> float:
    """Return when every parameter came within 5% of its span for good."""
    span = Span(machine)
    wrong = np.abs(span.share(track.columns["values"]) - span.share(truth)).max(axis=1) > 0.05
    return np.inf if wrong[-1] else track.time[np.flatnonzero([True, *wrong])[-1]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a part of a case's name")
    parser.add_argument("--seeds", type=int, nargs=2, default=(0, 8), metavar=("FROM", "TO"))
    options = parser.parse_args()
    seeds = range(*options.seeds)
    for name, (keys, *setup) in CASES.items():
        if options.only not in name:
            continue
        machine, times, errors = build_machine(system_file_from(keys)), [], []
        draws = [drawn(machine, *setup, seed) for seed in seeds]
        began = time.process_time()
        pretrained = pretrain(machine, envelope_of(machine, [run for run, _ in draws]))
        spent, reader = time.process_time() - began, Reader(machine, pretrained)
        for run, truth in draws:
            envelope = envelope_of(machine, [run])
            tracks = [follow(machine, [run], envelope, each) for each in (None, reader)]
            times.append([settled(machine, track, truth) for track in tracks])
            span, read = Span(machine), tracks[1].columns["reading"]
            errors += list(span.share(read[np.isfinite(read[:, 0])]) - span.share(truth))
        miss = 100 * np.median(np.abs(errors))
        print(f"{name}: pretrained in {spent:.1f} s; median reading off by {miss:.0f}% of the span")
        for label, each in zip(("cold", "network"), np.transpose(times), strict=True):
            count = np.isfinite(each).sum()
            print(f"  {label:8} {count} of {len(each)} settle, median {np.median(each):.2f} s")


if __name__ == "__main__":
    main()
