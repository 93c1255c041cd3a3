"""Fits a robot's model to whole logs: the physics, and what one learner adds to them."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

from ferro_learn_ros.calibrate.samples import Segment
from ferro_learn_ros.calibrate.sensors.drift import cross_validated
from ferro_learn_ros.calibrate.sensors.statistics import statistics
from ferro_learn_ros.calibrate.wheel_loops import fit_wheel_loops
from ferro_learn_ros.core.charts import Section
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Estimate
from ferro_learn_ros.core.robot_file import changed, flatten
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.learn.learner import Learner, find_learner
from ferro_learn_ros.learn.result import DivergedError, Outcome, Progress
from ferro_learn_ros.learn.robot.impacts import Hit, hit_sections, restitution
from ferro_learn_ros.learn.robot.physics_fit import (
    Physics,
    calibrate,
    caster_share,
    cross_check,
    with_response,
)
from ferro_learn_ros.learn.robot.replayed_logs import ReplayedLogs, Spectra, bounded
from ferro_learn_ros.logs import Log
from ferro_learn_ros.logs.fingerprint import content_of_log
from ferro_learn_ros.report.recording import Recording
from ferro_learn_ros.store.bundle import Origin
from ferro_learn_ros.store.folder import own_model, version_of
from ferro_learn_ros.store.robot import RobotBundle, RobotManifest
from ferro_learn_ros.templates.bases import Base, base_of
from ferro_learn_ros.workflows.robot.odometry_check import check_held_out
from ferro_learn_ros.workflows.robot.replay_samples import Replays, spectra_of


@dataclass(frozen=True)
class RobotFit:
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
    segments: Sequence[Segment] = ()
    """The driving, for those who try several learners on one replay."""
    odometry_drift: Mapping[str, float] | None = None
    """By kind of odometry, in % of the distance on held-out driving. It needs a pose."""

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
            **({"odometry_drift": dict(self.odometry_drift)} if self.odometry_drift else {}),
        }


class _PhysicsAlone(Learner):
    """Stands in where no learner is named. An earlier residual went with the earlier physics."""

    @property
    def replaces(self) -> Sequence[str]:
        from ferro_learn_ros.learn.robot.validation import RESIDUAL_KEYS  # It loads SciPy.

        return RESIDUAL_KEYS

    def fit_robot(self, logs: ReplayedLogs) -> Outcome:
        return logs.outcome()


def robot_learner(name: str | None, settings: Settings) -> Learner:
    """Return the learner of this name, or refuse it before any work is done."""
    learner = _PhysicsAlone("") if name is None else find_learner(name, "robot")
    learner.check(settings)
    return learner


def fit(
    logs: Sequence[Log],
    settings: Settings,
    *,
    learner: str | None = None,
    seed: int = 0,
    progress: Progress = lambda _stage, _share: None,
) -> RobotFit:
    """Fit one model to all of the logs. What is learned is kept only if it wins on held-out data.

    The other parts of the model that `control.model` names are carried over.
    """
    chosen = robot_learner(learner, settings)
    earlier, findings = _earlier(settings, chosen)
    carried = earlier.parts if earlier else {}
    spectra = _spectra(logs, settings, progress) if chosen.reads_spectra else []
    spans, duration = chosen.replay_spans(logs, spectra), sum(log.duration for log in logs)
    replays = Replays(settings, sum(spans.values()), progress)
    for log, span in spans.items():
        replays.read(log, span)

    if replays.robot != settings.robot:
        settings = settings.model_copy(update={"robot": replays.robot})
        # Spectra hold the wheels' speeds, which the model will get in the corrected units.
        spectra = _spectra(logs, settings, progress) if spectra else []
    progress("Calibrating", 0.0)
    problem = replays.sensor_problem()
    sensors = problem.solve(replays.excluded)
    geometry = Physics(sensors.estimates, sensors.identified, converged=True)
    nominal = base_of(settings.robot, settings.command.interface, None, geometry.guesses)
    if earlier and ("residual" in carried or chosen.spans_grounds):
        # A residual goes with its own physics, and several grounds have no one set of them.
        physics = Physics(earlier.manifest.parameters, earlier.guesses, converged=True)
    else:
        physics = geometry | _physics(nominal, replays, one_ground=not chosen.spans_grounds)

    added, training = earlier.residual if earlier else None, partial(progress, "Training")
    base = base_of(settings.robot, settings.command.interface, added, physics.guesses)
    data = ReplayedLogs(
        settings,
        base,
        physics,
        replays.segments,
        spectra,
        carried,
        seed,
        training,
        replays.sensors,
    )
    outcome = _trained(chosen, data)

    parameters = {**sensors.estimates, **replays.filtered, **outcome.parameters}
    guesses = bounded(nominal, {**_identified(parameters), **outcome.guesses})
    loops = fit_wheel_loops(base, replays.driving)
    parameters |= {**loops.estimates, **caster_share(settings.robot, parameters)}
    bundle, proof = None, check_held_out(replays, problem, sensors)
    hits = replays.bumps.hits(settings.robot, parameters)
    if rebound := restitution(hits):
        parameters["restitution"] = rebound
    if outcome.converged:
        seen = [content_of_log(log).fingerprint for log in logs]
        if earlier and (carried or chosen.spans_grounds):
            seen += earlier.manifest.origin.fingerprints
        parent = version_of(settings.control.model) if earlier else None
        manifest = RobotManifest(
            robot=settings.robot,
            interface=settings.command.interface,
            parameters=parameters,
            guesses=guesses,
            measured={
                **statistics(problem.reckoner, sensors.values, replays.excluded),
                **loops.constants,
            },
            load_transfer=True,
            from_odometry=any(log.from_odometry for log in logs),
            wheel_odometry_errors=cross_validated(problem, sensors, replays.excluded),
            settings=_stored(settings),
            scores={**(earlier.manifest.scores if earlier else {}), **outcome.scores},
            origin=Origin.now((log.path for log in logs), duration, seed, seen, parent),
        )
        bundle = RobotBundle(manifest, {**carried, **outcome.parts})
    findings = [*replays.close(parameters), *findings, *outcome.findings]
    findings += [each for each in sensors.findings if each.code not in {e.code for e in findings}]
    converged = outcome.converged and all(each.code != "diverged" for each in outcome.findings)
    sections = [*([proof.section] if proof else []), *outcome.sections, *hit_sections(hits)]
    return RobotFit(
        bundle,
        replays.recording,
        findings,
        converged,
        duration,
        sections,
        hits,
        replays.driving,
        proof.drift if proof else None,
    )


def _trained(learner: Learner, logs: ReplayedLogs) -> Outcome:
    try:
        return learner.fit_robot(logs) if logs.physics.converged else logs.outcome()
    except DivergedError:
        message = "Training diverged, so nothing of it is kept. Try another --seed."
        return logs.refusal("diverged", message)


def _spectra(logs: Sequence[Log], settings: Settings, progress: Progress) -> list[Spectra]:
    spectra = []
    for done, log in enumerate(logs):
        progress("Reading the IMU", done / len(logs))
        spectra.append(spectra_of(log, settings))
    return spectra


def _physics(base: Base, replays: Replays, *, one_ground: bool) -> Physics:
    segments = replays.driving
    physics = calibrate(base.vehicle, segments)
    if one_ground:
        return with_response(base, segments, cross_check(base.vehicle, segments, physics))
    physics = with_response(base, segments, physics)
    friction = replace(physics.estimates["friction"], identified=False, at_least=None)
    guesses = {name: value for name, value in physics.guesses.items() if name != "friction"}
    return replace(physics, estimates={**physics.estimates, "friction": friction}, guesses=guesses)


def _earlier(settings: Settings, learner: Learner) -> tuple[RobotBundle | None, list[Finding]]:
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
    stale = learner.replaces
    scores = {name: each for name, each in bundle.manifest.scores.items() if name not in stale}
    findings = []
    if not learner.name and "residual" in bundle.parts:
        message = (
            "The residual in control.model goes with the old physics, so it is not carried over. "
            f"To train it again, add --learner {bundle.parts['residual'].learner}."
        )
        findings.append(Finding("parts_dropped", "info", message))
    parts = {slot: part for slot, part in bundle.parts.items() if slot not in stale}
    return RobotBundle(bundle.manifest.model_copy(update={"scores": scores}), parts), findings


def _identified(parameters: Mapping[str, Estimate]) -> dict[str, float]:
    return {name: each.value for name, each in parameters.items() if each.identified}


def _stored(settings: Settings) -> dict[str, Any]:
    """Return the settings that differ from their defaults, but for the robot and its model."""
    plain = changed(settings, {"control.model": ""})
    own = {"robot", "store"}
    return flatten(plain.model_dump(mode="json", exclude=own, exclude_defaults=True))
