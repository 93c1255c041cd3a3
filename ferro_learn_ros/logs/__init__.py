"""Bags, CSV and HDF5 in; one `Log` type out."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.logs.log import Log

__all__ = ["Log", "open_log", "reading"]


def open_log(path: str | Path, settings: Settings) -> Log:
    """Read the robot's sensors from a bag, a CSV or HDF5 file, or a folder of CSV files."""
    # Imported late: the nodes use `ros_messages`, and should not pay for the readers.
    from ferro_learn_ros.logs.bags.reader import bag_files, read_bag, whole_records
    from ferro_learn_ros.logs.columns import open_tables, read_columns
    from ferro_learn_ros.logs.own_odometry import drop_own_odometry
    from ferro_learn_ros.logs.tables.column_names import TIME_NAMES
    from ferro_learn_ros.logs.topic_exports import exported_records, exported_topics

    with reading(Path(path)) as path:
        if files := bag_files(path):
            log = read_bag(path, partial(whole_records, files), settings)
        else:
            tables = open_tables(path, time := settings.columns.time, TIME_NAMES)
            if not settings.columns.has_wheels and (exports := exported_topics(tables)):
                log = read_bag(path, partial(exported_records, exports, time), settings)
            else:
                log = read_columns(path, tables, settings)
    drop_own_odometry(log, settings)
    return log


@contextmanager
def reading(path: Path) -> Iterator[Path]:
    """Give a log's own path, and turn any failure to read it into a refusal."""
    try:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder. Check the log's path.")
        if not (path.is_file() or path.is_dir()):
            raise InputError(f"{path}: a log must be a file or a folder. Save it to one first.")
        yield path.parent if path.name == "metadata.yaml" else path
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror or error}.") from None
