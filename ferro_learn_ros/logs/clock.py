"""Puts a log on one clock: the wheels'.

The recorder's clock will not do. In simulation it even runs at another speed than the stamps.
"""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from statistics import median, median_low

from ferro_learn_ros.core.messages import Joints, Reading

JUMP_BACK = 1.0
"""s. A message can be late by less; time that goes back by more has restarted."""
JUMP_AHEAD = 600.0
"""s. A longer silence is a clock being set, as on a robot that boots without a network."""
MAX_LATENCY = 0.2
"""s. Transport explains a smaller difference between two clocks."""
_RECENT = 5
"""Wheel messages whose median gives the clock, so that two wild stamps cannot move it."""
_SURVEY = 5000
"""Messages from which a sensor's offset is estimated."""

Timed = tuple[float, Reading]


class Stopwatch:
    """Counts the time since a log's start, leaving out its jumps."""

    def __init__(self, start: float) -> None:
        self.elapsed = 0.0
        self.jumps = 0
        self._latest = start

    def advance(self, now: float) -> float:
        """Move on to `now`, and return the time elapsed."""
        step = now - self._latest
        if not -JUMP_BACK <= step <= JUMP_AHEAD:
            self.jumps += 1
            self._latest = now
        elif step > 0:
            self.elapsed += step
            self._latest = now
        return self.elapsed


def sensor_offsets(messages: Iterable[Timed]) -> dict[type, float]:
    """Return by how much each sensor's stamps lead the wheels', where latency cannot explain it."""
    leads = defaultdict(list)
    for arrival, message, wheels_lead in islice(_with_wheels_lead(messages), _SURVEY):
        if not isinstance(message, Joints) and message.time != arrival:
            leads[type(message)].append(message.time - arrival - wheels_lead)
    offsets: dict[type, float] = {kind: median(values) for kind, values in leads.items()}
    return {kind: offset for kind, offset in offsets.items() if abs(offset) > MAX_LATENCY}


def align(messages: Iterable[Timed], offsets: Mapping[type, float]) -> Iterator[Timed]:
    """Move arrivals and stamps to the wheels' clock. A stamp equal to its arrival was missing."""
    latest = -math.inf
    for arrival, message, wheels_lead in _with_wheels_lead(messages):
        now = arrival if -MAX_LATENCY < wheels_lead <= 0 else arrival + wheels_lead
        stamp = now if message.time == arrival else message.time - offsets.get(type(message), 0.0)
        # Jitter must not make a message arrive before its stamp, or before the last message.
        for bound in (stamp, latest):
            if now < bound <= now + JUMP_BACK:
                now = bound
        latest = now
        stamp = now if message.time == arrival else stamp
        yield now, message if stamp == message.time else replace(message, time=stamp)


def _with_wheels_lead(messages: Iterable[Timed]) -> Iterator[tuple[float, Reading, float]]:
    """Add how far the wheels' stamps lead their arrivals. Starts at the first wheel message."""
    recent: deque[float] = deque(maxlen=_RECENT)
    for arrival, message in messages:
        if isinstance(message, Joints):
            recent.append(message.time - arrival)
            lead = median_low(recent)
        if recent:
            yield arrival, message, lead
