"""The inverse PINN: networks for the state, trained with the parameters. Needs the `learn` extra."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ferro_learn_ros.learn.outcome import Job, Solution
from ferro_learn_ros.learn.pinn.search import choose
from ferro_learn_ros.learn.pinn.trajectory import Trajectories
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.machine import Machine


def fit_pinn(machine: Machine, runs: Sequence[Run], job: Job) -> Solution:
    """Estimate the states and the parameters of ordinary differential equations."""
    task = Trajectories(machine, runs, job.seed)
    architecture, findings = choose(task, machine.file, job)
    return replace(task.train(architecture, job.progress), findings=findings)
