"""The inverse PINN: the state's networks, trained with the parameters. Needs the `learn` extra."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ferro_learn_ros.learn.pinn.search import choose
from ferro_learn_ros.learn.pinn.trajectory import TrajectoryTask
from ferro_learn_ros.learn.result import Job, MethodSolution
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.machine import Machine


def fit_pinn(machine: Machine, runs: Sequence[Run], job: Job) -> MethodSolution:
    """Estimate the states and the parameters of ordinary differential equations."""
    task = TrajectoryTask(machine, runs, job.seed)
    architecture, findings = choose(task, machine.file, job)
    with np.errstate(all="ignore"):  # A trial step may overflow, and is then refused.
        return replace(task.train(architecture, job.progress), findings=findings)
