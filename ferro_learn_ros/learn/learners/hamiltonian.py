"""A Hamiltonian network, which needs no canonical momenta: it learns the mass matrix too."""

from __future__ import annotations

from collections.abc import Sequence

from ferro_learn_ros.learn.dataset import Learned, Lesson
from ferro_learn_ros.learn.learners._mechanism import Options, fit_mechanism
from ferro_learn_ros.learn.result import Job, Outcome
from ferro_learn_ros.learn.validation import study
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.learned._mechanism import coordinates
from ferro_learn_ros.model.learned.hamiltonian import Hamiltonian
from ferro_learn_ros.model.machine import Machine

_STEP_ANGLE = 0.06
"""Störmer-Verlet is of second order. Its energy then ripples by 0.1%, and never drifts."""


def train(machine: Machine, runs: Sequence[Run], job: Job) -> Outcome:
    options = machine.file.section("learning", Options)
    coordinates(machine)  # Refuses an unfit system before any work.

    def learn(lesson: Lesson) -> Learned:
        part = fit_mechanism("hamiltonian", Hamiltonian, lesson, options)
        return Learned(part, step_angle=_STEP_ANGLE)

    return study("hamiltonian", machine, runs, job, learn)
