"""A fleet's run as tables and charts."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, timezone

import numpy as np

from ferro_learn_ros.core.charts import Chart, Section, Series
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.deploy.driving_segments import IMBALANCE
from ferro_learn_ros.workflows.fleet.outliers import LEAST_CLASS, Flag
from ferro_learn_ros.workflows.fleet.run import Fleet, MemberResult
from ferro_learn_ros.workflows.models.catalogue import deployment_cells, text

_MOST_CHARTS, _MOST_CLASSES = 12, 12
"""Of a section, and of the page. Tables and JSON have all."""
_LONGEST_NAME = 16
"""Characters in a chart's title."""
_BINS = 30
"""Of time, in each of which the class has a median."""
_DAY = 86400.0
_INSPECT = {
    parameter: what
    for what, parameters in {
        "the bearings, gears and brakes, and the axles for wound-up debris": (
            "resistance joint_damping joint_friction dead_band"
        ),
        "the tyres' pressure and wear": "wheel_radius tyre_creep",
        "the left tyres' pressure and wear": "left_wheel_radius",
        "the right tyres' pressure and wear": "right_wheel_radius",
        "the wheels' hubs and alignment, and whether the floor has changed": "wheel_separation",
        "the load and, if that is unchanged, the motors, which may be weakening": (
            "mass yaw_inertia mass_height caster_share"
        ),
        "the battery, the motors and the base controller's gains": (
            "command_gain command_turn_gain command_lag"
        ),
        "the computer's load, and the link to the motor controller": "command_delay",
        "the IMU's mounting and its driver": "gyro_scale imu_delay imu_x imu_y",
    }.items()
    for parameter in parameters.split()
}
"""For a wheeled robot: the usual causes of a change in each parameter."""


def headline(fleet: Fleet) -> str:
    """Sum the run up in a sentence or two."""
    robots = fleet.robots.values()
    drift, apart = (
        sum(any(flag.kind == kind for flag in robot.flags) for robot in robots)
        for kind in ("drifts", "stands_apart")
    )
    retrained = [robot.retrained.result.promoted for robot in robots if robot.retrained]
    promoted = f"Retrained: {len(retrained)}; promoted: {sum(retrained)}. " if retrained else ""
    jobs = fleet.jobs
    return (
        f"Robots: {len(robots)}; drifting: {drift}; apart from their class: {apart}. {promoted}"
        f"Jobs run: {jobs['run']}; done before: {jobs['skipped']}; failed: {jobs['failed']}."
    )


def flag_table(fleet: Fleet) -> list[list[str]]:
    """Return a row for each flag."""
    rows = [
        [
            text(name),
            text(flag.parameter),
            _told(flag, robot.histories[flag.parameter].unit),
            _last_log(robot),
            _inspection(robot, flag),
        ]
        for name, robot in fleet.robots.items()
        for flag in robot.flags
    ]
    return [["Robot", "Parameter", "What", "Last log", "Inspect"], *rows] if rows else []


def steps(fleet: Fleet) -> list[str]:
    """Say what to inspect on each robot that is flagged."""
    parts = {
        text(name): dict.fromkeys(_inspection(robot, flag) for flag in robot.flags)
        for name, robot in fleet.robots.items()
    }
    found = [f"{name}: inspect {'; and '.join(own)}." for name, own in parts.items() if own]
    more = [f"The table below has {len(found) - _MOST_CHARTS} more."] * (len(found) > _MOST_CHARTS)
    return found[:_MOST_CHARTS] + more


def sections(fleet: Fleet) -> list[Section]:
    """Return the robots that need a look, each class's parameters, and every robot's version."""
    classes = {kind: _Class(robots) for kind, robots in fleet.classes().items()}
    flagged = dict.fromkeys((n, f.parameter) for n, r in fleet.robots.items() for f in r.flags)
    charts = [
        classes[fleet.robots[name].kind].chart(parameter, fleet.robots[name])
        for name, parameter in list(flagged)[:_MOST_CHARTS]
    ]
    about = (
        "The line is the robot, with its 95% interval, and the dots are its class."
        if flagged
        else f"None. A drift takes four logs to show, and standing apart a class of {LEAST_CLASS}."
    )
    largest = sorted(classes.items(), key=lambda item: -len(item[1].robots))[:_MOST_CLASSES]
    return [
        Section("Robots that need a look", about, charts, flag_table(fleet)),
        *(
            Section(
                f"Parameters over time: {text(kind)}",
                f"Robots: {len(each.robots)}. A dot is one log's value, if identified. The band is "
                "the usual 95% interval of one.",
                [each.chart(name) for name in each.parameters[:_MOST_CHARTS]],
            )
            for kind, each in largest
        ),
        _versions(fleet),
    ]


class _Class:
    """Draws alike robots on one axis: of dates if all their logs are dated, and else of logs."""

    def __init__(self, robots: Sequence[MemberResult]) -> None:
        self.robots = robots
        self.parameters = list(dict.fromkeys(name for robot in robots for name in robot.histories))
        self._dated = all(robot.dated for robot in robots)

    def chart(self, name: str, subject: MemberResult | None = None) -> Chart:
        known = [robot for robot in self.robots if name in robot.histories]
        x = np.concatenate([self._x(robot, name) for robot in known])
        y = np.concatenate([robot.histories[name].values for robot in known])
        unit = known[0].histories[name].unit
        title = text(f"{name}, {unit}" if unit else name)
        if subject:
            own, called = subject.histories[name], text(subject.member.name)
            called = called if len(called) <= _LONGEST_NAME else f"…{called[1 - _LONGEST_NAME :]}"
            title = f"{called}: {title}"
            line = Series("robot", self._x(subject, name), own.values, std=own.stds)
        else:
            bins = np.round(x / max(np.ptp(x) / _BINS, _DAY if self._dated else 1.0))
            rows = np.array([x, y, np.concatenate([each.histories[name].stds for each in known])])
            middles = np.transpose([np.median(rows[:, bins == b], axis=1) for b in np.unique(bins)])
            line = Series("median", middles[0], middles[1], std=middles[2])
        label = "Date, UTC" if self._dated else "Log"
        return Chart(title, label, [line, Series("class", x, y, "dots")], dates=self._dated)

    def _x(self, robot: MemberResult, name: str) -> Array:
        times = robot.histories[name].times
        if self._dated or not robot.dated:
            return times
        starts = [each.result.start or 0.0 for each in robot.fits]
        return np.asarray(1 + np.searchsorted(starts, times), float)


def _inspection(robot: MemberResult, flag: Flag) -> str:
    if flag.parameter == IMBALANCE:
        return f"the {'left' if flag.value > flag.usual else 'right'} tyres' pressure and wear"
    known = _INSPECT.get(flag.parameter) if isinstance(robot.member.file, Settings) else None
    return known or f"the parts that set {text(flag.parameter)}, and the sensors that measure it"


def _last_log(robot: MemberResult) -> str:
    starts = [each.result.start for each in robot.fits if robot.dated and each.result.start]
    return f"{datetime.fromtimestamp(max(starts), timezone.utc):%Y-%m-%d}" if starts else "undated"


def _told(flag: Flag, unit: str) -> str:
    value, usual = (text(f"{each:.4g} {unit}".strip()) for each in (flag.value, flag.usual))
    is_size = flag.usual > 0 and flag.parameter != IMBALANCE
    share = f" ({flag.value / flag.usual - 1:+.1%})" if is_size else ""
    if flag.kind == "drifts":
        return f"drifts, from {usual} to {value}{share}"
    return f"stands apart, at {value} against the class's {usual}{share}"


def _versions(fleet: Fleet) -> Section:
    robots = fleet.robots.values()
    columns = {
        "Robot": [text(name) for name in fleet.robots],
        "Logs": [f"{len(robot.fits)}/{len(robot.member.logs)}" for robot in robots],
        "Last log": list(map(_last_log, robots)),
    }
    if len(fleet.classes()) > 1:
        columns["Class"] = [text(robot.kind) for robot in robots]
    if stored := any(robot.deployed for robot in robots):
        cells = [deployment_cells(r.deployed) if r.deployed else ["", ""] for r in robots]
        columns["Promoted"], columns["Running"] = map(list, zip(*cells, strict=True))
    if any(robot.retrained for robot in robots):
        columns["Retraining"] = list(map(_retraining, robots))
    about = "The logs that gave a model" + (
        ", the version that each robot should run, and what it last said that it runs."
        if stored
        else ". To see the versions that are deployed, add --store."
    )
    return Section("Robots", about, table=[list(columns), *zip(*columns.values(), strict=True)])


def _retraining(robot: MemberResult) -> str:
    if robot.retrained is None:
        return "Needs two logs." if len(robot.fits) < 2 else "Failed."
    result = robot.retrained.result
    if not result.converged:
        return "Failed."
    return f"{'Promoted' if result.promoted else 'Not promoted'}. {result.findings[-1].message}"
