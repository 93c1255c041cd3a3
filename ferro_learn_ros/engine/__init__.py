"""Any machine, from Python: fit it, follow it online, control it, and plan through its contacts."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from ferro_learn_ros.calibrate.initial_guess.initialiser import mechanism_of
from ferro_learn_ros.calibrate.machine.online_estimator import OnlineEstimator
from ferro_learn_ros.calibrate.machine.sensor_noise import Signals
from ferro_learn_ros.core.errors import InputError, suggest
from ferro_learn_ros.core.names import METHODS
from ferro_learn_ros.core.system_file import SystemFile, read_system_file, system_file_from
from ferro_learn_ros.learn.result import Job
from ferro_learn_ros.logs.tables.in_memory import as_paths
from ferro_learn_ros.runtime.machine_loop import MachineLoop
from ferro_learn_ros.runtime.machine_model import machine_to_control
from ferro_learn_ros.store import load_model
from ferro_learn_ros.store.machine import MachineBundle
from ferro_learn_ros.workflows.system.evaluate import evaluate_system
from ferro_learn_ros.workflows.system.fit import SystemFit, fit_system
from ferro_learn_ros.workflows.system.planning import plan
from ferro_learn_ros.workflows.system.replay import open_replay

__all__ = ["control", "evaluate", "fit", "follow", "plan"]

_System = str | Path | Mapping[str, Any]
"""A system file, or its keys."""
_Log = str | Path | Mapping[str, ArrayLike]
"""A path, or columns by name, as in a dict or a DataFrame."""


def fit(
    system: _System, *logs: _Log, method: str = "auto", learner: str | None = None, seed: int = 0
) -> SystemFit:
    """Do what `ferro-learn fit --system` does."""
    if method not in METHODS:
        raise InputError(f"method: there is no {method!r}. {suggest(method, METHODS)}")
    if not logs:
        raise InputError("Give at least one log.")
    file, name = _read(system)
    with as_paths(logs, file.time) as paths:
        return fit_system(paths, file, name, Job(method, seed), learner)


def evaluate(
    model: str | Path | MachineBundle, *logs: _Log, horizon: float | None = None
) -> dict[str, Any]:
    """Return what `ferro-learn evaluate --json` prints, for a system's model or its folder."""
    bundle = load_model(model) if isinstance(model, str | Path) else model
    if not (isinstance(bundle, MachineBundle) and logs):
        raise InputError("Give a model that was fitted to a system file, and at least one log.")
    if horizon is not None and not horizon > 0:
        raise InputError("horizon: give a number of seconds above zero.")
    with as_paths(logs, bundle.machine.file.time) as paths:
        result = evaluate_system(bundle, paths, horizon, lambda _stage, _share: None)
    return {**result.summary, "findings": list(map(asdict, result.findings))}


def follow(system: _System, log: _Log) -> OnlineEstimator:
    """Return the estimator that `ferro-learn replay --system` runs.

    `log` is an earlier one of the same machine, and only shows each signal's size and noise.
    """
    file, name = _read(system)
    with as_paths([log], file.time) as (path,):
        machine, runs, _ = open_replay(path, file, name)
    return OnlineEstimator(machine, Signals.of(machine, runs), mechanism_of(file))


def control(system: _System) -> MachineLoop:
    """Return an adaptive MPC, ready to drive, for a system file or a fitted model's folder."""
    given = system_file_from(system) if isinstance(system, Mapping) else Path(system)
    loop = MachineLoop(machine_to_control(given))
    loop.supervisor.arm()
    return loop


def _read(system: _System) -> tuple[SystemFile, str]:
    """Return the file, and its name in errors."""
    if isinstance(system, Mapping):
        return system_file_from(system), "the system"
    return read_system_file(system), str(system)
