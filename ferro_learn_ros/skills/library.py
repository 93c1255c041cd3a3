"""Finds a skill by its name: among those that are built in, or in the robot's skills folder."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ferro_learn_ros.core.errors import InputError, suggest
from ferro_learn_ros.core.files import node_folder
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.skills.blocks import BLOCKS
from ferro_learn_ros.skills.interface import Skill
from ferro_learn_ros.skills.retrace import Retrace
from ferro_learn_ros.skills.sequences import read_sequence
from ferro_learn_ros.skills.taught import Taught
from ferro_learn_ros.skills.unstuck import Unstuck

Finder = Callable[[str], Skill]

BUILT_IN: dict[str, Skill] = {**BLOCKS, "retrace": Retrace(), "unstuck": Unstuck()}
_READERS: dict[str, Callable[[Path, Finder], Skill]] = {
    ".json": lambda path, _: Taught.read(path),
    ".yaml": read_sequence,
}
"""By a file's suffix. A reader is given the way to find the skills that its file names."""
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")
_DEEPEST = 16
"""Sequences within sequences."""
_MOST_FILES, _MOST_YAML = 32, 4096
"""Files, and bytes of sequences, behind one name. They are read within a tick, and YAML takes
about 10 ms a kB, against 75 ms after which the watchdog brakes."""


def folder_of(settings: Settings) -> Path:
    """Return the robot's skills folder, which need not exist."""
    given = settings.control.skills
    return Path(os.path.expanduser(given)) if given else node_folder() / "skills"  # noqa: PTH111


def files_of(name: str, folder: Path) -> list[Path]:
    """Return the files that bear a name. A name is never a path."""
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise InputError(
            f"{str(name)[:80]!r} is no name for a skill. Use up to 64 letters, digits, _ and -."
        )
    paths = (folder / f"{name}{suffix}" for suffix in _READERS)
    return [path for path in paths if os.path.isfile(path)]  # noqa: PTH113 It never raises.


def find(name: str, folder: Path) -> Skill:
    """Read a skill, and all that it names, afresh: one that was just taught needs no restart."""
    found, opened = dict(BUILT_IN), list[Path]()

    def read(name: str, within: tuple[str, ...]) -> Skill:
        files = files_of(name, folder)
        if name in within:
            chain = " > ".join((*within[within.index(name) :], name))
            raise InputError(f"{files[0]}: the sequence names itself: {chain}. Remove that step.")
        if name in found:
            return found[name]
        if len(within) > _DEEPEST:
            raise InputError(f"{folder}: {within[0]} nests over {_DEEPEST} sequences. Flatten it.")
        if not files:
            raise InputError(f"There is no skill {name!r} in {folder}. {_hint(name, folder)}")
        if len(files) > 1:
            raise InputError(f"{files[0]} and {files[1].name} share a name. Rename one.")
        opened.append(files[0])
        _check_size(opened)
        reader = _READERS[files[0].suffix]
        found[name] = reader(files[0], lambda part: read(part, (*within, name)))
        return found[name]

    return read(name, ())


def _check_size(files: list[Path]) -> None:
    with suppress(OSError):  # Its reader says what is wrong.
        text = sum(path.stat().st_size for path in files if path.suffix == ".yaml")
        if len(files) > _MOST_FILES or text > _MOST_YAML:
            raise InputError(
                f"{files[0]}: with all that it names, it has over {_MOST_FILES} files or "
                f"{_MOST_YAML} bytes of sequences. Split it, and run the parts in turn."
            )


def _hint(name: str, folder: Path) -> str:
    names = [*BUILT_IN, *(path.stem for end in _READERS for path in folder.glob(f"*{end}"))]
    return suggest(name, {re.sub(r"^wheel_\d+$", "wheel_1", each) for each in names})
