"""A deep Lagrangian network (Lutter, Ritter and Peters, 2019), from positions and inputs alone."""

from __future__ import annotations

from collections.abc import Sequence

from ferro_learn_ros.learn.dataset import Learned, Lesson
from ferro_learn_ros.learn.learners._mechanism import Options, fit_mechanism
from ferro_learn_ros.learn.result import Job, Outcome
from ferro_learn_ros.learn.validation import study
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.learned._mechanism import Mechanism, coordinates
from ferro_learn_ros.model.machine import Machine


def train(machine: Machine, runs: Sequence[Run], job: Job) -> Outcome:
    options = machine.file.section("learning", Options)
    coordinates(machine)  # Refuses an unfit system before any work.

    def learn(lesson: Lesson) -> Learned:
        return Learned(fit_mechanism("lagrangian", Mechanism, lesson, options))

    return study("lagrangian", machine, runs, job, learn)
