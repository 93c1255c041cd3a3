"""Watches a robot for wear, and has its model retrained. It knows no ROS and reads no clock."""

from __future__ import annotations

import logging
import math
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ferro_learn_ros.calibrate.samples import Segmenter
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Array, Calibration
from ferro_learn_ros.core.names import FINE_TUNE
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.deploy.driving_segments import ERROR, LENGTH, DrivingSegment, DrivingSummariser
from ferro_learn_ros.deploy.log_retention import LogRetention
from ferro_learn_ros.deploy.monitor_state import MonitorState
from ferro_learn_ros.deploy.retraining import WAITING, Retraining, RetrainingOutcome, sweep
from ferro_learn_ros.deploy.wear_history import Drift
from ferro_learn_ros.store.folder import own_model
from ferro_learn_ros.store.versions import with_promoted
from ferro_learn_ros.templates.vehicle import WHEELS

_LOGS, _HELD_OUT = 6, (2, 5)
"""Of half a minute each, for one retraining; and which of them only validate the result."""
_FRESH_SHARE = 0.25
"""Of a drift's span. Logs from before its last part no longer describe the robot."""
_LAST_MINUTES = 900.0
"""s of driving in which a fine-tuning looks for logs."""
_TRIES, _PAUSE = 3, 600.0
"""Retrainings for one drift, and s of driving between them."""
_TIMEOUT = 3600.0
"""s of driving after which a retraining is given up."""
_WARNING_TIME = 8 * 3600.0
"""s of driving for which a drift is a warning, if no new model comes."""

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Condition:
    """The monitor's status, as it is published."""

    warning: bool
    message: str
    values: dict[str, str]


class Monitor:
    """Give it the samples and the calibrations that `control` and `adapt` exchange, and `poll`.

    A disk or a store that fails is reported, and raises nothing.
    """

    def __init__(
        self,
        settings: Settings,
        folder: Path,
        record: Callable[[Path], None],
        report: Callable[[str], object] = _log.warning,
    ) -> None:
        """`record` writes the readings and commands of the last half minute, as a new bag."""
        self._settings, self._folder, self._record, self._report = settings, folder, record, report
        self._state = state = MonitorState.open(folder, settings, report)
        state.waiting &= not settings.monitor.promote
        self._summariser = DrivingSummariser(settings, state.driven)
        self._segmenter = Segmenter(WHEELS.start + len(settings.robot.wheel_names))
        self._logs = LogRetention(folder, 1e6 * settings.monitor.disk_budget, state.kept)
        self._job: Retraining | None = None
        self._trouble, self._width, self._began = "", 0, 0.0
        sweep(folder)

    @property
    def busy(self) -> bool:
        """Whether a retraining runs."""
        return self._job is not None

    def add(self, rows: Array) -> None:
        """Take rows from `Loop.drain_samples`."""
        if len(rows) and rows.shape[1] != self._width:  # Another version may add spectra.
            self._width = rows.shape[1]
            self._segmenter = Segmenter(WHEELS.start + len(self._settings.robot.wheel_names))
        for piece in filter(None, map(self._segmenter.add, rows)):
            if piece.time > self._summariser.start + 2 * LENGTH:  # `adapt` is silent, or dead.
                self._summariser = DrivingSummariser(self._settings, self._summariser.driven)
            self._summariser.add(piece)

    def note(self, found: Calibration) -> None:
        """Take what adaptation made of them."""
        state = self._state
        if found.version is not None and found.version != state.version:
            state.version, state.waiting = found.version, False
            state.answered = state.life.since[ERROR] = state.driven
            shutil.rmtree(self._folder / WAITING, ignore_errors=True)
        if segment := self._summariser.note(found):
            with self._guarded():
                self._take(segment)

    def poll(self) -> None:
        """Take a retraining a step further, and notice if a person has deleted its winner."""
        if self._state.waiting and not os.path.lexists(self._folder / WAITING):
            self._state.waiting = False
        if self._job is None:
            return
        try:
            outcome = self._job.poll()
        except OSError as error:
            outcome = RetrainingOutcome(False, f"{error}.")
        if outcome is None and self._state.driven > self._began + _TIMEOUT:
            outcome = RetrainingOutcome(
                False, "It was given up after an hour. Is any processor time left?"
            )
        if outcome:
            with self._guarded():
                self._end(self._job, outcome)

    def close(self) -> None:
        """End a retraining, if one runs. The next start begins it again."""
        if self._job:
            self._job.close()

    def condition(self) -> Condition:
        """Return what it has found, and what it does about that."""
        state, drifts = self._state, self._open_drifts()
        message = f"drift: {'; '.join(map(str, drifts))}." if drifts else "no drift."
        if self._job:
            message += " Fine-tuning." if self._job.learner == FINE_TUNE else " Retraining."
        elif state.waiting:
            message += " A better model waits to be promoted."
        elif drifts and not self._settings.store.folder:
            message += " To have the model retrained, set store.folder."
        elif drifts and not self._logs.holds(_LOGS):
            message += " To have the model retrained, raise monitor.disk_budget."
        elif self._retraining_since() < math.inf:
            message += f" Gathering {_LOGS} logs of varied driving, with one load."
        values = {
            "hours driven": f"{state.driven / 3600:.2f}",
            "logs": f"{len(state.kept)}, {self._logs.size / 1e6:.1f} MB, in {self._folder}",
            "last sudden change": state.life.sudden,
            "last retraining": state.outcome,
            **{
                f"last drift of {name}": f"{drift}, at hour {drift.found / 3600:.2f}"
                for name, drift in state.drifts.items()
            },
        }
        warning = bool(drifts or self._trouble or state.waiting)
        return Condition(warning, f"{message} {self._trouble}".strip(), values)

    def _take(self, segment: DrivingSegment) -> None:
        state = self._state
        state.driven = segment.driven
        for drift in state.life.add(segment):
            state.drifts[drift.name], state.tries = drift, 0
            self._report(f"Drift: {drift}.")
        try:
            if self._job is None:  # Or its logs might make room for others.
                self._keep_and_train(segment)
        finally:
            state.save(self._folder)

    def _keep_and_train(self, segment: DrivingSegment) -> None:
        learner, since = self._due()
        self._logs.offer(segment, self._record, since)
        if not (logs := self._logs.alike(_LOGS, since)):
            return
        held_out = [logs[index] for index in _HELD_OUT]
        fitted = [log for log in logs if log not in held_out]
        self._job = Retraining(self._folder, self._settings, learner, fitted, held_out)
        self._began = segment.driven

    def _due(self) -> tuple[str, float]:
        """Return the learner that is to run, and the driving after which logs serve it."""
        retraining, tuning = self._retraining_since(), self._tuning_since()
        if min(retraining, tuning) == math.inf:
            return "", math.inf
        model = own_model(with_promoted(self._settings))
        if retraining < math.inf:
            last = model.parts["residual"].learner if model and model.residual else ""
            return "mlp" if last in ("", "onnx") else last, retraining
        return FINE_TUNE, tuning if model and model.tunable else math.inf

    def _end(self, job: Retraining, outcome: RetrainingOutcome) -> None:
        state, tuning = self._state, job.learner == FINE_TUNE
        job.close()
        self._job, state.trained = None, self._began
        state.tries += not tuning
        state.waiting |= outcome.won and not self._settings.monitor.promote
        if outcome.won or not tuning:  # That there was nothing to tune is usual, and not reported.
            done = "Fine-tuned" if tuning else "Retrained" if outcome.won else "No better model"
            state.outcome = f"{done}. {outcome.message}"
            self._report(state.outcome)
        state.save(self._folder)

    def _open_drifts(self) -> list[Drift]:
        since = max(self._state.answered, self._state.driven - _WARNING_TIME)
        return [each for each in self._state.drifts.values() if each.found > since]

    def _retraining_since(self) -> float:
        """Return the driving after which logs serve a retraining; infinity if none is due."""
        state, drifts = self._state, self._open_drifts()
        resting = state.tries and (state.waiting or state.driven < state.trained + _PAUSE)
        if not (drifts and self._settings.store.folder) or resting or state.tries >= _TRIES:
            return math.inf
        fresh = (each.found - _FRESH_SHARE * (each.found - each.start) for each in drifts)
        return max(state.trained, *fresh)

    def _tuning_since(self) -> float:
        """Likewise for a fine-tuning."""
        state, every = self._state, self._settings.monitor.fine_tune_every
        due = every and state.driven >= state.trained + every and not state.waiting
        if not (due and self._settings.store.folder):
            return math.inf
        return max(state.trained, state.driven - _LAST_MINUTES)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except (OSError, InputError) as error:
            trouble = str(error)
            if isinstance(error, OSError):  # Without the scratch file's name, which is always new.
                trouble = f"{self._folder} cannot be written: {error.strerror}."
            if trouble != self._trouble:
                self._report(trouble)
            self._trouble = trouble
        else:
            self._trouble = ""
