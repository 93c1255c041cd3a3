"""Bayesian search for a PINN's architecture, and what won for each class of machine."""

from __future__ import annotations

import hashlib
import math
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, Protocol, get_args

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.files import write_atomically
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.system_file import SystemFile
from ferro_learn_ros.learn.pinn.architecture import Activation, Architecture, LossForm
from ferro_learn_ros.learn.pinn.training import OutOfTimeError, spread
from ferro_learn_ros.learn.result import Job
from ferro_learn_ros.model.codegen import cache_folder

_TIME_COST = 0.005
"""Most trials reach the noise, so among them the quickest wins: e times the time costs 0.5%."""
_RANDOM_TRIALS = 5
"""Before the sampler trusts its model of the scores. Budgets are short."""
_FAILED = 1e3
"""The score of a trial that broke down. Scores are logarithms, so none is worse."""
_TICK = 0.5
"""s between reports of progress, while other processes run the trials."""


class Task(Protocol):
    """Data that a PINN can be tried on. It is pickled for an executor's workers."""

    @property
    def default(self) -> Architecture: ...
    @property
    def depths(self) -> tuple[int, int]: ...
    @property
    def widths(self) -> tuple[int, int]: ...
    @property
    def readings(self) -> Array: ...
    def trial(self, architecture: Architecture, deadline: float) -> Array:
        """Return the errors on data that the fit did not see: (samples, sensors)."""


class ArchitectureTrial(BaseModel):
    """One architecture, tried."""

    architecture: Architecture
    score: FiniteFloat


class SearchState(BaseModel):
    """The latest search for one class of machine. It is saved after each trial."""

    format: Literal[1] = 1
    data: str = ""
    """A digest of the problem, for scores compare only on the same one."""
    trials: list[ArchitectureTrial] = []
    spent: FiniteFloat = Field(default=0.0, ge=0.0)
    """s, by a search that has not ended."""

    @property
    def winner(self) -> Architecture | None:
        """The best so far."""
        valid = [each for each in self.trials if each.score < _FAILED]
        return min(valid, key=lambda each: each.score).architecture if valid else None


def choose(task: Task, file: SystemFile, job: Job) -> tuple[Architecture, list[Finding]]:
    """Return the architecture to train: a new search's winner, an earlier one's, or the default."""
    path, findings = _path(file), []
    # The seed decides what is held out; constants, bounds and boundaries, what can be reached.
    data = _digest(repr((file, job.seed)).encode() + task.readings.tobytes())
    try:
        memory = SearchState.model_validate_json(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        memory = SearchState()
    except (OSError, ValidationError):
        memory = SearchState()
        message = (
            f"{path} is damaged or of a newer version, and was not used. --search replaces it."
        )
        findings.append(Finding("search_unreadable", "warning", message))
    if job.search:
        memory = _search(task, memory, data, job, lambda each: _save(each, path))
    if winner := memory.winner:
        if memory.data != data:  # Any loss can win on a clean log, and this one may have outliers.
            winner = winner.model_copy(update={"loss": task.default.loss})
        message = (
            f"The PINN has {winner.depth} × {winner.width} {winner.activation} units, the best of "
            f"{len(memory.trials)} trials on held-out data. To forget that, delete {path}."
        )
        findings.append(Finding("architecture", "info", message))
    elif job.search:
        message = "No trial gave a score, so the default network is used. Give --search longer."
        findings.append(Finding("search_too_short", "warning", message))
    return winner or task.default, findings


def score(task: Task, architecture: Architecture, deadline: float) -> float | None:
    """Run a trial, and return the log of its held-out error; or None if time ran out."""
    start = time.process_time()
    try:
        with np.errstate(all="ignore"):
            errors = [spread(each) for each in task.trial(architecture, deadline).T]
    except OutOfTimeError:
        return None
    except FloatingPointError:
        return _FAILED
    logs = [math.log(each) for each in errors if each > 0]
    time_cost = _TIME_COST * math.log(1 + time.process_time() - start)
    return min(sum(logs) / len(logs) + time_cost, _FAILED) if logs else _FAILED


def _search(
    task: Task, earlier: SearchState, data: str, job: Job, save: Callable[[SearchState], None]
) -> SearchState:
    if not math.isfinite(job.search):
        raise InputError("--search takes a number of seconds, such as 60.")
    memory = earlier if earlier.data == data else SearchState(data=data)
    study, space = _study(task, memory, earlier.winner, job.seed)
    start = time.time() - memory.spent
    deadline = start + job.search
    running: dict[Future[float | None], Any] = {}
    while running or time.time() < deadline:
        share = min((time.time() - start) / job.search, 1.0)
        job.progress(f"Searching for a network: {len(memory.trials)} tried", share)
        while len(running) < (job.workers if job.executor else 1) and time.time() < deadline:
            asked = study.ask(space)
            submit = job.executor.submit if job.executor else _at_once
            running[submit(score, task, Architecture(**asked.params), deadline)] = asked
        for future in wait(running, _TICK, FIRST_COMPLETED).done:
            asked = running.pop(future)
            fatal = isinstance(future.exception(), BrokenExecutor)  # It ran out of memory, say.
            if (result := _FAILED if fatal else future.result()) is not None:
                study.tell(asked, result)
                memory.trials.append(
                    ArchitectureTrial(architecture=Architecture(**asked.params), score=result)
                )
                memory.spent = max(time.time() - start, 0.0)
                if memory.winner:  # Failures alone must not displace an earlier search's winner.
                    save(memory)
    if not memory.winner:
        return earlier
    memory.spent = 0.0
    save(memory)
    return memory


def _study(
    task: Task, memory: SearchState, previous_best: Architecture | None, seed: int
) -> tuple[Any, dict[str, Any]]:
    """Return a study that knows the trials so far, and the space that it searches."""
    import optuna
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    space = {
        "depth": IntDistribution(*task.depths),
        "width": IntDistribution(*task.widths, step=2),
        "activation": CategoricalDistribution(get_args(Activation)),
        "loss": CategoricalDistribution(get_args(LossForm)),
        "physics_weight": FloatDistribution(0.3, 3.0, log=True),
        "edge_weight": FloatDistribution(0.3, 3.0, log=True),
    }
    # A resumed search must not draw the same trials again.
    sampler = optuna.samplers.TPESampler(
        n_startup_trials=_RANDOM_TRIALS, seed=(seed + len(memory.trials)) % 2**32
    )
    study = optuna.create_study(sampler=sampler)
    for each in memory.trials:
        params = each.architecture.model_dump()
        with suppress(ValueError):  # It lies outside this version's space.
            study.add_trial(
                optuna.trial.create_trial(params=params, distributions=space, value=each.score)
            )
    tried = [each.architecture for each in memory.trials]
    for first in dict.fromkeys([previous_best or task.default, task.default]):
        if first not in tried:
            study.enqueue_trial(first.model_dump())
    return study, space


def _at_once(function: Callable[..., float | None], *arguments: Any) -> Future[float | None]:
    future: Future[float | None] = Future()
    future.set_result(function(*arguments))
    return future


def _path(file: SystemFile) -> Path:
    """Name a class by its equations, whatever the constants, the bounds and the log's columns."""
    laws = (file.template, file.states, file.definitions, file.equations, file.constraints)
    digest = _digest(repr(laws).replace(" ", "").encode())
    return cache_folder() / "pinn" / f"{digest}.json"


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]


def _save(memory: SearchState, path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, memory.model_dump_json(indent=1))
    except OSError as error:
        raise InputError(
            f"--search cannot keep its trials in {path.parent}: {error.strerror}. Set "
            "XDG_CACHE_HOME to a folder that can be written."
        ) from None
