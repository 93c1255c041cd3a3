"""Trains the class models anew, in NumPy alone, and writes them where the package reads them."""

from __future__ import annotations

import argparse
import sys
from itertools import islice
from pathlib import Path

import numpy as np

from ferro_learn_ros.calibrate.initial_guess.class_models import (
    FARTHEST,
    FOLDER,
    KINDS,
    ClassModelInput,
)
from ferro_learn_ros.core.files import write_atomically
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.learn.classes import mechanisms, wheeled
from ferro_learn_ros.learn.training.adam import adam
from ferro_learn_ros.model.approximators import Scales
from ferro_learn_ros.model.network import Network, forward
from ferro_learn_ros.model.onnx_network import to_onnx

_RUNS, _UPDATES_A_RUN = 1600, 3
_HIDDEN, _DECAY = (48, 48), 3e-4
_HELD_OUT = 0.1
"""The share of the rows that is kept from training. They are the last, so of other machines."""


def examples(name: str, runs: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return the features of each parameter in simulated runs, and its error over its std."""
    rows, errors = [], []
    trials = wheeled.trials(rng) if name == "wheeled" else mechanisms.trials(name, rng)
    for dynamics, found, truth in islice(trials, runs):
        model_input = ClassModelInput(name, dynamics, found)
        error = ((truth - dynamics.guess) / dynamics.prior_std - found.place) / model_input.std
        rows.append(model_input.features()[model_input.known])
        errors.append(np.clip(error, -FARTHEST, FARTHEST)[model_input.known, None])
    return np.concatenate(rows), np.concatenate(errors)


def _huber(outputs: Array, targets: Array) -> Array:
    return np.clip(outputs - targets, -0.5, 0.5)


def trained(name: str, runs: int = _RUNS) -> tuple[Network, float]:
    """Return a class's network, and the share of the held-out error that it leaves."""
    rng = np.random.default_rng(0)
    rows, errors = examples(name, runs, rng)
    held = round((1 - _HELD_OUT) * len(rows))
    start = Network.start(Scales.of(rows[:held], errors[:held]), _HIDDEN, 0)
    steps = _UPDATES_A_RUN * runs
    network = adam(start, rows[:held], errors[:held], rng, slope=_huber, decay=_DECAY, steps=steps)
    network = network.folded()
    left = errors[held:] - forward(np, network.layers, rows[held:])
    return network, float(np.abs(left).sum() / np.abs(errors[held:]).sum())


def main() -> None:
    parser = argparse.ArgumentParser("python -m ferro_learn_ros.learn.classes", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(KINDS), default=list(KINDS))
    parser.add_argument("--out", type=Path, default=FOLDER, help="an existing folder")
    options = parser.parse_args()
    if not options.out.is_dir():
        parser.error(f"--out: {options.out} is no folder")
    for name in options.only:
        network, left = trained(name)
        write_atomically(options.out / f"{name}.onnx", to_onnx(network))
        sys.stdout.write(f"{name}: leaves {left:.0%} of the first fit's error on held-out runs\n")


if __name__ == "__main__":
    main()
