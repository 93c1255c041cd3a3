"""The poses that a robot was driven through, from a log, a table of poses or the live robot."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Array, Pose
from ferro_learn_ros.core.physics import moved_by
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.logs import Log, open_log, reading
from ferro_learn_ros.logs.bags.reader import bag_files
from ferro_learn_ros.logs.columns import open_tables
from ferro_learn_ros.runtime import Loop
from ferro_learn_ros.runtime.input_validation import LARGEST_DISTANCE
from ferro_learn_ros.workflows.checks.log_findings import Diagnosis
from ferro_learn_ros.workflows.robot.replay import decisions, observing

_LEAST_SAMPLES, _SHORTEST = 5, 0.5
"""And s."""
_STILL, _LEAST_MOTION = 0.01, 0.03
"""m that a wheel may seem to move while the robot stands, and that it must move to show a skill."""
_MARGIN = 0.5
"""s of standing that are kept at each end, as a motion begins and ends too slowly to be seen."""
_CHORD = 0.02
"""m over which a heading is taken from positions, so that their noise is no turn."""
_REVERSAL = 2.4
"""rad. At a sharper corner, a robot whose heading is not given has changed gear."""


@dataclass(frozen=True)
class Demonstration:
    """Rows of x, y and an unwrapped yaw, at rising times that count from the log's start."""

    source: str
    times: Array
    poses: Array
    located: bool
    """Whether the poses are a localiser's."""
    findings: tuple[Finding, ...] = ()

    def motion(self, start: float, end: float, lever: float) -> Demonstration:
        """Return the motion between two times, without the standing before and after it."""
        kept = (start <= self.times) & (self.times <= end)
        times, poses = self.times[kept], self.poses[kept]
        if not len(times):
            held = f"It ends at {self.times[-1]:.1f} s" if len(self.times) else "It holds no pose"
            raise InputError(f"{self.source}: the demonstration is empty. {held}.")
        if len(times) < _LEAST_SAMPLES or times[-1] - times[0] < _SHORTEST:
            raise InputError(
                f"{self.source}: the demonstration is too short: {len(times)} poses in "
                f"{times[-1] - times[0]:.2f} s. Show at least {_LEAST_SAMPLES}, over {_SHORTEST} s."
            )
        metres = np.array([1.0, 1.0, lever])
        ends = poses[[0, -1], None]
        from_first, from_last = np.linalg.norm((poses - ends) * metres, axis=2)
        if from_first.max() < _LEAST_MOTION:
            raise InputError(
                f"{self.source}: the robot does not move from {times[0]:.1f} s to "
                f"{times[-1]:.1f} s. Show it the motion, or change --start and --end."
            )
        begins, stops = times[from_first > _STILL][0], times[from_last > _STILL][-1]
        first = max(int(times.searchsorted(begins - _MARGIN)) - 1, 0)
        last = min(int(times.searchsorted(stops + _MARGIN)), len(times) - 1)
        # All the time for which it stood there tells best where the dock is.
        offsets = np.median(poses[: first + 1], axis=0), np.median(poses[last:], axis=0)
        shifts = np.linspace(offsets[0] - poses[first], offsets[1] - poses[last], last + 1 - first)
        return replace(self, times=times[first : last + 1], poses=poses[first : last + 1] + shifts)


def read_demonstration(path: Path, settings: Settings, end: float) -> Demonstration:
    """Read a table of poses; or else any log, whose poses the loop estimates up to `end`."""
    with reading(path) as log:
        shown = None if bag_files(log) else _from_table(log, settings)
    return shown or _from_log(open_log(path, settings), settings, end)


def hear_demonstration(
    settings: Settings, namespace: str, end: float, say: Callable[[str], None]
) -> Demonstration:
    """Listen while someone drives the robot, until Ctrl-C or for `end` seconds."""
    from ferro_learn_ros.nodes.bringup.process_group import stop_requests
    from ferro_learn_ros.nodes.clients.live_check import listening

    with listening(settings, namespace) as listener, stop_requests() as interrupted:
        listener.listen(0.0)
        if listener.log() is None:
            problems = (each.message for each in listener.findings() if each.severity == "error")
            raise InputError(next(problems, "The robot's wheels were not heard."))
        say("Listening. Drive the robot through the motion, and press Ctrl-C when it has stopped.")
        deadline = time.monotonic() + end
        while not interrupted and time.monotonic() < deadline:
            listener.poll()
        log = listener.log()
    assert log is not None
    return _from_log(log, settings, end)


def _from_log(log: Log, settings: Settings, end: float) -> Demonstration:
    diagnosis = Diagnosis(log, settings)
    located = bool(log.counts[Pose])
    begins = next(at - log.start for at, each in log if isinstance(each, Pose)) if located else 0.0
    rows = []
    for elapsed, decision in decisions(log, Loop(observing(diagnosis.settings))):
        if elapsed > end:
            break
        pose = decision.state if located else decision.odometry
        if elapsed > begins:
            rows.append((elapsed, pose.x, pose.y, pose.yaw))
    findings = (*log.findings, *(quirk.finding for quirk in diagnosis.quirks))
    times, poses = _in_order(np.reshape(rows, (-1, 4)))
    poses = moved_by(poses, -complex(*settings.robot.base_xy))  # Skills move the wheels' middle.
    return Demonstration(str(log.path), times, poses, located, findings)


def _from_table(path: Path, settings: Settings) -> Demonstration | None:
    """Return None for a log of the robot's sensors, or one that has no poses."""
    columns = settings.columns
    tables = open_tables(path, columns.time)
    x, y, yaw = columns.pose if len(columns.pose) == 3 else ("x", "y", "yaw")
    if any(table.has(column) for table in tables for column in columns.wheel_velocity):
        return None
    table = next((table for table in tables if table.has(x) and table.has(y)), None)
    if table is None:
        raise InputError(
            f"{path}: has neither the columns {x} and {y}, nor wheel speeds. Name its poses in "
            "the robot file's columns.pose, or its wheels in columns.wheel_velocity."
        )
    rows = table.read([columns.time, x, y, *[yaw] * table.has(yaw)])
    rows = rows[np.isfinite(rows).all(axis=1)]
    if np.abs(rows[:, 1:]).max(initial=0.0) > LARGEST_DISTANCE:
        raise InputError(f"{path}: its poses must be in metres and radians.")
    if (np.diff(rows[:, 0]) < 0).any():
        raise InputError(f"{path}: '{columns.time}' goes back. Sort the rows, and keep one run.")
    if not table.has(yaw):
        rows = np.column_stack([rows, _headings(rows[:, 1] + 1j * rows[:, 2])])
    times, poses = _in_order(rows)
    return Demonstration(str(path), times - times[:1], poses, bool(settings.topics.pose))


def _in_order(rows: Array) -> tuple[Array, Array]:
    times, first = np.unique(rows[:, 0], return_index=True)
    return times, np.column_stack([rows[first, 1:3], np.unwrap(rows[first, 3])])


def _headings(points: NDArray[np.complex128]) -> Array:
    """Return the yaw of a robot that sets off forwards along these points."""
    marks = [0]
    for index in range(1, len(points)):
        if abs(points[index] - points[marks[-1]]) > _CHORD:
            marks.append(index)
    if len(marks) < 2:
        return np.zeros(len(points))
    chords = np.diff(points[marks])
    bends = np.angle(chords[1:] / chords[:-1])
    bends -= math.pi * np.sign(bends) * (np.abs(bends) > _REVERSAL)
    yaws = np.angle(chords[0]) + np.append(0.0, np.cumsum(bends))
    middles = np.convolve(marks, [0.5, 0.5], "valid")
    return np.asarray(np.interp(np.arange(len(points)), middles, yaws))
