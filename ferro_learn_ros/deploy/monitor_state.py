"""All that the monitor knows, kept from one start of the nodes to the next."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

from ferro_learn_ros.core.files import put_aside, write_atomically
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.core.stored_json import Envelope, UnusableFileError, digest_of
from ferro_learn_ros.deploy.driving_segments import DrivingSegment
from ferro_learn_ros.deploy.wear_history import Drift, WearHistory

_NAME = "monitor.json"
_FILE = Envelope("monitor's state", 2**28, lambda file: file["diary"])
"""It grows with the disk budget, by 400 bytes for each log."""


class MonitorState(BaseModel):
    """Its clock is the time for which the robot has driven, so it never jumps and never idles."""

    model_config = ConfigDict(allow_inf_nan=False)

    robot: str
    """A digest of the settings that give the readings their meaning."""
    driven: float = 0.0
    life: WearHistory = Field(default_factory=WearHistory)
    kept: dict[str, DrivingSegment] = {}
    """What is in each log."""
    version: str = ""
    """Of the model that last ran."""
    drifts: dict[str, Drift] = {}
    """The latest of each sign."""
    answered: float = 0.0
    """When the model last changed. A drift that was found later is still open."""
    trained: float = 0.0
    """When the last retraining or fine-tuning began."""
    tries: int = 0
    """Of retraining, since the last drift was found."""
    outcome: str = ""
    waiting: bool = False
    """Whether a winner waits for a person to promote it."""

    @classmethod
    def open(
        cls, folder: Path, settings: Settings, report: Callable[[str], object]
    ) -> MonitorState:
        """Read it. One that cannot be used is reported and put aside, and a new one begun."""
        sections = settings.model_dump(include={"robot", "imu"}, exclude_defaults=True)
        robot = digest_of([sections, settings.command.interface])
        path = folder / _NAME
        try:
            if not os.path.lexists(path):
                return cls(robot=robot)
            if (state := _FILE.read_as(cls, path, "diary")).robot == robot:
                return state
            problem = "was made with another robot file"
        except UnusableFileError as error:
            problem = str(error)
        report(f"{path}: {problem}, and {put_aside(path)}. Drift is measured from now on.")
        return cls(robot=robot)

    def save(self, folder: Path) -> None:
        """Write it, whole or not at all. It may raise OSError."""
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(folder / _NAME, _FILE.dump({"diary": self.model_dump(mode="json")}, None))
