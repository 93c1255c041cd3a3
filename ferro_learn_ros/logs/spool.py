"""Sorts a log's messages by arrival on disk, so that memory stays flat however long it is."""

from __future__ import annotations

import math
import pickle
import sqlite3
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from ferro_learn_ros.core.messages import Command, Imu, Joints, Pose, Reading
from ferro_learn_ros.logs.clock import JUMP_BACK

_KINDS: tuple[type[Reading], ...] = (Joints, Imu, Pose, Command)
_BLOCK = 500
"""Messages that a timeline reads at once."""


@dataclass
class _Source:
    """A topic or a table. Its newest message waits, for only the next can show it to be a stray."""

    waiting: tuple[float, Reading]
    previous: float = -math.inf
    lap: int = 0
    """How often its time has jumped back. Sorting by lap first keeps a looped log's runs apart."""


class Spool:
    """Takes each source's messages in turn or mixed, and gives them back in order."""

    def __init__(self) -> None:
        self.unreadable: Counter[str] = Counter()
        """Messages left out, by source."""
        self.corrections: dict[str, Callable[[Any], Reading]] = {}
        """By source, what is done to its messages as they are read."""
        self._sources: dict[str, _Source] = {}
        self._database = _temporary_database(self)
        self._database.execute("CREATE TABLE log (lap, arrival, source, kind, fields)")
        self._database.execute("CREATE INDEX by_arrival ON log (lap, arrival)")

    def add(self, name: str, arrival: float, message: Reading) -> None:
        """Add the next message of the source `name`."""
        if not math.isfinite(arrival):
            self.unreadable[name] += 1
        elif source := self._sources.get(name):
            before, between = source.previous, source.waiting[0]
            neighbours_agree = -math.inf < before <= arrival
            if neighbours_agree and not before - JUMP_BACK <= between <= arrival + JUMP_BACK:
                self.unreadable[name] += 1
            else:
                self._store(name, source)
            source.waiting = (arrival, message)
        else:
            self._sources[name] = _Source((arrival, message))

    def read(self, names: Collection[str]) -> Iterator[tuple[float, Reading]]:
        """Yield the messages of these sources with their arrivals, in order."""
        while self._sources:
            self._store(*self._sources.popitem())
        query = "SELECT arrival, source, kind, fields FROM log ORDER BY lap, arrival, rowid"
        for arrival, name, kind, fields in self._database.execute(query):
            if name in names:
                message, correct = _KINDS[kind](*pickle.loads(fields)), self.corrections.get(name)
                yield arrival, correct(message) if correct else message

    def _store(self, name: str, source: _Source) -> None:
        arrival, message = source.waiting
        source.lap += arrival < source.previous - JUMP_BACK
        source.previous = arrival
        fields = pickle.dumps([*vars(message).values()])  # Only this object reads them again.
        row = (source.lap, arrival, name, _KINDS.index(type(message)), fields)
        self._database.execute("INSERT INTO log VALUES (?, ?, ?, ?, ?)", row)


class Timeline:
    """Keeps messages that are already in order. It is several times quicker to read."""

    def __init__(self, messages: Iterable[tuple[float, Reading]]) -> None:
        self._database, rest = _temporary_database(self), iter(messages)
        self._database.execute("CREATE TABLE log (block)")
        while block := list(islice(rest, _BLOCK)):
            self._database.execute("INSERT INTO log VALUES (?)", [pickle.dumps(block)])

    def __iter__(self) -> Iterator[tuple[float, Reading]]:
        for (block,) in self._database.execute("SELECT block FROM log ORDER BY rowid"):
            yield from pickle.loads(block)


def _temporary_database(owner: object) -> sqlite3.Connection:
    """Return a private one, which disappears with its owner."""
    database = sqlite3.connect("", check_same_thread=False)
    weakref.finalize(owner, database.close)
    return database
