"""The inverse PINN on fields, and what a pretrained operator saves. Times are CPU seconds."""

from __future__ import annotations

import argparse
import os
import tempfile
import time
from pathlib import Path

from bench.identification.pde_problems import EXAMPLES, burgers, train_operator, write_log
from ferro_learn_ros.core.system_file import system_file_from
from ferro_learn_ros.learn.fields import fit_field
from ferro_learn_ros.learn.result import Job


def fit(label: str, example, job: Job, folder: Path) -> None:
    """Print each parameter's error and standard deviation, in percent."""
    log, start = write_log(example, folder / "log.csv"), time.process_time()
    outcome, _ = fit_field([log], system_file_from(example.file), label, job)
    seconds, trained = time.process_time() - start, outcome.details["pinn"]
    errors = ", ".join(
        f"{name} {each.value / example.truth[name] - 1:+.2%} ± {each.std / example.truth[name]:.2%}"
        for name, each in outcome.parameters.items()
    )
    print(
        f"{label}: {errors}; {seconds:.0f} s, {trained['iterations']} iterations, residual "
        f"{trained['equation_residual']:.1e}",
        *(each.code for each in outcome.findings),
        flush=True,
    )


def operator(seeds: range, folder: Path) -> None:
    """Fit Burgers' equation to few samples, without an operator and with one."""
    path = train_operator(folder / "operator.onnx")
    for seed in seeds:
        for guess in (None, path):
            label = f"200 samples, seed {seed}, {'operator' if guess else 'cold'}"
            fit(label, burgers(seed, 200), Job(seed=seed, initial_guess=guess), folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*EXAMPLES, "operator"])
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    seeds = range(1, options.seeds + 1)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch  # No search's winner.
        for name in options.names:
            if name == "operator":
                operator(seeds, Path(scratch))
                continue
            for seed in seeds:
                fit(f"{name}, seed {seed}", EXAMPLES[name](seed), Job(seed=seed), Path(scratch))
