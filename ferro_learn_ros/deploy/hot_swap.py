"""Follows the model store for one robot. Like the loop, it knows no ROS and reads no clock.

    promoted ─> prepared ─> in shadow ─> offered to the loop ─> running, and watched
                   └───────────┴────────> rolled back <────────────┘

The loop alone says which version runs. So either side may restart, or lose a message, at any time.
"""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Array, Calibration, Offer
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.deploy.shadow_evaluation import (
    PROBATION,
    ShadowComparison,
    ShadowModel,
    name_of,
)
from ferro_learn_ros.runtime.loop import Loop
from ferro_learn_ros.runtime.model_version import check_version, history_of, starting_version
from ferro_learn_ros.runtime.terrain_features import with_spectra
from ferro_learn_ros.store.promotion_and_rollback import History

_POLL_PERIOD = 1.0
"""s of samples between looks at the store."""
_TIMEOUT = 10.0
"""s of samples for which an offer is repeated: several times what a handover takes."""

_log = logging.getLogger(__name__)


def prepare(settings: Settings, version: str) -> Offer:
    """Load, check and compile a version, which takes seconds.

    An InputError is the version's fault, and an OSError this computer's.
    """
    with _disk_errors_as_os_errors():
        check_version(settings, version)
        return Loop(settings, adapt_inline=False, version=version).offer()


@contextmanager
def _disk_errors_as_os_errors() -> Iterator[None]:
    """The store refuses a file that it fails to read, but that says nothing about the version."""
    try:
        yield
    except InputError as error:
        cause = error.__context__
        while isinstance(cause, InputError):
            cause = cause.__context__
        if isinstance(cause, OSError):
            raise OSError(str(error).rstrip(".")) from error
        raise


class Preparer(Protocol):
    """Runs `prepare` somewhere else."""

    def start(self, settings: Settings, version: str) -> None:
        """Begin, and give up whatever was under way."""

    def poll(self) -> Offer | None:
        """Return the offer once it is made, or raise as `prepare` does."""


@dataclass
class _Candidate:
    """The version that should run next, and how far it has come."""

    version: str
    offer: Offer | None = None
    comparison: ShadowComparison | None = None
    offered_for: float | None = None
    """s since it was first offered; None until it may be."""


class HotSwapper:
    """Stands in for an `Adapter`, and also tries, hands over and rolls back promoted versions."""

    def __init__(
        self,
        settings: Settings,
        *,
        report: Callable[[str], object] = _log.info,
        warn: Callable[[str], object] = _log.warning,
        preparer: Preparer | None = None,
        follow: bool = True,
    ) -> None:
        """Without a `preparer`, `update` compiles. Without `follow`, the store is left alone."""
        self._settings, self._preparer = settings, preparer
        self._report, self._warn, self._last_warning = report, warn, ""
        self._history = history_of(settings) if follow else None
        self._running = ShadowModel(settings, starting_version(settings, lambda _: None))
        self._others: dict[str, ShadowModel] = {}
        """Those that adapt beside it: the candidate, and the version that it is watched against."""
        self._candidate: _Candidate | None = None
        self._watch: ShadowComparison | None = None
        self._excluded: set[str] = set()
        """Not to be tried again until a restart, though the store does not say so."""
        last = self._history.running() if self._history else None
        self._previous = (last and last.version) or ""
        self._noted, self._time, self._polled = False, math.nan, math.nan

    @property
    def settings(self) -> Settings:
        """With `control.model` naming the version that runs."""
        return self._running.settings

    @property
    def version(self) -> str:
        """The one that the loop last reported; before that, the one that it will start on."""
        return self._running.version

    def reconfigure(self, settings: Settings) -> None:
        """Take new values of the live settings."""
        self._settings = settings
        for each in (self._running, *self._others.values()):
            each.reconfigure(settings)

    def serve(self, loop: Loop) -> None:
        """Do the `adapt` node's work for a loop in this process. Call it ten times a second."""
        for message in self.update(loop.drain_samples(), loop.version):
            loop.observe(message)

    def update(self, rows: Array, running: str) -> list[Calibration | Offer]:
        """Take `Loop.drain_samples` and `Loop.version`. Return what the loop is to observe."""
        try:
            if running != self._running.version:
                self._switch(running)
        except InputError as error:
            self._warn_once(f"Nothing adapts, as {name_of(running)} cannot be read. {error}")
            return []
        has_spectra = self._running.reads_spectra
        for each in (self._running, *self._others.values()):
            each.update(rows, has_spectra=has_spectra)
        found = self._running.found
        if self._history is None:
            return [found]
        dt, self._time = found.time - self._time, found.time
        self._score(with_spectra(rows, had=has_spectra, wanted=False))
        if not abs(self._time - self._polled) < _POLL_PERIOD:
            self._polled = self._time
            try:
                self._poll_store(self._history)
            except InputError as error:
                self._warn_once(f"The model store is not followed. {error}")
        offer = self._advance(dt if 0 < dt < _POLL_PERIOD else 0.0)
        return [found, offer] if offer else [found]

    def _switch(self, version: str) -> None:
        left, self._running = self._running, self._model(version)
        self._others = {left.version: left} if self._history else {}
        self._candidate = self._watch = None
        self._noted, self._polled = False, math.nan

    def _model(self, version: str) -> ShadowModel:
        return self._others.get(version) or ShadowModel(self._settings, version)

    def _poll_store(self, history: History) -> None:
        """Bring the candidate and the watch into line with the store."""
        standing = [each for each in history.standing() if each not in self._excluded]
        if not history.events():  # A store that is not mounted has withdrawn nothing.
            return
        running = self._running.version
        withdrawn = bool(running) and running not in standing
        # From a withdrawn version it goes back first, so that no later one escapes its shadow.
        wanted = ["", *(_before(running, standing, history) if withdrawn else standing)][-1]
        if running != self._previous:
            self._begin_watch(standing)
        if not self._noted:
            self._noted = self._write(lambda: history.note_running(running or None))
        if self._candidate and self._candidate.version != wanted:
            self._candidate = None
        if not self._candidate and wanted != running and wanted not in self._excluded:
            self._candidate = _Candidate(wanted)
            if self._preparer:
                self._preparer.start(self._settings, wanted)
        if withdrawn:
            # A rollback is always carried out, without a comparison.
            self._watch = None
            if self._candidate and self._candidate.offered_for is None:
                self._candidate.comparison, self._candidate.offered_for = None, 0.0
        needed = wanted, self._watch.old.version if self._watch else None
        self._others = {name: each for name, each in self._others.items() if name in needed}

    def _begin_watch(self, standing: list[str]) -> None:
        """Watch a version that has replaced another, be it by a swap or by a restart."""
        previous, self._previous = self._previous, self._running.version
        self._report(f"Running {self._running}, after {name_of(previous)}.")
        if [self._running.version] == standing[-1:] and previous in ("", *standing):
            old = self._others[previous] = self._model(previous)
            self._watch = ShadowComparison(old, self._running)

    def _score(self, rows: Array) -> None:
        if self._candidate and self._candidate.comparison:
            self._candidate.comparison.add(rows)
        if watch := self._watch:
            seconds = watch.seconds
            watch.add(rows)
            if watch.seconds > seconds and watch.failed():
                summary = watch.summary(watching=True)
                self._roll_back(watch.new.version, f"It predicts worse: {summary}.")
            elif watch.seconds >= PROBATION:
                self._watch = None

    def _advance(self, dt: float) -> Offer | None:
        """Take the candidate a step further, and return its offer if that is due."""
        candidate = self._candidate
        if candidate is None or not (candidate.offer or self._prepared(candidate)):
            return None
        version, comparison = candidate.version, candidate.comparison
        if comparison and (passed := comparison.passed()) is not None:
            if not passed:
                self._roll_back(version, f"It predicts worse in shadow: {comparison.summary()}.")
                return None
            self._report(f"Taking {comparison.new}: {comparison.summary()}.")
            candidate.comparison, candidate.offered_for = None, 0.0
        if candidate.offered_for is None:
            return None
        candidate.offered_for += dt
        if candidate.offered_for > _TIMEOUT:
            self._postpone(version, "control does not take it. Do the two share a cache folder?")
            return None
        return candidate.offer

    def _prepared(self, candidate: _Candidate) -> bool:
        version, preparer = candidate.version, self._preparer
        try:
            offer = preparer.poll() if preparer else prepare(self._settings, version)
            if offer is None:
                return False
            with _disk_errors_as_os_errors():
                self._others[version] = new = self._model(version)
        except InputError as error:
            self._roll_back(version, str(error))
            return False
        except OSError as error:
            self._postpone(version, f"{error}.")
            return False
        candidate.offer = offer
        if candidate.offered_for is None:
            self._report(f"Trying {new} in shadow, beside {self._running}.")
            candidate.comparison = ShadowComparison(self._running, new)
        return True

    def _roll_back(self, version: str, reason: str) -> None:
        history = self._history
        assert history is not None
        if version == self._running.version:
            self._warn(f"Rolling back {name_of(version)}. {reason}")
            self._watch = None
        else:
            self._warn(f"Refused {name_of(version)}, and {self._running} stays. {reason}")
            self._candidate = None
        if not (version and self._write(lambda: history.roll_back(version, reason))):
            self._excluded.add(version)
        self._polled = math.nan

    def _postpone(self, version: str, why: str) -> None:
        """Leave a version in the store, since it is not at fault."""
        self._warn(f"Until the next start, {name_of(version)} cannot run: {why}")
        self._excluded.add(version)
        self._candidate = None

    def _write(self, write: Callable[[], object]) -> bool:
        try:
            write()
        except (OSError, InputError) as error:
            self._warn_once(f"The model store cannot be written: {_why(error)}")
            return False
        return True

    def _warn_once(self, message: str) -> None:
        if message != self._last_warning:
            self._warn(message)
        self._last_warning = message


def _before(version: str, standing: list[str], history: History) -> list[str]:
    """Return those of the `standing` that were promoted before `version` last was."""
    order = {e.version: i for i, e in enumerate(history.events()) if e.kind == "promoted"}
    return [each for each in standing if order.get(each, -1) < order.get(version, math.inf)]


def _why(error: Exception) -> str:
    """Leave out the name of a scratch file, which would make every warning a new one."""
    return f"{error.strerror}." if isinstance(error, OSError) else str(error)
