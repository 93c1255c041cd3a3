"""The one gate into service: a model must beat the current one on logs that it has not seen."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ferro_learn_ros.core.errors import InputError, listing
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.learn.result import Progress
from ferro_learn_ros.logs.fingerprint import Content
from ferro_learn_ros.runtime.controllers import check_policy
from ferro_learn_ros.store.folder import load_model, own_model, version_of
from ferro_learn_ros.store.machine import MachineBundle
from ferro_learn_ros.store.robot import ForeignError, RobotBundle, own_bundle
from ferro_learn_ros.store.versions import Store
from ferro_learn_ros.workflows.models.comparison import PairedErrors, RobotTestLogs, SystemTestLogs
from ferro_learn_ros.workflows.system.evaluate import seen_by

Model = RobotBundle | MachineBundle

_LEAST_GAIN = 0.05
"""The share of the error that a model must remove, to be worth a change on a working robot."""
_LEAST_PREDICTIONS = 8
"""Fewer cannot tell a gain from luck."""


class SeenError(InputError):
    """A log that cannot judge a model, for the model has learned from it."""

    code = "not_held_out"


@dataclass(frozen=True)
class Trial:
    """What models are judged on."""

    logs: Sequence[Path]
    settings: Settings | None = None
    """A robot's file. A system's model needs none."""
    horizon: float | None = None
    progress: Progress = lambda _stage, _share: None


@dataclass(frozen=True)
class PromotionResult:
    """Whether a candidate should replace the current version, and why."""

    version: str
    over: str | None
    paired: PairedErrors
    finding: Finding

    @property
    def won(self) -> bool:
        """Whether it may be promoted."""
        return self.finding.severity != "error"

    @property
    def scores(self) -> dict[str, float]:
        """The held-out errors, those that are finite."""
        errors = zip(("candidate", "current"), self.paired.errors, strict=True)
        return {name: error for name, error in errors if math.isfinite(error)}

    def summary(self) -> dict[str, Any]:
        """Return it as plain data for JSON."""
        return {
            "won": self.won,
            "version": self.version,
            "over": self.over,
            "scores": self.scores,
            "findings": [asdict(self.finding)],
        }


def judge(model: Path, store: Store, name: str, trial: Trial) -> PromotionResult:
    """Try a candidate against what the robot `name` should run now. Nothing is written."""
    candidate, version = load_model(model), version_of(model)
    if settings := trial.settings:
        check_policy(own_bundle(candidate, settings.robot, model).auxiliary.policy, settings)
    over, current = _current(store, name, trial.settings)
    if current:
        check_alike(candidate, current, str(model))
    paired, _ = compare_models(candidate, current, trial, unseen=True)
    alone = "the robot file alone" if trial.settings else "the guess that nothing changes"
    rival = over or ("control.model" if current else alone)
    return PromotionResult(
        version, over, paired, _finding(paired, rival, _new_parts(candidate, current))
    )


def promote(model: Path, verdict: PromotionResult, store: Store, name: str) -> None:
    """Store a winner, and make it the robot's version."""
    if not verdict.won or store.add(model) != verdict.version:
        raise InputError(f"{model}: is not the model that won. Promote it again.")
    reason = verdict.finding.message
    store.history(name).promote(
        verdict.version, over=verdict.over, reason=reason, scores=verdict.scores
    )


def compare_models(
    first: Model, second: Model | None, trial: Trial, *, unseen: bool = False
) -> tuple[PairedErrors, Sequence[Content]]:
    """Try two alike models. With `unseen`, refuse a log that the first has learned from."""

    def check(contents: Iterable[Content]) -> None:
        if unseen and (seen := seen_by(first, contents)):
            raise SeenError(
                f"{listing(seen)}: the model was fitted on these readings, so they cannot judge "
                "it. Give a log that was recorded separately."
            )

    if isinstance(first, MachineBundle):
        runs = SystemTestLogs(trial.logs, first, trial.horizon)
        check(runs.contents)
        rival = second if isinstance(second, MachineBundle) else None
        return runs.paired_errors(first, rival), runs.contents
    if trial.settings is None or trial.horizon:
        raise InputError("A robot's model is tried with --robot ROBOT, and without --horizon.")
    logs = RobotTestLogs(trial.logs, trial.settings)
    check(logs.contents)
    other = second if isinstance(second, RobotBundle) else None
    return logs.paired_errors(first, other, trial.progress), logs.contents


def check_own(model: Model, source: str, settings: Settings | None) -> None:
    """Refuse a model that the robot would not load."""
    if settings is not None:
        own_bundle(model, settings.robot, source)


def check_alike(model: Model, other: Model, source: str) -> None:
    """Refuse a system's model that could not stand in for the other, in a user's rollout."""
    ours, theirs = _interface(model), _interface(other)
    for key in ours:
        if ours[key] != theirs.get(key):
            raise ForeignError(
                f"{source}: belongs to another machine: its {key} is {ours[key]}, not "
                f"{theirs.get(key)}. Fit one with this machine's file."
            )


def _interface(model: Model) -> dict[str, str]:
    if isinstance(model, RobotBundle):
        return {"kind": "a robot"}
    file = model.machine.file
    names = {"state": file.states, "input": file.inputs, "measurement": model.machine.measured}
    return {"kind": "a system", **{key: f"[{', '.join(each)}]" for key, each in names.items()}}


def _current(store: Store, name: str, settings: Settings | None) -> tuple[str | None, Model | None]:
    if (version := store.history(name).promoted()) is None:
        return None, own_model(settings) if settings else None
    try:
        current = store.load(version)
        check_own(current, version, settings)
    except InputError as error:
        raise InputError(
            f"The promoted version cannot be compared with. {error} "
            "`ferro-learn models rollback` withdraws it."
        ) from None
    return version, current


def _new_parts(candidate: Model, current: Model | None) -> list[str]:
    """Return the new parts that no prediction shows. Each won its own trial in `fit`."""
    if not isinstance(candidate, RobotBundle):
        return []
    before = current.parts if current else {}
    return [s for s, part in candidate.parts.items() if s != "residual" and part != before.get(s)]


def _finding(paired: PairedErrors, rival: str, new_parts: Sequence[str]) -> Finding:
    count, (ours, theirs) = len(paired.first), paired.errors
    if lost := int(np.isinf(paired.first).sum()):
        message = f"{lost} of its {count} predictions diverge. Fit it again, to logs like these."
        return Finding("rollout_diverged", "error", message)
    if count < _LEAST_PREDICTIONS:
        message = (
            f"The logs give {count} predictions, and promotion needs {_LEAST_PREDICTIONS}. "
            "Give longer ones, with unbroken motion."
        )
        return Finding("too_little_data", "error", message)
    result = paired.compared(_LEAST_GAIN)
    figures = (
        f"Held-out error {paired.spelt(ours)}, against {paired.spelt(theirs)} for {rival}; "
        f"better in {result.wins} of {count} predictions."
    )
    if result.better:
        return Finding("better", "info", figures)
    if new_parts and paired.compared().no_worse:
        return Finding("better", "info", f"{figures} No worse, and it adds {listing(new_parts)}.")
    rule = f"A promotion needs {_LEAST_GAIN:.0%} less error, and to be better in most."
    return Finding("no_better", "error", f"{figures} {rule}")
