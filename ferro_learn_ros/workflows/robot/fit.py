"""Fits a robot's model to whole logs: the physics, and what one learner adds to them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from ferro_learn_ros.calibrate.samples import Segment
from ferro_learn_ros.core.charts import Section
from ferro_learn_ros.core.errors import InputError, suggest
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Estimate
from ferro_learn_ros.core.names import FINE_TUNE, RESIDUALS
from ferro_learn_ros.core.robot_file import changed, flatten
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.learn.result import Progress
from ferro_learn_ros.learn.robot import (
    autoencoder,
    calibrator,
    fine_tuning,
    goal_policy,
    pid,
    residual,
    terrain,
)
from ferro_learn_ros.learn.robot.dataset import Felt, Lesson, Material, bounded
from ferro_learn_ros.learn.robot.hits import Hit, hit_sections, restitution
from ferro_learn_ros.learn.robot.physics_fit import Physics, calibrate, cross_check, with_response
from ferro_learn_ros.learn.training import DivergedError
from ferro_learn_ros.logs import Log
from ferro_learn_ros.logs.fingerprint import content_of_log
from ferro_learn_ros.report.recording import Recording
from ferro_learn_ros.store.bundle import Origin
from ferro_learn_ros.store.folder import own_model, version_of
from ferro_learn_ros.store.robot import RobotBundle, RobotManifest
from ferro_learn_ros.templates.bases import Base, base_of
from ferro_learn_ros.workflows.robot.replay_samples import Replays, feel

NEED_JAX = ("terrain", "autoencoder", "calibrator")
_AIDS: Mapping[str, Callable[[Material], Lesson]] = {
    "terrain": terrain.train,
    "autoencoder": autoencoder.train,
    "calibrator": calibrator.train,
    "pid": pid.train,
    "goal_policy": goal_policy.train,
}
LEARNERS = (*RESIDUALS, FINE_TUNE, *_AIDS)
_FEELING = ("terrain", "autoencoder")
_SCORES = {"residual": ("physics", "untuned", "residual"), "calibrator": ("kinematics", "dynamics")}
"""The scores of the slots that do not have just one under their own name."""


@dataclass(frozen=True)
class Fit:
    """A fitted model, and what there is to say about it."""

    bundle: RobotBundle | None
    """None when the physics did not settle."""
    recording: Recording
    findings: list[Finding]
    converged: bool
    duration: float
    """s of log. For `terrain`, the recording holds only a part."""
    sections: Sequence[Section] = ()
    hits: Sequence[Hit] = ()
    stretches: Sequence[Segment] = ()
    """The smoothed driving, for those who try several learners on one replay."""

    @property
    def good(self) -> bool:
        """Whether all that was asked for succeeded."""
        return self.converged and all(each.severity != "error" for each in self.findings)

    def summary(self) -> dict[str, Any]:
        """Return it as plain data for JSON."""
        parts = self.bundle.parts if self.bundle else {}
        return {
            **self.recording.summary(),
            "duration": self.duration,
            "findings": [asdict(each) for each in self.findings],
            "converged": self.converged,
            "residual": parts["residual"].learner if "residual" in parts else None,
            "parts": {slot: dict(part.settings) for slot, part in parts.items()},
            "scores": self.bundle.manifest.scores if self.bundle else {},
            "hits": [asdict(each) for each in self.hits],
        }


def trainer(learner: str, settings: Settings) -> Callable[[Material], Lesson]:
    """Return the learner of this name, or refuse it before any work is done."""
    if learner in _AIDS:
        return _AIDS[learner]
    if learner in RESIDUALS:
        return partial(residual.train, learner=learner)
    if learner == FINE_TUNE:
        model = own_model(settings)
        suited = model if model and model.suits(settings.command.interface) else None
        return partial(fine_tuning.train, part=fine_tuning.tunable(suited))
    if learner.lower().endswith(".onnx"):
        base = base_of(settings.robot, settings.command.interface)
        return partial(residual.train, learner=residual.read_own(Path(learner), base))
    raise InputError(f"--learner: a robot has no '{learner}'. {suggest(learner, LEARNERS)}")


def fit(
    logs: Sequence[Log],
    settings: Settings,
    *,
    learner: str | None = None,
    seed: int = 0,
    progress: Progress = lambda _stage, _share: None,
) -> Fit:
    """Fit one model to all of the logs. What is learned is kept only if it wins on held-out data.

    The other parts of the model that `control.model` names are carried over.
    """
    train = trainer(learner, settings) if learner else None
    earlier, findings = _earlier(settings, learner)
    felt = _felt(logs, settings, progress) if learner in _FEELING else []
    spans = {log: log.duration for log in logs}
    duration = sum(spans.values())
    if learner == "terrain":
        spans = terrain.worth_replaying(felt)
    replays = Replays(settings, sum(spans.values()), progress)
    for log, span in spans.items():
        replays.read(log, span)

    if replays.robot != settings.robot:
        settings = settings.model_copy(update={"robot": replays.robot})
        # Textures hold the wheels' speeds, which the model will get in the corrected units.
        felt = _felt(logs, settings, progress) if felt else []
    progress("Calibrating", 0.0)
    nominal = base_of(settings.robot, settings.command.interface)
    if earlier and ("residual" in earlier.parts or learner == "terrain"):
        # A residual goes with its own physics, and several grounds have no one set of them.
        physics = Physics(earlier.manifest.parameters, earlier.manifest.guesses, converged=True)
    else:
        physics = _physics(nominal, replays, one_ground=learner != "terrain")

    lesson, converged = Lesson(), True
    if train and physics.converged:
        progress("Training", 0.0)
        added = earlier.residual if earlier else None
        base = base_of(settings.robot, settings.command.interface, added, physics.guesses)
        report = partial(progress, "Training")
        try:
            lesson = train(Material(settings, base, physics, replays.stretches, felt, seed, report))
        except DivergedError:
            message = "Training diverged, so nothing of it is kept. Try another --seed."
            lesson, converged = Lesson.refused("diverged", message), False
    physics = lesson.physics or physics
    findings += [*lesson.findings, *_judge(physics)]

    parameters, bundle = {**replays.filtered, **physics.estimates}, None
    hits = replays.bumps.hits(settings.robot, parameters)
    if rebound := restitution(hits):
        parameters["restitution"] = rebound
    if physics.converged:
        seen = [content_of_log(log).fingerprint for log in logs]
        if earlier and (earlier.parts or learner == "terrain"):
            seen += earlier.manifest.origin.fingerprints
        parent = version_of(settings.control.model) if earlier else None
        manifest = RobotManifest(
            robot=settings.robot,
            interface=settings.command.interface,
            parameters=parameters,
            guesses=_guesses(nominal, physics, parameters["wheel_radius"]),
            settings=_stored(settings),
            scores={**(earlier.manifest.scores if earlier else {}), **lesson.scores},
            origin=Origin.now((log.path for log in logs), duration, seed, seen, parent),
        )
        bundle = RobotBundle(manifest, {**(earlier.parts if earlier else {}), **lesson.parts})
    findings = [*replays.close(parameters), *findings]
    converged &= physics.converged
    sections = [*lesson.sections, *hit_sections(hits)]
    return Fit(
        bundle, replays.recording, findings, converged, duration, sections, hits, replays.driving
    )


def _felt(logs: Sequence[Log], settings: Settings, progress: Progress) -> list[Felt]:
    felt = []
    for done, log in enumerate(logs):
        progress("Reading the IMU", done / len(logs))
        felt.append(feel(log, settings))
    return felt


def _physics(base: Base, replays: Replays, *, one_ground: bool) -> Physics:
    stretches = replays.driving
    physics = calibrate(base.vehicle, stretches)
    if one_ground:
        return with_response(base, stretches, cross_check(base.vehicle, stretches, physics))
    physics = with_response(base, stretches, physics)
    friction = replace(physics.estimates["friction"], identified=False, at_least=None)
    guesses = {name: value for name, value in physics.guesses.items() if name != "friction"}
    return replace(physics, estimates={**physics.estimates, "friction": friction}, guesses=guesses)


def _earlier(settings: Settings, learner: str | None) -> tuple[RobotBundle | None, list[Finding]]:
    """Return what is carried over from `control.model`, and say what is not."""
    try:
        bundle = own_model(settings)
    except InputError as error:
        if not os.path.lexists(os.path.expanduser(settings.control.model)):  # noqa: PTH111
            return None, []  # It may name the folder that this fit is to make.
        return None, [Finding("parts_dropped", "warning", f"No part is carried over. {error}")]
    if bundle is None:
        return None, []
    if not bundle.suits(interface := settings.command.interface):
        message = f"control.model was not fitted for {interface}, so no part is carried over."
        return None, [Finding("parts_dropped", "warning", message)]
    if learner == FINE_TUNE:
        return bundle, []
    gone = learner if learner and learner in _AIDS else "residual"
    stale = _SCORES.get(gone, (gone,))
    scores = {name: each for name, each in bundle.manifest.scores.items() if name not in stale}
    findings = []
    if learner is None and "residual" in bundle.parts:
        message = (
            "The residual in control.model goes with the old physics, so it is not carried over. "
            f"To train it again, add --learner {bundle.parts['residual'].learner}."
        )
        findings.append(Finding("parts_dropped", "info", message))
    parts = {slot: part for slot, part in bundle.parts.items() if slot != gone}
    return RobotBundle(bundle.manifest.model_copy(update={"scores": scores}), parts), findings


def _judge(physics: Physics) -> Iterator[Finding]:
    if not physics.converged:
        message = (
            "The physics did not settle on one set of values, so there is no model. Check the "
            "robot file against the robot, and look at the log with `ferro-learn replay`."
        )
        yield Finding("diverged", "error", message)
    elif not any(each.identified for each in physics.estimates.values()):
        message = "The model only repeats the robot file, for the logs identify none of its values."
        yield Finding("too_little_data", "warning", f"{message} Drive, turn and brake.")
    if physics.unsteady:
        message = (
            f"The two halves of the driving disagree on {', '.join(physics.unsteady)}, so the "
            "value is a compromise and its interval is widened. If the load or the ground "
            "changed, fit a log in which they do not; if not, the model lacks an effect."
        )
        yield Finding("parameters_unsteady", "warning", message)


def _guesses(base: Base, physics: Physics, radius: Estimate) -> dict[str, float]:
    found = {"wheel_radius": radius.value} if radius.identified else {}
    return bounded(base, {**physics.guesses, **found})


def _stored(settings: Settings) -> dict[str, Any]:
    """Return the settings that differ from their defaults, but for the robot and its model."""
    plain = changed(settings, {"control.model": ""})
    own = {"robot", "store"}
    return flatten(plain.model_dump(mode="json", exclude=own, exclude_defaults=True))
