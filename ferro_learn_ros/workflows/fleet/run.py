"""Fits many robots' logs, retrains them, and says which need a look."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.robot_file import load_settings
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.core.system_file import SystemFile
from ferro_learn_ros.learn.result import Progress
from ferro_learn_ros.logs import reading
from ferro_learn_ros.logs.folders import logs_below
from ferro_learn_ros.store.versions import Store
from ferro_learn_ros.workflows.fleet.cluster import Cluster
from ferro_learn_ros.workflows.fleet.jobs import MODEL, Member, Result, Work, results
from ferro_learn_ros.workflows.fleet.outliers import (
    OF_THE_DAY,
    Flag,
    ParameterHistory,
    drifts,
    histories,
    outliers,
)
from ferro_learn_ros.workflows.models.catalogue import deployment, text

OWN_FILE, FITS = "robot.yaml", "fits"


@dataclass(frozen=True)
class Done:
    """A finished job."""

    log: Path
    folder: Path
    result: Result

    def summary(self) -> dict[str, Any]:
        """Return it as plain data for JSON."""
        model = self.folder / MODEL if self.result.converged else None
        return {"log": self.log, "model": model, **self.result.model_dump(exclude={"format"})}


@dataclass
class MemberResult:
    """What the fleet's run found of one member."""

    member: Member
    fits: list[Done] = field(default_factory=list)
    """Those that gave a model, oldest first."""
    histories: Mapping[str, ParameterHistory] = field(default_factory=dict)
    flags: list[Flag] = field(default_factory=list)
    retrained: Done | None = None
    deployed: Mapping[str, Any] | None = None

    @property
    def dated(self) -> bool:
        """Whether its logs say when they were made. If not, their names give the order."""
        return all(each.result.start for each in self.fits)

    @property
    def kind(self) -> str:
        """Its class: robots that their files describe alike."""
        if not isinstance(file := self.member.file, Settings):
            return file.template or Path(self.member.source).stem
        robot = file.robot
        size = " × ".join(
            f"{each:.2g}" for each in (robot.wheel_separation, robot.wheelbase) if each
        )
        wheels = f"{len(robot.wheel_names)} wheels of {robot.wheel_radius:.2g} m radius"
        return f"{robot.drive.replace('_', ' ')}, {size} m, {wheels}"

    def summary(self) -> dict[str, Any]:
        """Return it as plain data for JSON."""
        return {
            "class": self.kind,
            "flags": list(map(asdict, self.flags)),
            "fits": [each.summary() for each in self.fits],
            "retrained": self.retrained.summary() if self.retrained else None,
            **(self.deployed or {}),
        }


class Fleet:
    """A folder with a folder of logs for each robot. Construct it, then call its steps in order."""

    def __init__(self, folder: Path, file: Settings | SystemFile | None, source: str) -> None:
        """A robot's own `robot.yaml`, in its folder, replaces `file`."""
        self.robots: dict[str, MemberResult] = {}
        self.findings: list[Finding] = []
        self.jobs = {"run": 0, "skipped": 0, "failed": 0}
        with reading(folder):
            inside = folder.iterdir() if folder.is_dir() else ()
            folders = [each for each in inside if each.is_dir() and not each.name.startswith(".")]
        for each in sorted(folders, key=_natural):
            self._enrol(each.absolute(), file, source)
        if not self.robots:
            why = f" {self.findings[0].message}" if self.findings else ""
            raise InputError(f"{folder}: needs a folder of logs for each robot, and has none.{why}")

    def fit(self, out: Path, cluster: Cluster | None, progress: Progress) -> None:
        """Fit each log's physics by itself, and flag the robots."""
        members = [robot.member for robot in self.robots.values()]
        jobs = [Work(m.name, m.file, m.source, log) for m in members for log in m.logs]
        for job, done in self._run(jobs, out, cluster, progress, "Fitting"):
            if done.result.converged:
                self.robots[job.name].fits.append(done)
        for robot in self.robots.values():
            dated, wheeled = robot.dated, isinstance(robot.member.file, Settings)
            robot.fits.sort(key=lambda each: (dated and each.result.start, _natural(each.log)))
            times = [(dated and e.result.start) or n for n, e in enumerate(robot.fits, start=1)]
            found = histories(times, [each.result.parameters for each in robot.fits])
            robot.histories = {n: e for n, e in found.items() if not (wheeled and n in OF_THE_DAY)}
        for robots in self.classes().values():
            alike = {each.member.name: each.histories for each in robots}
            wheeled = isinstance(robots[0].member.file, Settings)
            for name, flag in (*drifts(alike, wheeled=wheeled), *outliers(alike)):
                self.robots[name].flags.append(flag)

    def retrain(
        self,
        out: Path,
        store: Store,
        learner: str | None,
        cluster: Cluster | None,
        progress: Progress,
    ) -> None:
        """Fit each robot's last log but one, and promote the model if it wins on the last."""
        jobs = []
        for name, robot in self.robots.items():
            if len(robot.fits) >= 2:
                file, source = robot.member.file, robot.member.source
                fitted, held = (each.log for each in robot.fits[-2:])
                jobs.append(
                    Work(name, file, source, fitted, held, store.folder.absolute(), learner)
                )
        for job, done in self._run(jobs, out, cluster, progress, "Retraining"):
            self.robots[job.name].retrained = done

    def look_up(self, store: Store) -> None:
        """Read which version each robot should run, and does."""
        for name, robot in self.robots.items():
            robot.deployed = self._deployed(store, name)

    def classes(self) -> dict[str, list[MemberResult]]:
        """Return the robots, by class."""
        found: dict[str, list[MemberResult]] = {}
        for robot in self.robots.values():
            found.setdefault(robot.kind, []).append(robot)
        return found

    def summary(self) -> dict[str, Any]:
        """Return it as plain data for JSON."""
        return {
            "flagged": [name for name, robot in self.robots.items() if robot.flags],
            "jobs": self.jobs,
            "robots": {name: robot.summary() for name, robot in self.robots.items()},
            "findings": list(map(asdict, self.findings)),
        }

    def _enrol(self, folder: Path, file: Settings | SystemFile | None, source: str) -> None:
        try:
            if not isinstance(file, SystemFile) and os.path.lexists(own := folder / OWN_FILE):
                file, source = load_settings(own), str(own)
            if file is None:
                raise InputError(f"{folder}: has no {OWN_FILE}. Give --robot or --system.")
            logs = logs_below([folder])
        except InputError as error:
            self.findings.append(Finding("robot_skipped", "error", text(str(error))))
        else:
            self.robots[folder.name] = MemberResult(Member(folder.name, file, source, logs))

    def _run(
        self,
        jobs: Sequence[Work],
        out: Path,
        cluster: Cluster | None,
        progress: Progress,
        stage: str,
    ) -> list[tuple[Work, Done]]:
        ended = {}
        for number, folder, result, ran in results(jobs, out.absolute() / FITS, cluster):
            ended[number] = folder, result
            self.jobs["failed" if isinstance(result, str) else "run" if ran else "skipped"] += 1
            progress(stage, len(ended) / len(jobs))
        finished = []
        for number, job in enumerate(jobs):
            folder, result = ended[number]
            if isinstance(result, Result):
                finished.append((job, Done(job.log, folder, result)))
            if why := result if isinstance(result, str) else result.failure:
                named = why if why.startswith(str(job.log)) else f"{job.log}: {why}"
                self.findings.append(Finding("job_failed", "error", text(named)))
        return finished

    def _deployed(self, store: Store, name: str) -> Mapping[str, Any] | None:
        try:
            return deployment(store, name)
        except InputError as error:
            self.findings.append(Finding("damaged", "error", str(error)))
            return None


def _natural(path: Path) -> list[Any]:
    """Sort day_2 before day_10."""
    return [int(e) if i % 2 else e for i, e in enumerate(re.split("([0-9]{1,30})", str(path)))]
