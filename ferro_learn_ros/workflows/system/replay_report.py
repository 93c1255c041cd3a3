"""The report of a system's replay, as plain data."""

from __future__ import annotations

from dataclasses import asdict

import numpy as np

from ferro_learn_ros.core.charts import TIME, Chart, Section, Series
from ferro_learn_ros.report.wording import estimate_text
from ferro_learn_ros.workflows.system.replay import SystemReplay, times_of

_MOST_CHARTS = 24
"""In one section."""


def sections(replay: SystemReplay) -> list[Section]:
    """Return the segments, the parameters and states over time, and the ticks' durations."""
    return [*_segments(replay), _parameters(replay), _states(replay), _ticks(replay)]


def _segments(replay: SystemReplay) -> list[Section]:
    if len(replay.segments) == 1:
        return []
    rows = [
        (
            f"{each.start:.2f}",
            f"{each.end:.2f}",
            *map(estimate_text, asdict(each)["parameters"].values()),
        )
        for each in replay.segments
    ]
    header = ("From, s", "To, s", *replay.parameters)
    return [Section("Segments between jumps", table=[header, *rows])]


def _parameters(replay: SystemReplay) -> Section:
    time, columns, charts = replay.track.time, replay.track.columns, []
    for index, each in enumerate(replay.machine.system.parameters[:_MOST_CHARTS]):
        values, std = (columns[key][:, index] for key in ("values", "values_std"))
        series = [Series("estimate", time, values, std=std)]
        charts.append(Chart(_title(each.name, each.unit), TIME, series))
    text = "Each estimate as it was at the time, with its 95% band, which widens at a jump."
    return Section("Parameters over time", text, charts)


def _states(replay: SystemReplay) -> Section:
    machine, track, charts = replay.machine, replay.track, []
    measured = np.concatenate([run.measured for run in replay.runs])
    direct = [machine.file.measurements.get(name, name).strip() for name in machine.measured]
    for index, each in enumerate(machine.system.states[:_MOST_CHARTS]):
        values, std = (track.columns[key][:, index] for key in ("state", "state_std"))
        # The first band is far wider than the motion, which it would flatten.
        series = [Series("estimate", track.time, values, std=np.fmin(std, np.nanstd(values)))]
        if each.name in direct and np.isfinite(seen := measured[:, direct.index(each.name)]).any():
            if index in machine.angles:
                near = np.interp(times_of(replay.runs), track.time, values)
                seen = seen + 2 * np.pi * np.round((near - seen) / (2 * np.pi))
            series.append(Series("measured", times_of(replay.runs), seen, "dots"))
        charts.append(Chart(_title(each.name, each.unit), TIME, series))
    return Section("States", "The filter's, with their 95% bands.", charts)


def _ticks(replay: SystemReplay) -> Section:
    spent = np.sort(1000 * replay.track.seconds)
    longer = np.arange(len(spent), 0, -1) / len(spent)
    chart = Chart("Share of ticks that took longer", "ms", [Series("", spent, longer)], log_y=True)
    return Section("Time for a tick", "Processor time on this computer.", [chart])


def _title(name: str, unit: str) -> str:
    return f"{name}, {unit}" if unit else name
