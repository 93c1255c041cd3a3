"""A real Warthog: what each residual adds to the calibrated physics, scored as in `warthog.py`."""

from __future__ import annotations

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from bench.real_logs.warthog import DATA, ROBOT, errors
from bench.trials import print_table
from ferro_learn_ros.core.robot_file import load_settings
from ferro_learn_ros.learn.robot.physics_fit import Physics
from ferro_learn_ros.learn.robot.replayed_logs import ReplayedLogs
from ferro_learn_ros.logs import open_log
from ferro_learn_ros.workflows.robot.fit import fit, robot_learner


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--learners", nargs="+", default=["neural_ode", "sindy", "local_linear"])
    parser.add_argument("--seed", type=int, default=0)
    args, settings, lines = parser.parse_args(), load_settings(ROBOT), DATA.read_text().splitlines()
    rows = np.genfromtxt(lines, delimiter=",", names=True)
    split = len(rows) * 2 // 3
    with tempfile.TemporaryDirectory() as folder:
        (log := Path(folder, "log.csv")).write_text("\n".join(lines[: 1 + split]))
        plain = fit([open_log(log, settings)], settings)
    bundle, driving = plain.bundle, {"log": plain.segments}
    physics = Physics(bundle.manifest.parameters, bundle.manifest.guesses, converged=True)
    base = bundle.base(settings.robot, "twist")
    logs = ReplayedLogs(settings, base, physics, driving, seed=args.seed)
    table = []
    for learner in (None, *args.learners):
        parts = robot_learner(learner, settings).fit_robot(logs).parts
        found = errors(replace(bundle, parts=parts), rows[split:])
        name = (learner if parts else f"{learner}, not kept") if learner else "physics"
        figures = (*np.median(found, axis=0), *np.sqrt(np.mean(found**2, axis=0)))
        table.append([name, *(f"{each:.3f}" for each in figures)])
    header = ["Model", "Median, m", "Median, rad", "RMS, m", "RMS, rad"]
    print_table("Errors 2 s ahead, on the held-out third:", header, table)


if __name__ == "__main__":
    main()
