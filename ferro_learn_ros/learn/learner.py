"""What a learner is, and how one is found by its name."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Literal

from ferro_learn_ros.core.errors import InputError, suggest
from ferro_learn_ros.core.plugins import names_in
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.learn.result import Job, Outcome
from ferro_learn_ros.learn.robot.replayed_logs import ReplayedLogs, Spectra
from ferro_learn_ros.logs import Log
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.machine import Machine

Kind = Literal["system", "robot"]
_PACKAGE = "ferro_learn_ros.learn.learners"


class Learner:
    """A subclass overrides `fit_system`, `fit_robot` or both. The rest concerns only robots."""

    needs_jax = False
    reads_spectra = False
    """Whether it needs `ReplayedLogs.spectra`."""
    spans_grounds = False
    """Whether its logs come from several grounds, which share no friction."""
    takes_one_log = True
    """Whether a single log is all that it needs, as in a fleet's jobs."""

    def __init__(self, name: str) -> None:
        self.name = name

    def fit_system(self, machine: Machine, runs: Sequence[Run], job: Job) -> Outcome:
        """Learn what a system file's equations lack."""
        raise NotImplementedError

    def fit_robot(self, logs: ReplayedLogs) -> Outcome:
        """Learn a part of a wheeled robot's model."""
        raise NotImplementedError

    @property
    def replaces(self) -> Sequence[str]:
        """The parts and scores of the robot's earlier model that are not carried over."""
        return (self.name,)

    def check(self, settings: Settings) -> None:
        """Refuse a robot file that it cannot work with, before any log is read."""

    def log_paths(self, paths: Sequence[Path]) -> Sequence[Path]:
        """Return the logs that the user's paths stand for."""
        return paths

    def replay_spans(self, logs: Sequence[Log], _spectra: Sequence[Spectra]) -> dict[Log, float]:
        """Return how many seconds of which logs must go through the loop."""
        return {log: log.duration for log in logs}


def learner_names(kind: Kind) -> list[str]:
    """Return the names of the learners for systems, or for robots."""
    return [name for name in names_in(_PACKAGE) if _serves(_class_of(name), kind)]


def find_learner(name: str, kind: Kind) -> Learner:
    """Return the learner of this name. The path of an ONNX file stands for a user's own network."""
    own = name.lower().endswith(".onnx")
    if own or name in names_in(_PACKAGE):
        found = _class_of("_imported" if own else name)
        if _serves(found, kind):
            return found(name)
    hint = suggest(name[:80], learner_names(kind))
    raise InputError(f"--learner: there is no {name[:80]!r} for a {kind}. {hint}")


def _class_of(module: str) -> type[Learner]:
    found: type[Learner] = import_module(f"{_PACKAGE}.{module}").LEARNER
    return found


def _serves(learner: type[Learner], kind: Kind) -> bool:
    return getattr(learner, f"fit_{kind}") is not getattr(Learner, f"fit_{kind}")
