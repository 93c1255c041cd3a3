"""Knows a log again by its readings, under any name and in any container.

Every window of consecutive readings is hashed, and a fingerprint keeps the smallest hashes. They
fall at random all over the log, so a copy, a conversion or a good part of it has them too.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ferro_learn_ros.core.messages import Imu, Joints
from ferro_learn_ros.logs.log import Log
from ferro_learn_ros.logs.runs import Run

_WINDOW = 32
"""Readings. So many do not recur by chance, even from a coarse encoder."""
_KEPT = 32
"""Hashes in a fingerprint. An excerpt of a tenth has one of them 29 times in 30."""
_SHARED = 0.25
"""Of the shorter log. Two logs may have less in common, such as a simulator's start from rest."""
_MOST_GROUPS = 64
"""Of runs, each with a fingerprint."""


@dataclass(frozen=True)
class Content:
    """The hashes of some readings."""

    name: str
    hashes: NDArray[np.uint32]
    """Sorted, and each once."""

    @property
    def fingerprint(self) -> str:
        """The little of it that a bundle keeps."""
        return self.hashes[:_KEPT].astype(">u4").tobytes().hex()

    def overlaps(self, fingerprint: str) -> bool:
        """Say whether these readings and those with that fingerprint are partly the same."""
        theirs = np.frombuffer(bytes.fromhex(fingerprint), ">u4")
        ours = self.hashes[: np.searchsorted(self.hashes, theirs.max(), side="right")]
        return len(np.intersect1d(ours, theirs)) > _SHARED * min(len(ours), len(theirs))


def content_of_log(log: Log) -> Content:
    """Hash a robot's wheel readings, each with the latest turn rate."""
    rows, gyro = [], 0
    with np.errstate(over="ignore"):
        for _, message in log:
            if isinstance(message, Imu):
                gyro = _hashed(message.gyro)
            elif isinstance(message, Joints):
                wheels = message.position if message.velocity is None else message.velocity
                rows.append(gyro ^ _hashed(wheels) ^ _hashed(message.effort))
    return Content(str(log.path), _windows([rows]))


def contents_of_runs(runs: Sequence[Run]) -> list[Content]:
    """Hash a machine's measurements, run by run unless there are very many."""
    size = -(-len(runs) // _MOST_GROUPS)
    groups = [runs[first : first + size] for first in range(0, len(runs), size)]
    with np.errstate(over="ignore"):
        return [
            Content(group[0].name, _windows(list(map(_hashed, run.measured)) for run in group))
            for group in groups
        ]


def _hashed(numbers: ArrayLike | None) -> int:
    """Single precision, so that most changes of format change nothing."""
    return 0 if numbers is None else zlib.crc32(np.asarray(numbers, "<f4").tobytes())


def _windows(pieces: Iterable[Sequence[int]]) -> NDArray[np.uint32]:
    found: list[int] = []
    for rows in pieces:
        data, width = np.array(rows, "<u4").tobytes(), 4 * min(_WINDOW, len(rows))
        found += [zlib.crc32(data[at : at + width]) for at in range(0, len(data) - width + 1, 4)]
    return np.unique(np.array(found, np.uint32))
