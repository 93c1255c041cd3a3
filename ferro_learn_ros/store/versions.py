"""The model store: a plain folder that many processes may write at once, and die in.

    store.json                   its format
    versions/VERSION/            a bundle, named by its content
    robots/NAME-HASH/N.json      a robot's events

Nothing in it ever changes, and all appears in one step, so there is no lock for a kill to leave.
"""

from __future__ import annotations

import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.files import write_atomically
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.core.stored_json import Envelope, NewerFormatError, UnusableFileError
from ferro_learn_ros.store.bundle import VERSION
from ferro_learn_ros.store.folder import (
    load_model,
    model_files,
    version_in,
    version_of,
    write_model,
)
from ferro_learn_ros.store.machine import MachineBundle
from ferro_learn_ros.store.promotion_and_rollback import History, folder_name, robot_in
from ferro_learn_ros.store.robot import RobotBundle

_MARK, _MARK_FILE = "store.json", Envelope("store's mark", 2**16)
_ABANDONED = 86400.0
"""s after which a half-written folder can only be a dead writer's."""


class Store:
    """Versions, and each robot's history. The folder is made by the first write."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(os.path.expanduser(folder))  # noqa: PTH111, as Path's raises for ~nobody
        self._versions, self._robots = self.folder / "versions", self.folder / "robots"
        self._check()

    @property
    def exists(self) -> bool:
        """Whether anything was ever written."""
        return (self.folder / _MARK).exists()

    def add(self, model: str | Path) -> str:
        """Copy in a bundle's folder, unless it is here already, and return its version."""
        files = model_files(model)
        path = self.path(version := version_in(files))
        self._prepare()
        self._sweep()
        try:
            if not path.exists():
                write_model(files, path)
        except OSError:
            if not path.exists():  # If it does, another writer had the same bundle.
                raise
        self.load(version)
        return version

    def path(self, version: str) -> Path:
        """Return a version's folder, which serves wherever a MODEL does."""
        if not re.fullmatch(VERSION, version):
            raise InputError(f"{version[:80]!r} is no version. `ferro-learn models` lists them.")
        return self._versions / version

    def load(self, version: str) -> RobotBundle | MachineBundle:
        """Read a version. One that is missing, damaged or altered is an `InputError`."""
        if not (path := self.path(version)).exists():
            raise InputError(f"{self.folder}: has no version {version}. Copy it in, or roll back.")
        bundle = load_model(path)
        if version_of(path) != version:
            raise InputError(f"{path}: was altered after it was stored. Restore it from a copy.")
        return bundle

    def versions(self) -> list[str]:
        """Return every version, in no particular order."""
        return [each.name for each in _inside(self._versions) if re.fullmatch(VERSION, each.name)]

    def robots(self) -> list[str]:
        """Return the names of those that have a history."""
        return sorted(name for each in _inside(self._robots) if (name := robot_in(each)))

    def history(self, robot: str) -> History:
        """Return a robot's history, which may be empty."""
        if not robot:
            raise InputError("A robot's name cannot be empty. Give it one.")
        return History(self._robots / folder_name(robot), robot, self._prepare)

    def _check(self) -> None:
        mark = self.folder / _MARK
        try:
            # Listed first: the mark is written before all else, so another writer cannot come
            # between.
            occupied = any(each.name != "lost+found" for each in _inside(self.folder))
            if not mark.exists():
                if occupied:
                    raise InputError(
                        f"{self.folder}: is no model store, for it has no {_MARK}. "
                        "Name a store, or a new folder."
                    )
                return
            _MARK_FILE.read(mark)
        except OSError as error:
            raise InputError(f"{self.folder}: cannot be read: {error.strerror}.") from None
        except NewerFormatError as error:
            raise InputError(f"{self.folder}: {error}. Upgrade the package.") from None
        except UnusableFileError as error:
            raise InputError(f"{mark}: {error}. Restore it from a copy.") from None

    def _prepare(self) -> None:
        if not self.exists:
            self.folder.mkdir(parents=True, exist_ok=True)
            write_atomically(self.folder / _MARK, _MARK_FILE.dump({}))

    def _sweep(self) -> None:
        for partial in self._versions.glob(".partial-*"):
            with suppress(OSError):
                if time.time() - partial.stat().st_mtime > _ABANDONED:
                    shutil.rmtree(partial)


def with_promoted(settings: Settings) -> Settings:
    """Return the settings with `control.model` set to the robot's promoted version, if any."""
    if not settings.store.folder:
        return settings
    store = Store(settings.store.folder)
    return with_version(settings, store.history(settings.store.name).promoted())


def with_version(settings: Settings, version: str | None) -> Settings:
    """Likewise to any version in the robot's store. Without one they stay as they are."""
    if not version:
        return settings
    path = Store(settings.store.folder).path(version)
    control = settings.control.model_copy(update={"model": str(path)})
    return settings.model_copy(update={"control": control})


def _inside(folder: Path) -> Iterator[Path]:
    with suppress(FileNotFoundError):
        yield from sorted(each for each in folder.iterdir() if not each.name.startswith("."))
