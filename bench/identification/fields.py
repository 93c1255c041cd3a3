"""The inverse PINN on fields, and what a pretrained operator saves. Times are CPU seconds."""

from __future__ import annotations

import argparse
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from bench.identification.pde_problems import EXAMPLES, burgers, train_operator, write_log
from bench.trials import print_table
from ferro_learn_ros.core.system_file import system_file_from
from ferro_learn_ros.learn.fields import fit_field
from ferro_learn_ros.learn.result import Job


def fit(label: str, example, job: Job, folder: Path) -> list[object]:
    """Return a row, with each parameter's error and standard deviation in percent."""
    log, start = write_log(example, folder / "log.csv"), time.process_time()
    outcome, _ = fit_field([log], system_file_from(example.file), label, job)
    seconds, trained = time.process_time() - start, outcome.details["pinn"]
    errors = "; ".join(
        f"{name} {each.value / example.truth[name] - 1:+.2%} ± {each.std / example.truth[name]:.2%}"
        for name, each in outcome.parameters.items()
    )
    codes = ", ".join(each.code for each in outcome.findings)
    residual = f"{trained['equation_residual']:.1e}"
    return [label, job.seed, errors, residual, trained["iterations"], f"{seconds:.0f}", codes]


def operator(seeds: range, folder: Path) -> Iterator[list[object]]:
    """Fit Burgers' equation to few samples, without an operator and with one."""
    path = train_operator(folder / "operator.onnx")
    for seed in seeds:
        for guess in (None, path):
            label = f"burgers, 200 samples, {'from the operator' if guess else 'cold'}"
            yield fit(label, burgers(seed, 200), Job(seed=seed, initial_guess=guess), folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*EXAMPLES, "operator"])
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    seeds, rows = range(1, options.seeds + 1), []
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch  # No search's winner.
        for name in options.names:
            if name == "operator":
                rows += operator(seeds, Path(scratch))
                continue
            for seed in seeds:
                rows.append(fit(name, EXAMPLES[name](seed), Job(seed=seed), Path(scratch)))
    header = ["Problem", "Seed", "Error", "Equation residual", "Iterations", "CPU s", "Findings"]
    print_table("Each parameter's error, ± its reported standard deviation:", header, rows)
