"""One robot's history in the store: promotions, rollbacks, and the versions that it ran."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.files import write_atomically
from ferro_learn_ros.core.stored_json import Envelope, UnusableFileError
from ferro_learn_ros.store.bundle import Record, Version, timestamp

_EVENT = Envelope(
    "event", 2**20, lambda file: {key: file[key] for key in file if key != "checksum"}
)


class Event(Record):
    """One step in a robot's history."""

    robot: str
    time: str
    """ISO 8601, by the writer's clock. The order is that of the files' numbers."""
    kind: Literal["promoted", "rolled_back", "running"]
    version: Version | None
    """None when the robot runs what its robot file alone gives."""
    reason: str = ""
    scores: Mapping[str, float] = {}
    """The held-out errors that decided a promotion."""


class OvertakenError(InputError):
    """Another writer changed the promoted version first."""

    code = "overtaken"


class History:
    """Numbered files. A writer claims the next number, or else reads what came and tries again."""

    def __init__(self, folder: Path, robot: str, prepare: Callable[[], None]) -> None:
        self.robot = robot
        self._folder, self._prepare = folder, prepare
        self._read: dict[Path, Event] = {}

    def events(self) -> list[Event]:
        """Return all of them, oldest first. Only new files are read, so this may be polled."""
        return self._events(_files(self._folder))

    def promoted(self) -> str | None:
        """Return the version that the robot should run."""
        return _promoted(self.events())

    def standing(self) -> list[str]:
        """Return the versions that were promoted and not rolled back, the newest last."""
        return [each for each in _standing(self.events()) if each]

    def running(self) -> Event | None:
        """Return the last event that says which version the robot runs."""
        return _running(self.events())

    def promote(
        self, version: str, *, over: str | None, reason: str, scores: Mapping[str, float]
    ) -> None:
        """Record that `version` beat `over`, which must still be the promoted one."""

        def is_due(events: Sequence[Event]) -> bool:
            if (now := _promoted(events)) not in (over, version):
                raise OvertakenError(
                    f"{now or 'No version'} has meanwhile become the one for {self.robot!r}. "
                    "Promote again, to compare with that."
                )
            return now != version

        self._append(is_due, kind="promoted", version=version, reason=reason, scores=scores)

    def roll_back(self, version: str, reason: str) -> bool:
        """Withdraw a version, so that the one before it counts again. False if it does not stand.

        That may be under a later promotion, which a second rollback then does not return to.
        """
        return self._append(
            lambda events: version in _standing(events),
            kind="rolled_back",
            version=version,
            reason=reason,
        )

    def note_running(self, version: str | None) -> None:
        """Record that the robot has begun to drive with a version, unless it is on record."""
        self._append(
            lambda events: (last := _running(events)) is None or last.version != version,
            kind="running",
            version=version,
        )

    def _append(self, is_due: Callable[[Sequence[Event]], bool], **fields: Any) -> bool:
        while is_due(self._events(files := _files(self._folder))):
            text = _EVENT.dump(Event(robot=self.robot, time=timestamp(), **fields).model_dump())
            number = int(files[-1].stem) + 1 if files else 1
            self._prepare()
            self._folder.mkdir(parents=True, exist_ok=True)
            try:
                write_atomically(self._folder / f"{number:06d}.json", text, replace=False)
            except FileExistsError:
                continue
            return True
        return False

    def _events(self, files: Sequence[Path]) -> list[Event]:
        # An event that was deleted is forgotten, for its number may be given to another.
        self._read = {path: self._read.get(path) or _read(path) for path in files}
        return list(self._read.values())


def folder_name(text: str, variant: str = "") -> str:
    """Return a name for any text's folder: its own on every file system, and readable if it can."""
    digest = hashlib.sha256((text + variant).encode(errors="surrogatepass")).hexdigest()[:12]
    return f"{re.sub('[^A-Za-z0-9]+', '_', text)[:40]}-{digest}"


def robot_in(folder: Path) -> str | None:
    """Return whose history a folder holds, by the first event that can be read."""
    for path in _files(folder) if folder.is_dir() else ():
        with suppress(InputError):
            return _read(path).robot
    return None


def _standing(events: Sequence[Event]) -> list[str | None]:
    standing: list[str | None] = []
    for event in events:
        if event.kind == "promoted":
            standing.append(event.version)
        elif event.kind == "rolled_back":
            standing = [each for each in standing if each != event.version]
    return standing


def _promoted(events: Sequence[Event]) -> str | None:
    return next(reversed(_standing(events)), None)


def _running(events: Sequence[Event]) -> Event | None:
    return next((each for each in reversed(events) if each.kind == "running"), None)


def _files(folder: Path) -> list[Path]:
    try:
        files = [each for each in folder.iterdir() if re.fullmatch(r"[0-9]+\.json", each.name)]
    except FileNotFoundError:
        return []
    except OSError as error:
        raise InputError(f"{folder}: cannot be read: {error.strerror}.") from None
    return sorted(files, key=lambda each: int(each.stem))


def _read(path: Path) -> Event:
    try:
        return _EVENT.read_as(Event, path)
    except UnusableFileError as error:
        raise InputError(f"{path}: {error}. Restore it, or delete it to forget it.") from None
