"""What the online loop makes of whole logs, for `fit` and `evaluate`."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import numpy as np

from ferro_learn_ros.calibrate.samples import Segment, Segmenter
from ferro_learn_ros.calibrate.sensors.fit import SensorFit, SensorProblem
from ferro_learn_ros.calibrate.sensors.signals import Track
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Array, Estimate, Imu, Joints, Pose, Reading
from ferro_learn_ros.core.names import Regime
from ferro_learn_ros.core.robot_file import changed
from ferro_learn_ros.core.settings import RobotSettings, Settings
from ferro_learn_ros.estimate.terrain import vibration_spectrum
from ferro_learn_ros.learn.result import Progress
from ferro_learn_ros.learn.robot.replayed_logs import Spectra
from ferro_learn_ros.logs import Log
from ferro_learn_ros.logs.clock import JUMP_BACK, Stopwatch
from ferro_learn_ros.report.recording import Frame, Recording
from ferro_learn_ros.runtime import Decision, Loop
from ferro_learn_ros.runtime.adapter import Adapter
from ferro_learn_ros.runtime.input_validation import InputValidator
from ferro_learn_ros.runtime.terrain_features import TerrainFeatures
from ferro_learn_ros.templates.vehicle import WHEELS
from ferro_learn_ros.workflows.checks.log_findings import Diagnosis
from ferro_learn_ros.workflows.robot.impact_samples import HitFinder
from ferro_learn_ros.workflows.robot.raw_signals import RawReadings, signals_of
from ferro_learn_ros.workflows.robot.replay import add_commands, decisions, observing

_ADAPT_PERIOD = 0.1
"""s, as in the running loop."""
_EXCLUDED = (Regime.STUCK, Regime.AIRBORNE)
_HARMLESS = {"silent", "drifting"}
"""The sensor fit sees gaps for itself, and a drift may be the very error that it is to find."""
_SETTLING = 1.0
"""s that the loop may need to notice an upset, or to find the motion when it starts."""


class Replays:
    """Replays logs one after another, and keeps their segments."""

    def __init__(self, settings: Settings, duration: float, progress: Progress) -> None:
        self._settings = settings
        self._duration, self._progress = duration, progress
        self._states = WHEELS.start + len(settings.robot.wheel_names)
        self._ends: list[tuple[Diagnosis, Decision]] = []
        self._readings: dict[Log, tuple[RawReadings, Settings]] = {}
        self.segments: dict[Log, list[Segment]] = {}
        self.sensors: dict[Log, SensorFit] = {}
        """What each log alone shows of the sensor model. Its replay starts from that."""
        self.excluded: list[tuple[float, float]] = []
        """When the robot was stuck or off the ground, or a sensor read wrongly."""
        self.recording, self.bumps = Recording("fit", start=0.0), HitFinder()

    @property
    def robot(self) -> RobotSettings:
        """The robot file's, with the first log's corrections."""
        return self._ends[0][0].settings.robot

    @property
    def driving(self) -> list[Segment]:
        """Every segment, in order."""
        return [segment for each in self.segments.values() for segment in each]

    @property
    def filtered(self) -> dict[str, Estimate]:
        """The parameters that only the loop finds, each from the log that shows it best."""
        ends = [last.parameters for _, last in self._ends]
        return {
            name: min((each[name] for each in ends), key=lambda each: each.std)
            for name in ("gyro_bias", "command_delay")
            if name in ends[0]
        }

    @property
    def shows_radius(self) -> bool:
        """Whether a pose measures the motion, which otherwise follows from the file's radius."""
        return any("wheel_radius" in each.identified for each in self.sensors.values())

    def sensor_problem(self) -> SensorProblem:
        """Return the raw signals of all the logs, ready for a fit of the sensor model."""
        readings, settings = zip(*self._readings.values(), strict=True)
        return SensorProblem(signals_of(readings), settings[0])

    def read(self, log: Log, longest: float = math.inf) -> None:
        """Replay a log, or its first `longest` seconds."""
        diagnosis = Diagnosis(log, self._settings)
        # An earlier model has no say in this one.
        anew = {"control.model": "", "adapt.enabled": True}
        settings = changed(observing(diagnosis.settings), anew)
        # The filter and the regimes lean on the calibration, so adaptation runs as it would live.
        loop, adapter = Loop(settings, adapt_inline=False), Adapter(settings)
        start, due = self.recording.duration, 0.0
        readings = RawReadings.of(log, settings, start, min(log.duration, longest))
        self._readings[log] = readings, settings
        self.sensors[log] = SensorProblem(signals_of([readings]), settings).solve()
        loop.impose(self.sensors[log].identified)
        segmenter, self.segments[log] = Segmenter(self._states), []
        rows: list[Array] = []
        for elapsed, decision in decisions(log, loop):
            if elapsed > longest and longest < log.duration:
                break
            diagnosis.watch(elapsed, decision)
            self.bumps.watch(elapsed, decision)
            # The online loop's predictions are no score of the fitted model.
            frame = Frame.of(decision, start + elapsed, scored=False)
            self.recording.add(frame)
            if decision.regime in _EXCLUDED or set(decision.faults.values()) - _HARMLESS:
                self._exclude(frame.time)
            rows.extend(new := loop.drain_samples())
            self.segments[log] += filter(None, map(segmenter.add, new))
            if elapsed >= due:
                loop.observe(adapter.update(np.array(rows)))
                due, rows = elapsed + _ADAPT_PERIOD, []
                self._progress("Replaying", (start + elapsed) / (self._duration or 1.0))
        add_commands(self.recording, log, settings, start)
        self.bumps.end(log, settings, start)
        end = start + min(log.duration, longest)
        self.recording.add(replace(frame, time=max(end, self.recording.duration)))
        self._ends.append((diagnosis, decision))

    def odometry(self, span: tuple[float, float], sensors: SensorFit) -> Track:
        """Replay one span again without the pose, and return the loop's odometry."""
        rows = []
        for log, (readings, settings) in self._readings.items():
            start = readings.breaks[0]
            first, last = span[0] - start - _SETTLING, span[1] - start
            if last < 0 or first > log.duration:
                continue
            loop = Loop(
                changed(settings, {"topics.pose": "", "safety.fence": (), "safety.keep_out": ()})
            )
            bias = readings.gyro_offset + sensors.values["gyro_bias"]
            loop.impose(sensors.identified | {"gyro_bias": bias})
            excerpt = _Excerpt(log, first)
            for elapsed, decision in decisions(cast("Log", excerpt), loop):
                time, pose = start + excerpt.skipped + elapsed, decision.odometry
                rows.append((time, pose.x, pose.y, pose.yaw))
                if time > span[1]:
                    break
                self._progress("Checking the odometry", (time - span[0]) / (span[1] - span[0]))
        return Track.of(np.array(rows))

    def _exclude(self, time: float) -> None:
        goes_on = self.excluded and time - self.excluded[-1][1] < _SETTLING
        self.excluded.append((self.excluded.pop()[0] if goes_on else time - _SETTLING, time))

    def close(self, parameters: dict[str, Estimate]) -> list[Finding]:
        """Put the fitted parameters in the recording, and return the findings on the logs."""
        self.recording.fitted = parameters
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


class _Excerpt:
    """A log from some seconds in, without its poses."""

    def __init__(self, log: Log, skip: float) -> None:
        watch, self._rest = Stopwatch(log.start), iter(log)
        self.start = next((now for now, _ in self._rest if watch.advance(now) >= skip), log.start)
        self.skipped = watch.elapsed
        """The seconds before its start."""

    def __iter__(self) -> Iterator[tuple[float, Reading]]:
        return (pair for pair in self._rest if not isinstance(pair[1], Pose))


def spectra_of(log: Log, settings: Settings) -> Spectra:
    """Return the spectra that the loop would make of a log, in a tenth of a replay's time."""
    validator, terrain = InputValidator(settings), TerrainFeatures(settings.robot.wheel_radius)
    times, rows, latest = [], [], -math.inf
    for arrival, message in log:
        if arrival < latest - JUMP_BACK:
            validator.restart()
        latest = arrival
        if isinstance(message, Imu | Joints):
            validator.add(message)
        if isinstance(message, Joints):
            terrain.add(validator.take(arrival))
            if not math.isnan((row := terrain.take())[0]):
                times.append(terrain.time)
                rows.append(row)
    return Spectra(log, np.array(times), np.reshape(rows, (-1, vibration_spectrum.WIDTH)))
