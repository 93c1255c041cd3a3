"""The one type that every kind of log becomes."""

from __future__ import annotations

import copy
import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Array, Joints, Reading
from ferro_learn_ros.logs.clock import JUMP_AHEAD, Stopwatch, Timed, align, sensor_offsets
from ferro_learn_ros.logs.spool import Spool, Timeline


class Log:
    """A robot's readings. Iterate, as often as needed, for `(arrival, message)` in that order.

    Arrivals and stamps are on the wheels' clock, and go back only where that clock jumped.
    """

    start: float
    duration: float
    """s, not counting jumps in time."""
    counts: Counter[type]
    """Messages, by class."""
    findings: list[Finding]
    from_odometry = False
    """Whether the wheels' readings were made from the base's own odometry."""
    odometry: Array = np.zeros((0, 4))
    """Rows of stamp, x, y and yaw from the base's own odometry, if that was recorded."""
    pose_source = ""
    """The topic or the table that the poses come from."""
    statuses: Sequence[tuple[float, Any]] = ()
    """The `ferro_learn/status` messages that were recorded, with their stamps."""

    def __init__(
        self,
        path: Path,
        spool: Spool,
        sources: Collection[str],
        findings: list[Finding],
        span: tuple[float, float] | None = None,
    ) -> None:
        """`span` is the first and last arrival on any topic, used here or not."""
        self.path = path
        self._dropped: tuple[type, ...] = ()
        self._part = (-math.inf, math.inf)
        self.counts = Counter()
        self._first_arrival = self._last_arrival = math.nan
        offsets = sensor_offsets(spool.read(sources))
        self._timeline = Timeline(align(self._surveyed(spool.read(sources)), offsets))
        arrivals = (now for now, _ in self._timeline)
        if (first := next(arrivals, None)) is None:
            raise InputError(f"{path}: holds no wheel readings. Record while the base is running.")
        watch = Stopwatch(first)
        for now in arrivals:
            watch.advance(now)
        before = after = 0.0
        if span and not watch.jumps:
            margins = (self._first_arrival - span[0], span[1] - self._last_arrival)
            before, after = (margin if margin < JUMP_AHEAD else 0.0 for margin in margins)
        self.start = self._origin = first - before
        self.duration = before + watch.elapsed + after
        unreadable = {source: spool.unreadable[source] for source in sources}
        self.findings = [*findings, *_findings(watch.jumps, offsets, unreadable)]

    def __iter__(self) -> Iterator[tuple[float, Reading]]:
        watch = Stopwatch(self._origin)
        for now, message in self._timeline:
            if (elapsed := watch.advance(now)) > self._part[1]:
                return
            if elapsed >= self._part[0] and not isinstance(message, self._dropped):
                yield now, message

    def between(self, start: float, end: float) -> Log:
        """Return the part between two times, in seconds from the whole log's start."""
        part = copy.copy(self)
        part._part = (start, end)
        first = next(iter(part), None)
        if first is None or not 0 <= start < end:
            raise InputError(
                f"{self.path}: has nothing from {start:g} to {end:g} s. Give --start and --end in "
                f"seconds from its start, up to {self.duration:.1f}."
            )
        part.start = first[0] if start else self.start
        part.duration = min(end, self.duration) - start
        return part

    def drop(self, kind: type, finding: Finding) -> None:
        """Leave out a kind of message, for the reason that the finding gives."""
        self._dropped += (kind,)
        del self.counts[kind]
        self.findings.append(finding)

    def _surveyed(self, messages: Iterable[Timed]) -> Iterator[Timed]:
        for arrival, message in messages:
            if isinstance(message, Joints) and not self.counts[Joints]:
                self._first_arrival = arrival
            self._last_arrival = arrival
            self.counts[type(message)] += 1
            yield arrival, message


def _findings(
    jumps: int, offsets: Mapping[type, float], unreadable: Mapping[str, int]
) -> Iterator[Finding]:
    if jumps:
        message = (
            f"Time jumps {'once' if jumps == 1 else f'{jumps} times'}, as in a looped bag or "
            "after a clock is set. The pieces are replayed one after another."
        )
        yield Finding("time_jump", "warning", message)
    for kind, offset in offsets.items():
        message = (
            f"{kind.__name__} stamps are {abs(offset):.2f} s "
            f"{'ahead of' if offset > 0 else 'behind'} the wheels', and were shifted to "
            "match. Synchronise the robot's clocks, for example with chrony."
        )
        yield Finding("clock_offset", "warning", message)
    for source, count in unreadable.items():
        if count:
            message = f"{source}: messages left out for damage or a stray time: {count}."
            yield Finding("messages_dropped", "warning", message)
