"""A robot's calibration, kept from one start of the nodes to the next."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from pathlib import Path

from pydantic import ValidationError

from ferro_learn_ros.core.files import put_aside, write_whole
from ferro_learn_ros.core.messages import Calibration, Estimate
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.store.bundle import Record
from ferro_learn_ros.store.checksum import digest_of

FORMAT = 1

_LARGEST_FILE = 2**16
"""Bytes; thirty times what is written."""
_OF_THE_GROUND = ("friction", "slope")
"""These say nothing about where the robot is switched on next."""
_SAVE_PERIOD = 5.0
"""s between writes, at least, to spare a flash disk."""
_WORTH_SAVING, _REFUTED = 0.5, 3.0
"""Standard deviations by which a value must move to be written, and to overrule the kept one."""


class _File(Record):
    format: int
    robot: str
    parameters: Mapping[str, Estimate]
    checksum: str


class Memory:
    """Keeps what was identified, and stands in with it until new driving has spoken."""

    def __init__(
        self, folder: Path, settings: Settings, name: str, report: Callable[[str], object]
    ) -> None:
        """`name` tells apart robots that share a file. `report` is told of any trouble."""
        sections = settings.model_dump(include={"robot", "imu"}, exclude_defaults=True)
        self._key = digest_of([name, sections, settings.command.interface, settings.control.model])
        self.path = folder / f"calibration-{self._key}.json"
        self._report = report
        self.recalled = self._load()
        """The values from the last run that still stand in."""
        self._saved, self._known = dict(self.recalled), dict(self.recalled)
        self._saved_at, self._writable = -math.inf, True

    @property
    def recollection(self) -> Calibration:
        """What is known before any driving."""
        return Calibration(0.0, dict(self.recalled))

    def merge(self, found: Calibration) -> Calibration:
        """Take what this run has found. Return it, with kept values where it has none yet."""
        for name, new in found.parameters.items():
            if not math.isfinite(new.value + new.std) or name in _OF_THE_GROUND:
                continue
            old = self.recalled.get(name, new)
            if abs(new.value - old.value) > _REFUTED * math.hypot(new.std, old.std):
                del self.recalled[name], self._known[name]
            if new.identified:
                self.recalled.pop(name, None)
                self._known[name] = replace(new, at_least=None)
        if abs(found.time - self._saved_at) > _SAVE_PERIOD and self._has_news():
            self._saved_at = found.time
            self.save()
        return replace(found, parameters={**found.parameters, **self.recalled})

    def save(self) -> None:
        """Write what is known. A disk that fails is reported once, and is no reason to stop."""
        if self._known == self._saved:
            return
        parameters = {name: asdict(estimate) for name, estimate in self._known.items()}
        content = {"format": FORMAT, "robot": self._key, "parameters": parameters}
        content["checksum"] = _checksum(self._known)
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(self.path, json.dumps(content, indent=2) + "\n")
        except OSError as error:
            if self._writable:
                self._report(f"{self.path}: the calibration cannot be kept: {error.strerror}.")
            self._writable = False
        else:
            self._saved, self._writable = dict(self._known), True

    def _has_news(self) -> bool:
        return self._known.keys() != self._saved.keys() or any(
            abs(new.value - self._saved[name].value) > _WORTH_SAVING * new.std
            for name, new in self._known.items()
        )

    def _load(self) -> dict[str, Estimate]:
        try:
            return self._read() if self.path.exists() else {}
        except ValueError as error:
            problem = "is damaged" if isinstance(error, ValidationError) else str(error)
        except OSError as error:
            problem = f"cannot be read: {error.strerror}"
        problem += f", and {put_aside(self.path)}"
        self._report(f"{self.path}: {problem}. The robot starts from its nominal values.")
        return {}

    def _read(self) -> dict[str, Estimate]:
        if not self.path.is_file() or self.path.stat().st_size > _LARGEST_FILE:
            raise ValueError("is no calibration")
        file = _File.model_validate_json(self.path.read_bytes())
        if file.format != FORMAT:
            raise ValueError(f"has format {file.format}, not {FORMAT}")
        if file.robot != self._key:
            raise ValueError("belongs to another robot")
        if file.checksum != _checksum(file.parameters):
            raise ValueError("is damaged")
        return dict(file.parameters)


def _checksum(parameters: Mapping[str, Estimate]) -> str:
    return digest_of({name: [float(e.value), float(e.std)] for name, e in parameters.items()})
