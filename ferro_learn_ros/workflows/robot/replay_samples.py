"""What the online loop makes of whole logs, for `fit` and `evaluate`."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ferro_learn_ros.calibrate.samples import Segment
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Array, Estimate, Imu, Joints
from ferro_learn_ros.core.robot_file import changed
from ferro_learn_ros.core.settings import RobotSettings, Settings
from ferro_learn_ros.estimate.terrain import vibration_spectrum
from ferro_learn_ros.learn.result import Progress
from ferro_learn_ros.learn.robot.replayed_logs import Textures
from ferro_learn_ros.learn.robot.smoothed_segments import SmoothedSegments
from ferro_learn_ros.logs import Log
from ferro_learn_ros.logs.clock import JUMP_BACK
from ferro_learn_ros.report.recording import Frame, Recording
from ferro_learn_ros.runtime import Decision, Loop
from ferro_learn_ros.runtime.adapter import Adapter
from ferro_learn_ros.runtime.intake import Intake
from ferro_learn_ros.runtime.terrain_features import TerrainFeatures
from ferro_learn_ros.templates.vehicle import Vehicle
from ferro_learn_ros.workflows.checks.log_findings import Diagnosis
from ferro_learn_ros.workflows.robot.impact_samples import HitFinder
from ferro_learn_ros.workflows.robot.replay import decisions, observing

_ADAPT_PERIOD = 0.1
"""s, as in the running loop."""


class Replays:
    """Replays logs one after another, and keeps their smoothed stretches."""

    def __init__(self, settings: Settings, duration: float, progress: Progress) -> None:
        self._settings = settings
        self._duration, self._progress = duration, progress
        self._states = len(Vehicle(settings.robot).system.states)
        self._ends: list[tuple[Diagnosis, Decision]] = []
        self.segments: dict[Log, list[Segment]] = {}
        self.recording, self.bumps = Recording("fit", start=0.0), HitFinder()

    @property
    def robot(self) -> RobotSettings:
        """The robot file's, with the first log's corrections."""
        return self._ends[0][0].settings.robot

    @property
    def driving(self) -> list[Segment]:
        """Every stretch, in order."""
        return [stretch for each in self.segments.values() for stretch in each]

    @property
    def filtered(self) -> dict[str, Estimate]:
        """The parameters that the filter finds, each from the log that shows it best."""
        return {
            name: min((last.parameters[name] for *_, last in self._ends), key=lambda e: e.std)
            for name in ("wheel_radius", "gyro_bias")
        }

    def read(self, log: Log, longest: float = math.inf) -> None:
        """Replay a log, or its first `longest` seconds."""
        diagnosis = Diagnosis(log, self._settings)
        # An earlier model has no say in this one.
        anew = {"control.model": "", "adapt.enabled": True}
        settings = changed(observing(diagnosis.settings), anew)
        # The filter and the regimes lean on the calibration, so adaptation runs as it would live.
        loop, adapter = Loop(settings, adapt_inline=False), Adapter(settings)
        smoothed = SmoothedSegments(self._states, settings.robot.wheel_radius)
        loop.smooth_with(smoothed.smoother)
        start, due = self.recording.duration, 0.0
        rows: list[Array] = []
        for elapsed, decision in decisions(log, loop):
            if elapsed > longest and longest < log.duration:
                break
            diagnosis.watch(elapsed, decision)
            self.bumps.watch(elapsed, decision)
            # The online loop's predictions are no score of the fitted model.
            frame = replace(Frame.of(decision), time=start + elapsed, prediction_error=None)
            self.recording.add(frame)
            smoothed.add(new := loop.drain_samples())
            rows.extend(new)
            if elapsed >= due:
                loop.observe(adapter.update(np.array(rows)))
                due, rows = elapsed + _ADAPT_PERIOD, []
                self._progress("Replaying", (start + elapsed) / (self._duration or 1.0))
        self.segments[log] = smoothed.finish()
        self.bumps.end(log, settings, start)
        end = start + min(log.duration, longest)
        self.recording.add(replace(frame, time=max(end, self.recording.duration)))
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


def textures_of(log: Log, settings: Settings) -> Textures:
    """Return the textures that the loop would make of a log, in a tenth of a replay's time."""
    intake, feeler = Intake(settings), TerrainFeatures(settings.robot.wheel_radius)
    times, rows, latest = [], [], -math.inf
    for arrival, message in log:
        if arrival < latest - JUMP_BACK:
            intake.restart()
        latest = arrival
        if isinstance(message, Imu | Joints):
            intake.add(message)
        if isinstance(message, Joints):
            feeler.add(intake.take(arrival))
            if not math.isnan((row := feeler.take())[0]):
                times.append(feeler.time)
                rows.append(row)
    return Textures(log, np.array(times), np.reshape(rows, (-1, vibration_spectrum.WIDTH)))
