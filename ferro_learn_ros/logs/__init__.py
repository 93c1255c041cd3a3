"""Bags, CSV and HDF5 in; one `Log` type out."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.logs.log import Log

__all__ = ["Log", "open_log", "reading"]


def open_log(path: str | Path, settings: Settings) -> Log:
    """Read the robot's sensors from a bag, a CSV or HDF5 file, or a folder of CSV files."""
    # Imported late: the nodes use `ros_messages`, and should not pay for the readers.
    from ferro_learn_ros.logs.bags.reader import bag_files, read_bag
    from ferro_learn_ros.logs.columns import read_columns

    with reading(Path(path)) as path:
        files = bag_files(path)
        return read_bag(path, files, settings) if files else read_columns(path, settings)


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
