"""A bag as tables: one for each topic, with a column for each numeric field."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from pathlib import Path
from statistics import median_low
from typing import Any

import numpy as np

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.logs.bags.containers import Topic
from ferro_learn_ros.logs.bags.reader import whole_records
from ferro_learn_ros.logs.bags.types import decode_any
from ferro_learn_ros.logs.tables.table import Table

_MAX_WIDTH = 64
"""A longer array is a scan or an image, not a few columns."""
_SAMPLED = 20
"""Messages of each topic that are read to find its fields. Joints may take turns."""
_OTHER_CLOCK = 10**9
"""ns between stamps and arrivals, beyond which they are two clocks and not a delay."""


class BagTable(Table):
    """Columns are named like `/wrench/wrench.force.x`, `/cmd/data[0]` or `/joints/effort.elbow`."""

    def __init__(
        self, files: list[Path], topic: str, fields: list[str], time: str, origins: tuple[int, int]
    ) -> None:
        name = topic.strip("/")
        super().__init__(files[0], name, [time, *(f"/{name}/{field}" for field in fields)])
        self._files, self._topic, self._fields = files, topic, fields
        self._origins = origins
        """ns. Time zero, among stamps and among arrivals."""

    def _matches(self, column: str) -> list[int]:
        """Many topics share their fields' names, so only a whole name counts."""
        return [i for i, name in enumerate(self.columns) if name.lstrip("/") == column.lstrip("/")]

    def _rows(self, indices: list[int]) -> Iterator[list[float]]:
        damage: list[Finding] = []
        for topic, arrival, data in whole_records(self._files, damage):
            if topic.name == self._topic and (message := decode_any(topic, data)) is not None:
                stamp, values = _stamp(message), dict(_numbers(message))
                time = stamp - self._origins[0] if stamp else arrival - self._origins[1]
                yield [
                    values.get(self._fields[index - 1], math.nan) if index else time / 1e9
                    for index in indices
                ]
        self.findings.update(damage)


def bag_tables(files: list[Path], time: str) -> list[Table]:
    """Return a table for each topic that can be decoded. `time` names their time columns."""
    fields: dict[str, dict[str, float]] = {}
    counts: dict[Topic, int] = {}
    offsets: dict[str, int] = {}
    first = 0
    for topic, arrival, data in whole_records(files, []):
        first, counts[topic] = first or arrival, counts.get(topic, 0) + 1
        if counts[topic] <= _SAMPLED and (message := decode_any(topic, data)) is not None:
            fields.setdefault(topic.name, {}).update(_numbers(message))
            if stamp := _stamp(message):
                offsets[topic.name] = stamp - arrival
    if not any(fields.values()):
        raise InputError(f"{files[0]}: holds no readable message with a number. Record it again.")
    # Under simulated time, topics without stamps must be moved to the stamps' clock.
    offset = median_low(offsets.values()) if offsets else 0
    origins = (first + offset * (abs(offset) > _OTHER_CLOCK), first)
    return [BagTable(files, name, list(own), time, origins) for name, own in fields.items() if own]


def _stamp(message: Any) -> int:
    stamp = getattr(getattr(message, "header", None), "stamp", None)
    return int(getattr(stamp, "sec", 0)) * 10**9 + int(getattr(stamp, "nanosec", 0))


def _numbers(value: Any, name: str = "") -> Iterator[tuple[str, float]]:
    if isinstance(value, int | float | np.number | np.bool_):
        yield name, float(value)
    elif isinstance(value, list | np.ndarray) and len(value) <= _MAX_WIDTH:
        for index, each in enumerate(value):
            yield from _numbers(each, f"{name}[{index}]")
    elif dataclasses.is_dataclass(value):
        labels = getattr(value, "name", None) or getattr(value, "joint_names", None)
        for key, each in vars(value).items():
            if key in ("header", "layout") or key.isupper() or key.startswith("_"):
                continue
            path = f"{name}.{key}".lstrip(".")
            yield from _numbers(each, path)
            if isinstance(labels, list) and isinstance(each, np.ndarray):
                named = zip(labels, each, strict=False)
                yield from ((f"{path}.{label}", float(number)) for label, number in named)
