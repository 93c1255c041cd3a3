"""Makes a named skill of a demonstration, and saves it with a plot."""

from __future__ import annotations

import dataclasses
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ferro_learn_ros.core.charts import TIME, Chart, Section, Series
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.files import write_atomically
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import wrap
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.skills import library, path_warping
from ferro_learn_ros.skills.interface import LONGEST
from ferro_learn_ros.skills.taught import Taught
from ferro_learn_ros.templates.drives import drive_of
from ferro_learn_ros.workflows.robot.demonstration import Demonstration

_FAITHFUL, _NOISE = 0.01, 0.01
"""The share of its size, and the metres, within which a replay is as good as the demonstration."""
_NEXT = "See that the skill follows what was shown. If it does not, teach it again with --replace."
_RUN = (
    "Run it on the armed robot:\n"
    'ros2 action send_goal ferro_learn/run_skill ferro_learn_ros/action/RunSkill "{{skill: {}}}"'
)
_PLOTTED = 500
"""Points of a replay."""


@dataclass(frozen=True)
class Teaching:
    """A skill, and what it was taught from."""

    shown: Demonstration
    skill: Taught
    file: Path

    @property
    def plot(self) -> Path:
        """Where the plot is kept."""
        return self.file.with_suffix(".html")

    def summary(self) -> dict[str, Any]:
        """Return it as plain data for JSON."""
        shown, (times, poses) = self.shown, self._replay()
        since = shown.times - shown.times[0]
        replayed = np.interp(since, times, path_warping.places(poses))
        error = float(np.abs(replayed - path_warping.places(shown.poses)).max())
        findings = list(shown.findings)
        if error > max(_FAITHFUL * path_warping.size_of(shown.poses), _NOISE):
            message = (
                f"The replay is up to {100 * error:.1f} cm from what was shown. Look at the plot. "
                "A long or intricate motion is better taught in parts, with --start and --end."
            )
            findings.append(Finding("skill_rounded", "warning", message))
        ahead = path_warping.own_steps(poses).real
        x, y, yaw = shown.poses[-1].tolist()
        return {
            "name": self.file.stem,
            "start": float(shown.times[0]),
            "end": float(shown.times[-1]),
            "duration": float(since[-1]),
            "length": float(np.abs(np.diff(path_warping.places(poses))).sum()),
            "reversing": float(np.maximum(-ahead, 0).sum()),
            "error": error,
            "goal": None if self.skill.relative else [x, y, wrap(yaw)],
            "file": self.file,
            "plot": self.plot,
            "findings": [asdict(finding) for finding in findings],
        }

    def save(self, *, replace: bool) -> None:
        """Write the skill, whole, and then its plot."""
        from ferro_learn_ros.report.sections import write_sections

        try:
            self.file.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self.file, self.skill.dump(), replace=replace)
            write_sections(
                self.plot,
                f"The skill {self.file.stem}",
                self.shown.source,
                [self._section()],
                self.shown.findings,
                steps=[_NEXT, _RUN.format(self.file.stem)],
            )
        except OSError as error:
            raise InputError(
                f"{self.file}: cannot be written: {error.strerror}. Check control.skills."
            ) from None

    def _replay(self) -> tuple[Array, Array]:
        primitive = self.skill.primitive
        return primitive.rollout(dt=primitive.duration / _PLOTTED)

    def _section(self) -> Section:
        shown, (times, poses) = self.shown, self._replay()
        times = times + shown.times[0]

        def both(title: str, label: str, ours: tuple[Array, Array], x: Array, y: Array) -> Chart:
            return Chart(title, label, [Series("skill", *ours), Series("shown", x, y, "dots")])

        def speeds(times: Array, poses: Array) -> tuple[Array, Array]:
            middles = (times[:-1] + times[1:]) / 2
            return middles, path_warping.own_steps(poses).real / np.diff(times)

        x, y, yaw = poses.T
        was = np.column_stack([np.interp(times, shown.times, axis) for axis in shown.poses.T])
        distance = Series("", times, 100 * np.abs(path_warping.places(poses - was)))
        charts = [
            dataclasses.replace(
                both("Path, y in m", "x, m", (x, y), was[:, 0], was[:, 1]), equal_axes=True
            ),
            both("Speed ahead, m/s", TIME, speeds(times, poses), *speeds(times[::5], was[::5])),
            both("Heading, °", TIME, (times, np.degrees(yaw)), times, np.degrees(was[:, 2])),
            Chart("Distance from what was shown, cm", TIME, [distance]),
        ]
        return Section("The skill and its demonstration", "The dot marks the start.", charts)


def file_for(name: str, settings: Settings, *, replace: bool) -> Path:
    """Return where a new skill goes. Ask first: a live demonstration must not be shown in vain."""
    folder = library.folder_of(settings)
    taken, file = library.files_of(name, folder), folder / f"{name}.json"
    if name in library.BUILT_IN:
        raise InputError(f"{name} is built in. Choose another name.")
    if others := [path for path in taken if path != file]:
        raise InputError(f"{others[0]}: has that name. Choose another.")
    if taken and not replace:
        raise InputError(f"{file}: exists. Choose another name, or add --replace.")
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"{nearest}: cannot hold skills. Set control.skills to a writable folder.")
    return file


def teach(shown: Demonstration, settings: Settings, file: Path, *, relative: bool) -> Teaching:
    """Fit a skill, unless this robot could never drive it."""
    if shown.times[-1] - shown.times[0] > LONGEST:
        raise InputError(f"{shown.source}: the motion lasts over a day. Is its time in seconds?")
    skill = Taught.fit(shown.times, shown.poses, relative=relative or not shown.located)
    if skill.sideways and not drive_of(settings.robot).sideways:
        raise InputError(
            f"{shown.source}: the robot moves sideways, which a {settings.robot.drive} drive "
            "cannot. Check that the yaw is in radians, and that the pose is of the robot's base."
        )
    return Teaching(shown, skill, file)
