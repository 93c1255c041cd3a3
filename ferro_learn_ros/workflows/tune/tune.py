"""Fits a twin to most of the logs, judges it on the rest, and tunes a robot file on it."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.robot_file import changed
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.learn.result import Progress
from ferro_learn_ros.logs import Log
from ferro_learn_ros.store.folder import own_model
from ferro_learn_ros.store.robot import RobotBundle
from ferro_learn_ros.twin.closed_loop import Candidate, Twin
from ferro_learn_ros.twin.dynamics import HORIZON, Dynamics
from ferro_learn_ros.twin.motion import STEP, LoggedMotion, Route, tread_speeds
from ferro_learn_ros.workflows.checks.log_findings import Diagnosis
from ferro_learn_ros.workflows.robot.fit import fit
from ferro_learn_ros.workflows.tune.observation import WHAT_TO_DRIVE, ObservedReplay, shortcoming
from ferro_learn_ros.workflows.tune.search import Rig, Score, finalists, search

HELD_OUT = 0.25
"""The last share of each log's driving, which is not fitted."""
LARGEST_MISS = 0.35
"""The twin's RMS error of speed on that, as a share of the RMS speed."""
_CONFIRMATIONS = 2
"""The drives on other routes that a winner must also win."""


@dataclass(frozen=True)
class TuningPlan:
    """How to tune."""

    trials: int = 16
    seconds: float = 32.0
    """Of each drive."""
    seed: int = 0
    learner: str | None = None
    choices: Sequence[Mapping[str, Any]] = ()
    """Changes to compare, in place of a search."""
    executor: Executor | None = None


@dataclass(frozen=True)
class Repetition:
    """The held-out driving, and the twin's twists there from the commands alone."""

    measured: Array
    repeated: Array
    size: float

    @property
    def miss(self) -> float:
        """The RMS error, as a share of the RMS speed."""
        errors = tread_speeds(self.repeated - self.measured, self.size)
        speeds = tread_speeds(self.measured, self.size)[~np.isnan(errors)]
        return float(np.sqrt(np.nansum(errors**2) / np.sum(speeds**2)))


@dataclass
class Tuning:
    """What was found. It ends early, with an error among its findings, if the logs fall short."""

    before: Settings
    findings: list[Finding] = field(default_factory=list)
    twin: Twin | None = None
    repetition: Repetition | None = None
    trials: list[Score] = field(default_factory=list)
    """Best first."""
    confirmed: Score | None = None
    """The best finalist's, on other routes and other draws than those that chose it."""
    after: Candidate | None = None


def tune(logs: Sequence[Log], settings: Settings, plan: TuningPlan, progress: Progress) -> Tuning:
    """Return the robot file that tracks best on the twin, with commands that are no rougher."""
    settings = Diagnosis(logs[0], settings).settings
    result, earlier = Tuning(settings), own_model(settings)
    seen = [
        ObservedReplay(log, settings, partial(progress, f"Reading {log.path.name}")) for log in logs
    ]
    if lack := shortcoming(seen, settings):
        return replace(result, findings=[lack])
    size = settings.robot.wheel_separation
    driven = [
        (log, each) for log, each in zip(logs, seen, strict=True) if each.motion.moving(size).any()
    ]
    motions = [each.motion for _, each in driven]
    splits = [_split(each, size) for each in motions]
    parts = [log.between(0.0, split * STEP) for (log, _), split in zip(driven, splits, strict=True)]
    learner = plan.learner or (
        earlier.parts["residual"].learner if earlier and earlier.tunable else None
    )
    fitted = fit(parts, settings, learner=learner, seed=plan.seed, progress=progress)
    # A residual that is no better leaves the physics, which are all that a twin needs.
    result.findings = [_milder(each) for each in fitted.findings]
    if fitted.bundle is None or any(each.severity == "error" for each in result.findings):
        return result

    progress("Judging the twin", 0.0)
    longest = max((each for _, each in driven), key=lambda each: each.motion.moving(size).sum())
    result.twin = twin = Twin(replace(fitted.bundle), settings, longest.sensors())
    dynamics, pairs = Dynamics(fitted.bundle, settings), list(zip(motions, splits, strict=True))
    result.repetition = Repetition(
        np.vstack([motion.twists[split:] for motion, split in pairs]),
        np.vstack([dynamics.repeat(motion, slice(split, None))[split:] for motion, split in pairs]),
        size,
    )
    if not result.repetition.miss <= LARGEST_MISS:
        result.findings.append(_poor_twin(result.repetition.miss))
        return result
    route = Route.of([(each, dynamics.disturbances(each)) for each in motions], settings)
    _choose(result, twin, Candidate(settings, earlier and replace(earlier)), route, plan, progress)
    return result


def _choose(
    result: Tuning,
    twin: Twin,
    before: Candidate,
    route: Route,
    plan: TuningPlan,
    progress: Progress,
) -> None:
    """Search on one part of the route, and confirm the winner on others."""
    total, count = 1 + (len(plan.choices) or plan.trials) + 2 * _CONFIRMATIONS, itertools.count(1)

    def rig(starts: Sequence[int]) -> Rig:
        routes = {
            plan.seed * (_CONFIRMATIONS + 1) + each: route.part(
                each / (_CONFIRMATIONS + 1), plan.seconds
            )
            for each in starts
        }
        return Rig(
            twin,
            before,
            routes,
            plan.executor,
            lambda: progress("Tuning", min(next(count) / total, 1.0)),
        )

    start = Candidate(
        changed(before.settings, _measured(twin.bundle, before.settings)), twin.bundle
    )
    trying = rig([0])
    scores = (
        trying.score(start, plan.choices)
        if plan.choices
        else search(trying, start, plan.trials, plan.seed)
    )
    result.trials = sorted(scores, key=lambda score: score.cost)
    confirming = rig(range(1, _CONFIRMATIONS + 1))
    tried: list[Score] = []
    for changes in finalists(result.trials):
        if not any(each.better for each in tried):
            tried += confirming.score(start, [changes])
    result.confirmed = confirmed = min(tried, key=lambda each: (not each.better, each.cost))
    if confirmed.better:
        result.after = replace(start, settings=changed(start.settings, confirmed.changes))
    elif stop := next((each.stop for each in confirmed.before if each.stop), ""):
        message = f"The loop stopped the twin with any settings: {stop}. Run `ferro-learn check`."
        result.findings.append(Finding("twin_stopped", "error", message))
    else:
        message = (
            f"On other routes, the best trial had {confirmed.tracking:.0%} of the present error "
            f"and {confirmed.roughness:.0%} of the roughness, so the present settings are kept."
        )
        result.findings.append(Finding("tuning_no_better", "warning", message))
        result.after = before


def _split(motion: LoggedMotion, size: float) -> int:
    """Return the first row that is held out."""
    driven = np.cumsum(motion.moving(size))
    return max(int(np.searchsorted(driven, (1 - HELD_OUT) * driven[-1])), 1)


def _measured(bundle: RobotBundle, settings: Settings) -> dict[str, Any]:
    """Return the settings that the fit has measured. A velocity's delay is in the model."""
    delay = bundle.manifest.parameters.get("command_delay")
    known = settings.command.takes_torque and delay and delay.identified
    return {"command.delay": round(min(delay.value, 0.5), 3)} if known and delay else {}


def _milder(finding: Finding) -> Finding:
    return replace(finding, severity="info") if finding.code == "residual_no_better" else finding


def _poor_twin(miss: float) -> Finding:
    message = (
        f"On held-out driving, the twin's speeds over {HORIZON:g} s are {miss:.0%} "
        f"off, and tuning needs them within {LARGEST_MISS:.0%}. Keep to one floor and one load, "
        f"let nothing else command the robot, or add --learner mlp. {WHAT_TO_DRIVE}"
    )
    return Finding("poor_twin", "error", message)
