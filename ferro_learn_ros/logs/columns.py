"""Reads a robot's sensors from the columns that its file names."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice, pairwise
from pathlib import Path
from statistics import median

import h5py

from ferro_learn_ros.core.errors import InputError, listing
from ferro_learn_ros.core.messages import Command, Imu, Joints, Pose, Reading
from ferro_learn_ros.core.settings import RobotSettings, Settings
from ferro_learn_ros.logs.log import Log
from ferro_learn_ros.logs.spool import Spool
from ferro_learn_ros.logs.tables.csv_table import CsvTable, NoTimeColumnError
from ferro_learn_ros.logs.tables.hdf5_table import hdf5_tables
from ferro_learn_ros.logs.tables.table import Table

_MAX_STEP = 1.0
"""s. No robot's sensor is this slow: such a time column counts milliseconds or less."""

_Build = Callable[[float, list[float]], Reading]


def open_tables(path: Path, time: str = "time") -> list[Table]:
    """Open a bag, a CSV or HDF5 file, or a folder of CSV files, as tables with a time column."""
    if path.suffix.lower() != ".csv":  # The bag readers are slow to import.
        from ferro_learn_ros.logs.bags.reader import bag_files
        from ferro_learn_ros.logs.tables.bag_table import bag_tables

        if bag := bag_files(path):
            return bag_tables(bag, time)
    if not path.is_dir():
        return hdf5_tables(path, time) if h5py.is_hdf5(path) else [CsvTable(path, time)]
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
            tables.append(CsvTable(file, time))
    return tables or [CsvTable(files[0], time)]


def read_columns(path: Path, settings: Settings) -> Log:
    """Read a log that is made of tables."""
    time = settings.columns.time
    tables = open_tables(path, time)
    if not settings.columns.wheel_velocity:
        raise InputError(
            f"{path}: set columns.wheel_velocity in the robot file, left then right, from "
            f"{_all_columns(tables)}."
        )
    spool, sources = Spool(), []
    for key, columns, build in _sensors(settings):
        table = _table_with(columns, key, tables, path)
        _check_time(table, time)
        sources.append(key)
        for stamp, *values in table.rows([time, *columns]):
            if not all(map(math.isnan, values)):  # a slower sensor leaves its cells empty
                spool.add(key, stamp, build(stamp, values))
    return Log(path, spool, sources, [finding for table in tables for finding in table.findings])


def _sensors(settings: Settings) -> Iterator[tuple[str, Sequence[str], _Build]]:
    columns, wheels = settings.columns, settings.robot.wheel_names
    interface = settings.command.interface
    twist = interface in ("twist", "twist_stamped")
    if columns.command and interface == "none":
        raise InputError("The robot file's columns.command needs command.interface; add it.")
    if columns.wheel_command and (columns.command or not twist):
        raise InputError(
            "The robot file's columns.wheel_command needs command.interface: twist, and no "
            "columns.command beside it."
        )
    for name, sizes in {
        "wheel_velocity": {2, len(wheels)},
        "wheel_effort": {0, 2, len(wheels)},
        "gyro": {1, 3} if columns.accel else {0, 1, 3},
        "accel": {3} if columns.gyro else {0, 3},
        "pose": {0, 3},
        "command": {0, 2, 3} if twist else {0, len(settings.command_order)},
        "wheel_command": {0, 2},
    }.items():
        if (size := len(getattr(columns, name))) not in sizes:
            allowed = " or ".join(str(size) for size in sorted(sizes - {0}))
            raise InputError(f"The robot file's columns.{name} needs {allowed} names, not {size}.")
    yield (
        "columns.wheel_velocity",
        columns.wheel_velocity + columns.wheel_effort,
        partial(_joints, wheels, len(columns.wheel_velocity)),
    )
    if columns.gyro:
        yield "columns.gyro", columns.gyro + columns.accel, _imu
    if columns.pose:
        yield "columns.pose", columns.pose, lambda t, v: Pose(t, *v)
    if columns.command:
        yield "columns.command", columns.command, _twist if twist else Command
    if columns.wheel_command:
        yield "columns.wheel_command", columns.wheel_command, partial(_sides, settings.robot)


def _imu(time: float, values: list[float]) -> Imu:
    return Imu(time, [0.0, 0.0, *values[:-3]][-3:], values[-3:])


def _twist(time: float, values: list[float]) -> Command:
    return Command(time, values if len(values) == 3 else [values[0], 0.0, values[1]])


def _sides(robot: RobotSettings, time: float, values: list[float]) -> Command:
    """Return the twist that asks for these wheel speeds, by the drawn dimensions."""
    metres = robot.wheel_radius if robot.joint_velocity_unit == "rad/s" else 1.0
    left, right = (
        metres * values[0] * robot.wheel_signs[0],
        metres * values[1] * robot.wheel_signs[-1],
    )
    return _twist(time, [(left + right) / 2, (right - left) / robot.wheel_separation])


def _joints(wheels: Sequence[str], velocities: int, time: float, values: list[float]) -> Joints:
    def per_wheel(given: list[float]) -> list[float] | None:
        return [value for value in given for _ in range(len(wheels) // len(given))] or None

    return Joints(
        time, wheels, None, per_wheel(values[:velocities]), per_wheel(values[velocities:])
    )


def _table_with(columns: Sequence[str], key: str, tables: list[Table], path: Path) -> Table:
    for column in columns:
        if not any(table.has(column) for table in tables):
            raise InputError(
                f"{path}: has no column '{column}'. Set the robot file's columns from "
                f"{_all_columns(tables)}."
            )
    holders = [table for table in tables if all(map(table.has, columns))]
    if not holders:
        raise InputError(f"{path}: the columns {listing(columns)} must be in one table. Join them.")
    if len(holders) > 1:
        raise InputError(
            f"{path}: {listing(table.name for table in holders)} each have the columns of {key}. "
            f"Name one log, or write them like {holders[0].name}/{columns[0]}."
        )
    return holders[0]


def _check_time(table: Table, time: str) -> None:
    times = [stamp for (stamp,) in islice(table.rows([time]), 200) if math.isfinite(stamp)]
    steps = [after - before for before, after in pairwise(times) if after != before]
    if steps and median(steps) < 0:
        raise InputError(f"{table.path}: '{time}' runs backwards. Sort the rows, oldest first.")
    if steps and median(steps) >= _MAX_STEP:
        raise InputError(
            f"{table.path}: '{time}' moves in steps of {median(steps):g}. It must be in seconds, "
            "with their fractions; convert it."
        )


def _all_columns(tables: list[Table]) -> str:
    return listing(column for table in tables for column in table.columns)
