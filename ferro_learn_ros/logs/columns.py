"""Reads a robot's sensors from the columns that its file names."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from ferro_learn_ros.core.errors import InputError, listing
from ferro_learn_ros.core.messages import Array, Command, Imu, Joints, Pose, Reading
from ferro_learn_ros.core.settings import RobotSettings, Settings
from ferro_learn_ros.core.units import SI
from ferro_learn_ros.logs.log import Log
from ferro_learn_ros.logs.ros_messages import yaw_of
from ferro_learn_ros.logs.spool import Spool
from ferro_learn_ros.logs.tables.csv_table import CsvTable
from ferro_learn_ros.logs.tables.table import NoTimeColumnError, Table
from ferro_learn_ros.logs.tables.times import check_resolution, seconds_per_unit
from ferro_learn_ros.logs.wheel_source import wheel_velocities

_MAX_STEP = 1.0
"""s. No robot's sensor is this slow."""
_CHECKED_ROWS = 500


@dataclass(frozen=True)
class _Sensor:
    key: str
    columns: Sequence[str]
    build: Callable[[float, list[float]], Reading]


def open_tables(path: Path, time: str = "time", others: Sequence[str] = ()) -> list[Table]:
    """Open a bag, a CSV or HDF5 file, or a folder of CSV files, as tables with a time column.

    In a table that has none named `time`, one of the `others` stands in.
    """
    if path.suffix.lower() != ".csv":  # The bag readers are slow to import.
        from ferro_learn_ros.logs.bags.reader import bag_files
        from ferro_learn_ros.logs.tables.bag_table import bag_tables

        if bag := bag_files(path):
            return bag_tables(bag, time)
    if not path.is_dir():
        from h5py import is_hdf5  # Likewise.

        from ferro_learn_ros.logs.tables.hdf5_table import hdf5_tables

        return hdf5_tables(path, time, others) if is_hdf5(path) else [CsvTable(path, time, others)]
    entries = sorted(entry for entry in path.iterdir() if not entry.name.startswith("."))
    files = [file for file in entries if file.suffix.lower() in (".csv", ".tsv") and file.is_file()]
    if not files:
        raise InputError(
            f"{path}: holds no bag and no CSV file. Name the log itself; this folder holds "
            f"{listing(entry.name for entry in entries)}."
        )
    tables: list[Table] = []
    for file in files:
        with suppress(NoTimeColumnError):  # notes and labels often lie beside the samples
            tables.append(CsvTable(file, time, others))
    return tables or [CsvTable(files[0], time)]


def read_columns(path: Path, tables: list[Table], settings: Settings) -> Log:
    """Read a log that is made of tables."""
    if not settings.columns.has_wheels:
        raise InputError(
            f"{path}: set columns.wheel_velocity in the robot file, left then right, from "
            f"{_all_columns(tables)}."
        )
    _check_sizes(settings)
    spool, sources, pose_source = Spool(), [], ""
    for sensor in _sensors(settings):
        homes = _tables_of(sensor, tables, path)
        sources.append(sensor.key)
        if sensor.key == "columns.pose":
            pose_source = homes[0].name
        for stamp, *values in _rows(sensor, homes, settings):
            if not all(map(math.isnan, values)):  # a slower sensor leaves its cells empty
                spool.add(sensor.key, stamp, sensor.build(stamp, values))
    findings = sorted({finding for table in tables for finding in table.findings}, key=str)
    log = Log(path, spool, sources, findings)
    log.from_odometry, log.pose_source = "columns.odometry" in sources, pose_source
    return log


def _check_sizes(settings: Settings) -> None:
    columns, per_wheel = settings.columns, {2, len(settings.robot.wheel_names)}
    interface = settings.command.interface
    twist = interface in ("twist", "twist_stamped")
    if columns.command and interface == "none":
        raise InputError("The robot file's columns.command needs command.interface; add it.")
    if columns.wheel_command and (columns.command or not twist):
        raise InputError(
            "The robot file's columns.wheel_command needs command.interface: twist, and no "
            "columns.command beside it."
        )
    if columns.accel and not columns.gyro:
        raise InputError("The robot file's columns.accel needs columns.gyro; add it.")
    for name, sizes in {
        "wheel_position": per_wheel,
        "wheel_velocity": per_wheel,
        "wheel_effort": per_wheel,
        "odometry": {2, 3},
        "gyro": {1, 3},
        "accel": {3},
        "pose": {3, 4, 6},
        "command": {2, 3} if twist else {len(settings.command_order)},
        "wheel_command": {2},
    }.items():
        if (size := len(getattr(columns, name))) and size not in sizes:
            allowed = " or ".join(map(str, sorted(sizes)))
            raise InputError(f"The robot file's columns.{name} needs {allowed} names, not {size}.")


def _sensors(settings: Settings) -> Iterator[_Sensor]:
    columns, robot = settings.columns, settings.robot
    if columns.wheel_position or columns.wheel_velocity:
        parts = (columns.wheel_position, columns.wheel_velocity, columns.wheel_effort)
        build = partial(_joints, robot.wheel_names, [len(part) for part in parts])
        yield _Sensor("columns.wheel_velocity", [name for part in parts for name in part], build)
    else:
        yield _Sensor("columns.odometry", columns.odometry, partial(_odometry, robot))
    if columns.gyro:
        yield _Sensor(
            "columns.gyro", columns.gyro + columns.accel, partial(_imu, len(columns.gyro))
        )
    if columns.pose:
        yield _Sensor("columns.pose", columns.pose, _pose)
    if columns.command:
        twist = settings.command.interface in ("twist", "twist_stamped")
        yield _Sensor("columns.command", columns.command, _twist if twist else Command)
    if columns.wheel_command:
        yield _Sensor("columns.wheel_command", columns.wheel_command, partial(_sides, robot))


def _imu(axes: int, time: float, values: list[float]) -> Imu:
    """Without an accelerometer it reads zero, as such an IMU's own driver has it."""
    return Imu(time, [0.0, 0.0, *values[:axes]][-3:], values[axes:] or [0.0, 0.0, 0.0])


def _pose(time: float, values: list[float]) -> Pose:
    x, y, *turn = values
    if len(turn) == 1:
        return Pose(time, x, y, turn[0])
    parts = dict(zip("xyzw", [0.0, 0.0, *turn][-4:], strict=True))
    return Pose(time, x, y, yaw_of(SimpleNamespace(**parts)))


def _twist(time: float, values: list[float]) -> Command:
    return Command(time, values if len(values) == 3 else [values[0], 0.0, values[1]])


def _odometry(robot: RobotSettings, time: float, values: list[float]) -> Joints:
    velocities = wheel_velocities(robot, *_twist(time, values).values)
    return Joints(time, list(robot.wheel_names), None, velocities)


def _sides(robot: RobotSettings, time: float, values: list[float]) -> Command:
    """Return the twist that asks for these wheel speeds, by the nominal dimensions."""
    left = robot.tread_per_velocity * values[0] * robot.wheel_signs[0]
    right = robot.tread_per_velocity * values[1] * robot.wheel_signs[-1]
    return _twist(time, [(left + right) / 2, (right - left) / robot.wheel_separation])


def _joints(wheels: Sequence[str], sizes: list[int], time: float, values: list[float]) -> Joints:
    cells = iter(values)
    position, velocity, effort = (
        [value for value in islice(cells, size) for _ in range(len(wheels) // size)] or None
        for size in sizes
    )
    return Joints(time, list(wheels), position, velocity, effort)


def _tables_of(sensor: _Sensor, tables: list[Table], path: Path) -> list[Table]:
    """Return the table of each of its columns: one that has them all, or else each one's own."""
    whole = [table for table in tables if all(map(table.has, sensor.columns))]
    homes = []
    for column in sensor.columns:
        holders = whole or [table for table in tables if table.has(column)]
        if not holders:
            raise InputError(
                f"{path}: has no column '{column}'. Correct the robot file's columns. The log has "
                f"{_all_columns(tables)}."
            )
        if len(holders) > 1:
            raise InputError(
                f"{path}: {listing(table.name for table in holders)} each have the columns of "
                f"{sensor.key}. Name one log, or write them like {holders[0].name}/{column}."
            )
        homes.append(holders[0])
    return homes


def _rows(sensor: _Sensor, homes: list[Table], settings: Settings) -> Iterator[list[float]]:
    """Stream the time and the columns. Those in other tables than the first are interpolated."""
    pairs = list(zip(sensor.columns, homes, strict=True))
    others = {}
    for place, (column, table) in enumerate(pairs, start=1):
        if table is not homes[0]:
            rows = np.reshape(list(_timed(table, [column], settings)), (-1, 2))
            if not len(rows := rows[np.isfinite(rows).all(axis=1)]):
                raise InputError(f"{table.path}: '{column}' is empty. Remove it from {sensor.key}.")
            others[place] = np.ascontiguousarray(rows.T)
    own = [column for column, table in pairs if table is homes[0]]
    for row in _timed(homes[0], own, settings):
        for place, (times, values) in others.items():
            row.insert(place, float(np.interp(row[0], times, values)))
        yield row


def _timed(table: Table, columns: list[str], settings: Settings) -> Iterator[list[float]]:
    time, names, robot = settings.columns.time, settings.columns, settings.robot
    # The robot file's units and scales are applied later, so those columns are wanted in them.
    units: dict[str, str] = dict.fromkeys(names.gyro, settings.imu.gyro_unit)
    units |= dict.fromkeys(names.accel, settings.imu.accel_unit)
    for own, unit, scale in (
        (names.wheel_position, "rad", robot.joint_position_scale),
        (
            names.wheel_velocity + names.wheel_command,
            robot.joint_velocity_unit,
            robot.joint_velocity_scale,
        ),
    ):
        units |= {name: unit if scale == 1 else table.unit(name) for name in own if name in columns}
    units = {**dict.fromkeys(columns, SI), **units, time: "s"}
    second = seconds_per_unit(table, time, sensor=True)
    head = np.reshape(list(islice(table.rows([time, columns[0]], units), _CHECKED_ROWS)), (-1, 2))
    _check_time(table, time, *(head[np.isfinite(head).all(axis=1)] * [second, 1.0]).T)
    for row in table.rows([time, *columns], units):
        row[0] *= second
        yield row


def _check_time(table: Table, time: str, times: Array, values: Array) -> None:
    check_resolution(str(table.path), times, values)
    steps = np.diff(times)
    step = float(np.median(steps[steps != 0])) if steps.any() else 0.0
    if step < 0:
        raise InputError(f"{table.path}: '{time}' runs backwards. Sort the rows, oldest first.")
    if step >= _MAX_STEP:
        raise InputError(
            f"{table.path}: '{time}' moves in steps of {step:g}. Log it with fractions of a "
            f"second, or state its unit in the header, as in '{time} (ms)'."
        )


def _all_columns(tables: list[Table]) -> str:
    return listing(column for table in tables for column in table.columns)
