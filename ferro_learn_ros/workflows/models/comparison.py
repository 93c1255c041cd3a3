"""Sets two models against each other, prediction by prediction, on the same logs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ferro_learn_ros.calibrate.prediction_error import distance, moves
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Array, PredictionError
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.learn.result import Progress
from ferro_learn_ros.learn.system.rollout_error import MODEL, UNCHANGED
from ferro_learn_ros.logs import open_log
from ferro_learn_ros.logs.fingerprint import Content, content_of_log, contents_of_runs
from ferro_learn_ros.solve.comparison import Comparison, compare
from ferro_learn_ros.store.machine import MachineBundle
from ferro_learn_ros.store.robot import RobotBundle
from ferro_learn_ros.templates.bases import base_of
from ferro_learn_ros.workflows.robot.evaluate import is_commanded, misses, pieces_of
from ferro_learn_ros.workflows.robot.replay_samples import Replays
from ferro_learn_ros.workflows.system.evaluate import predictions
from ferro_learn_ros.workflows.system.fit import read_all

_HORIZON = np.array([1.0])
"""s, which is as far as the MPC looks."""
_RUNAWAY = 100.0
"""m. No robot is that far off after a second, so the prediction has diverged."""


@dataclass(frozen=True)
class PairedErrors:
    """Each prediction's error by both models. One that diverged is infinite."""

    first: Array
    second: Array
    unit: str
    """Empty for a system, whose errors are shares of each column's spread."""

    def compared(self, margin: float = 0.0) -> Comparison:
        """Return how the first fares against the second."""
        return compare((self.first, self.second), margin)

    @property
    def errors(self) -> tuple[float, float]:
        """Their root mean squares."""
        return self.compared().candidate, self.compared().baseline

    def spelt(self, error: float) -> str:
        """Return an error as a person reads it."""
        if not math.isfinite(error):
            return "none" if math.isnan(error) else "diverges"
        return f"{100 * error:.3g}{' cm' if self.unit else '%'}"


class RobotTestLogs:
    """A robot's logs, on which models are tried as the robot would run them."""

    def __init__(self, paths: Sequence[Path], settings: Settings) -> None:
        self._settings, self._logs = settings, [open_log(path, settings) for path in paths]
        self.contents: list[Content] = list(map(content_of_log, self._logs))

    def paired_errors(
        self, first: RobotBundle | None, second: RobotBundle | None, progress: Progress
    ) -> PairedErrors:
        """None stands for the robot file alone."""
        settings, interface = self._settings, self._settings.command.interface
        replays = Replays(settings, sum(log.duration for log in self._logs), progress)
        for log in self._logs:
            replays.read(log)
        bases = [
            each.base(replays.robot, interface) if each else base_of(replays.robot, interface)
            for each in (first, second)
        ]
        # Each has its own delay, and so its own commands.
        cuts = [pieces_of(base, replays.driving, _HORIZON[-1]) for base in bases]
        pairs = [pair for pair in zip(*cuts, strict=True) if moves(pair[0])]
        commanded = [pair for pair in pairs if all(map(is_commanded, pair))]
        pairs = commanded or [pair for pair in pairs if not any(map(is_commanded, pair))]
        # Without a pose, the motion itself is reckoned from the robot file's radius.
        own_radius = replays.shows_radius
        errors = []
        for side, base in enumerate(bases):
            missed = misses(base, [pair[side] for pair in pairs], _HORIZON, own_radius=own_radius)
            metres = np.array([distance(PredictionError(0.0, *each[:, 0])) for each in missed])
            errors.append(np.where(metres < _RUNAWAY, metres, np.inf))
        return PairedErrors(errors[0], errors[1], "m")


class SystemTestLogs:
    """Any other machine's logs, read as `reader` reads them."""

    def __init__(self, paths: Sequence[Path], reader: MachineBundle, horizon: float | None) -> None:
        self._runs, self._horizon = read_all(paths, reader.machine)[0], horizon
        self.contents: list[Content] = contents_of_runs(self._runs)

    def paired_errors(self, first: MachineBundle, second: MachineBundle | None) -> PairedErrors:
        """None stands for the prediction that nothing changes."""
        ours = predictions(first, self._runs, self._horizon)
        if second is None:
            return PairedErrors(ours.by_start(MODEL), ours.by_start(UNCHANGED), "")
        theirs = predictions(second, self._runs, self._horizon)
        if ours.measured.shape != theirs.measured.shape:
            raise InputError(
                "The two models measure their states differently, so cannot be paired."
            )
        return PairedErrors(ours.by_start(MODEL), theirs.by_start(MODEL), "")
