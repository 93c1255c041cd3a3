"""Compares each kind of odometry with the pose: the proof that a calibration is worth using."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ferro_learn_ros.calibrate.sensors.drift import Legs, equal_parts, wheel_tracks
from ferro_learn_ros.calibrate.sensors.fit import SensorFit, SensorProblem
from ferro_learn_ros.calibrate.sensors.residuals import as_located
from ferro_learn_ros.calibrate.sensors.signals import Track
from ferro_learn_ros.core.charts import TIME, Chart, Section, Series
from ferro_learn_ros.workflows.robot.replay_samples import Replays

_LONGEST_HELD_OUT = 180.0
"""s. They are replayed a second time, without the pose."""
_MOST_POINTS = 1000
_LABELS = {
    "recorded": "The base's recorded odometry",
    "nominal": "Wheels, on the file's values",
    "calibrated": "Wheels, calibrated",
    "fused": "Fused, without the pose",
}


@dataclass(frozen=True)
class OdometryCheck:
    """The result."""

    drift: Mapping[str, float]
    """By kind of odometry, in % of the distance."""
    section: Section


def check_held_out(
    replays: Replays, problem: SensorProblem, whole: SensorFit
) -> OdometryCheck | None:
    """Fit the first two thirds of the driving again, and check on the rest. It needs a pose."""
    if "wheel_radius" not in whole.unknowns:
        return None
    *_, (start, end) = equal_parts(problem.reckoner, problem.robot.wheel_separation, 3)
    fit = problem.solve([*replays.excluded, (start, end)], whole)
    span = start, min(end, start + _LONGEST_HELD_OUT)
    return check(replays, problem, fit, span, "driving that was left out of the fit")


def check(
    replays: Replays, problem: SensorProblem, fit: SensorFit, span: tuple[float, float], source: str
) -> OdometryCheck | None:
    """Check a fit on one span of the logs. None without a pose, or with hardly any driving."""
    reckoner = problem.reckoner
    poses = reckoner.signals.poses
    legs = Legs.of(poses, reckoner, span, replays.excluded)
    if legs.distances.max(initial=0.0) < problem.robot.wheel_separation:
        return None
    start, end = legs.first.times[0], legs.last.times[-1]
    own = {"recorded": reckoner.signals.odometry, "fused": replays.odometry((start, end), fit)}
    tracks = wheel_tracks(problem, fit) | {
        name: as_located(each, fit.values, 0j, each.times)
        for name, each in own.items()
        if len(each)
        and each.times[0] < legs.last.times[0]
        and each.times[-1] > legs.first.times[-1]
    }
    tracks = {name: tracks[name] for name in _LABELS if name in tracks}
    drift = {name: legs.drift(each) for name, each in tracks.items()}
    rows = [
        [_LABELS[name], f"{drift[name]:.2f}%", f"{np.degrees(legs.errors(each)[1].mean()):.1f}°"]
        for name, each in tracks.items()
    ]
    # One log's frame says nothing of the next one's, so the plot ends with the first.
    end = min([end, *(time for time, _ in reckoner.signals.breaks if time > start)])
    length = np.median(legs.last.times - legs.first.times)
    section = Section(
        "Odometry against the pose",
        f"On {source}. Each odometry starts from the pose, and is compared with it {length:.0f} s "
        "later; the pose's own noise is part of the error. In the plots it is never reset.",
        _charts(poses[(poses.times >= start) & (poses.times <= end)], tracks),
        [["Odometry", "Drift per distance", f"Heading error after {length:.0f} s"], *rows],
    )
    return OdometryCheck(drift, section)


def _charts(poses: Track, tracks: Mapping[str, Track]) -> list[Chart]:
    poses = poses[np.arange(0, len(poses), 1 + len(poses) // _MOST_POINTS)]
    paths = [Series("Pose", poses.positions.real, poses.positions.imag, "wide")]
    errors = []
    for name, track in tracks.items():
        own = track.at(poses.times)
        turn = np.exp(1j * (poses.yaws[0] - own.yaws[0]))
        path = poses.positions[0] + (own.positions - own.positions[0]) * turn
        paths.append(Series(_LABELS[name], path.real, path.imag))
        errors.append(Series(_LABELS[name], poses.times, np.abs(path - poses.positions)))
    return [
        Chart("Path, y in m", "x, m", paths, equal_axes=True),
        Chart("Distance from the pose, m", TIME, errors),
    ]
