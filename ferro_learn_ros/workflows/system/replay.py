"""Runs the online estimator over a log of any machine."""

from __future__ import annotations

import time as clock
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from ferro_learn_ros.calibrate.machine.online_estimator import (
    WINDOW,
    OnlineEstimator,
    Tick,
    estimates,
)
from ferro_learn_ros.calibrate.machine.sensor_noise import Signals
from ferro_learn_ros.calibrate.machine.state_filter import ROUGH
from ferro_learn_ros.calibrate.tuning import IDENTIFIED_SHARE
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Array, Estimate
from ferro_learn_ros.core.system_file import SystemFile
from ferro_learn_ros.learn.result import Progress
from ferro_learn_ros.logs.runs import Run, read_runs
from ferro_learn_ros.model.contact.machine import ContactMachine
from ferro_learn_ros.model.machine import Machine
from ferro_learn_ros.templates.machines import machine_of
from ferro_learn_ros.templates.machines._mechanics import Mechanism
from ferro_learn_ros.workflows.system.fit import naming

_TICK = 0.01
"""s. A faster log's samples are taken several at a time."""
_CHANGED = 4.0
"""Standard deviations by which a parameter must differ across a jump, for it to be reported."""
_DWARFED = 0.2
"""A detection that moves the values by under this share of one soon after it was a false alarm."""
_BLUR = 16
"""Samples by which the time of a jump may be wrong."""
_ALARMS, _ALARM_RATE = 3, 0.4
"""False alarms that chance explains: in any log, and for each window of a long one."""


@dataclass(frozen=True)
class ReplayTrack:
    """Every `Tick` of a replay, as columns. Runs follow one another on one clock."""

    samples: Array
    """The newest sample of each tick, counted over all runs."""
    time: Array
    seconds: Array
    """Of processor time that each tick took."""
    columns: Mapping[str, Array]
    """By the field of `Tick`."""


@dataclass(frozen=True)
class ReplaySegment:
    """The time between two jumps, and what was known at its end."""

    start: float
    end: float
    parameters: Mapping[str, Estimate]


@dataclass(frozen=True)
class SystemReplay:
    """A replay, and what there is to say about it."""

    machine: Machine
    runs: Sequence[Run]
    track: ReplayTrack
    segments: Sequence[ReplaySegment]
    findings: Sequence[Finding]

    @property
    def parameters(self) -> Mapping[str, Estimate]:
        """At the log's end."""
        return self.segments[-1].parameters

    def summary(self) -> dict[str, Any]:
        """Return it as plain data for JSON."""
        median, p99 = 1000 * np.quantile(self.track.seconds, [0.5, 0.99])
        jumped = {"stretches": [asdict(each) for each in self.segments]}
        return {
            "duration": sum(run.duration for run in self.runs),
            "parameters": {name: asdict(each) for name, each in self.parameters.items()},
            **(jumped if len(self.segments) > 1 else {}),
            "findings": [asdict(each) for each in self.findings],
            "tick_ms": {"median": median, "p99": p99},
        }


def open_replay(
    log: Path, file: SystemFile, source: str
) -> tuple[Machine, list[Run], list[Finding]]:
    """Build the machine and read its runs, or refuse. `source` names the system file in errors."""
    with naming(source):
        machine = machine_of(file)
        if isinstance(machine, ContactMachine):
            raise InputError("replay's filter needs smooth motion, without contacts. Use fit.")
        if machine.unknown:
            name = machine.file.states[machine.unknown[0]]
            raise InputError(f"equations: '{name}' has none. Add one; 0 lets it only wander.")
        if not machine.file.parameters:
            raise InputError("parameters: there are none to follow. Add one, with its bounds.")
    return machine, *read_runs(log, machine)


def replay_system(
    machine: Machine,
    runs: Sequence[Run],
    findings: Sequence[Finding],
    progress: Progress,
    mechanism: Mechanism | None = None,
) -> SystemReplay:
    """Follow the machine through its runs, and find where its parameters jumped."""
    signals = Signals.of(machine, runs)
    track = follow(OnlineEstimator(machine, signals, mechanism), runs, signals.period, progress)
    segments = _segments(machine, signals, runs, track)
    return SystemReplay(
        machine, runs, track, segments, [*findings, *_findings(machine, track, segments)]
    )


def follow(
    estimator: OnlineEstimator,
    runs: Sequence[Run],
    period: float,
    progress: Progress = lambda _stage, _share: None,
) -> ReplayTrack:
    """Feed the runs to the estimator, one tick at a time."""
    stride, times = max(1, round(_TICK / period)), times_of(runs)
    samples, seconds, ticks, before = [], [], [], 0
    for run in runs:
        estimator.new_run()
        for first in range(0, len(run.time), stride):
            rows, began = slice(first, first + stride), clock.thread_time()
            ticks.append(estimator.tick(run.time[rows], run.inputs[rows], run.measured[rows]))
            seconds.append(clock.thread_time() - began)
            samples.append(before + min(first + stride, len(run.time)) - 1)
            progress("Replaying", samples[-1] / len(times))
        before += len(run.time)
    columns = {e.name: np.array([getattr(tick, e.name) for tick in ticks]) for e in fields(Tick)}
    return ReplayTrack(np.array(samples), times[samples], np.array(seconds), columns)


def times_of(runs: Sequence[Run]) -> Array:
    """Return every sample's time, with each run starting where the last one ended."""
    starts = np.cumsum([0.0, *(run.duration for run in runs[:-1])])
    return np.concatenate([start + run.time for start, run in zip(starts, runs, strict=True)])


def _onsets(machine: Machine, track: ReplayTrack) -> list[int]:
    """Return the first sample, and those at which the parameters may have jumped.

    Detections within a window of each other are one jump, and those of the first window are none.
    """
    ages, values = track.columns["jump"], track.columns["values"]
    found = np.sort((track.samples - ages)[ages > 0])
    ends = np.minimum(found + WINDOW, np.append(found[1:], track.samples[-1]))
    before, after = (values[np.searchsorted(track.samples, each)] for each in (found, ends))
    moves = np.abs((after - before) / [each.std for each in machine.system.parameters]).max(axis=1)
    onsets = [0]
    for index, onset in enumerate(found.tolist()):
        largest = moves[index:][found[index:] <= onset + WINDOW].max()
        if onset > onsets[-1] + WINDOW and moves[index] >= _DWARFED * largest:
            onsets.append(onset)
    return onsets


def _is_rough(track: ReplayTrack) -> bool:
    return bool(not np.median(track.columns["roughness"][len(track.time) // 2 :]) < ROUGH)


def _segments(
    machine: Machine, signals: Signals, runs: Sequence[Run], track: ReplayTrack
) -> list[ReplaySegment]:
    """Split the log at the jumps across which some parameter is known to differ."""
    values, stds, times = track.columns["values"], track.columns["values_std"], times_of(runs)
    onsets = _onsets(machine, track)
    spans: list[tuple[int, int]] = []
    ticks = np.searchsorted(track.samples, [*onsets[1:], len(times) - 1], side="right") - 1
    for first, tick, last in zip(onsets, ticks.tolist(), [ticks[0], *ticks], strict=False):
        alike = np.abs(values[tick] - values[last]) <= _CHANGED * np.hypot(stds[tick], stds[last])
        spans.append((spans.pop()[0] if spans and alike.all() else first, tick))
    segments, rough = [], _is_rough(track)
    for first, tick in spans:
        best = values[tick], stds[tick]
        if not rough:
            rows = slice(
                first + _BLUR * (first > 0),
                int(track.samples[tick]) + 1 - _BLUR * (tick != ticks[-1]),
            )
            best = _as_constant(machine, signals, _cut(runs, rows), *best)
        found = estimates(machine.system.parameters, *best, rough=rough)
        segments.append(ReplaySegment(float(times[first]), float(track.time[tick]), found))
    return segments


def _cut(runs: Sequence[Run], rows: slice) -> Iterator[Run]:
    """Yield the parts of the runs in some rows, which are counted over all of them."""
    before = 0
    for run in runs:
        own = slice(max(rows.start - before, 0), max(rows.stop - before, 0))
        if len(run.time[own]):
            yield Run(run.name, run.time[own], run.inputs[own], run.measured[own])
        before += len(run.time)


def _as_constant(
    machine: Machine, signals: Signals, runs: Iterable[Run], values: Array, stds: Array
) -> tuple[Array, Array]:
    """Return the values of a second pass, unless the online ones have drifted off, or are surer.

    They may be, after a jump: the second pass knows nothing from before it.
    """
    estimator = OnlineEstimator(machine.starting_at(values), signals, search=False, changes=0)
    last = None
    for run in runs:
        estimator.new_run()
        last = estimator.tick(run.time, run.inputs, run.measured)
    if not last or not (np.abs(last.values - values) < 2 * stds).all():
        return values, stds
    return (last.values, last.values_std) if np.prod(last.values_std / stds) < 1 else (values, stds)


def _findings(
    machine: Machine, track: ReplayTrack, segments: Sequence[ReplaySegment]
) -> Iterator[Finding]:
    if (lost := track.columns["lost"].astype(bool)).any():
        yield Finding(
            "diverged",
            "error" if lost[len(lost) // 2 :].any() else "warning",
            f"The filter diverged, last at {track.time[lost][-1]:.2f} s, and started again. Check "
            "the equations' signs, and narrow the bounds to values at which they can be computed.",
        )
    if (rescued := track.columns["rescued"].astype(bool)).any():
        yield Finding(
            "rescued",
            "info",
            f"A fresh first estimate led to a better fit, last at {track.time[rescued][-1]:.2f} s.",
        )
    alarms = np.count_nonzero(track.columns["jump"]) - (len(segments) - 1)
    if _is_rough(track) and not lost.any():
        yield Finding(
            "poor_fit",
            "warning",
            "The equations do not predict the log to within its noise, so the state follows the "
            "sensors, and the parameters are not identified. Look for a missing term, a wrong "
            "sign or a delay.",
        )
    elif alarms > max(_ALARMS, _ALARM_RATE * track.samples[-1] / WINDOW):
        yield Finding(
            "false_alarms",
            "warning",
            f"{alarms} suspected jumps came to nothing, so the parameters may be off by more than "
            "their intervals. Look for a noisy input or a small missing term; fit allows for both.",
        )
    for each in machine.system.parameters:
        found = segments[-1].parameters[each.name]
        edge = min(found.value - each.lower, each.upper - found.value)
        if found.std < IDENTIFIED_SHARE * each.std and edge < found.std / 10:
            yield Finding(
                "at_bound",
                "warning",
                f"{each.name} ends at its bound, {found.value:.4g}. Widen the bounds, unless that "
                "is its true value.",
            )
