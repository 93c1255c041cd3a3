"""Fits a robot's model to whole logs: the physics, and if asked a residual network."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Array, Estimate, PredictionError
from ferro_learn_ros.core.robot_file import changed
from ferro_learn_ros.core.settings import RobotSettings, Settings
from ferro_learn_ros.estimate.samples import Stretch
from ferro_learn_ros.learn.outcome import Progress
from ferro_learn_ros.learn.physics import Physics, calibrate, cross_check, with_response
from ferro_learn_ros.learn.residual import (
    LEAST_SECONDS,
    DivergedError,
    Residual,
    fit_residual,
    usable_seconds,
)
from ferro_learn_ros.learn.smoothing import SmoothedStretches
from ferro_learn_ros.logs import Log
from ferro_learn_ros.runtime import Adapter, Decision, Loop
from ferro_learn_ros.store.bundle import Origin
from ferro_learn_ros.store.robot import RobotBundle, RobotManifest, residual_part
from ferro_learn_ros.templates.bases import base_of
from ferro_learn_ros.templates.vehicle import Vehicle
from ferro_learn_ros.workflows.diagnosis import Diagnosis
from ferro_learn_ros.workflows.recording import Frame, Recording
from ferro_learn_ros.workflows.replay import decisions, observing

_ADAPT_PERIOD = 0.1
"""s, as in the running loop."""


@dataclass(frozen=True)
class Fit:
    """A fitted model, and what there is to say about it."""

    bundle: RobotBundle | None
    """None when the physics did not settle."""
    recording: Recording
    findings: list[Finding]
    converged: bool

    @property
    def good(self) -> bool:
        """Whether all that was asked for succeeded."""
        return self.converged and all(each.severity != "error" for each in self.findings)

    def summary(self) -> dict[str, Any]:
        """Return it as plain data for JSON."""
        residual = self.bundle.parts.get("residual") if self.bundle else None
        return {
            **self.recording.summary(),
            "findings": [asdict(each) for each in self.findings],
            "converged": self.converged,
            "residual": residual.learner if residual else None,
            "scores": self.bundle.manifest.scores if self.bundle else {},
        }


def fit(
    logs: Sequence[Log],
    settings: Settings,
    *,
    mlp: bool = False,
    seed: int = 0,
    progress: Progress = lambda _stage, _share: None,
) -> Fit:
    """Fit one model to all of the logs. A network is kept only if it wins on held-out driving."""
    driving = _Driving(settings, sum(log.duration for log in logs), progress)
    for log in logs:
        driving.read(log)
    stretches, findings = driving.stretches, []

    progress("Calibrating", 0.0)
    base = base_of(driving.robot, settings.command.interface)
    vehicle = base.vehicle
    physics = cross_check(vehicle, stretches, calibrate(vehicle, stretches))
    residual, converged = None, True
    if mlp and (obstacle := _obstacle(stretches)):
        findings.append(obstacle)
    elif mlp:
        try:
            residual = _train(driving.robot, stretches, seed, progress)
        except DivergedError:
            converged = False
            message = "The network's training diverged, so only the physics are kept. "
            findings.append(Finding("diverged", "error", message + "Try another --seed."))
    kept = residual if residual and residual.wins else None
    if residual and not kept:
        findings.append(_NO_BETTER)
    physics = with_response(base, stretches, kept.physics if kept else physics)
    findings += _judge(physics)

    parameters = {**physics.estimates, **driving.filtered}
    bundle = None
    if physics.converged:
        manifest = RobotManifest(
            robot=driving.robot,
            interface=settings.command.interface,
            parameters=parameters,
            guesses=_guesses(vehicle, physics, parameters["wheel_radius"]),
            scores=_scores(residual),
            origin=Origin.now((log.path for log in logs), driving.recording.duration, seed),
        )
        bundle = RobotBundle(manifest, {"residual": residual_part(kept.network)} if kept else {})
    findings = [*driving.close(parameters), *findings]
    return Fit(bundle, driving.recording, findings, converged and physics.converged)


class _Driving:
    """What the online loop makes of the logs, one after another."""

    def __init__(self, settings: Settings, duration: float, progress: Progress) -> None:
        self._settings = settings
        self._duration, self._progress = duration, progress
        self._states = len(Vehicle(settings.robot).system.states)
        self._ends: list[tuple[Diagnosis, Decision]] = []
        self.stretches: list[Stretch] = []
        self.recording = Recording("fit", start=0.0)

    @property
    def robot(self) -> RobotSettings:
        """The robot file's, with the first log's corrections."""
        return self._ends[0][0].settings.robot

    @property
    def filtered(self) -> dict[str, Estimate]:
        """The parameters that the filter finds, each from the log that shows it best."""
        return {
            name: min((last.parameters[name] for *_, last in self._ends), key=lambda e: e.std)
            for name in ("wheel_radius", "gyro_bias")
        }

    def read(self, log: Log) -> None:
        diagnosis = Diagnosis(log, self._settings)
        # An earlier model has no say in this one.
        anew = {"control.model": "", "adapt.enabled": True}
        settings = changed(observing(diagnosis.settings), anew)
        # The filter and the regimes lean on the calibration, so adaptation runs as it would live.
        loop, adapter = Loop(settings, adapt_inline=False), Adapter(settings)
        smoothed = SmoothedStretches(self._states, settings.robot.wheel_radius)
        loop.smooth_with(smoothed.smoother)
        start, due = self.recording.duration, 0.0
        rows: list[Array] = []
        for elapsed, decision in decisions(log, loop):
            diagnosis.watch(elapsed, decision)
            # The online loop's predictions are no score of the fitted model.
            frame = replace(Frame.of(decision), time=start + elapsed, prediction_error=None)
            self.recording.add(frame)
            smoothed.add(new := loop.drain_samples())
            rows.extend(new)
            if elapsed >= due:
                loop.observe(adapter.update(np.array(rows)))
                due, rows = elapsed + _ADAPT_PERIOD, []
                self._progress("Replaying", (start + elapsed) / (self._duration or 1.0))
        self.stretches += smoothed.finish()
        self.recording.add(replace(frame, time=max(start + log.duration, self.recording.duration)))
        self._ends.append((diagnosis, decision))

    def close(self, parameters: dict[str, Estimate]) -> list[Finding]:
        """Put the fitted parameters in the recording, and return the findings on the logs."""
        self.recording.add(replace(self.recording.frames[-1], parameters=parameters))
        found: dict[Finding, list[str]] = {}
        for diagnosis, _ in self._ends:
            for finding in diagnosis.findings(parameters):
                found.setdefault(finding, []).append(str(diagnosis.log.path))
        return [
            finding
            if len(paths) >= len(self._ends)
            else replace(finding, message=f"{', '.join(paths)}: {finding.message}")
            for finding, paths in found.items()
        ]


_NO_BETTER = Finding(
    "residual_no_better",
    "error",
    "On held-out driving the network did not clearly beat the physics, so only the physics are "
    "kept. Either they suffice for this robot, or the log is too short or too uniform.",
)


def _obstacle(stretches: Sequence[Stretch]) -> Finding | None:
    """Return why no network can be trained, if so."""
    if stretches and not any(np.nan_to_num(each.inputs).any() for each in stretches):
        message = (
            "A network learns from the wheels' torques, and there are none, so it was not trained. "
            "Record the joints' effort, or command.topic."
        )
        return Finding("no_torque", "error", message)
    if (count := len(usable_seconds(stretches))) < LEAST_SECONDS:
        message = (
            f"A network needs {LEAST_SECONDS} s of driving with torque, grip and an IMU, and there "
            f"are {count} s, so it was not trained. Record a minute or more at many speeds."
        )
        return Finding("too_little_data", "error", message)
    return None


def _train(
    robot: RobotSettings, stretches: Sequence[Stretch], seed: int, progress: Progress
) -> Residual:
    progress("Training", 0.0)
    return fit_residual(robot, stretches, seed, lambda share: progress("Training", share))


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


def _guesses(vehicle: Vehicle, physics: Physics, radius: Estimate) -> dict[str, float]:
    """Return the values to store, inside their bounds even after rounding."""
    values = {**physics.guesses, **({"wheel_radius": radius.value} if radius.identified else {})}
    return {
        each.name: min(max(values[each.name], each.lower), each.upper)
        for each in vehicle.system.parameters
        if each.name in values
    }


def _scores(residual: Residual | None) -> dict[str, dict[str, float]]:
    if residual is None:
        return {}
    both = {"physics": residual.physics_errors, "residual": residual.errors}
    return {name: score for name, errors in both.items() if (score := _score(errors))}


def _score(errors: Sequence[PredictionError]) -> dict[str, float] | None:
    """Return the RMS error of one-second predictions."""
    position, heading = np.sqrt(np.mean([(e.position**2, e.heading**2) for e in errors], axis=0))
    if not math.isfinite(position + heading):
        return None
    return {"position": position, "heading": heading, "count": len(errors)}
