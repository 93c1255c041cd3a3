"""A fleet's units of work. Each leaves a folder, whole or not at all, and is then never redone."""

from __future__ import annotations

import json
import math
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.files import atomic_path
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Calibration, Estimate
from ferro_learn_ros.core.robot_file import changed
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.core.system_file import SystemFile
from ferro_learn_ros.deploy.driving_segments import RESISTANCE, DrivingSummariser
from ferro_learn_ros.learn.result import Job
from ferro_learn_ros.logs import open_log
from ferro_learn_ros.store.folder import save_model
from ferro_learn_ros.store.promotion_and_rollback import folder_name
from ferro_learn_ros.store.versions import Store, with_promoted
from ferro_learn_ros.workflows.fleet.cluster import Cluster
from ferro_learn_ros.workflows.models import promotion
from ferro_learn_ros.workflows.robot.fit import RobotFit, fit
from ferro_learn_ros.workflows.system.fit import fit_system

MODEL, _RESULT = "model", "result.json"

_DATED = 1e9
"""s. A clock that reads less counts from a boot or a simulation's start, not from 1970."""
_TICK = 1.0
"""s between looks for workers that have joined."""


@dataclass(frozen=True)
class Member:
    """One robot, or one other machine."""

    name: str
    file: Settings | SystemFile
    source: str
    """The file's path."""
    logs: Sequence[Path]


class Result(BaseModel, frozen=True):
    """What a job found."""

    format: Literal[1] = 1
    start: float | None = None
    """s since 1970, if the log says."""
    parameters: Mapping[str, Estimate] = {}
    findings: Sequence[Finding] = ()
    converged: bool = False
    promoted: bool = False

    @property
    def failure(self) -> str:
        """Why it gave no model, or nothing if it gave one."""
        errors = (each.message for each in self.findings if each.severity == "error")
        return "" if self.converged else next(errors, "The fit did not converge.")


@dataclass(frozen=True)
class Work:
    """Fits one log's physics. With `held_out`, it retrains instead, and promotes what wins."""

    name: str
    file: Settings | SystemFile
    source: str
    log: Path
    held_out: Path | None = None
    store: Path | None = None
    learner: str | None = None

    def folder(self, out: Path) -> Path:
        """Return its place, which changes with all that it is given.

        Not with the promoted version: what was rolled back must not return on the same logs.
        """
        file = self.file.model_dump(mode="json", exclude={"store"}, exclude_defaults=True)
        logs = [_stamps(log) for log in (self.log, self.held_out) if log]
        given = json.dumps([file, logs, self.learner, self.store and str(self.store)])
        return out / folder_name(self.name) / folder_name(self.log.name, given)


def results(
    jobs: Sequence[Work], out: Path, cluster: Cluster | None
) -> Iterator[tuple[int, Path, Result | str, bool]]:
    """Yield each job's number, its folder, its result or why it has none, and whether it ran."""
    running: dict[Future[Result], tuple[int, Path]] = {}

    def collect(most: Callable[[], int]) -> Iterator[tuple[int, Path, Result | str, bool]]:
        while len(running) > most():
            for future in wait(running, _TICK, FIRST_COMPLETED).done:
                yield *running.pop(future), _or_why(future.result), True

    for number, job in enumerate(jobs):
        folder = job.folder(out)
        if earlier := _finished(folder):
            yield number, folder, earlier, False
        elif cluster is None:
            yield number, folder, _or_why(partial(run, job, folder)), True
        else:
            # One job a worker: Dask blames a crash on all that wait there too.
            running[cluster.submit(run, job, folder)] = number, folder
            yield from collect(lambda: cluster.workers - 1)
    yield from collect(lambda: 0)


def run(job: Work, folder: Path) -> Result:
    """Do a job, in this process."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    try:
        with atomic_path(folder) as made:
            made.mkdir()
            result = _retrain(job, made / MODEL) if job.held_out else _physics(job, made / MODEL)
            (made / _RESULT).write_text(json.dumps(result.model_dump(), indent=2) + "\n")
    except OSError:
        if rival := _finished(folder):  # A worker that was taken for lost, or another run.
            return rival
        raise
    return result


def _physics(job: Work, model: Path) -> Result:
    file = job.file
    # An earlier model's residual would hold the physics where they were.
    return _fit(
        job, changed(file, {"control.model": ""}) if isinstance(file, Settings) else file, model
    )


def _retrain(job: Work, model: Path) -> Result:
    store, file, learner = Store(job.store or ""), job.file, job.learner
    settings = None
    if isinstance(file, Settings):
        settings = changed(file, {"store.folder": str(job.store), "store.name": job.name})
        file = with_promoted(settings)
    if learner is None and (version := store.history(job.name).promoted()):
        parts = store.load(version).parts
        part = parts.get("residual") or parts.get("dynamics")
        learner = part.learner if part and part.learner != "onnx" else None
    result = _fit(replace(job, learner=learner), file, model)
    if not result.converged:
        return result
    trial = promotion.Trial([job.held_out] if job.held_out else [], settings)
    verdict = promotion.judge(model, store, job.name, trial)
    if verdict.won:
        promotion.promote(model, verdict, store, job.name)
    news = {"promoted": verdict.won, "findings": [*result.findings, verdict.finding]}
    return result.model_copy(update=news)


def _fit(job: Work, file: Settings | SystemFile, model: Path) -> Result:
    bundle: promotion.Model | None
    signs = {}
    if isinstance(file, Settings):
        log = open_log(job.log, file)
        robot = fit([log], file, learner=job.learner)
        bundle, findings, start = robot.bundle, robot.findings, log.start
        signs = _signs(robot, file)
    else:
        system = fit_system([job.log], file, job.source, Job(), job.learner)
        bundle, findings, start = system.bundle, list(system.findings), 0.0
    if bundle:
        save_model(bundle, model)
    return Result(
        start=start if start > _DATED else None,
        parameters={**bundle.manifest.parameters, **signs} if bundle else {},
        findings=findings,
        converged=bundle is not None,
    )


def _signs(fitted: RobotFit, settings: Settings) -> dict[str, Estimate]:
    """Return the signs of wear that `monitor` watches beside the parameters."""
    if fitted.bundle is None:
        return {}
    tally, parameters = DrivingSummariser(settings), fitted.bundle.manifest.parameters
    for segment in fitted.segments:
        tally.add(segment)
    found = tally.fitted(Calibration(0.0, parameters))
    if not parameters["mass"].identified:  # The losses then only repeat the robot file.
        found.pop(RESISTANCE, None)
    return {
        name: Estimate(value, std, "N" if name == RESISTANCE else "", identified=True)
        for name, (value, std) in found.items()
        if math.isfinite(value + std)
    }


def _finished(folder: Path) -> Result | None:
    """Return an earlier run's result. One that is damaged is cleared away, to be made again."""
    if not folder.exists():
        return None
    with suppress(FileNotFoundError, ValueError):
        return Result.model_validate(json.loads((folder / _RESULT).read_bytes()))
    shutil.rmtree(folder)
    return None


def _or_why(work: Callable[[], Result]) -> Result | str:
    try:
        return work()
    except (InputError, BrokenExecutor, OSError) as error:
        return str(error)
    except Exception as error:  # noqa: BLE001, as whatever befalls one job must not end the others
        return f"{type(error).__name__}: {error}"


def _stamps(log: Path) -> list[tuple[str, int, int]]:
    """Tell a changed log without reading it. A fleet's logs are many, and mostly old."""
    try:
        files = sorted(log.iterdir()) if log.is_dir() else [log]
        stats = [(each.name, each.stat()) for each in files]
    except OSError:  # The job will say why.
        return []
    return [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats]
