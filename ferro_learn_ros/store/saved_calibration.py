"""A robot's calibration, kept from one start of the nodes to the next."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from pathlib import Path

from ferro_learn_ros.core.files import put_aside, write_atomically
from ferro_learn_ros.core.messages import Calibration, Estimate
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.core.stored_json import Envelope, UnusableFileError, digest_of
from ferro_learn_ros.store.bundle import Record

_FILE = Envelope(
    "calibration",
    2**16,
    lambda file: {n: [float(e["value"]), float(e["std"])] for n, e in file["parameters"].items()},
)
_OF_THE_GROUND = ("friction", "slope")
"""These say nothing about where the robot is switched on next."""
_SAVE_PERIOD = 5.0
"""s between writes, at least, to spare a flash disk."""
_WORTH_SAVING, _REFUTED = 0.5, 3.0
"""Standard deviations by which a value must move to be written, and to overrule the kept one."""


class _Calibration(Record):
    robot: str
    parameters: Mapping[str, Estimate]


class SavedCalibration:
    """Keeps what was identified, and stands in with it until new driving identifies it again."""

    def __init__(
        self, folder: Path, settings: Settings, name: str, report: Callable[[str], object]
    ) -> None:
        """`name` tells apart robots that share a file. `report` receives any warning."""
        sections = settings.model_dump(include={"robot", "imu"}, exclude_defaults=True)
        self._key = digest_of([name, sections, settings.command.interface, settings.control.model])
        self.path = folder / f"calibration-{self._key}.json"
        self._report = report
        self.recalled = self._load()
        """The values from the last run that still stand in."""
        self._saved, self._known = dict(self.recalled), dict(self.recalled)
        self._saved_at, self._writable = -math.inf, True

    @property
    def initial(self) -> Calibration:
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
        if abs(found.time - self._saved_at) > _SAVE_PERIOD and self._has_changed():
            self._saved_at = found.time
            self.save()
        return replace(found, parameters={**found.parameters, **self.recalled})

    def save(self) -> None:
        """Write what is known. A disk that fails is reported once, and is no reason to stop."""
        if self._known == self._saved:
            return
        parameters = {name: asdict(estimate) for name, estimate in self._known.items()}
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self.path, _FILE.dump({"robot": self._key, "parameters": parameters}))
        except OSError as error:
            if self._writable:
                self._report(f"{self.path}: the calibration cannot be kept: {error.strerror}.")
            self._writable = False
        else:
            self._saved, self._writable = dict(self._known), True

    def _has_changed(self) -> bool:
        return self._known.keys() != self._saved.keys() or any(
            abs(new.value - self._saved[name].value) > _WORTH_SAVING * new.std
            for name, new in self._known.items()
        )

    def _load(self) -> dict[str, Estimate]:
        try:
            if not os.path.lexists(self.path):
                return {}
            if (file := _FILE.read_as(_Calibration, self.path)).robot == self._key:
                return dict(file.parameters)
            problem = "belongs to another robot"
        except UnusableFileError as error:
            problem = str(error)
        problem += f", and {put_aside(self.path)}"
        self._report(f"{self.path}: {problem}. The robot starts from its nominal values.")
        return {}
